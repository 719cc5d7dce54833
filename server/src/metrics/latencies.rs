//! Request latencies. A core records them in its own histogram, which takes a few nanoseconds, and
//! another thread publishes them to the exporter.

use std::time::Duration;

use metrics::Histogram;

/// The latencies of one kind of request on one core, since they were last published.
pub(crate) struct Latencies(hdrhistogram::Histogram<u32>);

impl Default for Latencies {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(2).expect("two significant figures are in range"))
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, latency: Duration) {
        // Without a highest value the histogram grows to fit, so this cannot fail.
        let _ = self.0.record(latency.as_nanos() as u64);
    }

    pub(crate) fn publish(&self, histogram: &Histogram) {
        for step in self.0.iter_recorded() {
            let latency = Duration::from_nanos(self.0.median_equivalent(step.value_iterated_to()));
            histogram.record_many(latency, step.count_at_value() as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Exporter;
    use crate::quota::memory::Memory;

    #[test]
    fn latencies_reach_their_buckets() {
        let (exporter, metrics) = Exporter::new(Memory::new(1 << 20));
        let mut latencies = Latencies::default();
        for micros in [90, 90, 20_000] {
            latencies.record(Duration::from_micros(micros));
        }
        latencies.publish(&metrics.produce_latency_seconds);

        let text = exporter.render().into_text();
        for (bound, count) in [("0.00005", 0), ("0.0001", 2), ("0.015", 2), ("0.025", 3)] {
            let line = format!("produce_latency_seconds_bucket{{le=\"{bound}\"}} {count}\n");
            assert!(text.contains(&line), "no {line} in {text}");
        }
    }
}
