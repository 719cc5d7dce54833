//! A request or response between nodes: a small typed head, and records that are never re-encoded.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::Unreachable;

/// The first byte of every head.
const VERSION: u8 = 1;

#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    pub(crate) head: Bytes,
    pub(crate) records: Vec<Bytes>,
}

impl Message {
    /// The head is postcard, which stores positions and no names. So its types must not skip fields
    /// conditionally, flatten them, or use untagged enums.
    pub(crate) fn encode(head: &impl Serialize) -> Self {
        let head = postcard::to_extend(head, vec![VERSION]);
        let head = head.expect("a head's sequences have known lengths");
        Self { head: head.into(), records: Vec::new() }
    }

    pub(crate) fn with_records(self, records: Vec<Bytes>) -> Self {
        Self { records, ..self }
    }

    /// Reads the head. Bytes after it are ignored, so that a later version can append fields.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Unreachable> {
        match self.head.split_first() {
            Some((&VERSION, head)) => postcard::from_bytes(head).map_err(|error| error.to_string()),
            Some((other, _)) => Err(format!("it has version {other}, and not {VERSION}")),
            None => Err("it is empty".to_owned()),
        }
        .map_err(Unreachable::Garbled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn head_survives_the_trip() {
        let head = (7, vec!["a".to_owned()]);
        assert_eq!(Message::encode(&head).decode::<(i32, Vec<String>)>().unwrap(), head);
    }

    #[test]
    fn empty_newer_cut_and_overlong_heads_are_garbled() {
        let huge_count = b"\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7f";
        for head in [&b""[..], b"\x02\x00", b"\x01\x01\x05ab", huge_count] {
            let message = Message { head: Bytes::from_static(head), records: Vec::new() };
            assert!(matches!(message.decode::<Vec<String>>(), Err(Unreachable::Garbled(_))));
        }
    }
}
