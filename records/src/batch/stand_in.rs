//! The batches that take the place of records which a repair has taken out.
//!
//! A stand-in is a batch without records, or a rebuilt transaction marker. It has no timestamp, and
//! its base timestamp says which kind it is. Consumers pass over it as over a compacted batch.

use std::ops::Range;

use super::{Codec, HEADER_LEN, Header, Marker, header, with_records};
use crate::{LeaderEpoch, Offset};

const NO_TIMESTAMP: i64 = -1;

/// The numbers are the base timestamps in stored batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// Another replica may still have the records.
    Hole = -1,
    /// Every replica has answered that it lacks the records.
    GivenUp = -2,
}

impl StandIn {
    #[inline]
    pub fn of(batch: Header<'_>) -> Option<Self> {
        let is_empty = || batch.record_count() == 0 && batch.producer_id() < 0;
        if batch.max_timestamp() != NO_TIMESTAMP || !(batch.is_control() || is_empty()) {
            return None;
        }
        [Self::Hole, Self::GivenUp].into_iter().find(|kind| *kind as i64 == batch.base_timestamp())
    }

    /// `offsets` are at least one, and at most `i32::MAX`.
    pub fn filler(self, offsets: Range<Offset>, epoch: LeaderEpoch) -> Vec<u8> {
        self.label(gap(offsets, epoch))
    }

    pub fn marker(self, marker: Marker, offset: Offset, epoch: LeaderEpoch) -> Vec<u8> {
        let mut batch = marker.batch(NO_TIMESTAMP).bytes().to_vec();
        header::set_offset_and_epoch(&mut batch, offset, epoch);
        self.label(batch)
    }

    fn label(self, mut batch: Vec<u8>) -> Vec<u8> {
        header::set_base_timestamp(&mut batch, self as i64);
        header::set_max_timestamp(&mut batch, NO_TIMESTAMP);
        header::write_crc(&mut batch);
        batch
    }
}

/// A batch without records over `offsets`, which are at least one, and at most `i32::MAX`.
pub fn gap(offsets: Range<Offset>, epoch: LeaderEpoch) -> Vec<u8> {
    let mut batch = vec![0; HEADER_LEN];
    header::describe(&mut batch, Codec::None, (offsets.end - offsets.start) as i32, 0);
    header::set_offset_and_epoch(&mut batch, offsets.start, epoch);
    header::set_max_timestamp(&mut batch, NO_TIMESTAMP);
    header::set_producer(&mut batch, -1, -1, -1);
    with_records(&batch, Codec::None, &[], 0)
}
