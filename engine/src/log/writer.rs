//! Who is writing to a log's files.
//!
//! A direct write and a checkpoint never write to the same segment at once (`Rule::OneWriter`). The
//! planner starts no direct write while a checkpoint is writing, and a checkpoint postpones the
//! segment that has a direct write in flight.

use super::ids::SegmentId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Idle,
    /// A round has a direct write to this segment in flight.
    Direct(SegmentId),
    /// A step of a checkpoint is writing segments or indexes.
    Checkpoint,
    /// A direct write to this segment was in flight when a checkpoint began on the log's other
    /// files.
    DirectAndCheckpoint(SegmentId),
}

impl Writer {
    pub(crate) fn direct_segment(self) -> Option<SegmentId> {
        match self {
            Self::Direct(segment) | Self::DirectAndCheckpoint(segment) => Some(segment),
            Self::Idle | Self::Checkpoint => None,
        }
    }

    pub(crate) fn has_checkpoint(self) -> bool {
        matches!(self, Self::Checkpoint | Self::DirectAndCheckpoint(_))
    }

    pub(crate) fn begin_direct(&mut self, segment: SegmentId) {
        debug_assert_eq!(self.direct_segment(), None, "a log has one direct write at a time");
        *self = match self {
            Self::Idle | Self::Direct(_) => Self::Direct(segment),
            Self::Checkpoint | Self::DirectAndCheckpoint(_) => Self::DirectAndCheckpoint(segment),
        };
    }

    pub(crate) fn end_direct(&mut self) {
        *self = if self.has_checkpoint() { Self::Checkpoint } else { Self::Idle };
    }

    pub(super) fn begin_checkpoint(&mut self) {
        *self = self.direct_segment().map_or(Self::Checkpoint, Self::DirectAndCheckpoint);
    }

    pub(super) fn end_checkpoint(&mut self) {
        *self = self.direct_segment().map_or(Self::Idle, Self::Direct);
    }
}
