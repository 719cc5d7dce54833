//! The few changes that a broker makes to a producer's batch. Each keeps its offsets and producer.

use bytes::Bytes;

use super::{Batch, BatchError, Codec, HEADER_LEN, Header, header};

/// A batch with the header of `original` and the `count` encoded records in `plain`. A batch
/// without records is never compressed.
pub fn with_records(original: &[u8], codec: Codec, plain: &[u8], count: i32) -> Vec<u8> {
    let codec = if count == 0 { Codec::None } else { codec };
    let mut batch = original[..HEADER_LEN].to_vec();
    codec.compress(plain, &mut batch).expect("compressing in memory");
    header::set_records(&mut batch, codec, count);
    if count == 0 && Header::of_valid(&batch).base_timestamp() < 0 {
        // An empty batch with a negative base timestamp would be taken for a `StandIn`.
        header::set_base_timestamp(&mut batch, 0);
    }
    header::write_crc(&mut batch);
    batch
}

/// A changed batch keeps the original's bytes alive. Those are charged to the broker's memory
/// budget, and that charge is what slows a producer down.
struct Changed {
    bytes: Vec<u8>,
    _original: Bytes,
}

impl AsRef<[u8]> for Changed {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Batch {
    pub(super) fn changed_to(self, bytes: Vec<u8>) -> Self {
        Self { bytes: Bytes::from_owner(Changed { bytes, _original: self.bytes }), ..self }
    }

    pub(super) fn with_header(self, change: impl FnOnce(&mut [u8])) -> Self {
        let mut bytes = self.bytes.to_vec();
        change(&mut bytes);
        header::write_crc(&mut bytes);
        self.changed_to(bytes)
    }

    /// The batch with the broker's time in place of all its records' own.
    #[must_use]
    pub fn with_append_time(self, now_ms: i64) -> Self {
        self.with_header(|batch| header::set_append_time(batch, now_ms))
    }

    /// The same records under another codec.
    ///
    /// # Errors
    /// If they are larger than `decompressed_bytes_max`.
    pub fn with_codec(
        self,
        codec: Codec,
        decompressed_bytes_max: usize,
    ) -> Result<Self, BatchError> {
        let header = Header::of_valid(&self.bytes);
        let current = header.codec()?;
        if current == codec {
            return Ok(self);
        }
        let plain = current.decompress(&self.bytes[HEADER_LEN..], decompressed_bytes_max)?;
        let bytes = with_records(&self.bytes, codec, &plain, header.record_count());
        Ok(self.changed_to(bytes))
    }
}
