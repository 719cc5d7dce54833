//! The changes that metadata can undergo. A command that is refused changes nothing.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use flushline_engine::{LeaderEpoch, TopicId};

use super::{Metadata, Partition, Topic, check_topic_name};
use crate::refusal::Refusal;
use crate::settings::{Overrides, PARTITIONS_MAX};

/// Large, because each block costs a sync of the metadata, and ids are plentiful.
const PRODUCER_ID_BLOCK: i64 = 100_000;

#[derive(Clone, Debug)]
pub(crate) enum Command {
    CreateTopic {
        id: TopicId,
        name: Arc<str>,
        partitions: i32,
        overrides: Overrides,
        windowed: bool,
    },
    DeleteTopic(TopicId),
    /// No core has logs of these deleted topics any more.
    ForgetTopics(BTreeSet<TopicId>),
    /// Gives a topic this many partitions in all.
    Grow {
        id: TopicId,
        partitions: i32,
    },
    /// Replaces a topic's own settings, if they are still `from`.
    Configure {
        id: TopicId,
        from: Overrides,
        to: Overrides,
        windowed: bool,
    },
    /// Records that a topic is about to run under a flush window.
    OpenWindow(TopicId),
    /// Starts a new leader epoch in every partition.
    RestartLeaders,
    AllocateProducerIds,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Applied {
    Done,
    ProducerIds(Range<i64>),
}

impl Metadata {
    /// Says whether `command` would be refused now.
    pub(crate) fn check(&self, command: &Command) -> Result<(), Refusal> {
        match command {
            Command::CreateTopic { id, name, partitions, .. } => {
                check_topic_name(name)?;
                if self.by_name.contains_key(name) || self.by_id.contains_key(id) {
                    return Err(Refusal::TopicExists);
                }
                self.check_growth(0, *partitions)
            }
            Command::Grow { id, partitions } => {
                self.check_growth(self.existing(*id)?.partitions.len(), *partitions)
            }
            Command::Configure { id, from, .. } if self.existing(*id)?.overrides != *from => {
                Err(Refusal::Outdated)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, command: Command) -> Result<Applied, Refusal> {
        self.check(&command)?;
        match command {
            Command::CreateTopic { id, name, partitions, overrides, windowed } => {
                let partitions = vec![Partition::default(); partitions as usize];
                self.put(Arc::new(Topic { id, name, overrides, had_window: windowed, partitions }));
            }
            Command::DeleteTopic(id) => {
                let topic = self.by_id.remove(&id).ok_or(Refusal::UnknownPartition)?;
                self.by_name.remove(&topic.name);
                self.partition_count -= topic.partitions.len();
                self.deleted.insert(id);
            }
            Command::ForgetTopics(ids) => self.deleted.retain(|id| !ids.contains(id)),
            Command::Grow { id, partitions } => self.change(id, |topic| {
                topic.partitions.resize(partitions as usize, Partition::default());
            })?,
            Command::Configure { id, to, windowed, .. } => self.change(id, |topic| {
                topic.overrides = to;
                topic.had_window |= windowed;
            })?,
            Command::OpenWindow(id) => self.change(id, |topic| topic.had_window = true)?,
            Command::RestartLeaders => {
                for mut topic in self.topics().map(|topic| Topic::clone(topic)).collect::<Vec<_>>()
                {
                    for Partition { leader_epoch } in &mut topic.partitions {
                        *leader_epoch = LeaderEpoch::new(leader_epoch.get().saturating_add(1));
                    }
                    self.put(Arc::new(topic));
                }
            }
            Command::AllocateProducerIds => {
                let first = self.next_producer_id;
                self.next_producer_id += PRODUCER_ID_BLOCK;
                return Ok(Applied::ProducerIds(first..self.next_producer_id));
            }
        }
        Ok(Applied::Done)
    }

    fn existing(&self, id: TopicId) -> Result<&Topic, Refusal> {
        self.by_id.get(&id).map(AsRef::as_ref).ok_or(Refusal::UnknownPartition)
    }

    fn change(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) -> Result<(), Refusal> {
        let mut topic = self.existing(id)?.clone();
        change(&mut topic);
        self.put(Arc::new(topic));
        Ok(())
    }

    /// Whether a topic may go from `present` partitions to `wanted`.
    fn check_growth(&self, present: usize, wanted: i32) -> Result<(), Refusal> {
        let room = PARTITIONS_MAX.saturating_sub(self.partition_count);
        let problem = match usize::try_from(wanted).unwrap_or(0).saturating_sub(present) {
            0 if present == 0 => "ask for at least one".into(),
            0 => format!("the topic has {present} already, and can only gain more"),
            added if added > room => {
                format!("a broker holds {PARTITIONS_MAX} at most, and has room for {room} more")
            }
            _ => return Ok(()),
        };
        Err(Refusal::InvalidPartitions(format!("cannot have {wanted} partitions: {problem}")))
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn create(id: u128, name: &str, partitions: i32) -> Command {
        let (id, overrides) = (TopicId::new(Uuid::from_u128(id)), Overrides::new());
        Command::CreateTopic { id, name: name.into(), partitions, overrides, windowed: false }
    }

    #[test]
    fn refused_topic_changes_nothing() {
        let mut metadata = Metadata::new("cluster".into());
        metadata.apply(create(1, "first", 3)).unwrap();
        let before = metadata.clone();

        for name in ["", ".", "..", "../up", "a/b", "nul\0", "é", &"x".repeat(250)] {
            let refusal = metadata.apply(create(2, name, 1));
            assert!(matches!(refusal, Err(Refusal::InvalidTopicName)), "{name:?}");
        }
        for count in [0, -2, i32::MAX, PARTITIONS_MAX as i32 - 2] {
            let refusal = metadata.apply(create(2, "second", count));
            assert!(matches!(refusal, Err(Refusal::InvalidPartitions(_))), "{count}");
        }
        assert!(matches!(metadata.apply(create(2, "first", 1)), Err(Refusal::TopicExists)));
        assert_eq!(metadata, before);
    }

    #[test]
    fn deleted_topic_frees_its_name_and_is_remembered_until_it_is_forgotten() {
        let mut metadata = Metadata::new("cluster".into());
        metadata.apply(create(1, "topic", 3)).unwrap();
        let id = metadata.topic("topic").unwrap().id;
        metadata.apply(Command::DeleteTopic(id)).unwrap();
        metadata.apply(create(2, "topic", 1)).unwrap();
        assert!(metadata.apply(Command::Grow { id, partitions: 9 }).is_err());

        let mut loaded: Metadata =
            serde_json::from_slice(&serde_json::to_vec(&metadata).unwrap()).unwrap();
        assert_eq!((loaded.partition_count(), loaded.deleted()), (1, &[id].into()));
        loaded.apply(Command::ForgetTopics([id].into())).unwrap();
        assert!(loaded.deleted().is_empty());
    }

    #[test]
    fn epochs_and_producer_ids_carry_on_from_the_stored_snapshot() {
        let mut metadata = Metadata::new("cluster".into());
        metadata.apply(create(1, "topic", 2)).unwrap();
        metadata.apply(Command::AllocateProducerIds).unwrap();
        metadata.apply(Command::RestartLeaders).unwrap();

        let stored = serde_json::to_vec(&metadata).unwrap();
        let mut loaded: Metadata = serde_json::from_slice(&stored).unwrap();
        assert_eq!(loaded, metadata);
        assert_eq!(loaded.partition_count(), 2);
        assert_eq!(loaded.topic("topic").unwrap().partitions[1].leader_epoch.get(), 1);
        let next = loaded.apply(Command::AllocateProducerIds).unwrap();
        assert_eq!(next, Applied::ProducerIds(PRODUCER_ID_BLOCK..2 * PRODUCER_ID_BLOCK));
    }
}
