//! Builds batches. What it builds is valid by construction.

use super::{Batch, Codec, HEADER_LEN, RecordHeader, header};

/// Collects records into one batch.
#[derive(Clone)]
pub struct BatchBuilder {
    codec: Codec,
    /// The header, then the uncompressed records.
    bytes: Vec<u8>,
    records: i32,
    base_timestamp: Option<i64>,
    max_timestamp: i64,
    has_keyless_record: bool,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        let mut bytes = vec![0; HEADER_LEN];
        header::set_producer(&mut bytes, -1, -1, -1);
        Self {
            codec,
            bytes,
            records: 0,
            base_timestamp: None,
            max_timestamp: i64::MIN,
            has_keyless_record: false,
        }
    }

    /// Makes the batch an idempotent producer's.
    #[must_use]
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        header::set_producer(&mut self.bytes, id, epoch, base_sequence);
        self
    }

    /// Makes the batch part of its producer's transaction. Sequence -1 marks a batch that the
    /// broker writes on the producer's behalf, which has no sequence number.
    #[must_use]
    pub fn transactional(mut self) -> Self {
        header::set_transactional(&mut self.bytes);
        self
    }

    pub(super) fn with_base_timestamp(self, base_timestamp: i64) -> Self {
        Self { base_timestamp: Some(base_timestamp), ..self }
    }

    /// Makes room for a batch of `bytes` in all, so that no push up to that size moves it.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes.saturating_sub(self.bytes.len()));
    }

    pub fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) {
        let base_timestamp = *self.base_timestamp.get_or_insert(timestamp_ms);
        let deltas = [timestamp_ms.wrapping_sub(base_timestamp), self.records.into()];
        let encode = |sink: &mut dyn FnMut(&[u8])| {
            sink(&[0]); // Records have no attributes yet.
            for delta in deltas {
                put_zigzag(sink, delta);
            }
            put_nullable(sink, key);
            put_nullable(sink, value);
            put_zigzag(sink, headers.len() as i64);
            for &(name, value) in headers {
                put_nullable(sink, Some(name));
                put_nullable(sink, value);
            }
        };
        let mut length = 0;
        encode(&mut |field| length += field.len() as i64);
        let append = &mut |field: &[u8]| self.bytes.extend_from_slice(field);
        put_zigzag(append, length);
        encode(append);

        self.records += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp_ms);
        self.has_keyless_record |= key.is_none();
    }

    /// The bytes of the batch so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// # Panics
    /// If no record was pushed, or 2 GiB were.
    pub fn finish(self) -> Batch {
        assert!(!self.is_empty(), "a batch holds at least one record");
        let mut bytes = self.bytes;
        if self.codec != Codec::None {
            let (header, plain) = bytes.split_at(HEADER_LEN);
            let mut compressed = header.to_vec();
            self.codec.compress(plain, &mut compressed).expect("compressing in memory");
            bytes = compressed;
        }
        header::describe(&mut bytes, self.codec, self.records, self.base_timestamp.unwrap_or(-1));
        header::set_max_timestamp(&mut bytes, self.max_timestamp);
        header::write_crc(&mut bytes);
        Batch { bytes: bytes.into(), has_keyless_record: self.has_keyless_record }
    }
}

fn put_zigzag(sink: &mut dyn FnMut(&[u8]), number: i64) {
    let mut bits = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while bits >= 0x80 {
        sink(&[bits as u8 | 0x80]);
        bits >>= 7;
    }
    sink(&[bits as u8]);
}

fn put_nullable(sink: &mut dyn FnMut(&[u8]), field: Option<&[u8]>) {
    put_zigzag(sink, field.map_or(-1, |bytes| bytes.len() as i64));
    sink(field.unwrap_or_default());
}
