//! Kafka's consumer protocol: the subscriptions and assignments inside JoinGroup and SyncGroup.
//!
//! Every version of each message starts with the same fields, and only those are read.

use bytes::Buf;

/// The protocol type of a group of consumers.
pub const PROTOCOL_TYPE: &str = "consumer";

/// The topics in a member's metadata, unless that is malformed.
pub fn subscription(mut bytes: &[u8]) -> Option<Vec<&str>> {
    let _version = bytes.try_get_i16().ok()?;
    array(&mut bytes, string)
}

/// The topics and partitions in a member's assignment, unless that is malformed.
pub fn assignment(mut bytes: &[u8]) -> Option<Vec<(&str, Vec<i32>)>> {
    let _version = bytes.try_get_i16().ok()?;
    array(&mut bytes, |bytes| Some((string(bytes)?, array(bytes, |it| it.try_get_i32().ok())?)))
}

fn array<'a, T>(bytes: &mut &'a [u8], element: fn(&mut &'a [u8]) -> Option<T>) -> Option<Vec<T>> {
    // Collecting into an `Option` reserves nothing for the count, which may be false.
    (0..u32::try_from(bytes.try_get_i32().ok()?).ok()?).map(|_| element(bytes)).collect()
}

fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    str::from_utf8(bytes.split_off(..length)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_fields_are_ignored_and_false_counts_refused() {
        assert_eq!(subscription(b"\0\x09\0\0\0\x02\0\x01a\0\x02bcmore"), Some(vec!["a", "bc"]));
        let bytes = b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07";
        assert_eq!(assignment(bytes), Some(vec![("t", vec![7])]));
        assert!((0..bytes.len()).all(|length| assignment(&bytes[..length]).is_none()));
        assert_eq!(subscription(b"\0\0\x7f\xff\xff\xff"), None);
    }
}
