//! Checks and applies a command. A command that is refused changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use flushline_records::{PartitionId, TopicId};

use super::acls::ACLS_MAX;
use super::broker_changes::Ending;
use super::command::{Applied, Command};
use super::ids::NodeId;
use super::image::Metadata;
use super::partition::Partition;
use super::rejection::Rejection;
use super::topic::{Topic, check_topic_name};
use super::users::USERS_MAX;
use crate::config::PARTITIONS_MAX;

/// Large, because each block costs a commit of the quorum, and ids are plentiful.
const PRODUCER_ID_BLOCK: i64 = 100_000;

impl Metadata {
    /// Whether `command` would be refused now.
    pub(crate) fn check(&self, command: &Command) -> Result<(), Rejection> {
        match command {
            Command::CreateTopic { id, name, assignments, .. } => {
                check_topic_name(name).or(Err(Rejection::InvalidTopicName))?;
                if self.by_name.contains_key(name) || self.deleted.contains_key(id) {
                    return Err(Rejection::TopicExists);
                }
                self.check_growth(0, assignments.len() as i64)?;
                self.check_assignments(assignments, assignments[0].len())
            }
            Command::CreatePartitions { id, from, assignments } => {
                let present = &self.existing(*id)?.partitions;
                self.check_growth(present.len(), from.saturating_add(assignments.len()) as i64)?;
                if present.len() != *from {
                    return Err(Rejection::Outdated);
                }
                self.check_assignments(assignments, present[0].factor())
            }
            Command::AlterTopicConfig { id, from, .. }
                if self.existing(*id)?.overrides != *from =>
            {
                Err(Rejection::Outdated)
            }
            Command::Reassign(id, targets) => targets.iter().try_for_each(|(&index, target)| {
                let partition = self.partition(PartitionId::new(*id, index));
                match (&partition.ok_or(Rejection::UnknownPartition)?.reassignment, target) {
                    (_, Some(target)) => self.brokers.check_assignment(target),
                    (None, None) => Err(Rejection::NoReassignment),
                    (Some(_), None) => Ok(()),
                }
            }),
            Command::ChangeAccess(version, _) if *version < self.access_version_min => {
                Err(Rejection::Outdated)
            }
            Command::AddAcls(added) if self.acls.len() + added.len() > ACLS_MAX => {
                Err(Rejection::Full(format!("a cluster holds {ACLS_MAX} ACLs; remove some")))
            }
            Command::ChangeUser(user, _)
                if self.users.names().len() >= USERS_MAX && self.users.get(user).is_none() =>
            {
                Err(Rejection::Full(format!("a cluster holds {USERS_MAX} users; remove some")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, command: Command) -> Result<Applied, Rejection> {
        if self.is_already_applied(&command) {
            return Ok(Applied::Done);
        }
        self.check(&command)?;
        match command {
            Command::CreateTopic { id, name, assignments, overrides, windowed } => {
                let (had_window, partitions) = (windowed, Vec::new());
                let mut topic = Topic { id, name, overrides, had_window, partitions };
                self.add_partitions(&mut topic, assignments);
                self.put(Arc::new(topic));
            }
            Command::DeleteTopic(id) => {
                self.remove(id).ok_or(Rejection::UnknownPartition)?;
                self.deleted.insert(id, self.brokers.iter().map(|(node, _)| node).collect());
            }
            Command::ForgetTopics(node, ids) => self.forget_topics(node, &ids),
            Command::CreatePartitions { id, assignments, .. } => {
                let mut topic = self.existing(id)?.clone();
                self.add_partitions(&mut topic, assignments);
                self.put(Arc::new(topic));
            }
            Command::AlterTopicConfig { id, to, windowed, .. } => {
                let topic = self.existing(id)?;
                let had_window = topic.had_window || windowed;
                self.put(Arc::new(Topic { overrides: to, had_window, ..topic.clone() }));
                self.reconcile_topic(id);
            }
            Command::RecordFlushWindow(id) => {
                self.put(Arc::new(Topic { had_window: true, ..self.existing(id)?.clone() }));
            }
            Command::AllocateProducerIds => {
                let first = self.next_producer_id;
                self.next_producer_id += PRODUCER_ID_BLOCK;
                return Ok(Applied::ProducerIds(first..self.next_producer_id));
            }
            Command::SetElectionRules(rules) => {
                self.election_rules = rules;
                let topics: Vec<_> = self.by_id.keys().copied().collect();
                for id in topics {
                    self.reconcile_topic(id);
                }
            }
            Command::Register { node, registration, has_crashed } => {
                let ending = if has_crashed { Ending::Crashed } else { Ending::Clean };
                self.register(node, registration, ending)?;
            }
            Command::RegisterWithWindows(node, registration) => {
                self.register(node, registration, Ending::ProcessCrashed)?;
            }
            Command::SetBrokerState(node, epoch, state) => {
                self.set_broker_state(node, epoch, state)
            }
            Command::Unregister(node) => self.unregister(node)?,
            Command::UnregisterAllExcept(node) => self.unregister_all_except(node),
            Command::AlterPartition(changes) => self.change_in_sync(changes),
            Command::ReplicasOffline(node, partitions) => self.withdraw(node, partitions),
            Command::MarkIncompleteExcept(node, whole) => self.mark_incomplete_except(node, &whole),
            Command::PreferLeaders(partitions) => self.prefer_leaders(partitions),
            Command::ElectDespiteLoss(candidates) => self.elect_despite_loss(candidates),
            Command::ChangeAccess(version, change) => {
                self.apply(change.into())?;
                self.access_version += 1;
                self.access_version_min = version;
            }
            Command::TornTail(node) => self.note_torn_tail(node),
            Command::ElectComplete(candidates) => self.elect_complete(candidates),
            Command::RecordCommitted(records) => self.record_committed(records),
            Command::ContinueAlone(records) => self.go_on_alone(records),
            Command::SetDiskHealth(node, epoch, disk) => self.set_disk_health(node, epoch, disk),
            Command::LogVerified(id, epoch) => self.note_verified(id, epoch),
            Command::Reassign(id, targets) => {
                self.change_topic(id, targets, |partition, target, _| partition.reassign(target));
            }
            Command::AddAcls(added) => {
                for acl in added {
                    Arc::make_mut(&mut self.acls).insert(acl);
                }
            }
            Command::RemoveAcls(removed) => {
                for acl in &removed {
                    Arc::make_mut(&mut self.acls).remove(acl);
                }
            }
            Command::ChangeUser(user, changes) => {
                Arc::make_mut(&mut self.users).change(user, changes);
            }
        }
        if self.is_cross_checked() {
            self.assert_index_is_complete();
        }
        Ok(Applied::Done)
    }

    /// Recognizes the retry of a command that would be refused a second time. A proposal is retried
    /// if the quorum's leader changes before it answers.
    fn is_already_applied(&self, command: &Command) -> bool {
        match command {
            Command::CreateTopic { id, .. } => self.by_id.contains_key(id),
            Command::DeleteTopic(id) => self.deleted.contains_key(id),
            Command::CreatePartitions { id, from, assignments } => {
                let added = self.by_id.get(id).and_then(|topic| topic.partitions.get(*from..));
                added.is_some_and(|added| added.iter().map(|it| &it.replicas).eq(assignments))
            }
            _ => false,
        }
    }

    /// Whether a topic may go from `present` partitions to `wanted`.
    pub(crate) fn check_growth(&self, present: usize, wanted: i64) -> Result<(), Rejection> {
        let room = PARTITIONS_MAX.saturating_sub(self.partition_count);
        let problem = match usize::try_from(wanted).unwrap_or(0).saturating_sub(present) {
            0 if present == 0 => "ask for at least one".into(),
            0 => format!("the topic has {present} already, and can only gain more"),
            added if added > room => {
                format!("a cluster holds {PARTITIONS_MAX} at most, and has room for {room} more")
            }
            _ => return Ok(()),
        };
        Err(Rejection::InvalidPartitions(format!("cannot have {wanted} partitions: {problem}")))
    }

    pub(super) fn forget_topics(&mut self, node: NodeId, ids: &BTreeSet<TopicId>) {
        for (id, mut holders) in self.deleted.clone() {
            let is_changed = ids.contains(&id) && holders.remove(&node);
            if holders.is_empty() {
                self.deleted.remove(&id);
            } else if is_changed {
                self.deleted.insert(id, holders);
            }
        }
    }

    fn check_assignments(&self, all: &[Vec<NodeId>], factor: usize) -> Result<(), Rejection> {
        for replicas in all {
            self.brokers.check_assignment(replicas)?;
        }
        if all.iter().any(|replicas| replicas.len() != factor) {
            return Err(Rejection::InvalidAssignment(format!(
                "give each partition as many replicas as the topic's first, which has {factor}"
            )));
        }
        Ok(())
    }

    fn add_partitions(&self, topic: &mut Topic, assignments: Vec<Vec<NodeId>>) {
        let rules = self.election_rules_of(topic);
        topic.partitions.extend(assignments.into_iter().map(|replicas| {
            let mut partition = Partition::new(replicas, &self.brokers);
            partition.reconcile(&self.brokers, rules.in_sync_min);
            partition.forget_departed(rules.in_sync_min);
            Arc::new(partition)
        }));
    }

    fn existing(&self, id: TopicId) -> Result<&Topic, Rejection> {
        self.by_id.get(&id).map(AsRef::as_ref).ok_or(Rejection::UnknownPartition)
    }
}
