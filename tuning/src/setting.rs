//! Flush settings, and the loss that each one allows.

use std::fmt;

use serde::Serialize;

use crate::advice::Goals;

/// The window of a setting that gives only a count of records.
const IMPLIED_MS: u32 = 1000;
const SWEPT_MS: [u32; 4] = [2, 10, 100, 1000];
const SWEPT_MESSAGES: [u32; 2] = [100, 10_000];

/// The default, with neither field, syncs before each acknowledgement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Setting {
    pub(crate) flush_ms: Option<u32>,
    pub(crate) flush_messages: Option<u32>,
}

impl Setting {
    /// The default first, then the usual windows, and the widest one that `goals` allow. A window
    /// in time also gets the goals' bound on records, and the other way round, so that it can
    /// meet both.
    pub(crate) fn candidates(goals: &Goals) -> Vec<Self> {
        let widest = Self {
            flush_ms: goals.max_loss_ms,
            flush_messages: goals.max_loss_records.map(|records| records.saturating_add(1)),
        };
        // Where no loss is allowed, the windows only show what that costs.
        let widest = if widest.is_strict() { Self::default() } else { widest };
        let by_time = SWEPT_MS.map(|ms| Self { flush_ms: Some(ms), ..widest });
        let flush_ms = widest.flush_ms.filter(|&ms| ms < IMPLIED_MS);
        let by_count = SWEPT_MESSAGES.map(|count| Self { flush_ms, flush_messages: Some(count) });
        let mut candidates = vec![Self::default()];
        for candidate in by_time.into_iter().chain(by_count).chain([widest]) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        candidates
    }

    pub(crate) fn is_strict(self) -> bool {
        self == Self::default() || self.flush_ms == Some(0) || self.flush_messages == Some(1)
    }

    /// The longest span of acknowledgements that a crash may lose.
    pub(crate) fn loss_ms_max(self) -> u32 {
        if self.is_strict() { 0 } else { self.flush_ms.unwrap_or(IMPLIED_MS) }
    }

    /// The most records of one partition that a crash may lose, if that is bounded.
    pub(crate) fn loss_records_max(self) -> Option<u32> {
        if self.is_strict() { Some(0) } else { self.flush_messages.map(|count| count - 1) }
    }

    /// The tighter of the setting's two bounds, as a time, for a partition that is written at this
    /// rate.
    pub(crate) fn window_ms(self, records_per_second: f64) -> f64 {
        let by_count =
            self.loss_records_max().map(|records| 1e3 * f64::from(records) / records_per_second);
        f64::from(self.loss_ms_max()).min(by_count.unwrap_or(f64::INFINITY))
    }

    /// Its lines in `server.properties`.
    pub(crate) fn broker_lines(self) -> Vec<String> {
        self.lines("log.flush.interval")
    }

    /// Its settings for one topic.
    pub(crate) fn topic_lines(self) -> Vec<String> {
        self.lines("flush")
    }

    fn lines(self, prefix: &str) -> Vec<String> {
        let fields = [("ms", self.flush_ms), ("messages", self.flush_messages)].into_iter();
        fields.filter_map(|(name, value)| Some(format!("{prefix}.{name}={}", value?))).collect()
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_strict() {
            f.write_str("default")
        } else {
            f.write_str(&self.topic_lines().join(" "))
        }
    }
}

#[test]
fn narrow_windows_are_swept_in_a_form_that_meets_both_loss_goals() {
    let goals = Goals { max_loss_ms: Some(10), max_loss_records: Some(99), ..Goals::default() };
    let swept: Vec<_> = Setting::candidates(&goals).iter().map(Setting::to_string).collect();
    assert_eq!(swept[..2], ["default", "flush.ms=2 flush.messages=100"]);
    assert_eq!(swept.iter().filter(|name| *name == "flush.ms=10 flush.messages=100").count(), 1);
}
