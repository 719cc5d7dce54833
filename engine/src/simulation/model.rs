//! What was sent to one log and what it acknowledged: the judge of all that the engine returns.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bytes::Bytes;
use flushline_records::batch::{self, Batch, Header, Records};
use flushline_records::{LeaderEpoch, Offset};

use crate::Offsets;

pub(super) struct Sent {
    pub(super) key: u8,
    pub(super) value: Option<Bytes>,
    pub(super) timestamp: i64,
    pub(super) epoch: LeaderEpoch,
    /// Compaction or a repair was entitled to drop it.
    pub(super) expendable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Lifecycle {
    /// Its creation may not be durable yet.
    New,
    Established,
    /// Its deletion may not be durable yet.
    Deleting,
    Deleted,
}

pub(super) struct LogModel {
    pub(super) partition: usize,
    pub(super) lifecycle: Lifecycle,
    /// The record at each offset.
    pub(super) records: Vec<Sent>,
    /// Each batch with its base offset.
    pub(super) batches: Vec<(usize, Batch)>,
    pub(super) acknowledged: usize,
    /// As `acknowledged`, by a flush window.
    pub(super) kept: usize,
    /// A power cut or a failed write has allowed the window to be lost since the last start.
    pub(super) may_lose_window: bool,
    /// The log starts no lower than was acknowledged, and no higher than was asked.
    pub(super) start: Range<usize>,
    /// A truncation to here that may or may not have happened.
    pub(super) truncation: Option<usize>,
    /// Counts truncations: a read that overlaps one may show either side of it.
    pub(super) truncations: u32,
    /// The log may have forgotten its producer's batches before this offset.
    pub(super) remembers_from: usize,
    pub(super) epoch: LeaderEpoch,
}

pub(super) fn offset(index: usize) -> Offset {
    Offset::new(index as i64)
}

pub(super) fn index(offset: Offset) -> usize {
    offset.get() as usize
}

impl LogModel {
    pub(super) fn new(partition: usize) -> Self {
        let (records, batches, epoch) = Default::default();
        Self {
            partition,
            lifecycle: Lifecycle::New,
            records,
            batches,
            acknowledged: 0,
            kept: 0,
            may_lose_window: false,
            start: 0..0,
            truncation: None,
            truncations: 0,
            remembers_from: 0,
            epoch,
        }
    }

    pub(super) fn last_idempotent(&self) -> Option<&(usize, Batch)> {
        self.batches.iter().rfind(|(_, batch)| batch.header().producer_id() >= 0)
    }

    /// The start of the batch that holds `at`.
    pub(super) fn boundary(&self, at: usize) -> usize {
        let holder =
            self.batches.iter().rfind(|(base, _)| *base <= at).filter(|_| at < self.records.len());
        holder.map_or(at.min(self.records.len()), |(base, _)| *base)
    }

    pub(super) fn acknowledge(&mut self, offsets: Offsets) {
        if self.truncation.is_none() {
            assert!(index(offsets.durable()) >= self.acknowledged, "the durable offset went back");
        }
        self.acknowledged = self.acknowledged.max(index(offsets.durable()));
        self.start.start = self.start.start.max(index(offsets.start()));
        assert!(
            index(offsets.start()) <= self.start.end,
            "records that nobody gave up were deleted"
        );
        if self.acknowledged > 0 && self.lifecycle == Lifecycle::New {
            self.lifecycle = Lifecycle::Established;
        }
    }

    pub(super) fn shorten(&mut self, end: usize) {
        self.records.truncate(end);
        self.batches.retain(|(base, _)| *base < end);
        (self.acknowledged, self.kept) = (end, end);
        self.start.start = self.start.start.min(end);
        self.truncations += 1;
    }

    /// Judges a log's offsets after a restart, and takes them as the new truth.
    pub(super) fn reopen(&mut self, offsets: Offsets, has_kept_windows: bool) {
        // On a full disk, the batches from the tail are not durable yet.
        let (start, end) = (index(offsets.start()), index(offsets.appended()));
        let durable = index(offsets.durable());
        let was_truncated = self
            .truncation
            .take()
            .is_some_and(|truncation| end <= truncation && self.fits_truncation(end, truncation));
        assert!(
            was_truncated || durable >= self.acknowledged,
            "records {durable}..{} were acknowledged and lost",
            self.acknowledged
        );
        assert!(
            was_truncated || end >= self.kept || (self.may_lose_window && !has_kept_windows),
            "records {end}..{} were in a flush window, and a crash of the process lost them",
            self.kept
        );
        assert!(end <= self.records.len(), "the log ends at {end}, past all that was sent");
        assert_eq!(self.boundary(end), end, "half a batch survived");
        if was_truncated || self.remembers_from > end {
            self.remembers_from = end;
        }
        self.shorten(end);
        self.acknowledged = durable;
        // Only a start that has committed its tail has emptied it.
        self.may_lose_window &= durable < end;
        assert!(
            (self.start.start..=self.start.end).contains(&start),
            "the log starts at {start}, not in {:?}",
            self.start
        );
        self.start = start..start;
        self.lifecycle = Lifecycle::Established;
    }

    /// A truncation lands on the start of its batch, or anywhere in one that compaction has
    /// removed.
    pub(super) fn fits_truncation(&self, end: usize, truncation: usize) -> bool {
        end == self.boundary(truncation)
            || (end == truncation
                && self.records[self.boundary(truncation)..truncation]
                    .iter()
                    .all(|sent| sent.expendable))
    }

    /// Compaction may now drop what the records before `below` have made needless.
    pub(super) fn allow_compaction(&mut self, below: usize) {
        let mut seen = HashSet::new();
        for sent in self.records[..below].iter_mut().rev() {
            sent.expendable |= !seen.insert(sent.key) || sent.value.is_none();
        }
    }

    /// Judges a read from `from`, notes the offsets in it, and returns where the next one begins.
    pub(super) fn check_read(&self, from: usize, bytes: &[u8], present: &mut Vec<usize>) -> usize {
        let mut next = from;
        assert_eq!(
            batch::split(bytes).map(<[u8]>::len).sum::<usize>(),
            bytes.len(),
            "half a batch was served"
        );
        for stored in batch::split(bytes) {
            batch::verify_crc(stored).expect("a served batch has Kafka's checksum");
            let header = Header::new(stored).unwrap();
            assert!(index(header.next_offset()) > next, "a batch was served twice or too early");
            for record in Records::new(stored, usize::MAX >> 8).unwrap().iter().map(Result::unwrap)
            {
                let at = index(record.offset());
                let sent =
                    self.records.get(at).unwrap_or_else(|| panic!("offset {at} was never sent"));
                let same =
                    record.key() == Some(&[sent.key]) && record.value() == sent.value.as_deref();
                assert!(
                    same && record.timestamp() == sent.timestamp,
                    "offset {at} holds a record that was not sent there"
                );
                assert_eq!(header.leader_epoch(), sent.epoch, "offset {at} has the wrong epoch");
                if at >= from {
                    self.check_gap(next..at);
                    present.push(at);
                    next = at + 1;
                }
            }
            self.check_gap(next..index(header.next_offset()));
            next = index(header.next_offset());
        }
        next
    }

    pub(super) fn check_gap(&self, gap: Range<usize>) {
        for at in gap.filter(|at| *at >= self.start.end) {
            assert!(self.records[at].expendable, "offset {at} was skipped in silence");
        }
    }

    /// `present` is the whole log. No deleted key may have come back, and before `clean_end` no
    /// key may appear twice.
    pub(super) fn check_compacted(&self, present: &[usize], clean_end: usize) {
        let mut latest = HashMap::new();
        for &at in present {
            let earlier = latest.insert(self.records[at].key, at);
            assert!(
                earlier.is_none() || at >= clean_end,
                "offsets {earlier:?} and {at} were both left by compaction"
            );
        }
        for (at, sent) in self.records.iter().enumerate() {
            assert!(
                latest.get(&sent.key).is_none_or(|left| *left >= at),
                "the key that offset {at} deleted is back"
            );
        }
    }
}
