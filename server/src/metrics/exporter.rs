//! Owns the node's Prometheus recorder, which is not the global one, and starts each scrape's page.

use metrics::{Counter, Gauge, Key, Label};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::page::Page;
use super::registry::{Handle, Metrics};
use crate::quota::memory::Memory;

pub(super) const SECONDS: &[f64] = &[
    0.000_025, 0.000_05, 0.000_1, 0.000_2, 0.000_35, 0.000_5, 0.000_75, 0.001, 0.001_5, 0.002_5,
    0.005, 0.007_5, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

/// Renders the metrics as Prometheus text.
pub(crate) struct Exporter {
    handle: PrometheusHandle,
    memory: Memory,
    /// Bytes in use and waits, for each of [`Memory::usage`].
    pools: [(Gauge, Counter); 6],
}

impl Exporter {
    pub(crate) fn new(memory: Memory) -> (Self, Metrics) {
        let powers = |of: f64, range: std::ops::Range<i32>| -> Vec<f64> {
            range.map(|exponent| of.powi(exponent)).collect()
        };
        let suffix = |text: &str| Matcher::Suffix(text.into());
        let recorder = PrometheusBuilder::new()
            .set_buckets(SECONDS)
            .and_then(|b| b.set_buckets_for_metric(suffix("_records"), &powers(2.0, 0..21)))
            .and_then(|b| b.set_buckets_for_metric(suffix("_bytes"), &powers(2.0, 7..28)))
            .expect("no list of buckets is empty")
            .build_recorder();
        let pools = memory.usage().map(|(pool, usage)| {
            let key = |name: &'static str| Key::from_parts(name, vec![Label::new("pool", pool)]);
            let limit = "Memory that requests and responses may reserve.";
            Gauge::register(&recorder, key("flushline_memory_limit_bytes"), limit)
                .set(usage.capacity_bytes as f64);
            let used = "Memory that requests and responses have reserved.";
            let waits = "Requests and responses that had to wait for memory.";
            (
                Gauge::register(&recorder, key("flushline_memory_used_bytes"), used),
                Counter::register(&recorder, key("flushline_memory_waits_total"), waits),
            )
        });
        (Self { handle: recorder.handle(), memory, pools }, Metrics::register(&recorder))
    }

    /// Folds histogram samples into their buckets. Call it regularly, or the samples accumulate.
    pub(crate) fn upkeep(&self) {
        self.handle.run_upkeep();
    }

    pub(crate) fn render(&self) -> Page {
        for ((used, waits), (_, usage)) in self.pools.iter().zip(self.memory.usage()) {
            used.set(usage.used_bytes as f64);
            waits.absolute(usage.waits as u64);
        }
        Page(self.handle.render())
    }
}
