//! The settings of transactions.

use super::{Budget, SettingsError, Sources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TransactionSettings {
    pub(crate) timeout_ms_max: i32,
    pub(crate) id_idle_ms: i64,
    pub(crate) bytes_max: usize,
    pub(crate) partitions: i32,
    pub(crate) segment_bytes: i32,
    pub(crate) factor: usize,
    pub(crate) in_sync_min: Option<usize>,
}

impl TransactionSettings {
    pub(super) fn new(sources: &Sources, budget: &Budget) -> Result<Self, SettingsError> {
        let bytes_max = sources.given("transaction.memory.max.bytes")?;
        Ok(Self {
            timeout_ms_max: sources.number("transaction.max.timeout.ms")?,
            id_idle_ms: sources.number("transactional.id.expiration.ms")?,
            bytes_max: bytes_max.unwrap_or(budget.transaction_bytes),
            partitions: sources.number("transaction.state.log.num.partitions")?,
            segment_bytes: sources.number("transaction.state.log.segment.bytes")?,
            factor: sources.number("transaction.state.log.replication.factor")?,
            in_sync_min: sources.given("transaction.state.log.min.isr")?,
        })
    }
}
