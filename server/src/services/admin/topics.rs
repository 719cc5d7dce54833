//! Creates, deletes and grows topics. Each call checks what it can against the metadata, and then
//! proposes commands to the controller, which checks them again.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use flushline_records::TopicId;

use super::internal_topics::InternalTopics;
use super::limits::{PlacedPartitions, TopicNames, check_count};
use super::placement::{await_voters, check_in_sync_min, place};
use crate::api_error::{ApiError, Resource};
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Action, Command, NodeId, Topic, check_topic_name};
use crate::config::{Edit, FlushRule, INTERNAL_TOPICS, Operation, Overrides, Settings};
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::random::Random;
use crate::services::request::Request;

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
pub(crate) enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

/// More partitions for a topic.
pub(crate) struct NewPartitions<'a> {
    pub(crate) topic: &'a str,
    /// The new total.
    pub(crate) partitions: i32,
    /// The brokers of each new partition.
    pub(crate) assignments: Option<Vec<Vec<i32>>>,
}

/// A command, and the result for the client if the command succeeds.
type Plan<T> = Result<(Command, T), ApiError>;

pub(crate) struct TopicService {
    settings: Arc<Settings>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    proposer: Proposer,
    random: Rc<Random>,
    internal_topics: Rc<InternalTopics>,
}

impl TopicService {
    pub(in crate::services) fn new(common: &Common, internal_topics: &Rc<InternalTopics>) -> Self {
        Self {
            settings: common.settings.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            proposer: common.proposer.clone(),
            random: common.random.clone(),
            internal_topics: internal_topics.clone(),
        }
    }

    /// Each topic's outcome, in order. With `validate_only`, nothing is created.
    pub(crate) async fn create(
        &self,
        request: &Request<'_>,
        topics: &[NewTopic<'_>],
        validate_only: bool,
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let factors = topics.iter().filter(|topic| topic.assignments.is_empty());
        let factor_max = factors.map(|topic| self.factor_of(topic)).max().unwrap_or(0);
        await_voters(&self.metadata, &self.settings, factor_max).await;
        let names = TopicNames::new(topics.iter().map(|topic| topic.name));
        let mut placed = PlacedPartitions::default();
        let plans = topics.iter().map(|topic| {
            names.check(topic.name)?;
            self.plan_topic(request, topic, &mut placed)
        });
        let outcomes = self.execute(plans, validate_only).await;
        if validate_only {
            return outcomes;
        }
        for (topic, outcome) in topics.iter().zip(&outcomes) {
            if let Ok(created) = outcome {
                tracing::info!(
                    "created topic {} with {} partition(s) of {} replica(s) for {}: {}",
                    topic.name,
                    created.partitions,
                    created.factor,
                    request.client_address(),
                    self.settings.topic_defaults.with(&created.overrides).flush_rule()
                );
            }
        }
        outcomes
    }

    /// Creates, for a Metadata request, those of `names` that are missing and that the client may
    /// describe. Returns the names that could not be created, with the errors.
    pub(crate) async fn create_missing<'a>(
        &self,
        request: &Request<'_>,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Vec<(&'a str, ApiError)> {
        let names = names.filter(|name| {
            self.authorizer.allows(request, Action::Describe, Resource::Topic, name)
        });
        for internal in INTERNAL_TOPICS {
            if names.clone().any(|name| name == internal) {
                // A failure is logged there, and `auto_create` then rejects the name.
                let _ = self.internal_topics.ensure(request, internal).await;
            }
        }
        let metadata = self.metadata.current();
        let missing: Vec<_> = names.filter(|name| metadata.topic(name).is_none()).collect();
        let outcomes = self.auto_create(request, &missing).await;
        missing
            .into_iter()
            .zip(outcomes)
            .filter_map(|(name, outcome)| Some((name, outcome.err()?)))
            .collect()
    }

    /// Creates topics with the default settings. Clients keep asking for topics that they cannot
    /// have, so the quorum is involved only if at least one name passes the local checks.
    pub(in crate::services) async fn auto_create(
        &self,
        request: &Request<'_>,
        names: &[&str],
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let errors = names.iter().map(|name| self.check_new_name(request, name).err().map(Err));
        if let Some(errors) = errors.collect() {
            return errors;
        }
        let topics = names.iter().map(|name| NewTopic { name, ..NewTopic::default() });
        self.create(request, &Vec::from_iter(topics), false).await
    }

    /// Each topic as it was, in order. Its logs are removed in the background, or at the next
    /// start after a crash.
    pub(crate) async fn delete(
        &self,
        request: &Request<'_>,
        targets: &[TopicRef<'_>],
    ) -> Vec<Result<Arc<Topic>, ApiError>> {
        let named = targets.iter().filter_map(|target| match *target {
            TopicRef::Name(name) => Some(name),
            TopicRef::Id(_) => None,
        });
        let (names, mut seen) =
            (TopicNames::new(Vec::from_iter(named).into_iter()), BTreeSet::new());
        let plans = targets.iter().map(|target| {
            check_count(targets.len())?;
            let metadata = self.metadata.current();
            if !self.settings.delete_topics {
                return Err(ApiError::DeletionDisabled);
            }
            let topic = match *target {
                TopicRef::Name(name) => {
                    names.check(name)?;
                    self.authorizer.authorize(request, Action::Delete, Resource::Topic, name)?;
                    metadata.topic(name).ok_or(ApiError::UnknownPartition)?
                }
                TopicRef::Id(id) => {
                    let topic = metadata.topic_by_id(id).ok_or(ApiError::UnknownTopicId)?;
                    // The usual message would reveal the topic's name.
                    let denied = ApiError::Denied(Resource::Topic, "you may not delete it".into());
                    self.authorizer
                        .authorize(request, Action::Delete, Resource::Topic, &topic.name)
                        .or(Err(denied))?;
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
        let outcomes = self.execute(plans, false).await;
        for topic in outcomes.iter().flatten() {
            tracing::info!("deleted topic {} for {}", topic.name, request.client_address());
        }
        outcomes
    }

    /// Each topic's outcome, in order. With `validate_only`, nothing changes.
    pub(crate) async fn add_partitions(
        &self,
        request: &Request<'_>,
        additions: &[NewPartitions<'_>],
        validate_only: bool,
    ) -> Vec<Result<(), ApiError>> {
        let names = TopicNames::new(additions.iter().map(|addition| addition.topic));
        let mut placed = PlacedPartitions::default();
        let plans = additions.iter().map(|addition| {
            names.check(addition.topic)?;
            let topic = self.authorizer.topic(request, Action::Alter, addition.topic)?;
            if topic.is_internal() {
                return Err(ApiError::InternalTopic);
            }
            let (from, wanted) = (topic.partitions.len(), addition.partitions);
            self.metadata.current().check_growth(from, wanted.into())?;
            placed.add(wanted as usize - from)?;
            let assignments = match &addition.assignments {
                None => {
                    let factor = topic.partitions[0].factor();
                    place(&self.metadata.current(), topic.id, from..wanted as usize, factor)?
                }
                Some(given) if from + given.len() == wanted as usize => given.clone(),
                Some(_) => {
                    let problem = "assign each new partition, and no other";
                    return Err(ApiError::InvalidAssignment(problem.into()));
                }
            };
            Ok((Command::CreatePartitions { id: topic.id, from, assignments }, ()))
        });
        self.execute(plans, validate_only).await
    }

    /// Catches up with the quorum, and only then evaluates `plans`, which is lazy and holds the
    /// permission checks. Proposes all the plans that pass together.
    async fn execute<T>(
        &self,
        plans: impl ExactSizeIterator<Item = Plan<T>>,
        validate_only: bool,
    ) -> Vec<Result<T, ApiError>> {
        let count = plans.len();
        let plans = match self.authorizer.authorize_change(|| Ok(Vec::from_iter(plans))).await {
            Ok(plans) => plans,
            Err(error) => return (0..count).map(|_| Err(error.clone())).collect(),
        };
        let metadata = self.metadata.current();
        let (mut commands, mut added, mut topics) = (Vec::new(), 0, metadata.topics().len());
        let check = |plan: Plan<T>| {
            let (command, result) = plan?;
            metadata.check(&command)?;
            // Each plan is within the limits alone, and all of them together must be too.
            if let Command::CreateTopic { assignments, .. }
            | Command::CreatePartitions { assignments, .. } = &command
            {
                metadata.check_growth(0, (added + assignments.len()) as i64)?;
                let is_new = matches!(command, Command::CreateTopic { .. });
                let partitions = metadata.partition_count() + added + assignments.len();
                self.check_cluster_limits(is_new.then_some(topics + 1), partitions)?;
                (added, topics) = (added + assignments.len(), topics + usize::from(is_new));
            }
            commands.push(command);
            Ok(result)
        };
        let mut outcomes: Vec<_> = plans.into_iter().map(check).collect();
        if !validate_only {
            let applied = self.proposer.propose(commands).await;
            for (outcome, applied) in outcomes.iter_mut().filter(|one| one.is_ok()).zip(applied) {
                if let Err(error) = applied {
                    *outcome = Err(error);
                }
            }
        }
        outcomes
    }

    /// Checks the counts that the cluster would reach. `topics` is `None` if no topic is added.
    fn check_cluster_limits(
        &self,
        topics: Option<usize>,
        partitions: usize,
    ) -> Result<(), ApiError> {
        let limits = &self.settings.security;
        let (setting, limit) = match topics {
            Some(topics) if topics > limits.topics_max => ("topic", limits.topics_max),
            _ if partitions > limits.partitions_max => ("partition", limits.partitions_max),
            _ => return Ok(()),
        };
        Err(ApiError::Limit(format!(
            "the cluster would have more than {limit} {setting}s; delete some, or raise {setting}.max.count"
        )))
    }

    fn check_new_name(&self, request: &Request<'_>, name: &str) -> Result<(), ApiError> {
        self.authorizer.authorize_creation(request, name)?;
        check_topic_name(name)?;
        if INTERNAL_TOPICS.contains(&name) { Err(ApiError::InternalTopic) } else { Ok(()) }
    }

    fn plan_topic(
        &self,
        request: &Request<'_>,
        topic: &NewTopic,
        placed: &mut PlacedPartitions,
    ) -> Plan<CreatedTopic> {
        self.check_new_name(request, topic.name)?;
        // This check comes first: clients such as Kafka Connect carry on only after this error.
        if self.metadata.current().topic(topic.name).is_some() {
            return Err(ApiError::TopicExists);
        }
        let id = TopicId::new(self.random.uuid());
        let assignments = self.assign(id, topic, placed)?;
        let (partitions, factor) = (assignments.len() as i32, assignments[0].len());
        let edits = topic.settings.iter();
        let edits = edits.map(|&(name, value)| Edit { operation: Operation::Set, name, value });
        let overrides = self.settings.edit(Overrides::new(), &edits.collect::<Vec<_>>())?;
        // A client that leaves both the replication factor and `min.insync.replicas` to the broker
        // cannot fix a mismatch between them.
        let has_chosen = topic.replication_factor.is_some()
            || !topic.assignments.is_empty()
            || overrides.contains_key("min.insync.replicas");
        if has_chosen {
            check_in_sync_min(&self.metadata.current(), &overrides, factor.max(1))?;
        }
        let settings = self.settings.topic_defaults.with(&overrides);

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
        placed: &mut PlacedPartitions,
    ) -> Result<Vec<Vec<NodeId>>, ApiError> {
        if topic.assignments.is_empty() {
            let partitions = topic.partitions.unwrap_or(self.settings.partitions_default);
            self.metadata.current().check_growth(0, partitions.into())?;
            placed.add(partitions as usize)?;
            let factor = self.factor_of(topic);
            return place(&self.metadata.current(), id, 0..partitions as usize, factor);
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
        given.unwrap_or(self.settings.cluster.factor_default)
    }
}
