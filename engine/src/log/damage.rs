//! What is known to be wrong with a log's segments.
//!
//! Damage belongs to a position of a segment, so it ends when that position is replaced, truncated
//! or deleted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use flushline_records::Offset;

use super::Log;
use super::ids::SegmentId;

/// How many ranges of each kind are listed for a segment. A mend goes through the whole segment, so
/// it also meets those that were not listed.
const PER_SEGMENT_MAX: usize = 64;

#[derive(Clone)]
pub(crate) struct DamagedRange {
    pub(crate) segment: SegmentId,
    pub(crate) position: u64,
    /// Empty if the damage costs no record.
    pub(crate) offsets: Range<Offset>,
    pub(crate) kind: DamageKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DamageKind {
    /// The bytes are wrong, missing or unreadable.
    Corruption,
    /// A repair has taken the records out. That counts as damage only in a log with other replicas.
    Hole,
}

#[derive(Default)]
pub(crate) struct KnownDamage {
    known: BTreeMap<(SegmentId, u64), DamagedRange>,
    /// How many mends in a row were held up by damage elsewhere in the log of the replica that they
    /// copied from.
    pub(crate) stalls: u32,
    /// When a mend last tried whether the damaged bytes have become readable.
    pub(crate) reread_at: Option<Duration>,
}

impl KnownDamage {
    /// Returns whether the range is new, and was listed.
    pub(crate) fn insert(&mut self, damaged: DamagedRange) -> bool {
        let listed = self.known.range((damaged.segment, 0)..=(damaged.segment, u64::MAX));
        let alike = listed.filter(|(_, known)| known.kind == damaged.kind).count();
        alike < PER_SEGMENT_MAX
            && self.known.insert((damaged.segment, damaged.position), damaged).is_none()
    }
}

impl Log {
    /// The known damage, oldest first, limited to the offsets that the log still has.
    pub(crate) fn damaged_ranges(&self) -> impl Iterator<Item = DamagedRange> {
        self.damage.known.values().filter_map(|damaged| {
            let segment =
                self.state.segment(damaged.segment).filter(|it| damaged.position < it.size)?;
            let Range { start, end } = damaged.offsets;
            let offsets = start.max(self.state.start)..end.min(segment.next_offset);
            let matters = start >= end || !offsets.is_empty();
            let is_damage = self.config.is_replicated || damaged.kind != DamageKind::Hole;
            (matters && is_damage).then_some(DamagedRange { offsets, ..*damaged })
        })
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.damaged_ranges().next().is_some()
    }

    pub(crate) fn forget_replaced_damage(&mut self) {
        self.damage.known.retain(|(segment, _), _| self.state.segment(*segment).is_some());
    }
}
