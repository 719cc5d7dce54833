//! Keeps a coordinator's state in the partitions of a compacted internal topic.
//!
//! Each key, such as a group's id, belongs to one partition, and lives on the core that leads that.
//! A call travels `Shards -> shard -> state machine -> log`. The state machine sees the world only
//! through a [`Turn`].

mod log;
mod record;
mod shard;
mod turn;

use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};

use flushline_records::PartitionId;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use log::Replay;
pub(crate) use record::{Record, Unreadable, decode};
use shard::{Call, Shard};
use tokio::sync::{mpsc, oneshot};
pub(crate) use turn::{CoordinatorError, Entry, Log, Outbox, Reply, Turn};

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Metadata, NodeId, Topic};
use crate::config::Settings;
use crate::replica::manager::Core;

/// An id that a client has chosen.
pub(crate) type Name = Arc<str>;

pub(crate) const NAME_BYTES_MAX: usize = 1024;

/// What lives in one partition for as long as this node leads it: a state machine, and whatever
/// wakes that apart from calls.
pub(crate) trait Tenant: Sized + 'static {
    const TOPIC: &str;

    type State;
    type Replay: Replay;
    type Error: From<CoordinatorError> + Send;
    type Settings: Copy;
    /// What the tenants of all cores hold together.
    type Usage: Default + Send + Sync;
    /// What each core lends to its tenants.
    type Tools: Clone;

    fn settings(all: &Settings) -> Self::Settings;

    fn load(
        replay: Self::Replay,
        tools: Self::Tools,
        at: PartitionId,
        turn: &mut TurnOf<Self>,
    ) -> Self;

    fn state(&mut self) -> &mut Self::State;

    /// Waits until it needs a turn. The wait may be dropped at any point.
    async fn alarm(&mut self);

    /// Follows the turn's calls.
    fn end_turn(&mut self, turn: &mut TurnOf<Self>);

    /// All that it has written is durable.
    fn settled(&mut self) {}

    /// Gives back what it holds of the limits.
    fn unload(self, usage: &Self::Usage);
}

pub(crate) type TurnOf<'a, T> = Turn<'a, <T as Tenant>::Settings, <T as Tenant>::Usage>;

/// The way to every partition of a topic, from any thread.
pub(crate) struct Shards<T: Tenant> {
    usage: T::Usage,
    /// One for each partition, whose number never changes.
    doors: OnceLock<Vec<(ShardAccess<T>, Inside<T>)>>,
}

/// Until the shard's core takes it.
type Inside<T> = Mutex<Option<mpsc::UnboundedReceiver<Call<T>>>>;

/// The way to one partition. Calls through it run in the order of their making.
pub(crate) struct ShardAccess<T: Tenant>(mpsc::UnboundedSender<Call<T>>);

/// The answer to a call that is on its way.
pub(crate) struct Answer<R, E>(oneshot::Receiver<Result<R, E>>);

impl<T: Tenant> Default for Shards<T> {
    fn default() -> Self {
        Self { usage: T::Usage::default(), doors: OnceLock::new() }
    }
}

impl<T: Tenant> Shards<T> {
    /// Serves the partitions of one core, from the moment that the topic exists.
    pub(crate) async fn run(&self, core: Rc<Core>, proposer: Proposer, tools: T::Tools) {
        // Consumers and the ends of transactions are part of the way out of a full disk.
        core.store.keep_writable(T::TOPIC);
        let exists = |metadata: &Arc<Metadata>| metadata.topic(T::TOPIC).is_some();
        if core.snapshots().wait_for(exists).await.is_ok()
            && let Some(topic) = core.metadata().topic(T::TOPIC)
        {
            let own = topic.partition_ids().zip(self.open(topic)).filter(|(at, _)| core.owns(*at));
            let shards = own.filter_map(|(partition, (_, inside))| {
                let (core, proposer, tools) = (core.clone(), proposer.clone(), tools.clone());
                let (usage, calls) = (&self.usage, inside.lock().ok()?.take()?);
                Some(Shard::<T> { core, proposer, tools, usage, partition, calls }.run())
            });
            shards.collect::<FuturesUnordered<_>>().collect::<()>().await;
        }
        std::future::pending().await
    }

    /// None before the topic exists.
    pub(crate) fn doors(&self, metadata: &Metadata) -> impl Iterator<Item = &ShardAccess<T>> {
        let doors = metadata.topic(T::TOPIC).map_or(&[][..], |topic| self.open(topic));
        doors.iter().map(|(door, _)| door)
    }

    pub(crate) fn door(
        &self,
        metadata: &Metadata,
        key: &str,
    ) -> Result<ShardAccess<T>, CoordinatorError> {
        let partition =
            partition_of(metadata, T::TOPIC, key).ok_or(CoordinatorError::Unavailable)?;
        self.door_to(metadata, partition)
    }

    pub(crate) fn door_to(
        &self,
        metadata: &Metadata,
        at: PartitionId,
    ) -> Result<ShardAccess<T>, CoordinatorError> {
        let doors = self.open(metadata.topic(T::TOPIC).ok_or(CoordinatorError::Unavailable)?);
        let (ShardAccess(calls), _) =
            doors.get(at.index() as usize).ok_or(CoordinatorError::Unavailable)?;
        Ok(ShardAccess(calls.clone()))
    }

    fn open(&self, topic: &Topic) -> &[(ShardAccess<T>, Inside<T>)] {
        self.doors.get_or_init(|| {
            let channels = topic.partitions.iter().map(|_| mpsc::unbounded_channel());
            channels.map(|(calls, inside)| (ShardAccess(calls), Some(inside).into())).collect()
        })
    }
}

impl<T: Tenant> ShardAccess<T> {
    /// For a call that may be answered in a later turn.
    pub(crate) fn send<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T::State, Reply<R, T::Error>, &mut TurnOf<T>) + Send + 'static,
    ) -> Answer<R, T::Error> {
        let (reply, answer) = oneshot::channel();
        // A shard that has stopped drops the call, and with it the reply.
        let _ = self.0.send(Box::new(|served| match served {
            Ok((state, turn)) => work(state, reply, turn),
            Err(trouble) => drop(reply.send(Err(trouble.into()))),
        }));
        Answer(answer)
    }

    /// For a call that is answered in its own turn.
    pub(crate) fn ask<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T::State, &mut TurnOf<T>) -> Result<R, T::Error> + Send + 'static,
    ) -> Answer<R, T::Error> {
        self.send(|state, reply, turn| {
            let outcome = work(state, turn);
            turn.answer(reply, outcome);
        })
    }
}

impl<R, E: From<CoordinatorError>> Answer<R, E> {
    pub(crate) fn refusal(error: E) -> Self {
        let (reply, answer) = oneshot::channel();
        let _ = reply.send(Err(error));
        Self(answer)
    }

    pub(crate) async fn get(self) -> Result<R, E> {
        self.0.await.unwrap_or_else(|_| Err(CoordinatorError::Unavailable.into()))
    }
}

/// Kafka's choice, by Java's hash of a string. What is stored depends on this function.
pub(crate) fn partition_of(metadata: &Metadata, topic: &str, key: &str) -> Option<PartitionId> {
    let topic = metadata.topic(topic)?;
    Some(PartitionId::new(topic.id, index_of(key, topic.partitions.len())))
}

pub(crate) fn leader_of(metadata: &Metadata, topic: &str, key: &str) -> Option<NodeId> {
    metadata.partition(partition_of(metadata, topic, key)?)?.leader
}

fn index_of(key: &str, partitions: usize) -> u32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    (key.encode_utf16().fold(0, step).checked_abs().unwrap_or(0) as usize % partitions) as u32
}

#[test]
fn keys_go_to_the_partitions_that_kafka_gives_them() {
    // Java hashes these to 97, 99162322 and the least integer.
    assert_eq!(["a", "hello", "polygenelubricants"].map(|id| index_of(id, 50)), [47, 22, 0]);
}
