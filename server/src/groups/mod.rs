//! Consumer groups: who is in each, and how far each has read.
//!
//! A group belongs to one partition of `__consumer_offsets`, and lives on the core that leads that.
//! A call travels `Groups -> shard -> coordinator -> membership | offsets -> log`. From the
//! coordinator down there are only state machines, which see the world through a `Turn`.

mod calls;
mod coordinator;
mod error;
mod log;
mod members;
mod membership;
mod offsets;
mod positions;
mod record;
mod shard;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use calls::{
    Assigned, Claim, Described, DescribedMember, Join, Joined, Listed, State, SyncUp,
};
use coordinator::Coordinator;
pub(crate) use error::{GroupError, Outcome};
use flushline_engine::PartitionId;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use members::Profile;
pub(crate) use positions::clamp;
pub(crate) use record::Committed;
pub(crate) use shard::Host;
use shard::{Call, Shard};
use tokio::sync::{mpsc, oneshot};
use turn::{Reply, Turn, Usage};

use crate::cores::Mailboxes;
use crate::metadata::{Metadata, NodeId, OFFSETS_TOPIC, Topic};

/// The id of a group, member or instance, or a protocol's name.
pub(crate) type Name = Arc<str>;

const NAME_BYTES_MAX: usize = 1024;

/// The way to every group, from any thread.
#[derive(Clone)]
pub(crate) struct Groups(Arc<Shared>);

struct Shared {
    cores: Mailboxes,
    usage: Usage,
    /// One for each partition of the topic, whose number never changes.
    doors: OnceLock<Vec<Door>>,
}

struct Door {
    calls: mpsc::UnboundedSender<Call>,
    /// Until the shard's core takes it.
    inside: Mutex<Option<mpsc::UnboundedReceiver<Call>>>,
}

/// The answer to a call that is on its way. Calls for one group run in the order of their making.
pub(crate) struct Answer<T>(oneshot::Receiver<Outcome<T>>);

impl<T> Answer<T> {
    pub(crate) async fn get(self) -> Outcome<T> {
        self.0.await.unwrap_or(Err(GroupError::Unavailable))
    }
}

impl Groups {
    pub(crate) fn new(cores: Mailboxes) -> Self {
        Self(Arc::new(Shared { cores, usage: Usage::default(), doors: OnceLock::new() }))
    }

    /// Serves the groups of core number `index`, from the moment that the topic exists.
    pub(crate) async fn run(self, index: usize, mut host: Host) {
        let exists = |metadata: &Arc<Metadata>| metadata.topic(OFFSETS_TOPIC).is_some();
        if host.snapshots.wait_for(exists).await.is_ok()
            && let Some(topic) = host.core.metadata().topic(OFFSETS_TOPIC)
        {
            let doors = topic.partition_ids().zip(self.doors(topic));
            let own = doors.filter(|(at, _)| at.owner(host.settings.budget.cores) == index);
            let shards = own.filter_map(|(partition, door)| {
                let calls = door.inside.lock().ok()?.take()?;
                Some(Shard { host: host.clone(), usage: &self.0.usage, partition, calls }.run())
            });
            shards.collect::<FuturesUnordered<_>>().collect::<()>().await;
        }
        std::future::pending().await
    }

    pub(crate) fn group(&self, metadata: &Metadata, id: &str) -> Group {
        let door = match metadata.topic(OFFSETS_TOPIC).map(|topic| self.doors(topic)) {
            _ if !(1..=NAME_BYTES_MAX).contains(&id.len()) => Err(GroupError::InvalidGroupId),
            Some(doors) => Ok(doors[partition_of(id, doors.len())].calls.clone()),
            None => Err(GroupError::Unavailable),
        };
        Group { id: id.into(), door }
    }

    /// Each shard's groups.
    pub(crate) fn list(&self, metadata: &Metadata) -> Vec<Answer<Vec<Listed>>> {
        self.ask_all(metadata, Coordinator::list)
    }

    fn ask_all<T: Send + 'static>(
        &self,
        metadata: &Metadata,
        question: fn(&Coordinator) -> T,
    ) -> Vec<Answer<T>> {
        let doors = metadata.topic(OFFSETS_TOPIC).map_or(&[][..], |topic| self.doors(topic));
        let ask = |door: &Door| {
            send(Ok(&door.calls), move |coordinator, reply, turn| {
                turn.answer(reply, Ok(question(coordinator)));
            })
        };
        doors.iter().map(ask).collect()
    }

    fn doors(&self, topic: &Topic) -> &[Door] {
        self.0.doors.get_or_init(|| {
            let channels = topic.partitions.iter().map(|_| mpsc::unbounded_channel());
            channels.map(|(calls, inside)| Door { calls, inside: Some(inside).into() }).collect()
        })
    }
}

/// The way to one group, which need not exist yet.
pub(crate) struct Group {
    id: Name,
    door: Outcome<mpsc::UnboundedSender<Call>>,
}

impl Group {
    pub(crate) fn id(&self) -> &Name {
        &self.id
    }

    pub(crate) fn join(&self, join: Join) -> Answer<Joined> {
        let id = self.id.clone();
        send(self.door.as_ref(), move |it, reply, turn| it.join(&id, join, reply, turn))
    }

    pub(crate) fn sync(&self, sync: SyncUp) -> Answer<Assigned> {
        let id = self.id.clone();
        send(self.door.as_ref(), move |it, reply, turn| it.sync(&id, sync, reply, turn))
    }

    pub(crate) fn heartbeat(&self, claim: Claim) -> Answer<()> {
        self.ask(move |it, id, turn| it.heartbeat(id, &claim, turn))
    }

    /// Each member's outcome, in order.
    pub(crate) fn leave(&self, members: Vec<Claim>) -> Answer<Vec<Outcome<()>>> {
        self.ask(move |it, id, turn| {
            Ok(members.iter().map(|one| it.leave(id, one, turn)).collect())
        })
    }

    pub(crate) fn commit(
        &self,
        claim: Claim,
        offsets: BTreeMap<PartitionId, Committed>,
    ) -> Answer<()> {
        self.ask(move |it, id, turn| it.commit(id, &claim, offsets, turn))
    }

    /// See [`Coordinator::offsets`]. They have yet to pass [`clamp`].
    pub(crate) fn offsets(
        &self,
        wanted: Option<BTreeSet<PartitionId>>,
    ) -> Answer<Vec<(PartitionId, Committed)>> {
        self.ask(|it, id, _| Ok(it.offsets(id, wanted)))
    }

    /// See [`Coordinator::delete_offsets`].
    pub(crate) fn delete_offsets(
        &self,
        partitions: BTreeMap<PartitionId, Name>,
    ) -> Answer<BTreeSet<PartitionId>> {
        self.ask(|it, id, turn| it.delete_offsets(id, partitions, turn))
    }

    pub(crate) fn delete(&self) -> Answer<()> {
        self.ask(|it, id, turn| it.delete(id, turn))
    }

    pub(crate) fn describe(&self) -> Answer<Described> {
        self.ask(|it, id, _| it.describe(id))
    }

    /// For a call that is answered in its own turn.
    fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Coordinator, &Name, &mut Turn) -> Outcome<T> + Send + 'static,
    ) -> Answer<T> {
        let id = self.id.clone();
        send(self.door.as_ref(), move |coordinator, reply, turn| {
            let outcome = work(coordinator, &id, turn);
            turn.answer(reply, outcome);
        })
    }
}

fn send<T: Send + 'static>(
    door: Result<&mpsc::UnboundedSender<Call>, &GroupError>,
    work: impl FnOnce(&mut Coordinator, Reply<T>, &mut Turn) + Send + 'static,
) -> Answer<T> {
    let (reply, answer) = oneshot::channel();
    let call: Call = Box::new(|served| match served {
        Ok((coordinator, turn)) => work(coordinator, reply, turn),
        Err(error) => drop(reply.send(Err(error))),
    });
    match door {
        // A shard that has stopped drops the call, and with it the reply.
        Ok(door) => drop(door.send(call)),
        Err(error) => call(Err(error.clone())),
    }
    Answer(answer)
}

/// The broker that serves a group now, if one does.
pub(crate) fn coordinator(metadata: &Metadata, group: &str) -> Option<NodeId> {
    let partitions = &metadata.topic(OFFSETS_TOPIC)?.partitions;
    partitions[partition_of(group, partitions.len())].leader
}

/// Kafka's choice, by Java's hash of a string. Stored groups depend on this function.
fn partition_of(group: &str, partitions: usize) -> usize {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    group.encode_utf16().fold(0, step).checked_abs().unwrap_or(0) as usize % partitions
}
