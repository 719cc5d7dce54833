//! Administration of the cluster: leader elections (KIP-460), reassignments (KIP-455), the quorum's
//! status, and the removal of nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;

use super::placement::check_in_sync_min;
use super::proposal::propose;
use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Action, Command, Metadata, NodeId, Partition};
use crate::cluster::quorum::Status;
use crate::replica::Router;
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::partitions::TopicPartition;
use crate::services::request::Request;

const HAND_OVER_WAIT_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Election {
    /// The leader hands over to the first replica.
    Preferred,
    /// A partition without a leader elects the running replica with the longest log, even if that
    /// replica lacks committed records.
    Unclean,
}

pub(crate) struct Reassignment<'a> {
    pub(crate) partition: TopicPartition<'a>,
    /// The replicas that it is to have. `None` cancels its reassignment.
    pub(crate) target: Option<Vec<NodeId>>,
}

/// A partition that is being reassigned.
pub(crate) struct OngoingReassignment {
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

pub(crate) struct ClusterService {
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    proposer: Proposer,
}

impl ClusterService {
    pub(in crate::services) fn new(common: &Common) -> Self {
        Self {
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            proposer: common.proposer.clone(),
        }
    }

    /// Each partition's outcome, in order, once its leader has changed or `time_max` is up.
    pub(crate) async fn elect_leaders(
        &self,
        request: &Request<'_>,
        election: Election,
        partitions: &[TopicPartition<'_>],
        time_max: Duration,
    ) -> Result<Outcomes, ApiError> {
        self.authorize_alter(request).await?;
        let metadata = self.metadata.current();
        let plan = |named: &TopicPartition| {
            let id = named.find(&metadata)?;
            election.outcome_in(&metadata, id).map_or(Ok(id), |()| Err(ApiError::ElectionNotNeeded))
        };
        let plans: Vec<_> = partitions.iter().map(plan).collect();
        let due: BTreeSet<_> = plans.iter().flatten().copied().collect();
        if !due.is_empty() {
            let (count, client) = (due.len(), request.client_address());
            tracing::info!("{election:?} election of {count} leader(s) for {client}");
            let due = due.into_iter().collect();
            match election {
                Election::Preferred => self.hand_over(due, time_max).await?,
                Election::Unclean => self.proposer.elect_unclean(due).await?,
            }
        }
        let metadata = self.metadata.current();
        Ok(plans.into_iter().map(|id| election.outcome_in(&metadata, id?)).collect())
    }

    async fn authorize_alter(&self, request: &Request<'_>) -> Result<(), ApiError> {
        let authorize = || self.authorizer.authorize_cluster(request, Action::Alter);
        self.authorizer.authorize_change(authorize).await
    }

    async fn hand_over(&self, due: Vec<PartitionId>, time_max: Duration) -> Result<(), ApiError> {
        propose(&self.proposer, Command::PreferLeaders(due.clone())).await?;
        let is_settled = |metadata: &Metadata| {
            due.iter().filter_map(|&id| metadata.partition(id)).all(|it| it.successor.is_none())
        };
        self.metadata.wait_for(time_max.min(HAND_OVER_WAIT_MAX), is_settled).await;
        Ok(())
    }

    /// Starts or cancels each reassignment, and returns the outcomes in order. Copying goes on
    /// afterwards.
    pub(crate) async fn reassign(
        &self,
        request: &Request<'_>,
        reassignments: &[Reassignment<'_>],
        may_change_factor: bool,
    ) -> Result<Outcomes, ApiError> {
        self.authorize_alter(request).await?;
        let metadata = self.metadata.current();
        let mut mentions = BTreeMap::<_, usize>::new();
        let ids: Vec<_> = reassignments.iter().map(|it| it.partition.find(&metadata)).collect();
        for &id in ids.iter().flatten() {
            *mentions.entry(id).or_default() += 1;
        }
        let (mut outcomes, mut due) = (Vec::new(), Vec::new());
        for (position, id) in ids.into_iter().enumerate() {
            outcomes.push(match id {
                Ok(id) if mentions[&id] == 1 => {
                    due.push((position, id));
                    Ok(())
                }
                Ok(_) => Err(ApiError::Repeated("this partition".into())),
                Err(error) => Err(error),
            });
        }

        while !due.is_empty() {
            let (metadata, mut topics) =
                (self.metadata.current(), BTreeMap::<_, BTreeMap<_, _>>::new());
            due.retain(|&(position, id)| {
                let target = &reassignments[position].target;
                outcomes[position] =
                    self.check_reassignment(&metadata, id, target, may_change_factor);
                if outcomes[position].is_ok() {
                    topics.entry(id.topic()).or_default().insert(id.index(), target.clone());
                }
                outcomes[position].is_ok()
            });
            let ids: Vec<_> = topics.keys().copied().collect();
            let commands = topics.into_iter().map(|(id, targets)| Command::Reassign(id, targets));
            let applied = self.proposer.propose(commands.collect()).await;
            let applied: BTreeMap<_, _> = ids.into_iter().zip(applied).collect();
            // One command covers a whole topic, and fails if a reassignment that it cancels has
            // just finished. The next round rejects that partition, and proposes the others again.
            due.retain(|&(position, id)| {
                outcomes[position] = applied[&id.topic()].clone().map(drop);
                matches!(outcomes[position], Err(ApiError::NoReassignment))
            });
        }
        if let count @ 1.. = outcomes.iter().flatten().count() {
            tracing::info!("reassigned {count} partition(s) for {}", request.client_address());
        }
        Ok(outcomes)
    }

    fn check_reassignment(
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
            factor if factor < present.len() => {
                check_in_sync_min(&self.metadata.current(), &topic.overrides, factor)
            }
            _ => Ok(()),
        }
    }

    /// All reassignments in progress, those of a topic together.
    pub(crate) fn reassignments(
        &self,
        request: &Request<'_>,
    ) -> Result<Vec<OngoingReassignment>, ApiError> {
        self.authorizer.authorize_cluster(request, Action::Describe)?;
        let metadata = self.metadata.current();
        let all = metadata.reassigning().filter_map(|(id, partition)| {
            let target = &partition.reassignment.as_ref()?.target;
            let replicas = || partition.replicas.iter().copied();
            Some(OngoingReassignment {
                topic: metadata.topic_by_id(id.topic())?.name.clone(),
                index: id.index() as i32,
                replicas: replicas().collect(),
                adding: replicas().filter(|&node| partition.is_adding(node)).collect(),
                removing: replicas().filter(|node| !target.contains(node)).collect(),
            })
        });
        let mut all = Vec::from_iter(all);
        all.sort_by(|a, b| a.topic.cmp(&b.topic));
        Ok(all)
    }

    /// The quorum as its leader sees it, and the present time in milliseconds since 1970.
    pub(crate) async fn quorum_status(
        &self,
        request: &Request<'_>,
    ) -> Result<(Status, i64), ApiError> {
        self.authorizer.authorize_cluster(request, Action::Describe)?;
        match self.proposer.quorum_status().await {
            Ok(status) => Ok((status, self.router.local().wall_ms())),
            Err(ApiError::NoQuorum) => Err(ApiError::NoController),
            Err(error) => Err(error),
        }
    }

    /// Removes a stopped node, as a broker and as a member of the quorum.
    pub(crate) async fn unregister(
        &self,
        request: &Request<'_>,
        node: NodeId,
    ) -> Result<(), ApiError> {
        self.authorize_alter(request).await?;
        self.proposer.unregister(node).await?;
        tracing::info!("unregistered node {node} for {}", request.client_address());
        Ok(())
    }
}
