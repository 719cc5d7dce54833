//! Creates the topics in which the coordinators keep their state, each on its first use.

use std::rc::Rc;
use std::sync::Arc;

use flushline_records::TopicId;

use super::placement::{await_voters, place};
use super::proposal::propose;
use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Command;
use crate::config::{Overrides, Settings, TRANSACTIONS_TOPIC};
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::random::Random;
use crate::services::rate_limited_log::RateLimitedLog;
use crate::services::request::Request;

pub(crate) struct InternalTopics {
    settings: Arc<Settings>,
    metadata: Rc<MetadataCache>,
    proposer: Proposer,
    client_log: Rc<RateLimitedLog>,
    random: Rc<Random>,
}

impl InternalTopics {
    pub(in crate::services) fn new(common: &Common) -> Self {
        Self {
            settings: common.settings.clone(),
            metadata: common.metadata.clone(),
            proposer: common.proposer.clone(),
            client_log: common.client_log.clone(),
            random: common.random.clone(),
        }
    }

    /// Creates one of the internal topics, unless it exists. It checks no permission: `request`
    /// only names the client in the log if that fails.
    pub(crate) async fn ensure(&self, request: &Request<'_>, topic: &str) -> Result<(), ApiError> {
        if self.metadata.current().topic(topic).is_some() {
            return Ok(());
        }
        let Settings { groups, transactions, .. } = &*self.settings;
        let (partitions, segment_bytes, in_sync_min) = match topic {
            TRANSACTIONS_TOPIC => {
                (transactions.partitions, transactions.segment_bytes, transactions.in_sync_min)
            }
            _ => (groups.partitions, groups.segment_bytes, None),
        };
        let overrides = [
            ("cleanup.policy", "compact".into()),
            ("flush.messages", "1".into()),
            ("segment.bytes", segment_bytes.to_string()),
        ];
        let mut overrides = Overrides::from(overrides.map(|(name, value)| (name.into(), value)));
        overrides.extend(in_sync_min.map(|min| ("min.insync.replicas".into(), min.to_string())));
        let id = TopicId::new(self.random.uuid());
        await_voters(&self.metadata, &self.settings, self.settings.internal_factor(topic)).await;
        // The controller adds the other replicas as brokers join.
        let brokers = self.metadata.current().brokers().iter().len();
        let factor = self.settings.internal_factor(topic).min(brokers);
        let assignments = place(&self.metadata.current(), id, 0..partitions as usize, factor)?;
        let command = Command::CreateTopic {
            id,
            name: topic.into(),
            assignments,
            overrides,
            windowed: false,
        };
        match propose(&self.proposer, command).await {
            Ok(_) | Err(ApiError::TopicExists) => Ok(()),
            Err(error) => {
                self.client_log
                    .warn(request.client_address(), format_args!("cannot create {topic}: {error}"));
                Err(error)
            }
        }
    }
}
