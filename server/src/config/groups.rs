//! The settings of consumer groups.

use std::time::Duration;

use super::{Budget, SettingsError, Sources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupSettings {
    pub(crate) session_min: Duration,
    pub(crate) session_max: Duration,
    pub(crate) initial_delay: Duration,
    pub(crate) members_max: usize,
    pub(crate) groups_max: usize,
    pub(crate) bytes_max: usize,
    pub(crate) metadata_bytes_max: usize,
    pub(crate) retention_ms: i64,
    pub(crate) retention_check_interval: Duration,
    pub(crate) partitions: i32,
    pub(crate) segment_bytes: i32,
}

impl GroupSettings {
    pub(super) fn new(sources: &Sources, budget: &Budget) -> Result<Self, SettingsError> {
        let duration = |name| sources.number(name).map(Duration::from_millis);
        let settings = Self {
            session_min: duration("group.min.session.timeout.ms")?,
            session_max: duration("group.max.session.timeout.ms")?,
            initial_delay: duration("group.initial.rebalance.delay.ms")?,
            members_max: sources.number("group.max.size")?,
            groups_max: sources.number("group.max.count")?,
            bytes_max: sources.given("group.memory.max.bytes")?.unwrap_or(budget.group_bytes),
            metadata_bytes_max: sources.number("offset.metadata.max.bytes")?,
            retention_ms: sources.number::<i64>("offsets.retention.minutes")? * 60_000,
            retention_check_interval: duration("offsets.retention.check.interval.ms")?,
            partitions: sources.number("offsets.topic.num.partitions")?,
            segment_bytes: sources.number("offsets.topic.segment.bytes")?,
        };
        if settings.session_min > settings.session_max {
            return Err(SettingsError(format!(
                "group.min.session.timeout.ms={} is above group.max.session.timeout.ms={}, so no \
                 consumer could join; change one of them",
                settings.session_min.as_millis(),
                settings.session_max.as_millis()
            )));
        }
        Ok(settings)
    }
}
