//! A topic's dynamic settings, as each metadata snapshot carries them.
//!
//! The text is what is stored, sent between nodes, compared and shown. Each value is also parsed
//! once, when the overrides are built or deserialized, so that no request parses a string.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use flushline_records::batch::Codec;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::list;

/// The settings that one topic overrides. It reads and serializes as a map from name to text.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    text: BTreeMap<String, String>,
    /// [`TopicValue::parse`] of every entry of `text`.
    values: Vec<TopicValue>,
}

/// The parsed value of one dynamic setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TopicValue {
    FlushMs(i64),
    FlushMessages(i64),
    MaxMessageBytes(i64),
    SegmentBytes(i64),
    SegmentMs(i64),
    CleanupPolicy {
        delete: bool,
        compact: bool,
    },
    RetentionMs(i64),
    RetentionBytes(i64),
    MinCleanableDirtyRatio(f64),
    MinCompactionLagMs(i64),
    MaxCompactionLagMs(i64),
    DeleteRetentionMs(i64),
    /// `None` keeps the producer's codec.
    CompressionType(Option<Codec>),
    LogAppendTime(bool),
    TimestampBeforeMaxMs(i64),
    TimestampAfterMaxMs(i64),
    TimestampDifferenceMaxMs(i64),
    ReassignmentThrottle(i64),
    MinInsyncReplicas(usize),
    UncleanLeaderElection(bool),
}

impl TopicValue {
    /// The text was validated by the node that stored it, which may run a newer build. So parsing
    /// never fails: an unknown name or an unreadable number gives `None`, and the topic follows the
    /// broker's value. An unknown word matches none of the known ones.
    pub(super) fn parse(name: &str, text: &str) -> Option<Self> {
        let number = || text.parse::<i64>().ok();
        Some(match name {
            "flush.ms" => Self::FlushMs(number()?),
            "flush.messages" => Self::FlushMessages(number()?),
            "max.message.bytes" => Self::MaxMessageBytes(number()?),
            "segment.bytes" => Self::SegmentBytes(number()?),
            "segment.ms" => Self::SegmentMs(number()?),
            "cleanup.policy" => Self::CleanupPolicy {
                delete: list(text).any(|policy| policy == "delete"),
                compact: list(text).any(|policy| policy == "compact"),
            },
            "retention.ms" => Self::RetentionMs(number()?),
            "retention.bytes" => Self::RetentionBytes(number()?),
            "min.cleanable.dirty.ratio" => Self::MinCleanableDirtyRatio(text.parse().ok()?),
            "min.compaction.lag.ms" => Self::MinCompactionLagMs(number()?),
            "max.compaction.lag.ms" => Self::MaxCompactionLagMs(number()?),
            "delete.retention.ms" => Self::DeleteRetentionMs(number()?),
            "compression.type" => Self::CompressionType(match text {
                "uncompressed" => Some(Codec::None),
                "gzip" => Some(Codec::Gzip),
                "snappy" => Some(Codec::Snappy),
                "lz4" => Some(Codec::Lz4),
                "zstd" => Some(Codec::Zstd),
                _ => None,
            }),
            "message.timestamp.type" => Self::LogAppendTime(text == "LogAppendTime"),
            "message.timestamp.before.max.ms" => Self::TimestampBeforeMaxMs(number()?),
            "message.timestamp.after.max.ms" => Self::TimestampAfterMaxMs(number()?),
            "message.timestamp.difference.max.ms" => Self::TimestampDifferenceMaxMs(number()?),
            "reassignment.throttle.bytes.per.second" => Self::ReassignmentThrottle(number()?),
            "min.insync.replicas" => Self::MinInsyncReplicas(text.parse().ok()?),
            "unclean.leader.election.enable" => Self::UncleanLeaderElection(text == "true"),
            _ => return None,
        })
    }
}

impl Overrides {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    fn parse(text: BTreeMap<String, String>) -> Self {
        let values = text.iter().filter_map(|(name, text)| TopicValue::parse(name, text)).collect();
        Self { text, values }
    }

    pub(super) fn parsed(&self) -> &[TopicValue] {
        &self.values
    }

    pub(super) fn insert(&mut self, name: String, text: String) {
        self.extend([(name, text)]);
    }

    pub(super) fn remove(&mut self, name: &str) {
        if self.text.remove(name).is_some() {
            *self = Self::parse(std::mem::take(&mut self.text));
        }
    }
}

/// There is no `DerefMut`, so the text cannot change without being parsed again.
impl Deref for Overrides {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.text
    }
}

impl Extend<(String, String)> for Overrides {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, entries: I) {
        self.text.extend(entries);
        *self = Self::parse(std::mem::take(&mut self.text));
    }
}

impl FromIterator<(String, String)> for Overrides {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(entries: I) -> Self {
        Self::parse(entries.into_iter().collect())
    }
}

impl<const N: usize> From<[(String, String); N]> for Overrides {
    fn from(entries: [(String, String); N]) -> Self {
        Self::parse(entries.into())
    }
}

impl PartialEq for Overrides {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Overrides {}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Serialize for Overrides {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Overrides {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::parse)
    }
}
