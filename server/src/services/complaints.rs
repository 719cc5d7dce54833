//! Logs what callers do wrong, unless they are flooding the log.

use std::cell::Cell;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

const PER_SECOND_MAX: u32 = 10;

/// The second of the latest complaint, and how many that second has had.
#[derive(Default)]
pub(crate) struct Complaints(Cell<(u64, u32)>);

impl Complaints {
    pub(crate) fn log(&self, now: Duration, peer: SocketAddr, complaint: impl Display) {
        let (second, count) = self.0.get();
        let count = if second == now.as_secs() { count.saturating_add(1) } else { 1 };
        self.0.set((now.as_secs(), count));
        if count <= PER_SECOND_MAX {
            tracing::warn!("client {peer}: {complaint}");
        }
    }
}
