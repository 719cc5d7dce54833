//! The settings in force for one topic: the broker's, each overridden on its own.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use flushline_engine::LogConfig;

use super::foreign::FIXED;
use super::table::{self, SETTINGS, UNSET};

/// A topic's own settings, by their topic names.
pub(crate) type Overrides = BTreeMap<String, String>;

/// The time bound of a window that names only a number of records.
const WINDOW_MS_DEFAULT: u64 = 1000;

/// When a record may be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlushRule {
    /// After its sync.
    Strict,
    /// From memory, while all that is acknowledged and unsynced stays within both bounds.
    Window { age_max: Duration, records_max: Option<i64> },
}

impl fmt::Display for FlushRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Window { age_max, records_max } = self else {
            return f.write_str("every acknowledged record is synced to disk first");
        };
        write!(f, "a crash of the process or a power cut may lose {} ms", age_max.as_millis())?;
        f.write_str(" of acknowledged records")?;
        records_max.map_or(Ok(()), |records| write!(f, ", at most {records} a partition"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicSettings {
    pub(super) flush_ms: i64,
    pub(super) flush_messages: i64,
    pub(super) max_message_bytes: i64,
    pub(super) segment_bytes: i64,
    pub(super) segment_ms: i64,
}

impl TopicSettings {
    fn fields(&mut self) -> [(&'static str, &mut i64); 5] {
        [
            ("flush.ms", &mut self.flush_ms),
            ("flush.messages", &mut self.flush_messages),
            ("max.message.bytes", &mut self.max_message_bytes),
            ("segment.bytes", &mut self.segment_bytes),
            ("segment.ms", &mut self.segment_ms),
        ]
    }

    /// These settings under `overrides`, which have passed [`check_override`].
    pub(crate) fn with(mut self, overrides: &Overrides) -> Self {
        for (name, field) in self.fields() {
            *field = overrides.get(name).and_then(|value| value.parse().ok()).unwrap_or(*field);
        }
        self
    }

    /// Every topic setting with its value.
    pub(crate) fn describe(mut self) -> Vec<(&'static str, String)> {
        let fixed =
            FIXED.iter().filter_map(|f| Some((f.topic_name?, f.values.first()?.to_string())));
        self.fields()
            .map(|(name, value)| (name, value.to_string()))
            .into_iter()
            .chain(fixed)
            .collect()
    }

    pub(crate) fn flush_rule(&self) -> FlushRule {
        match (self.flush_ms, self.flush_messages) {
            (UNSET, UNSET) | (0, _) | (_, 1) => FlushRule::Strict,
            (ms, messages) => FlushRule::Window {
                age_max: Duration::from_millis(match ms {
                    UNSET => WINDOW_MS_DEFAULT,
                    ms => ms.unsigned_abs(),
                }),
                records_max: (messages != UNSET).then_some(messages - 1),
            },
        }
    }

    pub(crate) fn batch_bytes_max(&self) -> usize {
        self.max_message_bytes as usize
    }

    pub(crate) fn decompressed_bytes_max(&self) -> usize {
        (32 * self.batch_bytes_max()).clamp(32 << 20, 256 << 20)
    }

    pub(crate) fn log_config(&self) -> LogConfig {
        LogConfig::default().segment_bytes(self.segment_bytes as u32).segment_ms(self.segment_ms)
    }
}

/// Says what is wrong with a topic's setting, if anything is.
pub(crate) fn check_override(name: &str, value: &str) -> Result<(), String> {
    let problem = if let Some(setting) = SETTINGS.iter().find(|s| s.topic_name == Some(name)) {
        setting.kind.check(value).err()
    } else if let Some(fixed) = FIXED.iter().find(|fixed| fixed.topic_name == Some(name)) {
        let remedy =
            || format!("{}; leave it out or use {}", fixed.reason, fixed.values.join(", "));
        (!fixed.allows(value)).then(remedy)
    } else {
        let names = SETTINGS.iter().filter_map(|setting| setting.topic_name);
        let names = names.chain(FIXED.iter().filter_map(|fixed| fixed.topic_name));
        Some(format!("this broker has no such topic setting{}", table::suggest(name, names)))
    };
    problem.map_or(Ok(()), |problem| Err(format!("cannot use {name:.100}={value:.100}: {problem}")))
}
