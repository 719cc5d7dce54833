//! The counts and latencies of one run, shared by its connections on one thread.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;
use tokio::sync::Notify;

use super::Counts;

/// Percentiles of a latency.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub(crate) max_ms: f64,
}

impl std::fmt::Display for Latency {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [p50, p99, p999, max] =
            [self.p50_ms, self.p99_ms, self.p999_ms, self.max_ms].map(crate::summary::figure);
        write!(f, "p50 {p50} ms, p99 {p99} ms, p99.9 {p999} ms, max {max} ms")
    }
}

/// Durations up to an hour, to three digits.
pub(crate) struct Latencies(RefCell<Histogram<u64>>);

impl Default for Latencies {
    fn default() -> Self {
        Self(RefCell::new(
            Histogram::new_with_max(3_600_000_000_000, 3).expect("the bounds are valid"),
        ))
    }
}

impl Latencies {
    pub(crate) fn record(&self, latency: Duration) {
        self.0.borrow_mut().saturating_record(latency.as_nanos() as u64);
    }

    /// `None` if nothing was recorded.
    pub(crate) fn summary(&self) -> Option<Latency> {
        let nanos = self.0.borrow();
        let [p50_ms, p99_ms, p999_ms, max_ms] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| nanos.value_at_quantile(quantile) as f64 / 1e6);
        (!nanos.is_empty()).then_some(Latency { p50_ms, p99_ms, p999_ms, max_ms })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    WarmingUp,
    Measuring,
    /// Nothing more is sent; what is in flight is awaited.
    Draining,
    /// The broker was killed on purpose, so connections are expected to fail.
    Crashed,
}

#[derive(Default)]
pub(crate) struct Meter {
    phase: Cell<Phase>,
    phase_changed: Notify,
    total: Cell<Counts>,
    measured: Cell<Counts>,
    consumed_records: Cell<u64>,
    pub(super) acknowledgement: Latencies,
    pub(super) produce_to_consume: Latencies,
}

impl Meter {
    pub(crate) fn has_crashed(&self) -> bool {
        self.phase() == Phase::Crashed
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase.get()
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        self.phase_changed.notify_waiters();
    }

    pub(super) async fn phase_changed(&self) {
        self.phase_changed.notified().await;
    }

    pub(super) fn is_sending(&self) -> bool {
        matches!(self.phase(), Phase::WarmingUp | Phase::Measuring)
    }

    /// All that has been acknowledged.
    pub(crate) fn total(&self) -> Counts {
        self.total.get()
    }

    pub(super) fn measured(&self) -> Counts {
        self.measured.get()
    }

    /// Whether an acknowledgement has been timed, and also a delivery if `consumed` is set.
    pub(super) fn has_samples(&self, consumed: bool) -> bool {
        self.measured().records > 0 && !(consumed && self.produce_to_consume.0.borrow().is_empty())
    }

    pub(super) fn acknowledged(&self, counts: Counts, due: Instant) {
        self.total.set(self.total() + counts);
        if self.phase() == Phase::Measuring {
            self.measured.set(self.measured() + counts);
            self.acknowledgement.record(due.elapsed());
        }
    }

    pub(super) fn consumed_records(&self) -> u64 {
        self.consumed_records.get()
    }

    pub(crate) fn count_consumed(&self, records: u64) {
        if self.phase() == Phase::Measuring {
            self.consumed_records.set(self.consumed_records() + records);
        }
    }

    pub(crate) fn time_consumed(&self, latency: Duration) {
        if self.phase() == Phase::Measuring {
            self.produce_to_consume.record(latency);
        }
    }
}
