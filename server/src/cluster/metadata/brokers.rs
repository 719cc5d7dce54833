//! The registered brokers and their states (KIP-631).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ids::{BrokerEpoch, NodeId};
use crate::config::Endpoint;

/// What a broker tells the controller when it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registration {
    /// The id of the broker's data directory. A broker that returns with another has lost its
    /// replicas.
    pub(crate) directory: Uuid,
    /// The incarnation id: random for each start of the process.
    #[serde(rename = "run")]
    pub(crate) incarnation_id: u64,
    pub(crate) rack: Option<String>,
    pub(crate) cores: usize,
    /// The advertised endpoints, by listener name.
    pub(crate) endpoints: BTreeMap<String, Endpoint>,
    /// The `host:port` of the inter-broker listener.
    pub(crate) peer_address: String,
    /// The feature level of the broker's build.
    pub(crate) level: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Broker {
    pub(crate) registration: Registration,
    pub(crate) epoch: BrokerEpoch,
    #[serde(rename = "standing")]
    pub(crate) state: BrokerState,
    /// The latest report from this incarnation.
    #[serde(default)]
    pub(crate) disk: DiskHealth,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum DiskHealth {
    #[default]
    #[serde(rename = "Sound")]
    Healthy,
    Full,
    Stalled,
}

impl Broker {
    pub(crate) fn is_fenced(&self) -> bool {
        self.state == BrokerState::Fenced
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BrokerState {
    Active,
    /// In controlled shutdown: the broker is handing its partitions over.
    Leaving,
    /// The broker has missed its heartbeats. It leads nothing, and is in no ISR.
    Fenced,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Brokers(pub(super) BTreeMap<NodeId, Broker>);

impl Brokers {
    pub(crate) fn get(&self, node: NodeId) -> Option<&Broker> {
        self.0.get(&node)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (NodeId, &Broker)> {
        self.0.iter().map(|(&node, broker)| (node, broker))
    }

    /// The brokers that Metadata responses list.
    pub(crate) fn unfenced(&self) -> impl Iterator<Item = (NodeId, &Broker)> {
        self.iter().filter(|(_, broker)| !broker.is_fenced())
    }

    pub(crate) fn is_active(&self, node: NodeId) -> bool {
        self.active_epoch(node).is_some()
    }

    pub(crate) fn has_healthy_disk(&self, node: NodeId) -> bool {
        self.get(node).is_none_or(|broker| broker.disk == DiskHealth::Healthy)
    }

    /// Whether leadership may be handed to this broker.
    pub(crate) fn may_lead(&self, node: NodeId) -> bool {
        self.is_active(node) && self.has_healthy_disk(node)
    }

    pub(crate) fn active_epoch(&self, node: NodeId) -> Option<BrokerEpoch> {
        self.get(node).filter(|it| it.state == BrokerState::Active).map(|it| it.epoch)
    }

    /// The broker, if it is registered with this incarnation id.
    pub(crate) fn with_incarnation(&self, node: NodeId, incarnation_id: u64) -> Option<&Broker> {
        self.get(node).filter(|broker| broker.registration.incarnation_id == incarnation_id)
    }
}
