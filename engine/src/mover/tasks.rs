//! Decides which of a log's bytes a pass moves, and where to. No I/O.

use std::ops::Range;

use super::policy::Pass;
use crate::disk::{align_down, align_up};
use crate::log::{Extent, Log, Segment, SegmentKey};
use crate::rules::without_rule;

/// A segment with this many extents in sorted files has them moved too, and so joined.
const SORTED_EXTENTS_MAX: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    SortedFile,
    OwnFile,
}

/// Adjacent bytes of a segment to copy. For its own file they begin at a block boundary, and end at
/// one or at the end of a closed segment.
pub(super) struct Task {
    pub(super) key: SegmentKey,
    pub(super) range: Range<u64>,
    pub(super) target: Target,
}

impl Task {
    pub(super) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// `share` is the log's rank in the pass, from 0 to 1. No task has more than `bytes_max`.
    pub(super) fn all_of(log: &Log, pass: &Pass, share: f64, bytes_max: u64) -> Vec<Self> {
        // Logs that are written alike must not all reach their run in the same pass, which would
        // then take too long. Neighbours do, so that the sorted files that they share empty at once.
        let run_bytes = pass.run_bytes.filter(|_| !log.is_offline());
        let run_bytes = run_bytes.map(|bytes| (bytes as f64 * (0.75 + share / 2.0)) as u64);
        let mut tasks = Vec::new();
        for segment in &log.state.segments {
            let key = SegmentKey { log: log.state.id, segment: segment.id };
            for (Range { start, end }, target) in ranges_of(segment, pass, run_bytes) {
                let starts = (start..end).step_by(bytes_max as usize);
                tasks.extend(starts.map(|at| Self {
                    key,
                    range: at..end.min(at + bytes_max),
                    target,
                }));
            }
        }
        tasks
    }
}

fn ranges_of(segment: &Segment, pass: &Pass, run_bytes: Option<u64>) -> Vec<(Range<u64>, Target)> {
    let is_in_victim = |extent: &Extent| pass.victims.contains(&extent.address.file);
    let is_unreadable = |extent: &Extent| pass.unreadable.contains(&extent.address.file);
    let is_sorted = |extent: &Extent| !extent.address.file.is_journal() && !is_unreadable(extent);
    let extents = segment.extents.iter();
    if !extents.clone().any(|extent| is_in_victim(&extent)) {
        return Vec::new();
    }
    let with_sorted = extents.clone().filter(|it| is_in_victim(it) || is_sorted(it));
    let bytes = with_sorted.clone().map(Extent::len).sum();
    // Whole blocks would reach into the neighbouring extents.
    if extents.clone().any(|extent| is_unreadable(&extent))
        || !run_bytes.is_some_and(|run_bytes| is_worth_own_file(segment, bytes, run_bytes))
    {
        let joins = run_bytes.is_some() && extents.filter(is_sorted).count() >= SORTED_EXTENTS_MAX;
        let taken = with_sorted.filter(|extent| joins || is_in_victim(extent));
        return joined(taken.map(Extent::range)).map(|range| (range, Target::SortedFile)).collect();
    }

    let whole_end = if segment.open { align_down(segment.size) } else { segment.size };
    without_rule!(WholeBlocks => let whole_end = segment.size);
    let blocks = |range: Range<u64>| align_down(range.start)..align_up(range.end).min(whole_end);
    let own = joined(with_sorted.clone().map(Extent::range).map(blocks));
    let has_rest = with_sorted.filter(is_in_victim).any(|extent| extent.range().end > whole_end);
    let rest = has_rest.then_some((whole_end..segment.size, Target::SortedFile));
    own.map(|range| (range, Target::OwnFile)).chain(rest).collect()
}

/// Whether a pass that would take `bytes` of the segment should write them to its own file.
fn is_worth_own_file(segment: &Segment, bytes: u64, run_bytes: u64) -> bool {
    let shared_bytes = segment.extents.bytes();
    let first = segment.extents.iter().next().map_or(segment.size, |extent| extent.range().start);
    // Nothing will ever be added to a gap in a file, or to a closed segment.
    let is_final = first + shared_bytes < segment.size || (!segment.open && segment.has_file());
    is_final || (shared_bytes >= run_bytes && bytes >= run_bytes / 4)
}

/// Joins the ranges that touch or overlap. They must be in order.
fn joined(ranges: impl Iterator<Item = Range<u64>>) -> impl Iterator<Item = Range<u64>> {
    let mut ranges = ranges.filter(|range| !range.is_empty()).peekable();
    std::iter::from_fn(move || {
        let mut range = ranges.next()?;
        while let Some(next) = ranges.next_if(|next| next.start <= range.end) {
            range.end = next.end;
        }
        Some(range)
    })
}
