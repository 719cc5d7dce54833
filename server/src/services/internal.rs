//! The topics in which coordinators keep their state. Each is created on its first use.

use flushline_records::TopicId;

use super::Session;
use crate::api_error::ApiError;
use crate::cluster::metadata::{Command, NodeId};
use crate::config::{Overrides, Settings, TRANSACTIONS_TOPIC};
use crate::coordinator::runtime;

impl Session {
    /// Creates one of the internal topics, unless it exists.
    pub(crate) async fn prepare(&self, topic: &str) -> Result<(), ApiError> {
        if self.metadata().topic(topic).is_some() {
            return Ok(());
        }
        let Settings { groups, transactions: it, .. } = self.settings();
        let (partitions, segment_bytes, in_sync_min) = match topic {
            TRANSACTIONS_TOPIC => (it.partitions, it.segment_bytes, it.in_sync_min),
            _ => (groups.partitions, groups.segment_bytes, None),
        };
        let overrides = [
            ("cleanup.policy", "compact".into()),
            ("flush.messages", "1".into()),
            ("segment.bytes", segment_bytes.to_string()),
        ];
        let mut overrides = Overrides::from(overrides.map(|(name, value)| (name.into(), value)));
        overrides.extend(in_sync_min.map(|min| ("min.insync.replicas".into(), min.to_string())));
        let id = TopicId::new(self.new_uuid());
        self.await_voters(self.settings().internal_factor(topic)).await;
        // The controller adds the other replicas as brokers join.
        let brokers = self.metadata().brokers().iter().len();
        let factor = self.settings().internal_factor(topic).min(brokers);
        let assignments = self.place(id, 0..partitions as usize, factor)?;
        let command = Command::CreateTopic {
            id,
            name: topic.into(),
            assignments,
            overrides,
            windowed: false,
        };
        match self.propose(command).await {
            Ok(_) | Err(ApiError::TopicExists) => Ok(()),
            Err(refusal) => {
                self.complain(format_args!("cannot create {topic}: {refusal}"));
                Err(refusal)
            }
        }
    }

    /// The broker that serves a key of an internal topic now, if one does.
    pub(crate) fn coordinator(&self, topic: &str, key: &str) -> Option<NodeId> {
        runtime::leader_of(&self.metadata(), topic, key)
    }
}
