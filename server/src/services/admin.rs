//! Calls that change metadata. Each checks what it can, and proposes the rest to the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::TopicId;

use super::Session;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, Applied, Command, NodeId, Topic, check_topic_name};
use crate::config::{Edit, FlushRule, INTERNAL_TOPICS, Operation, Overrides, PARTITIONS_MAX};

const REGISTRATION_WAIT_MAX: Duration = Duration::from_secs(2);

/// A topic as it is asked for. What is left out takes the broker's default.
#[derive(Default)]
pub(crate) struct NewTopic<'a> {
    pub(crate) name: &'a str,
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    /// Partition indexes with their brokers, in place of the two counts.
    pub(crate) assignments: Vec<(i32, Vec<i32>)>,
    pub(crate) settings: Vec<(&'a str, Option<&'a str>)>,
}

pub(crate) struct CreatedTopic {
    pub(crate) id: TopicId,
    pub(crate) partitions: i32,
    pub(crate) factor: usize,
    pub(crate) overrides: Overrides,
}

/// A topic that is to be deleted.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Name(&'a str),
    Id(TopicId),
}

/// More partitions for a topic.
pub(crate) struct Growth<'a> {
    pub(crate) topic: &'a str,
    /// In all.
    pub(crate) partitions: i32,
    /// The brokers of each new partition.
    pub(crate) assignments: Option<Vec<Vec<i32>>>,
}

/// Refuses a request about more topics than one may be about.
pub(crate) fn check_count(topics: usize) -> Result<(), ApiError> {
    match topics {
        ..=10_000 => Ok(()),
        _ => Err(ApiError::InvalidRequest("name at most 10000 topics in one request")),
    }
}

/// The topics that a request names more than once, which leaves open what it wants for them.
pub(super) struct Repeats<'a> {
    repeated: BTreeSet<&'a str>,
    count: usize,
}

impl<'a> Repeats<'a> {
    pub(super) fn among(names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let (count, mut seen) = (names.len(), BTreeSet::new());
        Self { repeated: names.filter(|&name| !seen.insert(name)).collect(), count }
    }

    /// Also refuses every name of a request that has too many.
    pub(super) fn check(&self, name: &str) -> Result<(), ApiError> {
        check_count(self.count)?;
        match self.repeated.contains(name) {
            true => Err(ApiError::Repeated("this topic".into())),
            false => Ok(()),
        }
    }
}

/// How many new partitions one request has had placed. This bounds the work, so it also counts those
/// of topics that are then refused.
#[derive(Default)]
struct Asked(usize);

impl Asked {
    fn add(&mut self, partitions: usize) -> Result<(), ApiError> {
        if self.0 + partitions > PARTITIONS_MAX {
            let remedy = format!("ask for at most {PARTITIONS_MAX} partitions in one request");
            return Err(ApiError::InvalidPartitions(remedy));
        }
        self.0 += partitions;
        Ok(())
    }
}

/// A command, and what its caller is told if it succeeds.
type Plan<T> = Result<(Command, T), ApiError>;

impl Session {
    /// Each topic's outcome, in order. With `only_check`, nothing is created.
    pub(crate) async fn create_topics(
        &self,
        topics: &[NewTopic<'_>],
        only_check: bool,
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let factors = topics.iter().filter(|topic| topic.assignments.is_empty());
        self.await_voters(factors.map(|topic| self.factor_of(topic)).max().unwrap_or(0)).await;
        let repeats = Repeats::among(topics.iter().map(|topic| topic.name));
        let mut asked = Asked::default();
        let plans = topics.iter().map(|topic| {
            repeats.check(topic.name)?;
            self.plan_topic(topic, &mut asked)
        });
        let outcomes = self.carry_out(plans, only_check).await;
        for (topic, outcome) in topics.iter().zip(&outcomes).filter(|_| !only_check) {
            if let Ok(created) = outcome {
                tracing::info!(
                    "created topic {} with {} partition(s) of {} replica(s) for {}: {}",
                    topic.name,
                    created.partitions,
                    created.factor,
                    self.caller.peer,
                    self.settings().topic_defaults.with(&created.overrides).flush_rule()
                );
            }
        }
        outcomes
    }

    /// Creates topics that a client has merely named. Clients name again and again those that they
    /// cannot have, so the quorum is asked only if one of these stands a chance.
    pub(crate) async fn create_on_first_use(
        &self,
        names: &[&str],
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let refusals = names.iter().map(|name| self.check_new_name(name).err().map(Err));
        if let Some(refusals) = refusals.collect() {
            return refusals;
        }
        let topics = names.iter().map(|name| NewTopic { name, ..NewTopic::default() });
        self.create_topics(&Vec::from_iter(topics), false).await
    }

    /// Each topic as it was. Its logs go in the background, or at the next start after a crash.
    pub(crate) async fn delete_topics(
        &self,
        targets: &[Target<'_>],
    ) -> Vec<Result<Arc<Topic>, ApiError>> {
        let names = targets.iter().filter_map(|target| match *target {
            Target::Name(name) => Some(name),
            Target::Id(_) => None,
        });
        let (repeats, mut seen) =
            (Repeats::among(Vec::from_iter(names).into_iter()), BTreeSet::new());
        let plans = targets.iter().map(|target| {
            check_count(targets.len())?;
            let metadata = self.metadata();
            if !self.settings().delete_topics {
                return Err(ApiError::DeletionDisabled);
            }
            let topic = match *target {
                Target::Name(name) => {
                    repeats.check(name)?;
                    self.permit(Action::Delete, Resource::Topic, name)?;
                    metadata.topic(name).ok_or(ApiError::UnknownPartition)?
                }
                Target::Id(id) => {
                    let topic = metadata.topic_by_id(id).ok_or(ApiError::UnknownTopicId)?;
                    // The usual message would give its name away.
                    let denied = ApiError::Denied(Resource::Topic, "you may not delete it".into());
                    self.permit(Action::Delete, Resource::Topic, &topic.name).or(Err(denied))?;
                    topic
                }
            };
            if topic.is_internal() {
                return Err(ApiError::InternalTopic);
            }
            if !seen.insert(topic.id) {
                return Err(ApiError::Repeated("this topic".into()));
            }
            Ok((Command::DeleteTopic(topic.id), topic.clone()))
        });
        let outcomes = self.carry_out(plans, false).await;
        for topic in outcomes.iter().flatten() {
            tracing::info!("deleted topic {} for {}", topic.name, self.caller.peer);
        }
        outcomes
    }

    pub(crate) async fn grow_topics(
        &self,
        growths: &[Growth<'_>],
        only_check: bool,
    ) -> Vec<Result<(), ApiError>> {
        let repeats = Repeats::among(growths.iter().map(|growth| growth.topic));
        let mut asked = Asked::default();
        let plans = growths.iter().map(|growth| {
            repeats.check(growth.topic)?;
            let topic = self.topic(Action::Alter, growth.topic)?;
            if topic.is_internal() {
                return Err(ApiError::InternalTopic);
            }
            let (from, wanted) = (topic.partitions.len(), growth.partitions);
            self.metadata().check_growth(from, wanted.into())?;
            asked.add(wanted as usize - from)?;
            let assignments = match &growth.assignments {
                None => {
                    self.place(topic.id, from..wanted as usize, topic.partitions[0].factor())?
                }
                Some(given) if from + given.len() == wanted as usize => given.clone(),
                Some(_) => {
                    let problem = "assign each new partition, and no other";
                    return Err(ApiError::InvalidAssignment(problem.into()));
                }
            };
            Ok((Command::Grow { id: topic.id, from, assignments }, ()))
        });
        self.carry_out(plans, only_check).await
    }

    /// Draws the plans once the metadata is current, the caller's ACLs with it, and proposes those
    /// that stand a chance, all together.
    async fn carry_out<T>(
        &self,
        plans: impl ExactSizeIterator<Item = Plan<T>>,
        only_check: bool,
    ) -> Vec<Result<T, ApiError>> {
        let count = plans.len();
        let plans = match self.authorize_change(|| Ok(Vec::from_iter(plans))).await {
            Ok(plans) => plans,
            Err(refusal) => return (0..count).map(|_| Err(refusal.clone())).collect(),
        };
        let metadata = self.metadata();
        let (mut commands, mut added, mut topics) = (Vec::new(), 0, metadata.topics().len());
        let check = |plan: Plan<T>| {
            let (command, result) = plan?;
            metadata.check(&command)?;
            // Each plan fits the cluster, and together they must not exhaust this node's memory.
            if let Command::CreateTopic { assignments, .. } | Command::Grow { assignments, .. } =
                &command
            {
                metadata.check_growth(0, (added + assignments.len()) as i64)?;
                let is_new = matches!(command, Command::CreateTopic { .. });
                let partitions = metadata.partition_count() + added + assignments.len();
                self.check_room(is_new.then_some(topics + 1), partitions)?;
                (added, topics) = (added + assignments.len(), topics + usize::from(is_new));
            }
            commands.push(command);
            Ok(result)
        };
        let mut outcomes: Vec<_> = plans.into_iter().map(check).collect();
        if !only_check {
            let applied = self.broker.proposer.propose(commands).await;
            for (outcome, applied) in outcomes.iter_mut().filter(|one| one.is_ok()).zip(applied) {
                if let Err(refusal) = applied {
                    *outcome = Err(refusal);
                }
            }
        }
        outcomes
    }

    /// Refuses to take the cluster to these counts.
    fn check_room(&self, topics: Option<usize>, partitions: usize) -> Result<(), ApiError> {
        let limits = &self.settings().security;
        let (setting, limit) = match topics {
            Some(topics) if topics > limits.topics_max => ("topic", limits.topics_max),
            _ if partitions > limits.partitions_max => ("partition", limits.partitions_max),
            _ => return Ok(()),
        };
        Err(ApiError::Limit(format!(
            "the cluster would have more than {limit} {setting}s; delete some, or raise {setting}.max.count"
        )))
    }

    pub(super) async fn propose(&self, command: Command) -> Result<Applied, ApiError> {
        let proposer = &self.broker.proposer;
        proposer.contact().unless_dismissed(proposer.propose_one(command), ApiError::NoQuorum).await
    }

    /// An id that no other producer has had.
    pub(crate) async fn new_idempotent_producer(&self) -> Result<i64, ApiError> {
        self.permit_idempotence()?;
        self.new_producer_id().await
    }

    pub(super) async fn new_producer_id(&self) -> Result<i64, ApiError> {
        let mut ids = self.broker.producer_ids.lock().await;
        if ids.is_empty()
            && let Applied::ProducerIds(block) = self.propose(Command::AllocateProducerIds).await?
        {
            *ids = block;
        }
        ids.next().ok_or(ApiError::Stopping)
    }

    fn check_new_name(&self, name: &str) -> Result<(), ApiError> {
        self.permit_creation(name)?;
        check_topic_name(name)?;
        if INTERNAL_TOPICS.contains(&name) { Err(ApiError::InternalTopic) } else { Ok(()) }
    }

    fn plan_topic(&self, topic: &NewTopic, asked: &mut Asked) -> Plan<CreatedTopic> {
        self.check_new_name(topic.name)?;
        // First, as callers such as Kafka Connect go on only after this refusal.
        if self.metadata().topic(topic.name).is_some() {
            return Err(ApiError::TopicExists);
        }
        let id = TopicId::new(self.new_uuid());
        let assignments = self.assign(id, topic, asked)?;
        let (partitions, factor) = (assignments.len() as i32, assignments[0].len());
        let edits = topic.settings.iter();
        let edits = edits.map(|&(name, value)| Edit { operation: Operation::Set, name, value });
        let overrides = self.settings().edit(Overrides::new(), &edits.collect::<Vec<_>>())?;
        // A client that leaves both numbers to the broker cannot mend their mismatch.
        let has_chosen = topic.replication_factor.is_some()
            || !topic.assignments.is_empty()
            || overrides.contains_key("min.insync.replicas");
        if has_chosen {
            self.check_in_sync_min(&overrides, factor.max(1))?;
        }
        let settings = self.settings().topic_defaults.with(&overrides);

        let command = Command::CreateTopic {
            id,
            name: topic.name.into(),
            assignments,
            overrides: overrides.clone(),
            windowed: settings.flush_rule() != FlushRule::Strict,
        };
        Ok((command, CreatedTopic { id, partitions, factor, overrides }))
    }

    /// The replicas of each partition, of which there is at least one.
    fn assign(
        &self,
        id: TopicId,
        topic: &NewTopic,
        asked: &mut Asked,
    ) -> Result<Vec<Vec<NodeId>>, ApiError> {
        if topic.assignments.is_empty() {
            let partitions = topic.partitions.unwrap_or(self.settings().partitions_default);
            self.metadata().check_growth(0, partitions.into())?;
            asked.add(partitions as usize)?;
            return self.place(id, 0..partitions as usize, self.factor_of(topic));
        }
        if topic.partitions.is_some() || topic.replication_factor.is_some() {
            return Err(ApiError::InvalidRequest("give either replica assignments or counts"));
        }
        let given: BTreeMap<_, _> = topic.assignments.iter().cloned().collect();
        if !given.keys().copied().eq(0..topic.assignments.len() as i32) {
            let problem = "number the partitions from 0, each once";
            return Err(ApiError::InvalidAssignment(problem.into()));
        }
        Ok(given.into_values().collect())
    }

    fn factor_of(&self, topic: &NewTopic) -> usize {
        let given = topic.replication_factor.map(|factor| factor.max(0) as usize);
        given.unwrap_or(self.settings().cluster.factor_default)
    }

    /// A node of a new cluster is ready as soon as it has registered itself. This waits briefly for
    /// the other voters to do so, if `factor` replicas need them.
    pub(super) async fn await_voters(&self, factor: usize) {
        let needed = factor.min(self.settings().cluster.voters.len());
        let mut snapshots = self.broker.proposer.snapshots();
        tokio::select! {
            biased;
            _ = snapshots.wait_for(|metadata| metadata.brokers().iter().len() >= needed) => {}
            () = self.core().sleep(REGISTRATION_WAIT_MAX) => {}
        }
    }

    /// Each topic's first partition goes to a broker that its id picks.
    pub(super) fn place(
        &self,
        id: TopicId,
        indexes: Range<usize>,
        factor: usize,
    ) -> Result<Vec<Vec<NodeId>>, ApiError> {
        let (metadata, first) = (self.metadata(), usize::from(id.get().as_fields().1));
        indexes.map(|index| Ok(metadata.brokers().place(first + index, factor, &[])?)).collect()
    }

    /// Refuses a promise of more copies than a topic has replicas.
    pub(super) fn check_in_sync_min(
        &self,
        overrides: &Overrides,
        factor: usize,
    ) -> Result<(), ApiError> {
        match self.metadata().election_rules().with(overrides).in_sync_min {
            Some(min) if min > factor => Err(ApiError::InvalidSetting(format!(
                "cannot use min.insync.replicas={min} with {factor} replica(s); raise the \
                 replication factor, or give the topic min.insync.replicas={factor}"
            ))),
            _ => Ok(()),
        }
    }
}
