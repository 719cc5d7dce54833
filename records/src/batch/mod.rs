//! Kafka v2 record batches (KIP-98): reading, validating and building them.
//!
//! A batch is stored and served as the bytes that its producer sent. A [`Batch`] exists only for
//! bytes that every consumer can decode, and no input makes this module panic or allocate more
//! than its caller allows.

mod builder;
mod codec;
mod header;
mod marker;
mod record;
mod rewrite;
mod stand_in;
#[cfg(test)]
mod tests;

use std::fmt;

pub use builder::BatchBuilder;
use bytes::Bytes;
pub use codec::Codec;
pub use header::{HEADER_LEN, Header};
pub use marker::{Aborted, AbortedTxnFilter, Decision, Marker, Transaction};
pub use record::{Record, RecordHeader, Records};
pub use rewrite::with_records;
pub use stand_in::{StandIn, gap};

/// Why some bytes are not a record batch. Each variant names the Kafka error that answers it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The length, checksum or compression is damaged: `CORRUPT_MESSAGE`.
    #[error("corrupt record batch: {0}")]
    Corrupt(&'static str),
    /// The batch arrived whole, but breaks a rule of the format: `INVALID_RECORD`.
    #[error("invalid record batch: {0}")]
    InvalidRecord(&'static str),
    /// `UNSUPPORTED_FOR_MESSAGE_FORMAT`.
    #[error("record format {0} is not supported; use format 2 (Kafka 0.11 and later)")]
    UnsupportedMagic(i8),
    /// `UNSUPPORTED_COMPRESSION_TYPE`.
    #[error("compression type {0} is unknown; use none, gzip, snappy, lz4 or zstd")]
    UnsupportedCodec(u8),
    /// `MESSAGE_TOO_LARGE`.
    #[error("the batch holds more than {bytes_max} bytes once decompressed; send smaller batches")]
    TooLarge { bytes_max: usize },
}

/// One whole, valid batch from a producer.
#[derive(Clone)]
pub struct Batch {
    bytes: Bytes,
    has_keyless_record: bool,
}

impl Batch {
    /// Checks all of `bytes`, which must be exactly one batch. An uncompressed one is neither
    /// copied nor allocated for, unless its header's greatest timestamp has to be corrected.
    ///
    /// # Errors
    /// The first rule that the bytes break.
    pub fn validate(bytes: Bytes, decompressed_bytes_max: usize) -> Result<Self, BatchError> {
        let header = Header::new(&bytes)?;
        check_envelope(header, &bytes)?;

        let mut max_timestamp = i64::MIN;
        let mut has_keyless_record = false;
        for (index, record) in (0..).zip(Records::new(&bytes, decompressed_bytes_max)?.iter()) {
            let record = record?;
            if record.offset_delta() != index {
                return Err(BatchError::InvalidRecord("its offsets are not consecutive from 0"));
            }
            max_timestamp = max_timestamp.max(record.timestamp());
            has_keyless_record |= record.key().is_none();
        }

        let stated = header.max_timestamp();
        let batch = Self { bytes, has_keyless_record };
        if max_timestamp == stated {
            return Ok(batch);
        }
        // Time indexes and retention trust the header, and some clients leave this field unset.
        Ok(batch.with_header(|batch| header::set_max_timestamp(batch, max_timestamp)))
    }

    /// Takes the first batch off `batches`. A leader has validated it already, so only its CRC is
    /// checked.
    pub fn take_stored(batches: &mut Bytes) -> Result<Self, BatchError> {
        verify_crc(batches)?;
        let bytes = batches.split_to(Header::new(batches)?.size());
        Ok(Self { bytes, has_keyless_record: false })
    }

    pub fn header(&self) -> Header<'_> {
        Header::of_valid(&self.bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Whether any record has a null key, which a compacted topic refuses.
    pub fn has_keyless_record(&self) -> bool {
        self.has_keyless_record
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.header()).finish()
    }
}

/// The rules for a producer's batch that can be judged without reading its records.
fn check_envelope(header: Header<'_>, bytes: &[u8]) -> Result<(), BatchError> {
    let invalid = |rule| Err(BatchError::InvalidRecord(rule));
    if header.size() < bytes.len() {
        return invalid("a partition takes exactly one batch in each request");
    }
    verify_crc(bytes)?;
    if header.is_control() {
        return invalid("clients may not write control batches");
    }
    if header.has_log_append_time() {
        return invalid("only the broker may stamp a batch with its append time");
    }
    if header.record_count() <= 0 {
        return invalid("it holds no records");
    }
    if header.last_offset_delta() != header.record_count() - 1 {
        return invalid("its last offset disagrees with its record count");
    }
    if header.producer_id() >= 0 && header.base_sequence() < 0 {
        return invalid("it has a producer id but a negative sequence");
    }
    if header.is_transactional() && header.producer_id() < 0 {
        return invalid("it is transactional but has no producer id");
    }
    Ok(())
}

/// Checks the batch at the start of `bytes` against its CRC.
///
/// # Errors
/// The batch is cut short or damaged.
pub fn verify_crc(bytes: &[u8]) -> Result<(), BatchError> {
    let header = Header::new(bytes)?;
    let batch = bytes.get(..header.size()).ok_or(CUT_SHORT)?;
    if header::checksum(batch) == header.crc() {
        Ok(())
    } else {
        Err(BatchError::Corrupt("its CRC does not match its bytes"))
    }
}

const CUT_SHORT: BatchError = BatchError::Corrupt("it is cut short");

/// The whole batches at the start of a fetch response's bytes, which may end in part of a batch.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (batch, rest) = bytes.split_at_checked(Header::new(bytes).ok()?.size())?;
        bytes = rest;
        Some(batch)
    })
}

/// Gives a built batch, whose records share one timestamp, another time and producer in place, so
/// that a load generator can send the same records again.
///
/// # Panics
/// If `batch` is shorter than a header.
pub fn restamp(batch: &mut [u8], timestamp_ms: i64, producer: (i64, i16), base_sequence: i32) {
    header::set_base_timestamp(batch, timestamp_ms);
    header::set_max_timestamp(batch, timestamp_ms);
    header::set_producer(batch, producer.0, producer.1, base_sequence);
    header::write_crc(batch);
}
