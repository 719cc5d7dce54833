//! The admin APIs: topics, configs, DeleteRecords, elections and reassignments.

pub(crate) mod broker_configs;
pub(crate) mod calls;
pub(crate) mod cluster;
mod topic_configs;
pub(crate) mod topics;
