//! Flush settings, and the loss that each one allows.

use std::fmt;

use flushline_bench::summary::figure;
use serde::Serialize;

use crate::goals::Goals;

/// The window of a setting that gives only a count of records.
const IMPLIED_MS: u32 = 1000;
const SWEPT_MS: [u32; 4] = [2, 10, 100, 1000];
const SWEPT_MESSAGES: [u32; 2] = [100, 10_000];
const REPLAYED_MS: [u32; 2] = [10, 100];
/// The value of `flush.ms` or `flush.messages` that means that it is not set.
pub(crate) const UNSET: i64 = i64::MAX;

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

    /// The few windows that a replay has time for, narrowed to what `goals` allow.
    pub(crate) fn replayed(goals: &Goals) -> Vec<Self> {
        let flush_messages = goals.max_loss_records.map(|records| records.saturating_add(1));
        let narrowed = |ms: u32| goals.max_loss_ms.map_or(ms, |max| max.min(ms));
        let mut windows =
            Vec::from(REPLAYED_MS.map(|ms| Self { flush_ms: Some(narrowed(ms)), flush_messages }));
        windows.dedup();
        windows.retain(|window| !window.is_strict());
        windows
    }

    pub(crate) fn is_strict(self) -> bool {
        self == Self::default() || self.flush_ms == Some(0) || self.flush_messages == Some(1)
    }

    /// The longest span of acknowledgements that a power cut may lose.
    pub(crate) fn loss_ms_max(self) -> u32 {
        if self.is_strict() { 0 } else { self.flush_ms.unwrap_or(IMPLIED_MS) }
    }

    /// The most records of one partition that a power cut may lose, if that is bounded.
    pub(crate) fn loss_records_max(self) -> Option<u32> {
        if self.is_strict() { Some(0) } else { self.flush_messages.map(|count| count - 1) }
    }

    /// Sorts settings from the safest to the least safe, by what they guarantee.
    pub(crate) fn bounds(self) -> (u32, u32) {
        (self.loss_ms_max(), self.loss_records_max().unwrap_or(u32::MAX))
    }

    /// What a power cut may lose, as a sentence.
    pub(crate) fn risk(self) -> String {
        if self.is_strict() {
            return "A power cut loses nothing acknowledged.".into();
        }
        let records = self.loss_records_max().map_or_else(String::new, |records| {
            format!(", and at most {} of each partition", figure(records.into()))
        });
        let ms = figure(self.loss_ms_max().into());
        format!("A power cut may lose up to {ms} ms of acknowledged records{records}.")
    }

    /// Its lines in `server.properties`.
    pub(crate) fn broker_lines(self) -> Vec<String> {
        self.lines("log.flush.interval")
    }

    /// Its settings for one topic.
    pub(crate) fn topic_lines(self) -> Vec<String> {
        self.lines("flush")
    }

    /// The settings that give it to a topic that has `current`. A bound that it lacks is unset, since
    /// the old value would stay in force, whether it is the topic's own or the broker's.
    pub(crate) fn topic_lines_from(self, current: Self) -> Vec<String> {
        let mut lines = self.topic_lines();
        if current.flush_ms.is_some() && self.flush_ms.is_none() {
            lines.push(format!("flush.ms={UNSET}"));
        }
        if current.flush_messages.is_some() && self.flush_messages.is_none() {
            lines.push(format!("flush.messages={UNSET}"));
        }
        lines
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

#[test]
fn replayed_windows_stay_within_the_loss_goals() {
    let replayed = |max_loss_ms| -> Vec<_> {
        let goals = Goals { max_loss_ms, ..Goals::default() };
        Setting::replayed(&goals).into_iter().map(Setting::loss_ms_max).collect()
    };
    assert_eq!(replayed(None), [10, 100]);
    assert_eq!(replayed(Some(5)), [5]);
    assert!(replayed(Some(0)).is_empty());
}
