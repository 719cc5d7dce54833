//! The fixed part of a batch. This is the one place that knows where its fields lie.

use std::fmt;

use super::{BatchError, CUT_SHORT, Codec};
use crate::crc;
use crate::ids::{LeaderEpoch, Offset};

/// The bytes of a batch that come before its records.
pub const HEADER_LEN: usize = 61;

const BASE_OFFSET: usize = 0;
/// Counts the bytes that follow it.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
/// Covers the bytes that follow it.
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

const FORMAT: u8 = 2;
const CODEC_BITS: u16 = 0b111;
const LOG_APPEND_TIME_BIT: u16 = 1 << 3;
const TRANSACTIONAL_BIT: u16 = 1 << 4;
const CONTROL_BIT: u16 = 1 << 5;
const DELETE_HORIZON_BIT: u16 = 1 << 6;

/// A view of a batch's header. It says nothing about the bytes that follow.
#[derive(Clone, Copy)]
pub struct Header<'a>(&'a [u8; HEADER_LEN]);

impl<'a> Header<'a> {
    /// Views the start of `bytes`.
    ///
    /// # Errors
    /// The header is cut short, is of another format, or has an impossible length or last offset.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self, BatchError> {
        // Older formats have their magic in the same place, and can be shorter than our header.
        if let Some(&magic) = bytes.get(MAGIC).filter(|&&magic| magic != FORMAT) {
            return Err(BatchError::UnsupportedMagic(magic.cast_signed()));
        }
        let header = Self(bytes.first_chunk().ok_or(CUT_SHORT)?);
        if i32::from_be_bytes(header.field(LENGTH)) < (HEADER_LEN - LEADER_EPOCH) as i32 {
            return Err(BatchError::Corrupt("its length is less than its header"));
        }
        if header.last_offset_delta() < 0 {
            return Err(BatchError::InvalidRecord("its last offset is before its first"));
        }
        Ok(header)
    }

    #[inline]
    pub(super) fn of_valid(batch: &'a [u8]) -> Self {
        Self(batch.first_chunk().expect("a valid batch has a header"))
    }

    #[inline]
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    #[inline]
    fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(ATTRIBUTES))
    }

    pub fn base_offset(self) -> Offset {
        Offset::new(i64::from_be_bytes(self.field(BASE_OFFSET)))
    }

    /// The offset after the batch's last.
    pub fn next_offset(self) -> Offset {
        self.base_offset() + (i64::from(self.last_offset_delta()) + 1)
    }

    /// The bytes of the whole batch, with this header.
    pub fn size(self) -> usize {
        LEADER_EPOCH + u32::from_be_bytes(self.field(LENGTH)) as usize
    }

    pub fn leader_epoch(self) -> LeaderEpoch {
        LeaderEpoch::new(i32::from_be_bytes(self.field(LEADER_EPOCH)))
    }

    pub fn crc(self) -> u32 {
        u32::from_be_bytes(self.field(CRC))
    }

    /// # Errors
    /// The attributes name a codec that Kafka does not have.
    pub fn codec(self) -> Result<Codec, BatchError> {
        Codec::from_id((self.attributes() & CODEC_BITS) as u8)
    }

    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL_BIT != 0
    }

    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL_BIT != 0
    }

    /// The time after which compaction may drop this marker, if a pass has set one (KIP-534).
    pub fn delete_horizon_ms(self) -> Option<i64> {
        (self.attributes() & DELETE_HORIZON_BIT != 0).then(|| self.base_timestamp())
    }

    /// Whether [`Self::max_timestamp`] stands for the timestamp of every record.
    pub fn has_log_append_time(self) -> bool {
        self.attributes() & LOG_APPEND_TIME_BIT != 0
    }

    pub fn last_offset_delta(self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    pub fn base_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(BASE_TIMESTAMP))
    }

    pub fn max_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(MAX_TIMESTAMP))
    }

    /// Negative if the producer is not idempotent.
    pub fn producer_id(self) -> i64 {
        i64::from_be_bytes(self.field(PRODUCER_ID))
    }

    pub fn producer_epoch(self) -> i16 {
        i16::from_be_bytes(self.field(PRODUCER_EPOCH))
    }

    pub fn base_sequence(self) -> i32 {
        i32::from_be_bytes(self.field(BASE_SEQUENCE))
    }

    pub fn record_count(self) -> i32 {
        i32::from_be_bytes(self.field(RECORD_COUNT))
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("offsets", &(self.base_offset().get()..self.next_offset().get()))
            .field("size", &self.size())
            .field("producer_id", &self.producer_id())
            .field("base_sequence", &self.base_sequence())
            .finish_non_exhaustive()
    }
}

fn put(batch: &mut [u8], at: usize, field: &[u8]) {
    batch[at..at + field.len()].copy_from_slice(field);
}

/// Describes the records of a new batch, whose header is still zero.
pub(super) fn describe(batch: &mut [u8], codec: Codec, records: i32, base_timestamp: i64) {
    set_records(batch, codec, records);
    put(batch, LEADER_EPOCH, &(-1i32).to_be_bytes());
    put(batch, MAGIC, &[FORMAT]);
    put(batch, LAST_OFFSET_DELTA, &(records - 1).to_be_bytes());
    set_base_timestamp(batch, base_timestamp);
}

/// Describes what follows the header, and leaves the batch's offsets as they are.
pub(super) fn set_records(batch: &mut [u8], codec: Codec, records: i32) {
    let length = i32::try_from(batch.len() - LEADER_EPOCH).expect("a batch is under 2 GiB");
    let attributes = Header::of_valid(batch).attributes() & !CODEC_BITS | codec as u16;
    put(batch, LENGTH, &length.to_be_bytes());
    put(batch, ATTRIBUTES, &attributes.to_be_bytes());
    put(batch, RECORD_COUNT, &records.to_be_bytes());
}

/// Sets the fields that are the broker's to fill in. The CRC does not cover them.
pub(super) fn set_offset_and_epoch(batch: &mut [u8], base_offset: Offset, epoch: LeaderEpoch) {
    put(batch, BASE_OFFSET, &base_offset.get().to_be_bytes());
    put(batch, LEADER_EPOCH, &epoch.get().to_be_bytes());
}

fn set_attribute(batch: &mut [u8], bit: u16) {
    let attributes = Header::of_valid(batch).attributes() | bit;
    put(batch, ATTRIBUTES, &attributes.to_be_bytes());
}

pub(super) fn set_transactional(batch: &mut [u8]) {
    set_attribute(batch, TRANSACTIONAL_BIT);
}

pub(super) fn set_control(batch: &mut [u8]) {
    set_attribute(batch, CONTROL_BIT);
}

/// Says that the base timestamp holds the delete horizon.
pub(super) fn set_has_delete_horizon(batch: &mut [u8]) {
    set_attribute(batch, DELETE_HORIZON_BIT);
}

pub(super) fn set_append_time(batch: &mut [u8], timestamp: i64) {
    set_attribute(batch, LOG_APPEND_TIME_BIT);
    set_max_timestamp(batch, timestamp);
}

pub(super) fn set_base_timestamp(batch: &mut [u8], timestamp: i64) {
    put(batch, BASE_TIMESTAMP, &timestamp.to_be_bytes());
}

pub(super) fn set_max_timestamp(batch: &mut [u8], timestamp: i64) {
    put(batch, MAX_TIMESTAMP, &timestamp.to_be_bytes());
}

pub(super) fn set_producer(batch: &mut [u8], id: i64, epoch: i16, base_sequence: i32) {
    put(batch, PRODUCER_ID, &id.to_be_bytes());
    put(batch, PRODUCER_EPOCH, &epoch.to_be_bytes());
    put(batch, BASE_SEQUENCE, &base_sequence.to_be_bytes());
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc::of(&batch[ATTRIBUTES..])
}

/// Writes the CRC, once nothing else will change.
pub(super) fn write_crc(batch: &mut [u8]) {
    let crc = checksum(batch);
    put(batch, CRC, &crc.to_be_bytes());
}
