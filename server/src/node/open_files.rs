//! Divides the open-file limit, so that clients can never take the descriptors that logs need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Settings;
use crate::node::error::NodeError;
use crate::node::monitor;

#[derive(Clone, Copy)]
pub(crate) struct OpenFiles {
    pub(crate) per_core: usize,
    pub(crate) connections: u32,
}

impl OpenFiles {
    /// Standard streams, listeners, the lock, the signal pipe and the monitor's connections.
    const FIXED: usize = 32 + monitor::CONNECTIONS_MAX;
    /// A core's rings and poller, and files that it holds outside its cache.
    const FIXED_PER_CORE: usize = 16;
    const PER_CORE: std::ops::RangeInclusive<usize> = 16..=4096;
    const CONNECTIONS_MIN: usize = 16;

    /// Raises the soft limit as far as it goes first.
    pub(crate) fn divide(settings: &Settings) -> Result<Self, NodeError> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let limit = getrlimit(Resource::Nofile).current.map_or(1 << 20, |limit| limit as usize);

        let cores = settings.budget.cores;
        let per_core = (limit / 4 / cores).clamp(*Self::PER_CORE.start(), *Self::PER_CORE.end());
        let reserved = Self::FIXED + cores * (Self::FIXED_PER_CORE + per_core);
        let left = limit.saturating_sub(reserved);
        if left < Self::CONNECTIONS_MIN {
            return Err(NodeError::OpenFiles { limit, needed: 2 * reserved });
        }
        let connections = settings.connections_max.map_or(left, |asked| asked.min(left));
        Ok(Self { per_core, connections: connections.min(i32::MAX as usize) as u32 })
    }
}
