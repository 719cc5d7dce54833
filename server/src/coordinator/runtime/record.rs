//! The encoding of records in internal topics. A key or value is a two-byte version, then postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Far from Kafka's own record versions, so that tools which parse those skip these records. Only
/// values may ever get a new version, because compaction matches keys by their bytes.
const VERSION: [u8; 2] = [b'F', 1];

pub(super) const PROBE_KEY: &[u8] = &VERSION;

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Option<Vec<u8>>,
}

impl Record {
    /// Without a value, the record is a tombstone.
    pub(crate) fn new(key: &impl Serialize, value: Option<&impl Serialize>) -> Self {
        Self { key: encode(key), value: value.map(encode) }
    }

    /// A record with no meaning, which replay skips. Its replication proves that the followers
    /// still accept this node as their leader.
    pub(super) fn probe() -> Self {
        Self { key: PROBE_KEY.into(), value: None }
    }

    pub(crate) fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("a record has a format that this build does not know; use a newer Flushline")]
    Version,
    #[error("a record is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, VERSION.to_vec()).expect("records are strings, numbers and lists")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    Ok(postcard::from_bytes(bytes.strip_prefix(&VERSION).ok_or(DecodeError::Version)?)?)
}
