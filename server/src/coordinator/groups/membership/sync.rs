//! The second half of a rebalance: the leader's assignments are stored, and then handed out.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Membership, Phase};
use crate::coordinator::groups::turn::{Reply, Turn};
use crate::coordinator::groups::{Assigned, GroupError, Name, Outcome, State, SyncUp};

impl Membership {
    pub(in crate::coordinator::groups) fn sync(
        &mut self,
        sync: SyncUp,
        reply: Reply<Assigned>,
        turn: &mut Turn,
    ) {
        if let Err(error) = self.admit_sync(&sync, turn) {
            return turn.answer(reply, Err(error));
        }
        let id = sync.claim.member;
        self.members.note_sync(&id);
        let Phase::Assigning { syncs } = &mut self.phase else {
            return turn.answer(reply, Ok(self.assigned(&id)));
        };
        if let Some(superseded) = syncs.insert(id.clone(), reply) {
            turn.answer(superseded, Err(GroupError::Rebalancing));
        }
        if id != self.leader {
            return;
        }

        let stored = self.assign(sync.assignments, turn);
        if let Phase::Assigning { syncs } = std::mem::replace(&mut self.phase, Phase::Stable) {
            for (id, reply) in syncs {
                self.renew(&id, turn);
                turn.answer(reply, stored.clone().map(|()| self.assigned(&id)));
            }
        }
        if stored.is_err() {
            return self.rebalance(turn);
        }
        let Self { group, generation, members, .. } = self;
        tracing::info!("group {group:?}: generation {generation} has {} member(s)", members.len());
    }

    fn admit_sync(&mut self, sync: &SyncUp, turn: &Turn) -> Outcome<()> {
        self.hear(&sync.claim, turn)?;
        let differs = |said: &Option<Name>, ours| said.as_ref().is_some_and(|said| said != ours);
        if differs(&sync.protocol_type, &self.protocol_type)
            || differs(&sync.protocol, &self.protocol)
        {
            Err(GroupError::InconsistentProtocol)
        } else if self.state() == State::Joining {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    fn assign(&mut self, assignments: BTreeMap<Name, Bytes>, turn: &mut Turn) -> Outcome<()> {
        let bytes = assignments.values().map(Bytes::len).sum();
        self.check_growth(self.members.assignment_bytes(), bytes, turn)?;
        self.members.assign(assignments);
        self.store(true, turn)
    }

    fn assigned(&self, id: &str) -> Assigned {
        Assigned {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: self.members.get(id).map(|it| it.assignment.clone()).unwrap_or_default(),
        }
    }
}
