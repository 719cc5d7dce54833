//! The offset at which each leader epoch began (KIP-101). Epochs rise, and their offsets never
//! fall.

use std::ops::Range;

use flushline_records::batch::{Header, StandIn};
use flushline_records::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LeaderEpochs {
    starts: Vec<(LeaderEpoch, Offset)>,
    /// The latest epoch before which acknowledged records may have been lost.
    last_loss: Option<LeaderEpoch>,
}

impl Clone for LeaderEpochs {
    fn clone(&self) -> Self {
        Self { starts: self.starts.clone(), last_loss: self.last_loss }
    }

    fn clone_from(&mut self, source: &Self) {
        self.starts.clone_from(&source.starts);
        self.last_loss = source.last_loss;
    }
}

impl LeaderEpochs {
    pub(crate) fn current(&self) -> LeaderEpoch {
        self.starts.last().map_or(LeaderEpoch::default(), |(epoch, _)| *epoch)
    }

    pub(crate) fn last_loss(&self) -> Option<LeaderEpoch> {
        self.last_loss
    }

    /// Begins `epoch` at `start`, and returns whether anything changed. It refuses an epoch that is
    /// older than one with records.
    pub(crate) fn begin(
        &mut self,
        epoch: LeaderEpoch,
        start: Offset,
        last_loss: Option<LeaderEpoch>,
    ) -> bool {
        // Epochs without records are dropped: a deposed leader may have to follow a leader of an
        // older epoch.
        let with_records = self.starts.partition_point(|(_, begun)| *begun < start);
        let before = self.starts[..with_records].last().map(|(known, _)| *known);
        let is_current =
            self.starts.last().is_some_and(|&(last, begun)| last == epoch && begun <= start);
        if is_current || before > Some(epoch) {
            return false;
        }
        self.starts.truncate(with_records);
        if before < Some(epoch) {
            self.starts.push((epoch, start));
        }
        self.last_loss = self.last_loss.max(last_loss);
        true
    }

    /// The latest known epoch up to `epoch`, and the offset at which it ended.
    pub(crate) fn end_of(
        &self,
        epoch: LeaderEpoch,
        log_end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        let later = self.starts.partition_point(|(known, _)| *known <= epoch);
        let floor = self.starts[..later].last().map_or(epoch, |(known, _)| *known);
        match self.starts.get(later) {
            Some((_, start)) => Some((floor, *start)),
            None => (later > 0 && floor == epoch).then_some((epoch, log_end)),
        }
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.starts.iter().rev().find(|(_, start)| *start <= offset).map(|(epoch, _)| *epoch)
    }

    /// Where the epoch of `offset` ends, or `limit` if that comes first.
    pub(crate) fn end_at(&self, offset: Offset, limit: Offset) -> Offset {
        let next = self.starts.iter().map(|(_, start)| *start).find(|start| *start > offset);
        next.map_or(limit, |start| start.min(limit))
    }

    /// Whether the batch's own epoch differs from the one listed for its offset, as it can after
    /// the repair of a lost round.
    pub(crate) fn disagrees_with(&self, header: Header<'_>) -> bool {
        header.record_count() > 0
            && StandIn::of(header).is_none()
            && self.at(header.base_offset()) != Some(header.leader_epoch())
    }

    /// Moves the starts as little as it takes for `offsets` to lie in `epoch`.
    pub(crate) fn correct(&mut self, epoch: LeaderEpoch, offsets: Range<Offset>) {
        if let Err(at) = self.starts.binary_search_by_key(&epoch, |(known, _)| *known) {
            self.starts.insert(at, (epoch, offsets.start));
        }
        for (known, start) in &mut self.starts {
            *start =
                if *known > epoch { offsets.end.max(*start) } else { offsets.start.min(*start) };
        }
    }

    /// The current epoch stays current, and begins no later than `end`.
    pub(crate) fn truncate(&mut self, end: Offset) {
        let current = self.current();
        if self.starts.last().is_some_and(|(_, start)| *start > end) {
            self.starts.retain(|(_, start)| *start < end);
            self.starts.push((current, end));
        }
    }

    pub(crate) fn forget_before(&mut self, start: Offset) {
        let ended = self.starts.partition_point(|(_, begun)| *begun <= start).saturating_sub(1);
        self.starts.drain(..ended);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epoch_ends_where_the_next_known_one_began() {
        let (epoch, offset) = (LeaderEpoch::new, Offset::new);
        let mut epochs = LeaderEpochs::default();
        for (number, start) in [(1, 0), (2, 10), (4, 10), (6, 25)] {
            assert!(epochs.begin(epoch(number), offset(start), None));
        }
        assert!(!epochs.begin(epoch(5), offset(30), None));
        let end_of = |number| epochs.end_of(epoch(number), offset(40));
        assert_eq!(end_of(0), Some((epoch(0), offset(0))));
        assert_eq!(end_of(2), Some((epoch(1), offset(10))));
        assert_eq!(end_of(5), Some((epoch(4), offset(25))));
        assert_eq!(end_of(6), Some((epoch(6), offset(40))));
        assert_eq!(end_of(7), None);
        assert_eq!(epochs.at(offset(24)), Some(epoch(4)));
    }

    #[test]
    fn correction_adds_a_lost_start_and_moves_one_that_was_too_early() {
        let (epoch, offset) = (LeaderEpoch::new, Offset::new);
        let mut epochs = LeaderEpochs::default();
        epochs.begin(epoch(1), offset(0), None);
        epochs.begin(epoch(5), offset(30), None);
        epochs.correct(epoch(3), offset(10)..offset(22));
        epochs.correct(epoch(2), offset(12)..offset(15));
        epochs.correct(epoch(1), offset(10)..offset(12));
        let starts = [(1, 0), (2, 12), (3, 15), (5, 30)].map(|(it, at)| (epoch(it), offset(at)));
        assert_eq!(epochs.starts, starts);
    }

    #[test]
    fn deposed_leader_without_records_follows_an_older_epoch() {
        let (epoch, offset) = (LeaderEpoch::new, Offset::new);
        let mut epochs = LeaderEpochs::default();
        epochs.begin(epoch(3), offset(0), None);
        epochs.begin(epoch(5), offset(10), None);
        assert!(epochs.begin(epoch(3), offset(10), None));
        assert!(epochs.begin(epoch(4), offset(20), None));
        assert_eq!(epochs.end_of(epoch(3), offset(30)), Some((epoch(3), offset(20))));
    }
}
