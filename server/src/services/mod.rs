//! What the broker does for a client, in terms that belong to no protocol.
//!
//! Each core has one [`Services`]. A call that acts for a client takes that client's [`Request`],
//! and asks the [`Authorizer`] before it looks anything up. A service keeps its state private, and
//! holds only the parts that it uses.

mod admin;
mod authorizer;
mod brokers;
mod cleaner;
mod common;
mod connection;
mod core_votes;
mod fetch;
mod find_coordinator;
mod forwarding;
mod groups;
mod leader_check;
mod login;
mod memory_reservation;
mod metadata_cache;
mod offsets;
mod partitions;
mod peers;
mod principal;
mod produce;
mod produce_order;
mod random;
mod rate_limited_log;
mod record_accumulator;
mod request;
mod transactions;

use std::rc::Rc;
use std::sync::Arc;

use admin::acls::AclService;
use admin::cluster::ClusterService;
pub(crate) use admin::cluster::{Election, Reassignment};
pub(crate) use admin::configs::ConfigChange;
use admin::configs::ConfigService;
use admin::internal_topics::InternalTopics;
pub(crate) use admin::limits::check_count;
use admin::logs::LogService;
use admin::topics::TopicService;
pub(crate) use admin::topics::{CreatedTopic, NewPartitions, NewTopic, TopicRef};
use admin::users::UserService;
pub(crate) use admin::users::{CredentialChange, SaltedPassword};
use authorizer::Authorizer;
use brokers::BrokerDirectory;
pub(crate) use cleaner::Cleaner;
use common::Common;
pub(crate) use connection::{Connection, ConnectionInfo};
use fetch::FetchService;
pub(crate) use fetch::{
    FetchLimits, FetchOutcome, FetchPartition, FetchPosition, FetchResult, PartitionKey,
    SessionError, SessionTurn, SharedFetchState, TopicKey,
};
use find_coordinator::CoordinatorDirectory;
pub(crate) use find_coordinator::CoordinatorType;
use forwarding::ForwardingService;
pub(crate) use forwarding::{OffsetRange, ReadResult};
use groups::GroupService;
pub(crate) use groups::{CommittedOffsets, OffsetCommit};
use login::LoginService;
pub(crate) use memory_reservation::{MemoryReservation, ReservationError};
use metadata_cache::MetadataCache;
use offsets::OffsetService;
pub(crate) use partitions::TopicPartition;
use peers::PeerService;
pub(crate) use principal::Principal;
use produce::ProduceService;
pub(crate) use produce::ProduceTarget;
pub(crate) use rate_limited_log::RateLimitedLog;
use record_accumulator::IngestService;
pub(crate) use record_accumulator::{BatchResult, InvalidRecord, Record, RecordAccumulator};
pub(crate) use request::Request;
use tokio::sync::watch;
use transactions::TransactionService;
pub(crate) use transactions::abort::AbortRequest;
use transactions::abort::AbortService;

use crate::cluster::controller::Proposer;
use crate::config::Settings;
use crate::coordinator::groups::Groups;
use crate::coordinator::transactions::{MarkerChannel, Transactions};
use crate::metrics::Metrics;
use crate::quota::memory::Memory;
use crate::replica::replication::Throttle;
use crate::replica::{Core, Router};

/// The parts of the node from which one core's services are built.
pub(crate) struct Parts {
    pub(crate) router: Router,
    pub(crate) memory: Memory,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    pub(crate) marker_channel: Rc<MarkerChannel>,
    pub(crate) proposer: Proposer,
    pub(crate) throttle: Throttle,
    pub(crate) fetch: SharedFetchState,
    /// Whether the node has joined its cluster.
    pub(crate) has_joined: watch::Receiver<bool>,
    pub(crate) seed: u64,
}

/// One core's services, for the protocols to call. No service refers back to this struct.
pub(crate) struct Services {
    pub(crate) produce: Rc<ProduceService>,
    pub(crate) fetch: Rc<FetchService>,
    pub(crate) offsets: Rc<OffsetService>,
    pub(crate) ingest: IngestService,
    pub(crate) forwarding: Rc<ForwardingService>,
    pub(crate) peers: PeerService,

    pub(crate) coordinators: CoordinatorDirectory,
    pub(crate) groups: GroupService,
    pub(crate) transactions: TransactionService,
    pub(crate) aborts: AbortService,

    pub(crate) brokers: Rc<BrokerDirectory>,
    pub(crate) topics: Rc<TopicService>,
    pub(crate) configs: ConfigService,
    pub(crate) logs: LogService,
    pub(crate) cluster: ClusterService,
    pub(crate) acls: AclService,
    pub(crate) users: UserService,

    pub(crate) logins: LoginService,
    pub(crate) authorizer: Rc<Authorizer>,
    pub(crate) metadata: Rc<MetadataCache>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) memory: Memory,
    pub(crate) client_log: Rc<RateLimitedLog>,
    core: Rc<Core>,
}

impl Services {
    pub(crate) fn new(parts: Parts) -> Rc<Self> {
        let Parts { memory, groups, transactions, marker_channel, throttle, .. } = parts;
        let common = Common::new(parts.router, parts.proposer, parts.has_joined, parts.seed);

        let produce = Rc::new(ProduceService::new(&common, &memory, &marker_channel));
        let fetch = Rc::new(FetchService::new(&common, &memory, parts.fetch));
        let offsets = Rc::new(OffsetService::new(&common));
        let forwarding =
            Rc::new(ForwardingService::new(&common, &memory, &produce, &fetch, &offsets));
        let brokers = Rc::new(BrokerDirectory::new(common.settings.node_id));
        let internal_topics = Rc::new(InternalTopics::new(&common));
        let topics = Rc::new(TopicService::new(&common, &internal_topics));
        Rc::new(Self {
            ingest: IngestService::new(&common, &topics, &produce, &forwarding),
            peers: PeerService::new(&common, throttle, &marker_channel, &forwarding),
            coordinators: CoordinatorDirectory::new(&common, &internal_topics, &brokers),
            groups: GroupService::new(&common, groups, &marker_channel, &internal_topics),
            transactions: TransactionService::new(&common, transactions, &internal_topics),
            aborts: AbortService::new(&common, &marker_channel),
            configs: ConfigService::new(&common, &forwarding),
            logs: LogService::new(&common),
            cluster: ClusterService::new(&common),
            acls: AclService::new(&common),
            users: UserService::new(&common),
            logins: LoginService::new(&common),
            produce,
            fetch,
            offsets,
            forwarding,
            brokers,
            topics,
            memory,
            core: common.router.local().clone(),
            authorizer: common.authorizer,
            metadata: common.metadata,
            settings: common.settings,
            client_log: common.client_log,
        })
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.core.metrics
    }

    /// Counts one error code in a response of `api`.
    pub(crate) fn count_error(&self, api: &'static str, code: i16) {
        *self.core.counters.borrow_mut().errors.entry((api, code)).or_default() += 1;
    }
}
