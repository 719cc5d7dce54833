//! The cluster's metadata: brokers, topics, partitions, ACLs and users, as an immutable snapshot.
//!
//! A snapshot changes only through [`Metadata::apply`], which reads no clock, randomness or node
//! setting. So the same commands give the same snapshot on every node. A snapshot shares all that
//! has not changed with its predecessors, and `delta` finds the rest.
//!
//! Snapshots and commands are stored as JSON, so a renamed field or variant needs
//! `#[serde(rename)]`. Commands also travel as postcard, so their fields and variants keep their
//! order. A new command or field needs a new feature level: see `feature_level`.

mod acls;
mod apply;
mod broker_changes;
mod brokers;
mod command;
mod delta;
mod feature_level;
mod ids;
mod image;
mod partition;
mod partition_changes;
mod partition_index;
mod placement;
mod rejection;
#[cfg(test)]
mod tests;
mod topic;
mod users;

pub(crate) use acls::{Acl, Acls, Action, Attempt, CLUSTER, Pattern, Permission, Rule};
pub(crate) use brokers::{Broker, BrokerState, Brokers, DiskHealth, Registration};
pub(crate) use command::{AccessChange, Applied, Candidate, Command, InSyncChange};
pub(crate) use ids::{BrokerEpoch, NodeId};
pub(crate) use image::{Elections, Metadata};
pub(crate) use partition::{Committed, Partition};
pub(crate) use rejection::Rejection;
pub(crate) use topic::{Topic, check_topic_name};
pub(crate) use users::{Credentials, Users};
