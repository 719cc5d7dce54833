//! Administration of the cluster: who leads, where replicas live, and which nodes belong.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;

use super::{Named, Session};
use crate::api_error::ApiError;
use crate::cluster::metadata::{Action, Command, Metadata, NodeId, Partition};
use crate::cluster::quorum::Status;

const HAND_OVER_WAIT_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Election {
    /// The leader hands over to the first replica.
    Preferred,
    /// A partition without a leader takes the running replica that has most, whatever that lacks.
    Unclean,
}

pub(crate) struct Move<'a> {
    pub(crate) partition: Named<'a>,
    /// The replicas that it is to have. `None` cancels its move.
    pub(crate) target: Option<Vec<NodeId>>,
}

/// A partition that is being reassigned.
pub(crate) struct Moving {
    pub(crate) topic: Arc<str>,
    pub(crate) index: i32,
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) adding: Vec<NodeId>,
    pub(crate) removing: Vec<NodeId>,
}

type Outcomes = Vec<Result<(), ApiError>>;

impl Election {
    /// `Ok` if the partition has the leader that this election is for.
    fn outcome(self, partition: &Partition) -> Result<(), ApiError> {
        let preferred = partition.displaced();
        match self {
            Self::Preferred if preferred.is_none() => Ok(()),
            Self::Preferred if partition.leader.is_some() && partition.successor == preferred => {
                Err(ApiError::HandOverTimedOut)
            }
            Self::Preferred => Err(ApiError::PreferredUnavailable),
            Self::Unclean => partition.leader.map(drop).ok_or(ApiError::NoCandidate),
        }
    }

    fn outcome_in(self, metadata: &Metadata, id: PartitionId) -> Result<(), ApiError> {
        self.outcome(metadata.partition(id).ok_or(ApiError::UnknownPartition)?)
    }
}

impl Session {
    /// Each partition's outcome, in order, once its leader has changed or `time_max` is up.
    pub(crate) async fn elect_leaders(
        &self,
        election: Election,
        partitions: &[Named<'_>],
        time_max: Duration,
    ) -> Result<Outcomes, ApiError> {
        self.authorize_change(|| self.permit_on_cluster(Action::Alter)).await?;
        let metadata = self.metadata();
        let plan = |named: &Named| {
            let id = named.find(&metadata)?;
            election.outcome_in(&metadata, id).map_or(Ok(id), |()| Err(ApiError::ElectionNotNeeded))
        };
        let plans: Vec<_> = partitions.iter().map(plan).collect();
        let due: BTreeSet<_> = plans.iter().flatten().copied().collect();
        if !due.is_empty() {
            let (count, peer) = (due.len(), self.caller.peer);
            tracing::info!("{election:?} election of {count} leader(s) for {peer}");
            let due = due.into_iter().collect();
            match election {
                Election::Preferred => self.hand_over(due, time_max).await?,
                Election::Unclean => self.broker.proposer.elect_unclean(due).await?,
            }
        }
        let metadata = self.metadata();
        Ok(plans.into_iter().map(|id| election.outcome_in(&metadata, id?)).collect())
    }

    async fn hand_over(&self, due: Vec<PartitionId>, time_max: Duration) -> Result<(), ApiError> {
        self.propose(Command::PreferLeaders(due.clone())).await?;
        let mut snapshots = self.broker.proposer.snapshots();
        let settled = snapshots.wait_for(|metadata| {
            due.iter().filter_map(|&id| metadata.partition(id)).all(|it| it.successor.is_none())
        });
        tokio::select! {
            biased;
            _ = settled => {}
            () = self.core().sleep(time_max.min(HAND_OVER_WAIT_MAX)) => {}
        }
        Ok(())
    }

    /// Starts or cancels each move, and gives their outcomes in order. Copying goes on afterwards.
    pub(crate) async fn reassign(
        &self,
        moves: &[Move<'_>],
        may_change_factor: bool,
    ) -> Result<Outcomes, ApiError> {
        self.authorize_change(|| self.permit_on_cluster(Action::Alter)).await?;
        let metadata = self.metadata();
        let mut mentions = BTreeMap::<_, usize>::new();
        let ids: Vec<_> = moves.iter().map(|it| it.partition.find(&metadata)).collect();
        ids.iter().flatten().for_each(|&id| *mentions.entry(id).or_default() += 1);
        let (mut outcomes, mut due) = (Vec::new(), Vec::new());
        for (place, id) in ids.into_iter().enumerate() {
            outcomes.push(id.and_then(|id| match mentions[&id] {
                1 => {
                    due.push((place, id));
                    Ok(())
                }
                _ => Err(ApiError::Repeated("this partition".into())),
            }));
        }

        while !due.is_empty() {
            let (metadata, mut topics) = (self.metadata(), BTreeMap::<_, BTreeMap<_, _>>::new());
            due.retain(|&(place, id)| {
                let target = &moves[place].target;
                outcomes[place] = self.check_move(&metadata, id, target, may_change_factor);
                if outcomes[place].is_ok() {
                    topics.entry(id.topic()).or_default().insert(id.index(), target.clone());
                }
                outcomes[place].is_ok()
            });
            let ids: Vec<_> = topics.keys().copied().collect();
            let commands = topics.into_iter().map(|(id, targets)| Command::Reassign(id, targets));
            let applied = self.broker.proposer.propose(commands.collect()).await;
            let applied: BTreeMap<_, _> = ids.into_iter().zip(applied).collect();
            // A move that ended before its cancellation takes its topic's others down with it, so
            // they go again without it.
            due.retain(|&(place, id)| {
                outcomes[place] = applied[&id.topic()].clone().map(drop);
                matches!(outcomes[place], Err(ApiError::NoReassignment))
            });
        }
        if let count @ 1.. = outcomes.iter().flatten().count() {
            tracing::info!("reassigned {count} partition(s) for {}", self.caller.peer);
        }
        Ok(outcomes)
    }

    fn check_move(
        &self,
        metadata: &Metadata,
        id: PartitionId,
        target: &Option<Vec<NodeId>>,
        may_change_factor: bool,
    ) -> Result<(), ApiError> {
        metadata.check(&Command::Reassign(id.topic(), [(id.index(), target.clone())].into()))?;
        let found = metadata.topic_by_id(id.topic()).zip(metadata.partition(id));
        let (topic, partition) = found.ok_or(ApiError::UnknownPartition)?;
        let present = partition.reassignment.as_ref().map_or(&partition.replicas, |it| &it.target);
        match target.as_ref().map_or(present.len(), Vec::len) {
            factor if factor == present.len() => Ok(()),
            factor if !may_change_factor => Err(ApiError::InvalidReplicationFactor(format!(
                "the partition has {} replica(s), and the request forbids a change to {factor}",
                present.len()
            ))),
            factor if factor < present.len() => self.check_in_sync_min(&topic.overrides, factor),
            _ => Ok(()),
        }
    }

    /// All the moves under way, those of a topic together.
    pub(crate) fn reassignments(&self) -> Result<Vec<Moving>, ApiError> {
        self.permit_on_cluster(Action::Describe)?;
        let (metadata, mut all) = (self.metadata(), Vec::new());
        for topic in metadata.topics() {
            all.extend((0..).zip(&topic.partitions).filter_map(|(index, partition)| {
                let target = &partition.reassignment.as_ref()?.target;
                let replicas = || partition.replicas.iter().copied();
                Some(Moving {
                    topic: topic.name.clone(),
                    index,
                    replicas: replicas().collect(),
                    adding: replicas().filter(|&node| partition.is_adding(node)).collect(),
                    removing: replicas().filter(|node| !target.contains(node)).collect(),
                })
            }));
        }
        Ok(all)
    }

    /// The quorum as its leader sees it, and the time of that in milliseconds since 1970.
    pub(crate) async fn quorum_status(&self) -> Result<(Status, i64), ApiError> {
        self.permit_on_cluster(Action::Describe)?;
        match self.broker.proposer.quorum_status().await {
            Ok(status) => Ok((status, self.core().wall_ms())),
            Err(ApiError::NoQuorum) => Err(ApiError::NoController),
            Err(refusal) => Err(refusal),
        }
    }

    /// Forgets a stopped node, with its vote and all that it held.
    pub(crate) async fn unregister(&self, node: NodeId) -> Result<(), ApiError> {
        self.authorize_change(|| self.permit_on_cluster(Action::Alter)).await?;
        self.broker.proposer.unregister(node).await?;
        tracing::info!("unregistered node {node} for {}", self.caller.peer);
        Ok(())
    }
}
