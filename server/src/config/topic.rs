//! The settings in force for one topic: the broker's, each overridden on its own.

use std::fmt;
use std::time::Duration;

use flushline_engine::{Compaction, LogConfig, Retention};
use flushline_records::batch::Codec;

use super::describe::{Described, Given};
use super::table::{self, UNSET};
use super::{Budget, Overrides, list};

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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TopicConfig {
    flush_ms: i64,
    flush_messages: i64,
    max_message_bytes: i64,
    segment_bytes: i64,
    segment_ms: i64,
    is_trimmed: bool,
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
    /// Those of a topic that has none of its own.
    pub(super) fn of_broker(given: &Given) -> Self {
        let mut settings = Self::default();
        for setting in table::all() {
            if let (Some(name), Some(value)) =
                (setting.topic_name, Described::new(setting, given).value)
            {
                settings.set(name, &value);
            }
        }
        settings
    }

    pub(crate) fn with(mut self, overrides: &Overrides) -> Self {
        overrides.iter().for_each(|(name, value)| self.set(name, value));
        self
    }

    /// `value` has been checked, and has its usual spelling.
    fn set(&mut self, name: &str, value: &str) {
        let number = |field: &mut i64| *field = value.parse().unwrap_or(*field);
        match name {
            "flush.ms" => number(&mut self.flush_ms),
            "flush.messages" => number(&mut self.flush_messages),
            "max.message.bytes" => number(&mut self.max_message_bytes),
            "segment.bytes" => number(&mut self.segment_bytes),
            "segment.ms" => number(&mut self.segment_ms),
            "retention.ms" => number(&mut self.retention_ms),
            "retention.bytes" => number(&mut self.retention_bytes),
            "min.compaction.lag.ms" => number(&mut self.lag_ms_min),
            "max.compaction.lag.ms" => number(&mut self.lag_ms_max),
            "delete.retention.ms" => number(&mut self.tombstone_ms),
            "message.timestamp.before.max.ms" => number(&mut self.before_ms_max),
            "message.timestamp.after.max.ms" => number(&mut self.after_ms_max),
            "message.timestamp.difference.max.ms" => number(&mut self.difference_ms_max),
            "reassignment.throttle.bytes.per.second" => number(&mut self.throttle_bytes),
            "message.timestamp.type" => self.stamps_append_time = value == "LogAppendTime",
            "min.cleanable.dirty.ratio" => {
                self.dirty_ratio_min = value.parse().unwrap_or(self.dirty_ratio_min);
            }
            "cleanup.policy" => {
                self.is_trimmed = list(value).any(|policy| policy == "delete");
                self.is_compacted = list(value).any(|policy| policy == "compact");
            }
            "compression.type" => {
                self.codec = match value {
                    "uncompressed" => Some(Codec::None),
                    "gzip" => Some(Codec::Gzip),
                    "snappy" => Some(Codec::Snappy),
                    "lz4" => Some(Codec::Lz4),
                    "zstd" => Some(Codec::Zstd),
                    _ => None,
                }
            }
            _ => {}
        }
    }

    /// Says what is wrong with values that are each valid on their own.
    pub(super) fn check(&self, budget: &Budget) -> Result<(), String> {
        let (asked, possible) = (self.batch_bytes_max(), budget.batch_bytes_max());
        if asked > possible {
            return Err(format!(
                "cannot use max.message.bytes={asked}: this broker takes batches of {possible} \
                 bytes at most; raise its journal.bytes and memory.budget.bytes"
            ));
        }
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
        self.max_message_bytes as usize
    }

    pub(crate) fn decompressed_bytes_max(&self) -> usize {
        (32 * self.batch_bytes_max()).clamp(32 << 20, 256 << 20)
    }

    /// In bytes a second.
    pub(crate) fn reassignment_throttle(&self) -> Option<u64> {
        self.throttle_bytes.try_into().ok()
    }

    pub(crate) fn log_config(&self) -> LogConfig {
        LogConfig::default().segment_bytes(self.segment_bytes as u32).segment_ms(self.segment_ms)
    }

    /// Whether its oldest records may be deleted, by retention or on request.
    pub(crate) fn is_trimmed(&self) -> bool {
        self.is_trimmed
    }

    pub(crate) fn retention(&self) -> Option<Retention> {
        let mut retention = Retention::default();
        if self.retention_ms >= 0 {
            retention = retention.ms(self.retention_ms);
        }
        if let Ok(bytes) = self.retention_bytes.try_into() {
            retention = retention.bytes(bytes);
        }
        self.is_trimmed.then_some(retention)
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

    /// The codec of every stored batch, unless each keeps its producer's.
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
