//! The records inside a batch. A [`Record`] exists only once all its framing has been checked.

use std::borrow::Cow;

use super::{BatchError, CUT_SHORT, HEADER_LEN, Header};
use crate::ids::Offset;

/// The name and value of one of a record's headers.
pub type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

/// The records of one batch, decompressed.
pub struct Records<'a> {
    header: Header<'a>,
    plain: Cow<'a, [u8]>,
}

impl<'a> Records<'a> {
    /// Opens the batch at the start of `batch`. This does not check its CRC.
    ///
    /// # Errors
    /// The batch is cut short, or does not decompress within `decompressed_bytes_max`.
    pub fn new(batch: &'a [u8], decompressed_bytes_max: usize) -> Result<Self, BatchError> {
        let header = Header::new(batch)?;
        let body = batch.get(HEADER_LEN..header.size()).ok_or(CUT_SHORT)?;
        Ok(Self { header, plain: header.codec()?.decompress(body, decompressed_bytes_max)? })
    }

    /// Each record in turn. It ends after its first error; a false record count is one.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        let mut rest = Reader(&self.plain);
        let mut left = self.header.record_count();
        std::iter::from_fn(move || {
            let fault = match (left > 0, rest.0.is_empty()) {
                (true, false) => match Record::read(self.header, &mut rest) {
                    Some(record) => {
                        left -= 1;
                        return Some(Ok(record));
                    }
                    None => "a record is malformed",
                },
                (false, true) => return None,
                _ => "its record count disagrees with its records",
            };
            (left, rest) = (0, Reader(&[]));
            Some(Err(BatchError::InvalidRecord(fault)))
        })
    }
}

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    batch: Header<'a>,
    raw: &'a [u8],
    offset_delta: i32,
    timestamp_delta: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    fn read(batch: Header<'a>, records: &mut Reader<'a>) -> Option<Self> {
        let start = records.0;
        let mut body = Reader(records.nullable()??);
        let raw = &start[..start.len() - records.0.len()];

        let _attributes = body.0.split_off_first()?;
        let timestamp_delta = body.varlong()?;
        let offset_delta = body.varint()?;
        let key = body.nullable()?;
        let value = body.nullable()?;
        let header_count = u32::try_from(body.varint()?).ok()?;
        let headers = body.0;
        for _ in 0..header_count {
            body.header()?;
        }
        let record = Self { batch, raw, offset_delta, timestamp_delta, key, value, headers };
        body.0.is_empty().then_some(record)
    }

    pub(super) fn offset_delta(&self) -> i32 {
        self.offset_delta
    }

    pub fn offset(&self) -> Offset {
        self.batch.base_offset() + i64::from(self.offset_delta)
    }

    /// Milliseconds since 1970, as a consumer sees them.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        if self.batch.has_log_append_time() {
            self.batch.max_timestamp()
        } else {
            self.batch.base_timestamp().wrapping_add(self.timestamp_delta)
        }
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The headers in order. Names may repeat.
    pub fn headers(&self) -> impl Iterator<Item = RecordHeader<'a>> + use<'a> {
        let mut headers = Reader(self.headers);
        std::iter::from_fn(move || headers.header())
    }

    /// The record as encoded, with its length. Its offset and time are relative to its batch.
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }
}

/// Takes fields off the front of some bytes. `None` means that they are malformed.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// A zigzag number in at most `BYTES_MAX` groups of seven bits.
    #[inline]
    fn zigzag<const BYTES_MAX: usize>(&mut self) -> Option<i64> {
        let mut bits = 0u64;
        for group in 0..BYTES_MAX {
            let byte = *self.0.split_off_first()?;
            bits |= u64::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                return Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        None
    }

    #[inline]
    fn varint(&mut self) -> Option<i32> {
        self.zigzag::<5>()?.try_into().ok()
    }

    #[inline]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag::<10>()
    }

    #[inline]
    fn nullable(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    #[inline]
    fn header(&mut self) -> Option<RecordHeader<'a>> {
        Some((self.nullable()??, self.nullable()?))
    }
}
