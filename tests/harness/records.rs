//! Batches to send, and the records in those that come back.

use std::sync::LazyLock;

use bytes::Bytes;
use flushline_records::batch::{self, BatchBuilder, Codec, Header, Records};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

const NOISE_BYTES: usize = 1 << 20;

/// A record as a consumer gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<Bytes>,
    pub(crate) value: Option<Bytes>,
    pub(crate) headers: Vec<(Bytes, Option<Bytes>)>,
    /// The codec of the record's batch.
    pub(crate) codec: Codec,
}

/// An uncompressed batch with a record for each value.
pub(crate) fn batch(values: &[impl AsRef<[u8]>]) -> Bytes {
    batch_of(BatchBuilder::new(Codec::None), values)
}

pub(crate) fn batch_of(mut builder: BatchBuilder, values: &[impl AsRef<[u8]>]) -> Bytes {
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for value in values {
        builder.push(now_ms, None, Some(value.as_ref()), &[]);
    }
    builder.finish().bytes().clone()
}

/// The records of fetched batches, each of which must pass its CRC.
pub(crate) fn decode(batches: &[u8]) -> Vec<Record> {
    let mut decoded = Vec::new();
    for bytes in batch::split(batches) {
        batch::verify_crc(bytes).unwrap();
        let codec = Header::new(bytes).unwrap().codec().unwrap();
        let own = Bytes::copy_from_slice;
        let records = Records::new(bytes, 64 << 20).unwrap();
        decoded.extend(records.iter().map(Result::unwrap).map(|record| Record {
            offset: record.offset().get(),
            timestamp: record.timestamp(),
            key: record.key().map(own),
            value: record.value().map(own),
            headers: record.headers().map(|(name, value)| (own(name), value.map(own))).collect(),
            codec,
        }));
    }
    decoded
}

/// Up to 1 MiB of random bytes, the same for the same `tag`. They are a slice of a shared buffer.
pub(crate) fn noise(tag: u64, len: usize) -> Bytes {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
        let mut bytes = vec![0; 2 * NOISE_BYTES];
        SmallRng::seed_from_u64(0).fill_bytes(&mut bytes);
        bytes.into()
    });
    let start = (tag.wrapping_mul(0x9e37_79b9) % NOISE_BYTES as u64) as usize;
    NOISE.slice(start..start + len)
}
