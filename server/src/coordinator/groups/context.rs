//! The runtime's [`Context`] with the settings and node-wide limits of groups.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{GroupError, Outcome};
use crate::config::GroupSettings;
use crate::coordinator::runtime;

pub(super) type Context<'a> = runtime::Context<'a, GroupSettings, Usage>;

pub(super) type Reply<T> = runtime::Reply<T, GroupError>;

/// The number and memory use of the groups on all cores together.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) groups: AtomicUsize,
    pub(super) bytes: AtomicUsize,
}

impl Context<'_> {
    /// Fails if `bytes` more would exceed `group.memory.max.bytes`.
    pub(super) fn check_memory(&self, bytes: usize) -> Outcome<()> {
        if bytes > 0 && self.usage.bytes.load(Relaxed) + bytes > self.settings.bytes_max {
            return Err(GroupError::Full("group.memory.max.bytes"));
        }
        Ok(())
    }
}
