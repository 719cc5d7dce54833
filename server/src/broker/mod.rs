//! What the broker does for a caller, in terms that belong to no protocol.
//!
//! Every call is a method of [`Session`], so each knows who asks.

mod admin;
mod allowance;
mod cleaner;
mod configs;
mod fetch;
mod groups;
mod intake;
mod logs;
mod offsets;
mod parcel;
mod produce;

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use admin::{CreatedTopic, Growth, NewTopic, Target, check_count};
pub(crate) use allowance::{Allowance, Shortage};
pub(crate) use configs::Reconfiguration;
pub(crate) use fetch::{FetchLimits, Fetched, Wanted};
use flushline_engine::{LeaderEpoch, PartitionId};
pub(crate) use groups::{Commit, Positions};
pub(crate) use parcel::{Delivery, Parcel, Record, Unfit};
pub(crate) use produce::Destination;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::{Mutex, Notify};
use uuid::Uuid;

use crate::controller::Proposer;
use crate::cores::{Core, Cores, Tally};
use crate::groups::Groups;
use crate::memory::Memory;
use crate::metadata::Metadata;
use crate::metrics::Metrics;
use crate::refusal::Refusal;
use crate::settings::{Endpoint, Settings};

const COMPLAINTS_PER_SECOND_MAX: u32 = 10;

/// The broker, as one core serves it.
pub(crate) struct Broker {
    settings: Arc<Settings>,
    memory: Memory,
    cores: Cores,
    groups: Groups,
    proposer: Proposer,
    random: RefCell<SmallRng>,
    /// What is left of this core's block.
    producer_ids: Mutex<Range<i64>>,
    /// The second of the latest complaint, and how many that second has had.
    complaints: Cell<(u64, u32)>,
}

impl Broker {
    pub(crate) fn new(
        settings: Arc<Settings>,
        memory: Memory,
        cores: Cores,
        groups: Groups,
        proposer: Proposer,
        seed: u64,
    ) -> Rc<Self> {
        let random = RefCell::new(SmallRng::seed_from_u64(seed));
        Rc::new(Self {
            settings,
            memory,
            cores,
            groups,
            proposer,
            random,
            producer_ids: Mutex::new(0..0),
            complaints: Cell::default(),
        })
    }
}

/// Who is at the other end of a connection.
pub(crate) struct Caller {
    pub(crate) peer: SocketAddr,
    /// Where this caller reaches this broker.
    pub(crate) advertised: Endpoint,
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
    fn resolve(&self, metadata: &Metadata) -> Result<PartitionId, Refusal> {
        metadata.topic(self.topic).ok_or(Refusal::UnknownPartition)?.partition(self.index)
    }
}

/// One caller's use of the broker.
pub(crate) struct Session {
    broker: Rc<Broker>,
    caller: Caller,
    is_ending: Cell<bool>,
    ending: Notify,
}

impl Session {
    pub(crate) fn new(broker: Rc<Broker>, caller: Caller) -> Rc<Self> {
        Rc::new(Self { broker, caller, is_ending: Cell::new(false), ending: Notify::new() })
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

    pub(crate) fn tally(&self) -> RefMut<'_, Tally> {
        self.core().tally.borrow_mut()
    }

    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.core().metadata()
    }

    pub(crate) fn new_uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.broker.random.borrow_mut().random()).into_uuid()
    }

    /// Logs what the caller did wrong, unless callers are flooding the log.
    pub(crate) fn complain(&self, complaint: impl std::fmt::Display) {
        let now = self.core().now().as_secs();
        let (second, count) = self.broker.complaints.get();
        let count = if second == now { count + 1 } else { 1 };
        self.broker.complaints.set((now, count));
        if count <= COMPLAINTS_PER_SECOND_MAX {
            tracing::warn!("client {}: {complaint}", self.caller.peer);
        }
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
