//! Logs clients' mistakes, at a rate that no client can use to flood the log.

use std::cell::Cell;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

const LINES_PER_SECOND_MAX: u32 = 10;

pub(crate) struct RateLimitedLog {
    clock: Box<dyn Fn() -> Duration>,
    /// The second of the latest warning.
    second: Cell<u64>,
    /// The warnings in that second, including those that were dropped.
    count: Cell<u32>,
}

impl RateLimitedLog {
    pub(crate) fn new(clock: impl Fn() -> Duration + 'static) -> Self {
        Self { clock: Box::new(clock), second: Cell::new(0), count: Cell::new(0) }
    }

    pub(crate) fn warn(&self, client: SocketAddr, message: impl Display) {
        let second = (self.clock)().as_secs();
        if self.second.replace(second) != second {
            self.count.set(0);
        }
        self.count.set(self.count.get().saturating_add(1));
        if self.count.get() <= LINES_PER_SECOND_MAX {
            tracing::warn!("client {client}: {message}");
        }
    }
}
