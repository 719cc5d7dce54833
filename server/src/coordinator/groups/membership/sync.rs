//! SyncGroup, the second half of a rebalance: the leader's assignments are stored, then sent to the
//! members.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Membership, Phase};
use crate::coordinator::groups::context::{Context, Reply};
use crate::coordinator::groups::{GroupError, Name, Outcome, State, SyncRequest, SyncResponse};

impl Membership {
    pub(in crate::coordinator::groups) fn sync(
        &mut self,
        sync: SyncRequest,
        reply: Reply<SyncResponse>,
        ctx: &mut Context,
    ) {
        if let Err(error) = self.validate_sync(&sync, ctx) {
            return ctx.respond(reply, Err(error));
        }
        let id = sync.claim.member;
        self.members.note_sync(&id);
        let Phase::CompletingRebalance { syncs } = &mut self.phase else {
            return ctx.respond(reply, Ok(self.assigned(&id)));
        };
        if let Some(superseded) = syncs.insert(id.clone(), reply) {
            ctx.respond(superseded, Err(GroupError::Rebalancing));
        }
        if id != self.leader {
            return;
        }

        let stored = self.assign(sync.assignments, ctx);
        if let Phase::CompletingRebalance { syncs } =
            std::mem::replace(&mut self.phase, Phase::Stable)
        {
            for (id, reply) in syncs {
                self.renew_session(&id, ctx);
                ctx.respond(reply, stored.clone().map(|()| self.assigned(&id)));
            }
        }
        if stored.is_err() {
            return self.rebalance(ctx);
        }
        let Self { group, generation, members, .. } = self;
        tracing::info!("group {group:?}: generation {generation} has {} member(s)", members.len());
    }

    fn validate_sync(&mut self, sync: &SyncRequest, ctx: &Context) -> Outcome<()> {
        self.validate_member(&sync.claim, ctx)?;
        let differs =
            |theirs: &Option<Name>, ours| theirs.as_ref().is_some_and(|theirs| theirs != ours);
        if differs(&sync.protocol_type, &self.protocol_type)
            || differs(&sync.protocol, &self.protocol)
        {
            Err(GroupError::InconsistentProtocol)
        } else if self.state() == State::PreparingRebalance {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    fn assign(&mut self, assignments: BTreeMap<Name, Bytes>, ctx: &mut Context) -> Outcome<()> {
        let bytes = assignments.values().map(Bytes::len).sum();
        self.check_growth(self.members.assignment_bytes(), bytes, ctx)?;
        self.members.assign(assignments);
        self.store(true, ctx)
    }

    fn assigned(&self, id: &str) -> SyncResponse {
        SyncResponse {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: self.members.get(id).map(|it| it.assignment.clone()).unwrap_or_default(),
        }
    }
}
