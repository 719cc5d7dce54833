//! What is known to be wrong with a log's segments.
//!
//! A flaw belongs to a position of a segment, so it ends when that is replaced, cut off or deleted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::Offset;

use crate::Damage;
use crate::log::{Log, Place, SegmentId};
use crate::store::Core;

/// A mend goes through the whole segment, so it also meets the flaws that were not listed.
const PER_SEGMENT_MAX: usize = 64;

#[derive(Clone)]
pub(crate) struct Flaw {
    pub(crate) segment: SegmentId,
    pub(crate) position: u64,
    /// Empty if the flaw costs no record.
    pub(crate) offsets: Range<Offset>,
    /// A repair has taken the records out. That is a flaw only in a log that has other replicas.
    pub(crate) is_hole: bool,
}

#[derive(Default)]
pub(crate) struct Flaws {
    known: BTreeMap<(SegmentId, u64), Flaw>,
    /// Mends in a row that were held up by damage elsewhere in the source's log.
    pub(crate) stalls: u32,
    /// When a mend last tried whether the damaged bytes have become readable.
    pub(crate) reread_at: Option<Duration>,
}

impl Flaws {
    /// Returns whether the flaw is new, and was listed.
    pub(crate) fn insert(&mut self, flaw: Flaw) -> bool {
        let listed = self.known.range((flaw.segment, 0)..=(flaw.segment, u64::MAX));
        let alike = listed.filter(|(_, known)| known.is_hole == flaw.is_hole).count();
        alike < PER_SEGMENT_MAX && self.known.insert((flaw.segment, flaw.position), flaw).is_none()
    }
}

impl Log {
    /// Oldest first, and cut down to the offsets that the log still has.
    pub(crate) fn flaws(&self) -> impl Iterator<Item = Flaw> {
        self.flaws.known.values().filter_map(|flaw| {
            let segment = self.state.segment(flaw.segment).filter(|it| flaw.position < it.size)?;
            let Range { start, end } = flaw.offsets;
            let offsets = start.max(self.state.start)..end.min(segment.next_offset);
            let matters = start >= end || !offsets.is_empty();
            (matters && (self.config.is_replicated || !flaw.is_hole))
                .then(|| Flaw { offsets, ..flaw.clone() })
        })
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.flaws().next().is_some()
    }

    pub(crate) fn forget_past_flaws(&mut self) {
        self.flaws.known.retain(|(segment, _), _| self.state.segment(*segment).is_some());
    }
}

impl Core {
    /// Lists a flaw, and logs it the first time.
    pub(crate) fn note_flaw(&self, place: Place, damage: Damage, is_hole: bool) -> Arc<Damage> {
        let mut state = self.state.borrow_mut();
        let offsets = damage.offsets.clone().unwrap_or_default();
        let advice = if offsets.is_empty() {
            "the segment will be written again"
        } else {
            "these records are not served until they are copied from another replica; if none \
             has them, see `flushline repair`"
        };
        let flaw = Flaw { segment: place.segment, position: damage.position, offsets, is_hole };
        if let Some(log) = state.logs.get_mut(&place.log)
            && log.flaws.insert(flaw)
        {
            log.forget_past_flaws();
            self.scrub.flaw_found.notify_one();
            if !is_hole {
                tracing::error!("{}: {damage}; {advice}", log.state.name());
                self.scrub.stats.borrow_mut().damaged_places += 1;
            }
        }
        Arc::new(damage)
    }
}
