//! The coordinator runtime: keeps a state machine for each partition of a compacted internal topic.
//!
//! Each key, such as a group id, hashes to one partition. That partition's state, its shard, lives
//! on the core that leads the partition. A call travels `CoordinatorRuntime -> ShardHandle ->
//! ShardTask -> state machine -> log`, and is answered only once the records that it wrote are
//! durable.

mod context;
mod log;
mod record;
mod shard;
mod task;

use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};

#[cfg(test)]
pub(crate) use context::DeferredReplies;
pub(crate) use context::{Context, CoordinatorError, CoordinatorLog, LogEntry, Reply};
use flushline_records::PartitionId;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use log::Replay;
pub(crate) use record::{DecodeError, Record, decode};
use shard::ContextOf;
pub(crate) use shard::CoordinatorShard;
use task::{Call, ShardTask};
use tokio::sync::{mpsc, oneshot};

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Metadata, NodeId, Topic};

use crate::replica::Core;

/// A string that a client chose, such as a group id, a member id or a transactional id.
pub(crate) type Name = Arc<str>;

pub(crate) const NAME_BYTES_MAX: usize = 1024;

/// Routes calls from any thread to the shards of one internal topic.
pub(crate) struct CoordinatorRuntime<T: CoordinatorShard> {
    usage: T::Usage,
    /// One for each partition. An internal topic's partition count never changes.
    queues: OnceLock<Vec<ShardQueue<T>>>,
}

struct ShardQueue<T: CoordinatorShard> {
    handle: ShardHandle<T>,
    /// Taken by the core that owns the partition, when it starts the shard's task.
    receiver: Mutex<Option<mpsc::UnboundedReceiver<Call<T>>>>,
}

/// Sends calls to one shard, which runs them in the order sent.
pub(crate) struct ShardHandle<T: CoordinatorShard>(mpsc::UnboundedSender<Call<T>>);

/// The receiving half of a reply. The call is already queued, whether or not this is awaited.
pub(crate) struct PendingReply<R, E>(oneshot::Receiver<Result<R, E>>);

impl<T: CoordinatorShard> Default for CoordinatorRuntime<T> {
    fn default() -> Self {
        Self { usage: T::Usage::default(), queues: OnceLock::new() }
    }
}

impl<T: CoordinatorShard> CoordinatorRuntime<T> {
    /// Waits until the topic exists, then runs the shards of the partitions that `core` owns. Never
    /// returns.
    pub(crate) async fn run(
        &self,
        core: Rc<Core>,
        proposer: Proposer,
        dependencies: T::Dependencies,
    ) {
        // Consumers must still commit, and transactions end, for an operator to free a full disk.
        core.store.exempt_from_disk_full(T::TOPIC);
        let exists = |metadata: &Arc<Metadata>| metadata.topic(T::TOPIC).is_some();
        if core.snapshots().wait_for(exists).await.is_ok()
            && let Some(topic) = core.metadata().topic(T::TOPIC)
        {
            let own = topic
                .partition_ids()
                .zip(self.queues(topic))
                .filter(|(at, _)| core.replicas().owns(*at));
            let shards = own.filter_map(|(partition, queue)| {
                let (core, proposer, dependencies) =
                    (core.clone(), proposer.clone(), dependencies.clone());
                let (usage, calls) = (&self.usage, queue.receiver.lock().ok()?.take()?);
                Some(ShardTask::<T> { core, proposer, dependencies, usage, partition, calls }.run())
            });
            shards.collect::<FuturesUnordered<_>>().collect::<()>().await;
        }
        std::future::pending().await
    }

    /// Every shard, led by this node or not. Empty before the topic exists.
    pub(crate) fn shards(&self, metadata: &Metadata) -> impl Iterator<Item = &ShardHandle<T>> {
        let queues = metadata.topic(T::TOPIC).map_or(&[][..], |topic| self.queues(topic));
        queues.iter().map(|queue| &queue.handle)
    }

    /// The shard to which `key` hashes.
    pub(crate) fn shard_for(
        &self,
        metadata: &Metadata,
        key: &str,
    ) -> Result<ShardHandle<T>, CoordinatorError> {
        let partition =
            partition_of(metadata, T::TOPIC, key).ok_or(CoordinatorError::Unavailable)?;
        self.shard_at(metadata, partition)
    }

    pub(crate) fn shard_at(
        &self,
        metadata: &Metadata,
        partition: PartitionId,
    ) -> Result<ShardHandle<T>, CoordinatorError> {
        let queues = self.queues(metadata.topic(T::TOPIC).ok_or(CoordinatorError::Unavailable)?);
        let queue = queues.get(partition.index() as usize).ok_or(CoordinatorError::Unavailable)?;
        Ok(ShardHandle(queue.handle.0.clone()))
    }

    fn queues(&self, topic: &Topic) -> &[ShardQueue<T>] {
        self.queues.get_or_init(|| {
            let channels = topic.partitions.iter().map(|_| mpsc::unbounded_channel());
            let queues = channels.map(|(sender, receiver)| ShardQueue {
                handle: ShardHandle(sender),
                receiver: Mutex::new(Some(receiver)),
            });
            queues.collect()
        })
    }
}

impl<T: CoordinatorShard> ShardHandle<T> {
    /// Queues a call that may keep its [`Reply`] and respond in a later iteration, as JoinGroup
    /// does.
    pub(crate) fn send<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T::State, Reply<R, T::Error>, &mut ContextOf<T>) + Send + 'static,
    ) -> PendingReply<R, T::Error> {
        let (reply, answer) = oneshot::channel();
        // If the shard's task has stopped, the call is dropped, and the caller gets `Unavailable`.
        let _ = self.0.send(Box::new(|shard| match shard {
            Ok((state, ctx)) => work(state, reply, ctx),
            Err(error) => drop(reply.send(Err(error.into()))),
        }));
        PendingReply(answer)
    }

    /// Queues a call whose return value is its reply.
    pub(crate) fn ask<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T::State, &mut ContextOf<T>) -> Result<R, T::Error> + Send + 'static,
    ) -> PendingReply<R, T::Error> {
        self.send(|state, reply, ctx| {
            let outcome = work(state, ctx);
            ctx.respond(reply, outcome);
        })
    }
}

impl<R, E: From<CoordinatorError>> PendingReply<R, E> {
    /// The reply to a call that was rejected before it was queued.
    pub(crate) fn failed(error: E) -> Self {
        let (reply, answer) = oneshot::channel();
        let _ = reply.send(Err(error));
        Self(answer)
    }

    pub(crate) async fn get(self) -> Result<R, E> {
        self.0.await.unwrap_or_else(|_| Err(CoordinatorError::Unavailable.into()))
    }
}

/// The partition to which a key belongs: Kafka's mapping, by Java's `String.hashCode`. Stored state
/// depends on it, so it must never change.
pub(crate) fn partition_of(metadata: &Metadata, topic: &str, key: &str) -> Option<PartitionId> {
    let topic = metadata.topic(topic)?;
    Some(PartitionId::new(topic.id, index_of(key, topic.partitions.len())))
}

/// The node that coordinates `key`.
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
