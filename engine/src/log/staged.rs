//! Work that has its offsets, and waits in memory for a commit round.

use flushline_records::batch::Batch;
use flushline_records::{LeaderEpoch, Offset};

use super::change::Change;
use super::producers::Sequence;
use super::stored::{BODY_AT, toggle_checksum};
use super::summary::BatchSummary;
use crate::disk::Aligned;

pub(crate) enum Staged {
    Batch(StagedBatch),
    Change(Box<Change>),
}

pub(crate) struct StagedBatch {
    pub(crate) batch: Batch,
    pub(crate) base_offset: Offset,
    pub(crate) epoch: LeaderEpoch,
}

impl StagedBatch {
    pub(crate) fn next_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.batch.header().last_offset_delta()) + 1)
    }

    pub(crate) fn summary(&self, previous_end: Offset) -> BatchSummary {
        let summary = BatchSummary::of(self.batch.header(), self.base_offset - previous_end);
        BatchSummary { sequence: Sequence::of(&self.batch), ..summary }
    }

    /// The batch in wire form, in two parts: the fields that the broker sets, and the rest.
    pub(crate) fn parts(&self) -> ([u8; BODY_AT], &[u8]) {
        let (sent, body) = self.batch.bytes().split_at(BODY_AT);
        let mut head = [0; BODY_AT];
        head.copy_from_slice(sent);
        head[..8].copy_from_slice(&self.base_offset.get().to_be_bytes());
        head[12..16].copy_from_slice(&self.epoch.get().to_be_bytes());
        (head, body)
    }

    /// Adds the batch in stored form, and returns its stored checksum.
    pub(crate) fn store(&self, seed: u32, position: u64, out: &mut Aligned) -> u32 {
        let (mut head, body) = self.parts();
        let checksum = toggle_checksum(seed, position, &mut head);
        out.extend(&head);
        out.extend(body);
        checksum
    }
}
