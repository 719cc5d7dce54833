//! The last bytes of a segment, held in memory: all that is not yet synced to its file, and the
//! partial block that the next write must repeat.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

/// Adjacent pieces with their positions in the segment. Most are slices of journal rounds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tail(VecDeque<(u64, Bytes)>);

impl Tail {
    pub(crate) fn start(&self) -> Option<u64> {
        self.0.front().map(|(position, _)| *position)
    }

    fn end(&self) -> Option<u64> {
        self.0.back().map(|(position, piece)| position + piece.len() as u64)
    }

    /// Adds the part of `bytes` that the tail does not have yet. If `bytes` do not begin within the
    /// tail or at its end, they replace the tail.
    pub(crate) fn extend(&mut self, position: u64, bytes: Bytes) {
        let known = match (self.start(), self.end()) {
            (Some(start), Some(end)) if (start..=end).contains(&position) => end - position,
            _ => {
                self.0.clear();
                0
            }
        };
        if known < bytes.len() as u64 {
            self.0.push_back((position + known, bytes.slice(known as usize..)));
        }
    }

    /// `bytes` must end where the tail starts.
    pub(crate) fn prepend(&mut self, position: u64, bytes: &[u8]) {
        self.0.push_front((position, Bytes::copy_from_slice(bytes)));
    }

    /// The parts of the tail that lie in `range`, in order.
    pub(crate) fn slices(&self, range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        let first = self
            .0
            .partition_point(|(position, piece)| position + piece.len() as u64 <= range.start);
        self.0.range(first..).take_while(move |(position, _)| *position < range.end).map(
            move |(position, piece)| {
                let within = |at: u64| piece.len().min(at.saturating_sub(*position) as usize);
                &piece[within(range.start)..within(range.end.max(range.start))]
            },
        )
    }

    pub(crate) fn copy(&self, range: Range<u64>) -> Vec<u8> {
        self.slices(range).collect::<Vec<_>>().concat()
    }

    /// Drops the bytes before `kept`, and copies `kept` into a buffer of its own, so that a small
    /// slice does not hold a whole round in memory.
    pub(crate) fn restart_with(&mut self, kept: Range<u64>) {
        let start = kept.start.max(self.start().unwrap_or(0));
        let own = self.copy(start..kept.end);
        while let Some((position, mut piece)) =
            self.0.pop_front_if(|(position, _)| *position < kept.end)
        {
            if position + piece.len() as u64 > kept.end {
                self.0.push_front((kept.end, piece.split_off((kept.end - position) as usize)));
            }
        }
        if !own.is_empty() {
            self.0.push_front((start, own.into()));
        }
        self.0.shrink_to(2 * self.0.len());
    }

    pub(crate) fn truncate(&mut self, end: u64) {
        while self.0.pop_back_if(|(position, _)| *position >= end).is_some() {}
        if let Some((position, piece)) = self.0.back_mut() {
            piece.truncate((end - *position) as usize);
        }
    }
}
