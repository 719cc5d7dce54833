//! The typed settings in force for one topic: the broker's defaults, with the topic's overrides on
//! top.
//!
//! Code that needs them calls `settings.topic_defaults.with(&topic.overrides)` on the current
//! metadata snapshot. That copies numbers, and neither parses nor allocates.

use std::fmt;
use std::time::Duration;

use flushline_engine::{Compaction, LogConfig, Retention};
use flushline_records::batch::Codec;

use super::describe::{ConfigEntry, StaticValues};
use super::overrides::TopicValue;
use super::table::{self, UNSET};
use super::{Budget, Overrides};

/// The time bound of a flush window for which only `flush.messages` is set.
const WINDOW_MS_DEFAULT: u64 = 1000;

/// When a record may be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlushRule {
    /// After the record is synced to disk.
    Strict,
    /// Before the sync, as long as the acknowledged but unsynced records stay within both bounds.
    Window { age_max: Duration, records_max: Option<i64> },
}

impl fmt::Display for FlushRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Window { age_max, records_max } = self else {
            return f.write_str("every acknowledged record is synced to disk first");
        };
        write!(f, "a power cut or a crash of the kernel may lose {} ms", age_max.as_millis())?;
        f.write_str(" of acknowledged records")?;
        if let Some(records) = records_max {
            write!(f, ", at most {records} a partition")?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TopicConfig {
    flush_ms: i64,
    flush_messages: i64,
    max_message_bytes: i64,
    /// The largest batch that this broker's memory can take.
    affordable_bytes: usize,
    segment_bytes: i64,
    segment_ms: i64,
    has_delete_policy: bool,
    retention_ms: i64,
    retention_bytes: i64,
    is_compacted: bool,
    dirty_ratio_min: f64,
    lag_ms_min: i64,
    lag_ms_max: i64,
    tombstone_ms: i64,
    codec: Option<Codec>,
    stamps_append_time: bool,
    before_ms_max: i64,
    after_ms_max: i64,
    difference_ms_max: i64,
    throttle_bytes: i64,
}

impl TopicConfig {
    /// The settings of a topic that has no overrides.
    pub(super) fn of_broker(given: &StaticValues, budget: &Budget) -> Self {
        let mut config = Self { affordable_bytes: budget.batch_bytes_max(), ..Self::default() };
        for setting in table::all() {
            if let Some(name) = setting.topic_name
                && let Some(text) = ConfigEntry::new(setting, given).value
                && let Some(value) = TopicValue::parse(name, &text)
            {
                config.set(value);
            }
        }
        config
    }

    pub(crate) fn with(mut self, overrides: &Overrides) -> Self {
        for &value in overrides.parsed() {
            self.set(value);
        }
        self
    }

    fn set(&mut self, value: TopicValue) {
        match value {
            TopicValue::FlushMs(ms) => self.flush_ms = ms,
            TopicValue::FlushMessages(count) => self.flush_messages = count,
            TopicValue::MaxMessageBytes(bytes) => self.max_message_bytes = bytes,
            TopicValue::SegmentBytes(bytes) => self.segment_bytes = bytes,
            TopicValue::SegmentMs(ms) => self.segment_ms = ms,
            TopicValue::CleanupPolicy { delete, compact } => {
                (self.has_delete_policy, self.is_compacted) = (delete, compact);
            }
            TopicValue::RetentionMs(ms) => self.retention_ms = ms,
            TopicValue::RetentionBytes(bytes) => self.retention_bytes = bytes,
            TopicValue::MinCleanableDirtyRatio(ratio) => self.dirty_ratio_min = ratio,
            TopicValue::MinCompactionLagMs(ms) => self.lag_ms_min = ms,
            TopicValue::MaxCompactionLagMs(ms) => self.lag_ms_max = ms,
            TopicValue::DeleteRetentionMs(ms) => self.tombstone_ms = ms,
            TopicValue::CompressionType(codec) => self.codec = codec,
            TopicValue::LogAppendTime(is_on) => self.stamps_append_time = is_on,
            TopicValue::TimestampBeforeMaxMs(ms) => self.before_ms_max = ms,
            TopicValue::TimestampAfterMaxMs(ms) => self.after_ms_max = ms,
            TopicValue::TimestampDifferenceMaxMs(ms) => self.difference_ms_max = ms,
            TopicValue::ReassignmentThrottle(bytes) => self.throttle_bytes = bytes,
            // All nodes must agree on these, so `ElectionRules::with` applies them.
            TopicValue::MinInsyncReplicas(_) | TopicValue::UncleanLeaderElection(_) => {}
        }
    }

    /// Checks the values against each other.
    pub(super) fn check(&self) -> Result<(), String> {
        let (min, max) = (self.lag_ms_min, self.lag_ms_max);
        if min > max {
            return Err(format!(
                "cannot use min.compaction.lag.ms={min}: it exceeds max.compaction.lag.ms={max}"
            ));
        }
        Ok(())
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
        self.affordable_bytes.min(self.max_message_bytes as usize)
    }

    /// The setting that decides [`Self::batch_bytes_max`].
    pub(crate) fn batch_limit_name(&self) -> &'static str {
        if self.affordable_bytes < self.max_message_bytes as usize {
            "the broker's memory.budget.bytes"
        } else {
            "the topic's max.message.bytes"
        }
    }

    pub(crate) fn decompressed_bytes_max(&self) -> usize {
        (32 * self.batch_bytes_max()).clamp(32 << 20, 256 << 20)
    }

    /// In bytes per second. `None` is no limit.
    pub(crate) fn reassignment_throttle(&self) -> Option<u64> {
        self.throttle_bytes.try_into().ok()
    }

    pub(crate) fn log_config(&self) -> LogConfig {
        LogConfig::default().segment_bytes(self.segment_bytes as u32).segment_ms(self.segment_ms)
    }

    /// Whether `cleanup.policy` includes `delete`, which allows retention and DeleteRecords.
    pub(crate) fn has_delete_policy(&self) -> bool {
        self.has_delete_policy
    }

    pub(crate) fn retention(&self) -> Option<Retention> {
        let mut retention = Retention::default();
        if self.retention_ms >= 0 {
            retention = retention.ms(self.retention_ms);
        }
        if let Ok(bytes) = self.retention_bytes.try_into() {
            retention = retention.bytes(bytes);
        }
        self.has_delete_policy.then_some(retention)
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    pub(crate) fn compaction(&self) -> Option<Compaction> {
        let compaction = Compaction::default()
            .dirty_ratio_min(self.dirty_ratio_min)
            .lag_ms(self.lag_ms_min, self.lag_ms_max)
            .tombstone_ms(self.tombstone_ms);
        self.is_compacted.then_some(compaction)
    }

    /// The codec with which batches are stored. `None` keeps the producer's.
    pub(crate) fn codec(&self) -> Option<Codec> {
        self.codec
    }

    pub(crate) fn stamps_append_time(&self) -> bool {
        self.stamps_append_time
    }

    /// How far a producer's timestamp may lie before the broker's time, and how far after it.
    pub(crate) fn timestamp_ms_max(&self) -> (i64, i64) {
        let either = self.difference_ms_max;
        (self.before_ms_max.min(either), self.after_ms_max.min(either))
    }
}
