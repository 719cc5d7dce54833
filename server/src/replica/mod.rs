//! This node's replicas: appending to them, reading them, and copying them from their leaders.
//!
//! Each partition belongs to one core, and only that core's thread touches its replica. A module
//! imports only from the rows below its own.
//!
//! | Module | Job |
//! |---|---|
//! | `replication` | Fetches from leaders, answers followers, proposes ISR changes, mends damage |
//! | `topic_metrics` | The metrics of topics and partitions |
//! | `router`, `report` | Brings work to a partition's core; a core's metrics and faults |
//! | `core` | Bundles one core's parts with its clock, links, metrics and settings |
//! | `cleaner` | Retention, compaction and DeleteRecords |
//! | `manager` | Owns a core's replicas, appends and reads, and follows the metadata |
//! | `replication_state`, `sync_scheduler` | The work that the manager leaves for replication; when to sync |
//! | `partition`, `placement`, `counters` | One replica's state machine; a partition's core; a core's counts |

mod cleaner;
mod core;
mod counters;
mod manager;
mod partition;
mod placement;
pub(crate) mod replication;
mod replication_state;
mod report;
mod router;
mod sync_scheduler;
mod topic_metrics;

pub(crate) use self::core::{Core, CoreParts};
pub(crate) use manager::{
    Append, AppendInfo, AppendResult, AppendTimes, FetchedBatches, FoundOffset, IsolationLevel,
    OffsetSnapshot, OffsetSpec, PartitionRead,
};
pub(crate) use partition::{Acks, ConsumerWatch, FetchSession};
pub(crate) use report::CoreReport;
pub(crate) use router::{Inbox, Mailboxes, Router, SentShare, Shares};
pub(crate) use topic_metrics::TopicMetrics;
