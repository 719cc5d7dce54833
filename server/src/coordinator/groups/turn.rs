//! What the group state machines see of the world, and their limits in it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{GroupError, Outcome};
use crate::config::GroupSettings;
use crate::coordinator::runtime;

pub(super) type Turn<'a> = runtime::Turn<'a, GroupSettings, Usage>;

pub(super) type Reply<T> = runtime::Reply<T, GroupError>;

/// What the groups of all cores hold together.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) groups: AtomicUsize,
    pub(super) bytes: AtomicUsize,
}

impl Turn<'_> {
    /// Whether the groups may take `bytes` more memory.
    pub(super) fn check_room(&self, bytes: usize) -> Outcome<()> {
        if bytes > 0 && self.usage.bytes.load(Relaxed) + bytes > self.settings.bytes_max {
            return Err(GroupError::Full("group.memory.max.bytes"));
        }
        Ok(())
    }
}
