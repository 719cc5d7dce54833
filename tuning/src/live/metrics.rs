//! Reads a node's Prometheus text, and how its counters grew between two readings.

use std::collections::BTreeMap;

/// Far more than a broker exports. The rest of a page that has more is ignored.
const NAMES_MAX: usize = 2000;

/// One reading: for each metric, its values by their first label. The metrics that the tuner uses
/// have at most one label, whose values need no escaping.
#[derive(Debug, Default)]
pub(super) struct Metrics(BTreeMap<String, BTreeMap<String, f64>>);

impl Metrics {
    /// Lines that are not samples with a plausible value are left out.
    pub(super) fn parse(page: &str) -> Self {
        let mut metrics = Self::default();
        for line in page.lines() {
            if metrics.0.len() >= NAMES_MAX {
                break;
            }
            if let Some(declared) = line.strip_prefix("# TYPE ") {
                let name = declared.split(' ').next().unwrap_or_default();
                metrics.0.entry(name.into()).or_default();
            } else if let Some((name, label, value)) = sample(line) {
                metrics.0.entry(name.into()).or_default().insert(label.into(), value);
            }
        }
        metrics
    }

    /// Whether the node has this metric, even with no series yet.
    pub(super) fn exports(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A series that has not appeared yet is 0. One without labels has the empty label.
    pub(super) fn value(&self, name: &str, label: &str) -> f64 {
        self.0.get(name).and_then(|series| series.get(label)).copied().unwrap_or(0.0)
    }

    pub(super) fn labels(&self, name: &str) -> Vec<&str> {
        self.0.get(name).into_iter().flat_map(|series| series.keys()).map(String::as_str).collect()
    }
}

fn sample(line: &str) -> Option<(&str, &str, f64)> {
    let (series, value) = line.rsplit_once(' ')?;
    let value = value.parse().ok().filter(|value: &f64| (0.0..1e20).contains(value))?;
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let is_used = name.starts_with("flushline_") || name.starts_with("process_");
    is_used.then(|| (name, labels.split('"').nth(1).unwrap_or_default(), value))
}

/// Two readings of one node.
pub(super) struct Interval {
    pub(super) before: Metrics,
    pub(super) after: Metrics,
    pub(super) seconds: f64,
}

impl Interval {
    pub(super) fn has_restart(&self) -> bool {
        let start = |metrics: &Metrics| metrics.value("process_start_time_seconds", "");
        // The start time follows the wall clock, which may be adjusted a little.
        (start(&self.after) - start(&self.before)).abs() > 2.0
    }

    /// A counter's growth in a second. A topic's counters fall if a replica leaves the node.
    pub(super) fn rate(&self, name: &str, label: &str) -> f64 {
        (self.after.value(name, label) - self.before.value(name, label)).max(0.0) / self.seconds
    }

    /// The rate of each series of a counter.
    pub(super) fn rates(&self, name: &str) -> Vec<f64> {
        self.after.labels(name).into_iter().map(|label| self.rate(name, label)).collect()
    }

    /// The mean of what a histogram recorded.
    pub(super) fn mean(&self, name: &str, label: &str) -> f64 {
        ratio(self.rate(&format!("{name}_sum"), label), self.rate(&format!("{name}_count"), label))
    }

    /// The bound of the bucket that holds the 99th percentile of a histogram without labels.
    pub(super) fn p99_bound(&self, name: &str) -> Option<f64> {
        let buckets = format!("{name}_bucket");
        let needed = 0.99 * self.rate(&format!("{name}_count"), "");
        let bounds = self.after.labels(&buckets).into_iter();
        let enough = bounds.filter(|bound| needed > 0.0 && self.rate(&buckets, bound) >= needed);
        let enough = enough.filter_map(|bound| bound.parse::<f64>().ok());
        enough.filter(|bound| bound.is_finite()).reduce(f64::min)
    }
}

/// 0 if there is nothing to divide by.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

#[test]
fn counters_and_histograms_are_read_over_the_interval() {
    let before = "flushline_a{topic=\"x\"} 10\nflushline_a{topic=\"gone\"} 9\nflushline_h_sum 50\n";
    let after = "# TYPE flushline_b counter\nflushline_a{topic=\"x\"} 30\nflushline_a{topic=\"new\"} 4\n\
                 flushline_a{topic=\"gone\"} 1\nflushline_a{topic=\"odd\"} NaN\nflushline_a{\n\n\
                 flushline_h_sum 100\nflushline_h_count 200\nflushline_h_bucket{le=\"0.5\"} 190\n\
                 flushline_h_bucket{le=\"10\"} 200\nflushline_h_bucket{le=\"2\"} 199\n\
                 flushline_h_bucket{le=\"+Inf\"} 200\n";
    let interval =
        Interval { before: Metrics::parse(before), after: Metrics::parse(after), seconds: 2.0 };

    assert_eq!(interval.after.labels("flushline_a"), ["gone", "new", "x"]);
    assert_eq!(interval.rates("flushline_a"), [0.0, 2.0, 10.0]);
    assert_eq!(interval.mean("flushline_h", ""), 0.25);
    assert_eq!(interval.p99_bound("flushline_h"), Some(2.0));
    assert_eq!((interval.mean("flushline_b", ""), interval.p99_bound("flushline_b")), (0.0, None));
    assert!(interval.after.exports("flushline_b") && !interval.before.exports("flushline_b"));
}
