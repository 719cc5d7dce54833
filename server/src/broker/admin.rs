//! Calls that change metadata. Each checks what it can, and proposes the rest to the controller.

use std::collections::BTreeSet;

use flushline_engine::TopicId;
use rand::Rng;

use super::Session;
use crate::metadata::{Applied, Command, check_topic_name};
use crate::refusal::Refusal;
use crate::settings::{FlushRule, Overrides, TopicSettings, check_override};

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
    pub(crate) settings: TopicSettings,
    pub(crate) overrides: Overrides,
}

impl Session {
    /// Each topic's outcome, in order. With `only_check`, nothing is created.
    pub(crate) async fn create_topics(
        &self,
        topics: &[NewTopic<'_>],
        only_check: bool,
    ) -> Vec<Result<CreatedTopic, Refusal>> {
        let mut seen = BTreeSet::new();
        let names = topics.iter().map(|topic| topic.name);
        let repeated: BTreeSet<_> = names.filter(|&name| !seen.insert(name)).collect();

        let metadata = self.metadata();
        let mut commands = Vec::new();
        let check = |topic: &NewTopic| {
            if repeated.contains(topic.name) {
                return Err(Refusal::InvalidRequest("the request names this topic twice"));
            }
            let (created, command) = self.plan_topic(topic)?;
            metadata.check(&command)?;
            commands.push(command);
            Ok(created)
        };
        let mut outcomes: Vec<_> = topics.iter().map(check).collect();
        if only_check {
            return outcomes;
        }

        let applied = self.broker.proposer.propose(commands).await;
        let proposed = topics.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_ok());
        for ((topic, outcome), applied) in proposed.zip(applied) {
            match (applied, &*outcome) {
                (Err(refusal), _) => *outcome = Err(refusal),
                (Ok(_), Ok(created)) => tracing::info!(
                    "created topic {} with {} partition(s) for {}: {}",
                    topic.name,
                    created.partitions,
                    self.caller.peer,
                    created.settings.flush_rule()
                ),
                (Ok(_), Err(_)) => {}
            }
        }
        outcomes
    }

    /// An id that no other producer has had.
    pub(crate) async fn new_producer_id(&self) -> Result<i64, Refusal> {
        let mut ids = self.broker.producer_ids.lock().await;
        if ids.is_empty() {
            for applied in self.broker.proposer.propose(vec![Command::AllocateProducerIds]).await {
                if let Applied::ProducerIds(block) = applied? {
                    *ids = block;
                }
            }
        }
        ids.next().ok_or(Refusal::Stopping)
    }

    fn plan_topic(&self, topic: &NewTopic) -> Result<(CreatedTopic, Command), Refusal> {
        check_topic_name(topic.name)?;
        let partitions = self.count_partitions(topic)?;
        let mut overrides = Overrides::new();
        for &(name, value) in &topic.settings {
            let value = value.map(str::trim).ok_or_else(|| {
                Refusal::InvalidSetting(format!(
                    "{name:.100} has no value; give one or leave it out"
                ))
            })?;
            check_override(name, value).map_err(Refusal::InvalidSetting)?;
            overrides.insert(name.into(), value.into());
        }
        let settings = self.settings().topic_defaults.with(&overrides);
        let (asked, possible) =
            (settings.batch_bytes_max(), self.settings().budget.batch_bytes_max());
        if asked > possible {
            return Err(Refusal::InvalidSetting(format!(
                "cannot use max.message.bytes={asked}: this broker takes batches of {possible} \
                 bytes at most; raise its journal.bytes and memory.budget.bytes"
            )));
        }

        let random = self.broker.random.borrow_mut().random();
        let id = TopicId::new(uuid::Builder::from_random_bytes(random).into_uuid());
        let command = Command::CreateTopic {
            id,
            name: topic.name.into(),
            partitions,
            overrides: overrides.clone(),
            windowed: settings.flush_rule() != FlushRule::Strict,
        };
        Ok((CreatedTopic { id, partitions, settings, overrides }, command))
    }

    /// The number of partitions, if this broker can hold every replica that is asked for.
    fn count_partitions(&self, topic: &NewTopic) -> Result<i32, Refusal> {
        if topic.assignments.is_empty() {
            return match topic.replication_factor {
                None | Some(1) => {
                    Ok(topic.partitions.unwrap_or(self.settings().partitions_default))
                }
                Some(factor) => Err(Refusal::InvalidReplicationFactor(format!(
                    "cannot keep {factor} replicas on the 1 broker that there is; use a \
                     replication factor of 1"
                ))),
            };
        }
        if topic.partitions.is_some() || topic.replication_factor.is_some() {
            return Err(Refusal::InvalidRequest("give either replica assignments or counts"));
        }
        let count = topic.assignments.len() as i32;
        let indexes: BTreeSet<_> = topic.assignments.iter().map(|(index, _)| *index).collect();
        if !indexes.into_iter().eq(0..count) {
            return Err(Refusal::InvalidAssignment("number the partitions from 0, each once"));
        }
        if topic.assignments.iter().any(|(_, brokers)| *brokers != [self.settings().node_id]) {
            return Err(Refusal::InvalidAssignment("assign each partition to this broker alone"));
        }
        Ok(count)
    }
}
