//! Consumer groups: who is in each, and how far each has read.
//!
//! A group belongs to one partition of `__consumer_offsets`, and lives on the core that leads that.
//! A call travels `Groups -> shard -> coordinator -> membership | offsets -> log`. From the
//! coordinator down there are only state machines, which see the world through a `Turn`.

mod calls;
mod coordinator;
mod error;
mod members;
mod membership;
mod offsets;
mod positions;
mod record;
mod tenant;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use calls::{
    Assigned, Claim, Described, DescribedMember, Join, Joined, Listed, State, SyncUp,
};
use coordinator::Coordinator;
pub(crate) use error::{GroupError, Outcome};
use flushline_records::PartitionId;
use flushline_records::batch::{Marker, Transaction};
pub(crate) use members::Profile;
pub(crate) use positions::clamp;
pub(crate) use record::Committed;
use tenant::Served;
use turn::{Reply, Turn};

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Metadata;
pub(crate) use crate::coordinator::runtime::Name;
use crate::coordinator::runtime::{self, NAME_BYTES_MAX, ShardAccess, Shards};
use crate::replica::manager::{Core, Mailboxes};

/// The answer to a call that is on its way. Calls for one group run in the order of their making.
pub(crate) type Answer<T> = runtime::Answer<T, GroupError>;

/// The way to every group, from any thread.
#[derive(Clone)]
pub(crate) struct Groups {
    cores: Mailboxes,
    shards: Arc<Shards<Served>>,
}

impl Groups {
    pub(crate) fn new(cores: Mailboxes) -> Self {
        Self { cores, shards: Arc::default() }
    }

    /// Serves the groups of one core.
    pub(crate) async fn run(self, core: Rc<Core>, proposer: Proposer) {
        self.shards.run(core.clone(), proposer, core).await;
    }

    pub(crate) fn group(&self, metadata: &Metadata, id: &str) -> Group {
        let door = match (1..=NAME_BYTES_MAX).contains(&id.len()) {
            true => self.shards.door(metadata, id).map_err(GroupError::from),
            false => Err(GroupError::InvalidGroupId),
        };
        Group { id: id.into(), door }
    }

    /// Each shard's groups.
    pub(crate) fn list(&self, metadata: &Metadata) -> Vec<Answer<Vec<Listed>>> {
        self.ask_all(metadata, Coordinator::list)
    }

    /// Ends a transaction for the groups in one partition of the topic.
    pub(crate) fn mark(&self, metadata: &Metadata, at: PartitionId, marker: Marker) -> Answer<()> {
        match self.shards.door_to(metadata, at) {
            Ok(door) => door.ask(move |it, turn| it.end_transaction(marker, turn)),
            Err(trouble) => Answer::refusal(trouble.into()),
        }
    }

    fn ask_all<T: Send + 'static>(
        &self,
        metadata: &Metadata,
        question: fn(&Coordinator) -> T,
    ) -> Vec<Answer<T>> {
        self.shards.doors(metadata).map(|door| door.ask(move |it, _| Ok(question(it)))).collect()
    }
}

/// The way to one group, which need not exist yet.
pub(crate) struct Group {
    id: Name,
    door: Outcome<ShardAccess<Served>>,
}

impl Group {
    /// One that answers each call with `error`.
    pub(crate) fn refusing(id: &str, error: GroupError) -> Self {
        Self { id: id.into(), door: Err(error) }
    }

    pub(crate) fn id(&self) -> &Name {
        &self.id
    }

    pub(crate) fn join(&self, join: Join) -> Answer<Joined> {
        self.send(move |it, id, reply, turn| it.join(id, join, reply, turn))
    }

    pub(crate) fn sync(&self, sync: SyncUp) -> Answer<Assigned> {
        self.send(move |it, id, reply, turn| it.sync(id, sync, reply, turn))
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
        transaction: Option<Transaction>,
    ) -> Answer<()> {
        self.ask(move |it, id, turn| it.commit(id, &claim, offsets, transaction, turn))
    }

    /// See [`Coordinator::offsets`]. They have yet to pass [`clamp`].
    pub(crate) fn offsets(
        &self,
        wanted: Option<BTreeSet<PartitionId>>,
        must_be_stable: bool,
    ) -> Answer<BTreeMap<PartitionId, Outcome<Committed>>> {
        self.ask(move |it, id, turn| {
            // An outdated offset from a deposed coordinator would have committed work done again.
            if must_be_stable {
                turn.log.confirm();
            }
            Ok(it.offsets(id, wanted, must_be_stable))
        })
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
        self.send(|coordinator, id, reply, turn| {
            let outcome = work(coordinator, id, turn);
            turn.answer(reply, outcome);
        })
    }

    fn send<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Coordinator, &Name, Reply<T>, &mut Turn) + Send + 'static,
    ) -> Answer<T> {
        let id = self.id.clone();
        match &self.door {
            Ok(door) => door.send(move |it, reply, turn| work(it, &id, reply, turn)),
            Err(error) => Answer::refusal(error.clone()),
        }
    }
}
