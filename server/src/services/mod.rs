//! What the broker does for a caller, in terms that belong to no protocol.
//!
//! Every call is a method of [`Session`], so each knows who asks, and has `access` judge them.

mod abort;
mod access;
mod acls;
mod admin;
mod allowance;
mod cleaner;
mod cluster;
mod complaints;
mod configs;
mod doubt;
mod fetch;
mod groups;
mod intake;
mod internal;
mod logs;
mod offsets;
mod order;
mod parcel;
mod peers;
mod produce;
mod relay;
mod revocation;
mod transactions;
mod users;

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use abort::Abort;
pub(crate) use admin::{CreatedTopic, Growth, NewTopic, Target, check_count};
pub(crate) use allowance::{Allowance, Shortage};
pub(crate) use cluster::{Election, Move};
pub(crate) use complaints::Complaints;
pub(crate) use configs::Reconfiguration;
pub(crate) use fetch::{FetchLimits, Fetched, Wanted};
use flushline_records::{LeaderEpoch, PartitionId};
pub(crate) use groups::{Commit, Positions};
use order::TurnedAway;
pub(crate) use parcel::{Delivery, Parcel, Record, Unfit};
pub(crate) use produce::Destination;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
pub(crate) use relay::Excerpt;
use tokio::sync::{Mutex, Notify, watch};
pub(crate) use users::{CredentialChange, Salted};
use uuid::Uuid;

use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::config::{Endpoint, ListenerRole, Settings};
use crate::coordinator::groups::Groups;
use crate::coordinator::transactions::{MarkerChannel, Transactions};
use crate::metrics::Metrics;
use crate::quota::memory::Memory;
use crate::replica::manager::{Core, CoreCounters, Cores};
use crate::replica::replication::Throttle;
use crate::security::ANONYMOUS;

/// The broker, as one core serves it.
pub(crate) struct Broker {
    settings: Arc<Settings>,
    memory: Memory,
    cores: Cores,
    groups: Groups,
    transactions: Transactions,
    courier: Rc<MarkerChannel>,
    proposer: Proposer,
    throttle: Throttle,
    /// Whether the node has joined its cluster.
    is_ready: watch::Receiver<bool>,
    random: RefCell<SmallRng>,
    /// What is left of this core's block.
    producer_ids: Mutex<Range<i64>>,
    complaints: Complaints,
}

/// What the brokers of all cores have in common.
pub(crate) struct Parts {
    pub(crate) memory: Memory,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    /// The core's own.
    pub(crate) courier: Rc<MarkerChannel>,
    pub(crate) proposer: Proposer,
    pub(crate) throttle: Throttle,
    pub(crate) is_ready: watch::Receiver<bool>,
}

impl Broker {
    pub(crate) fn new(parts: Parts, cores: Cores, seed: u64) -> Rc<Self> {
        let Parts { memory, groups, transactions, courier, proposer, throttle, is_ready } = parts;
        cores.local().links.name_cluster(proposer.snapshots());
        Rc::new(Self {
            settings: cores.local().settings.clone(),
            memory,
            cores,
            groups,
            transactions,
            courier,
            proposer,
            throttle,
            is_ready,
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
            producer_ids: Mutex::new(0..0),
            complaints: Complaints::default(),
        })
    }
}

/// Who is at the other end of a connection.
pub(crate) struct Caller {
    pub(crate) peer: SocketAddr,
    /// Where this caller reaches this broker.
    pub(crate) advertised: Endpoint,
    /// The name of the listener, by which it reaches the other brokers too.
    pub(crate) listener: Arc<str>,
    /// Set if other nodes may call at that listener.
    pub(crate) door: Option<ListenerRole>,
}

/// A broker as one caller reaches it.
pub(crate) struct Reachable<'a> {
    pub(crate) node: NodeId,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) rack: Option<&'a str>,
    pub(crate) is_fenced: bool,
}

/// A partition as a request names it.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    pub(crate) topic: &'a str,
    pub(crate) index: i32,
    /// The leader epoch that the caller believes to be current, if it says.
    pub(crate) epoch: Option<LeaderEpoch>,
}

impl Named<'_> {
    /// Checks no permission; [`Session::resolve`] does.
    fn find(&self, metadata: &Metadata) -> Result<PartitionId, ApiError> {
        metadata.topic(self.topic).ok_or(ApiError::UnknownPartition)?.partition(self.index)
    }
}

/// One caller's use of the broker.
pub(crate) struct Session {
    broker: Rc<Broker>,
    caller: Caller,
    /// `User:NAME`.
    principal: RefCell<String>,
    is_ending: Cell<bool>,
    ending: Notify,
    turned_away: RefCell<TurnedAway>,
}

impl Session {
    pub(crate) fn new(broker: Rc<Broker>, caller: Caller) -> Rc<Self> {
        let (is_ending, ending, turned_away) = Default::default();
        let principal = RefCell::new(ANONYMOUS.into());
        Rc::new(Self { broker, caller, principal, is_ending, ending, turned_away })
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.broker.settings
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.broker.memory
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.core().metrics
    }

    pub(crate) fn tally(&self) -> RefMut<'_, CoreCounters> {
        self.core().tally.borrow_mut()
    }

    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.core().metadata()
    }

    /// Waits until the node has joined its cluster. Until then it knows too little to serve clients.
    pub(crate) async fn ready(&self) {
        if !*self.broker.is_ready.borrow() {
            let _ = self.broker.is_ready.clone().wait_for(|&is_ready| is_ready).await;
        }
    }

    /// The running brokers that have this caller's listener.
    pub(crate) fn brokers<'a>(
        &'a self,
        metadata: &'a Metadata,
    ) -> impl Iterator<Item = Reachable<'a>> {
        self.all_brokers(metadata).filter(|broker| !broker.is_fenced)
    }

    /// As [`Self::brokers`], with those that are down.
    pub(crate) fn all_brokers<'a>(
        &'a self,
        metadata: &'a Metadata,
    ) -> impl Iterator<Item = Reachable<'a>> {
        metadata.brokers().iter().filter_map(|(node, broker)| {
            let endpoint = match node == self.settings().node_id {
                true => &self.caller.advertised,
                false => broker.registration.endpoints.get(&*self.caller.listener)?,
            };
            let rack = broker.registration.rack.as_deref();
            Some(Reachable { node, endpoint, rack, is_fenced: broker.is_fenced() })
        })
    }

    pub(crate) fn new_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.broker.random.borrow_mut().random()).into_uuid()
    }

    /// Logs what the caller did wrong, unless callers are flooding the log.
    pub(crate) fn complain(&self, complaint: impl std::fmt::Display) {
        self.broker.complaints.log(self.core().now(), self.caller.peer, complaint);
    }

    /// No more calls will come: those that wait for records answer with what there is.
    pub(crate) fn end(&self) {
        self.is_ending.set(true);
        self.ending.notify_waiters();
    }

    async fn ended(&self) {
        if !self.is_ending.get() {
            self.ending.notified().await;
        }
    }

    fn core(&self) -> &Core {
        self.broker.cores.local()
    }
}
