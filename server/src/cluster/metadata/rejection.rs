//! Why a command was refused. Unlike an [`ApiError`], it can travel between nodes.

use serde::{Deserialize, Serialize};

use super::ids::NodeId;
use crate::api_error::ApiError;

/// Nodes exchange variants by position, so a new one goes at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Rejection {
    UnknownPartition,
    TopicExists,
    InvalidTopicName,
    InvalidPartitions(String),
    InvalidReplicationFactor(String),
    InvalidAssignment(String),
    Outdated,
    NoReassignment,
    UnknownBroker(NodeId),
    BrokerIsRunning(NodeId),
    OtherDirectory(NodeId),
    Full(String),
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::UnknownPartition => Self::UnknownPartition,
            Rejection::TopicExists => Self::TopicExists,
            Rejection::InvalidTopicName => Self::InvalidTopicName,
            Rejection::InvalidPartitions(why) => Self::InvalidPartitions(why),
            Rejection::InvalidReplicationFactor(why) => Self::InvalidReplicationFactor(why),
            Rejection::InvalidAssignment(why) => Self::InvalidAssignment(why),
            Rejection::Full(why) => Self::Limit(why),
            Rejection::Outdated => Self::Outdated,
            Rejection::NoReassignment => Self::NoReassignment,
            Rejection::UnknownBroker(node) => Self::UnknownBroker(node),
            Rejection::BrokerIsRunning(node) => Self::Conflict(format!(
                "broker {node} is running, or was until seconds ago; stop it first"
            )),
            Rejection::OtherDirectory(node) => Self::Conflict(format!(
                "the cluster knows broker {node} with another data directory; if that is lost for \
                 good, run `flushline cluster unregister --id {node}`, and else give this node \
                 another node.id"
            )),
        }
    }
}
