//! The group coordinator: the members and committed offsets of each consumer group.
//!
//! A group belongs to one partition of `__consumer_offsets`, and lives on the core that leads that
//! partition. A call travels `Groups -> GroupShard -> GroupCoordinator -> Membership | Offsets ->
//! log`. From `GroupCoordinator` down, the code is a state machine that does no I/O except through
//! its `Context`.

mod clamp;
mod context;
mod coordinator;
mod error;
mod lag;
mod members;
mod membership;
mod messages;
mod offsets;
mod record;
mod shard;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use clamp::clamp;
use context::{Context, Reply};
use coordinator::GroupCoordinator;
pub(crate) use error::{GroupError, Outcome};
use flushline_records::PartitionId;
use flushline_records::batch::{Marker, Transaction};
pub(crate) use members::MemberMetadata;
pub(crate) use messages::{
    DescribedMember, GroupDescription, GroupListing, JoinRequest, JoinResponse, MemberIdentity,
    State, SyncRequest, SyncResponse,
};
pub(crate) use record::OffsetAndMetadata;
use shard::GroupShard;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Metadata;
pub(crate) use crate::coordinator::runtime::Name;
use crate::coordinator::runtime::{self, CoordinatorRuntime, NAME_BYTES_MAX, ShardHandle};
use crate::replica::{Core, Mailboxes};

/// The reply to a call that is already queued. Calls for one group run in the order made.
pub(crate) type PendingReply<T> = runtime::PendingReply<T, GroupError>;

/// A handle to this node's group coordinator, usable from any thread.
#[derive(Clone)]
pub(crate) struct Groups {
    mailboxes: Mailboxes,
    runtime: Arc<CoordinatorRuntime<GroupShard>>,
}

impl Groups {
    pub(crate) fn new(mailboxes: Mailboxes) -> Self {
        Self { mailboxes, runtime: Arc::default() }
    }

    /// Runs the shards that `core` owns.
    pub(crate) async fn run(self, core: Rc<Core>, proposer: Proposer) {
        self.runtime.run(core.clone(), proposer, core).await;
    }

    pub(crate) fn group(&self, metadata: &Metadata, id: &str) -> Group {
        let shard = if (1..=NAME_BYTES_MAX).contains(&id.len()) {
            self.runtime.shard_for(metadata, id).map_err(GroupError::from)
        } else {
            Err(GroupError::InvalidGroupId)
        };
        Group { id: id.into(), shard }
    }

    /// Each shard's groups.
    pub(crate) fn list(&self, metadata: &Metadata) -> Vec<PendingReply<Vec<GroupListing>>> {
        self.ask_all(metadata, GroupCoordinator::list)
    }

    /// Writes a transaction marker to one partition of `__consumer_offsets`, and applies it to that
    /// partition's groups.
    pub(crate) fn write_marker(
        &self,
        metadata: &Metadata,
        partition: PartitionId,
        marker: Marker,
    ) -> PendingReply<()> {
        match self.runtime.shard_at(metadata, partition) {
            Ok(shard) => {
                shard.ask(move |coordinator, ctx| coordinator.end_transaction(marker, ctx))
            }
            Err(error) => PendingReply::failed(error.into()),
        }
    }

    fn ask_all<T: Send + 'static>(
        &self,
        metadata: &Metadata,
        query: fn(&GroupCoordinator) -> T,
    ) -> Vec<PendingReply<T>> {
        self.runtime
            .shards(metadata)
            .map(|shard| shard.ask(move |coordinator, _| Ok(query(coordinator))))
            .collect()
    }
}

/// A handle to one group, which need not exist yet.
pub(crate) struct Group {
    id: Name,
    shard: Outcome<ShardHandle<GroupShard>>,
}

impl Group {
    /// A handle that fails every call with `error`.
    pub(crate) fn refusing(id: &str, error: GroupError) -> Self {
        Self { id: id.into(), shard: Err(error) }
    }

    pub(crate) fn id(&self) -> &Name {
        &self.id
    }

    pub(crate) fn join(&self, join: JoinRequest) -> PendingReply<JoinResponse> {
        self.send(move |coordinator, id, reply, ctx| coordinator.join(id, join, reply, ctx))
    }

    pub(crate) fn sync(&self, sync: SyncRequest) -> PendingReply<SyncResponse> {
        self.send(move |coordinator, id, reply, ctx| coordinator.sync(id, sync, reply, ctx))
    }

    pub(crate) fn heartbeat(&self, claim: MemberIdentity) -> PendingReply<()> {
        self.ask(move |coordinator, id, ctx| coordinator.heartbeat(id, &claim, ctx))
    }

    /// Each member's outcome, in order.
    pub(crate) fn leave(&self, members: Vec<MemberIdentity>) -> PendingReply<Vec<Outcome<()>>> {
        self.ask(move |coordinator, id, ctx| {
            Ok(members.iter().map(|member| coordinator.leave(id, member, ctx)).collect())
        })
    }

    pub(crate) fn commit(
        &self,
        claim: MemberIdentity,
        offsets: BTreeMap<PartitionId, OffsetAndMetadata>,
        transaction: Option<Transaction>,
    ) -> PendingReply<()> {
        self.ask(move |coordinator, id, ctx| {
            coordinator.commit(id, &claim, offsets, transaction, ctx)
        })
    }

    /// See [`GroupCoordinator::offsets`]. Pass each offset through [`clamp()`] before giving it to
    /// a client.
    pub(crate) fn offsets(
        &self,
        wanted: Option<BTreeSet<PartitionId>>,
        must_be_stable: bool,
    ) -> PendingReply<BTreeMap<PartitionId, Outcome<OffsetAndMetadata>>> {
        self.ask(move |coordinator, id, ctx| {
            // A stale offset from a deposed coordinator would make an exactly-once application
            // repeat work that it has committed.
            if must_be_stable {
                ctx.log.confirm_leadership();
            }
            Ok(coordinator.offsets(id, wanted, must_be_stable))
        })
    }

    /// See [`GroupCoordinator::delete_offsets`].
    pub(crate) fn delete_offsets(
        &self,
        partitions: BTreeMap<PartitionId, Name>,
    ) -> PendingReply<BTreeSet<PartitionId>> {
        self.ask(|coordinator, id, ctx| coordinator.delete_offsets(id, partitions, ctx))
    }

    pub(crate) fn delete(&self) -> PendingReply<()> {
        self.ask(|coordinator, id, ctx| coordinator.delete(id, ctx))
    }

    pub(crate) fn describe(&self) -> PendingReply<GroupDescription> {
        self.ask(|coordinator, id, _| coordinator.describe(id))
    }

    /// Queues a call whose return value is its reply.
    fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut GroupCoordinator, &Name, &mut Context) -> Outcome<T> + Send + 'static,
    ) -> PendingReply<T> {
        self.send(|coordinator, id, reply, ctx| {
            let outcome = call(coordinator, id, ctx);
            ctx.respond(reply, outcome);
        })
    }

    fn send<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut GroupCoordinator, &Name, Reply<T>, &mut Context) + Send + 'static,
    ) -> PendingReply<T> {
        let id = self.id.clone();
        match &self.shard {
            Ok(shard) => {
                shard.send(move |coordinator, reply, ctx| call(coordinator, &id, reply, ctx))
            }
            Err(error) => PendingReply::failed(error.clone()),
        }
    }
}
