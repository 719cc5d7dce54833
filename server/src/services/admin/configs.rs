//! Describes the settings of topics and of this broker, and changes those of topics.
//!
//! By the time that a change is answered, every core of this node follows it. If it changes a flush
//! window, so do the topic's other running replicas, and all that was acknowledged under the old
//! window is on disk.

use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::limits::TopicNames;
use super::placement::check_in_sync_min;
use super::proposal::propose;
use super::topics::CreatedTopic;
use crate::api_error::{ApiError, Resource};
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Action, Command, Partition};
use crate::config::{ConfigEntry, Edit, FlushRule, Operation, Overrides, Settings};
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::forwarding::ForwardingService;
use crate::services::metadata_cache::MetadataCache;
use crate::services::request::Request;

pub(crate) struct ConfigChange<'a> {
    /// Of the topic or broker.
    pub(crate) name: &'a str,
    /// Whether the edits replace all of the topic's settings (AlterConfigs), or apply on top of
    /// them (IncrementalAlterConfigs, KIP-339).
    pub(crate) replaces: bool,
    pub(crate) edits: Vec<Edit<'a>>,
}

pub(crate) struct ConfigService {
    settings: Arc<Settings>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    proposer: Proposer,
    forwarding: Rc<ForwardingService>,
}

impl ConfigService {
    pub(in crate::services) fn new(common: &Common, forwarding: &Rc<ForwardingService>) -> Self {
        Self {
            settings: common.settings.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            proposer: common.proposer.clone(),
            forwarding: forwarding.clone(),
        }
    }

    /// Each topic's outcome, in order. With `validate_only`, nothing changes.
    pub(crate) async fn alter_topics(
        &self,
        request: &Request<'_>,
        changes: &[ConfigChange<'_>],
        validate_only: bool,
    ) -> Vec<Result<(), ApiError>> {
        let names = TopicNames::new(changes.iter().map(|change| change.name));
        // `alter_topic` authorizes each topic, at each attempt.
        let caught_up = self.authorizer.catch_up_for_change().await;
        let configure = async |change: &ConfigChange| {
            caught_up.clone()?;
            names.check(change.name)?;
            loop {
                match self.alter_topic(request, change, validate_only).await {
                    // Another change was committed first. Apply the edits to its result.
                    Err(ApiError::Outdated) => {}
                    outcome => return outcome,
                }
            }
        };
        join_all(changes.iter().map(configure)).await
    }

    /// A broker has no dynamic settings. So deleting one succeeds with nothing to do, and every
    /// other edit is rejected. An empty `id` stands for all brokers.
    pub(crate) fn alter_broker(
        &self,
        request: &Request<'_>,
        id: &str,
        edits: &[Edit],
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(request, Action::AlterConfigs)?;
        if !id.is_empty() && id.parse() != Ok(self.settings.node_id) {
            return Err(ApiError::InvalidRequest("a broker answers only for itself; give its id"));
        }
        match edits.iter().find(|edit| edit.operation != Operation::Delete) {
            None => Ok(()),
            Some(edit) if edit.name.ends_with(".replication.throttled.rate") => {
                Err(ApiError::InvalidRequest(
                    "a broker has no throttle of its own; leave out --throttle, and set \
                     reassignment.throttle.bytes.per.second on the topics that are to move",
                ))
            }
            Some(_) => Err(ApiError::InvalidRequest(
                "a broker reads its settings when it starts; change them there, or set them on a topic",
            )),
        }
    }

    pub(crate) fn describe_topic(
        &self,
        request: &Request<'_>,
        name: &str,
    ) -> Result<Vec<ConfigEntry>, ApiError> {
        let topic = self.authorizer.topic(request, Action::DescribeConfigs, name)?;
        Ok(self.describe_settings(&topic.overrides, topic.partitions[0].factor()))
    }

    /// The settings of a topic that the request has just created, if the client may see them
    /// (KIP-525).
    pub(crate) fn describe_created(
        &self,
        request: &Request<'_>,
        name: &str,
        created: &CreatedTopic,
    ) -> Option<Vec<ConfigEntry>> {
        if !self.authorizer.allows(request, Action::DescribeConfigs, Resource::Topic, name) {
            return None;
        }
        Some(self.describe_settings(&created.overrides, created.factor))
    }

    /// An empty `id` asks for the cluster-wide dynamic defaults, of which there are none.
    pub(crate) fn describe_broker(
        &self,
        request: &Request<'_>,
        id: &str,
    ) -> Result<Vec<ConfigEntry>, ApiError> {
        self.authorizer.authorize_cluster(request, Action::DescribeConfigs)?;
        match id {
            "" => Ok(Vec::new()),
            _ if id == self.settings.node_id.to_string() => Ok(self.settings.describe_broker()),
            _ => Err(ApiError::InvalidRequest("a broker describes only itself; give its id")),
        }
    }

    /// Unless `min.insync.replicas` is set, its value follows from the replication factor.
    fn describe_settings(&self, overrides: &Overrides, factor: usize) -> Vec<ConfigEntry> {
        let mut all = self.settings.describe_topic(overrides);
        let configured = self.metadata.current().election_rules().with(overrides).in_sync_min;
        for described in all.iter_mut().filter(|it| it.name == "min.insync.replicas") {
            described.value = Some(Partition::in_sync_min_of(factor, configured).to_string());
        }
        all
    }

    async fn alter_topic(
        &self,
        request: &Request<'_>,
        change: &ConfigChange<'_>,
        validate_only: bool,
    ) -> Result<(), ApiError> {
        let topic = self.authorizer.topic(request, Action::AlterConfigs, change.name)?;
        let from = topic.overrides.clone();
        let base = if change.replaces { Overrides::new() } else { from.clone() };
        let to = self.settings.edit(base, &change.edits)?;
        let defaults = self.settings.topic_defaults;
        let (old, new) = (defaults.with(&from), defaults.with(&to));
        let windowed = new.flush_rule() != FlushRule::Strict;
        if topic.is_internal() && (windowed || !new.is_compacted() || new.has_delete_policy()) {
            return Err(ApiError::InvalidSetting(format!(
                "{} must keep cleanup.policy=compact and flush.messages=1",
                topic.name
            )));
        }
        if !topic.is_internal() && from.get("min.insync.replicas") != to.get("min.insync.replicas")
        {
            let factor = topic.partitions.iter().map(|partition| partition.factor()).min();
            check_in_sync_min(&self.metadata.current(), &to, factor.unwrap_or(1))?;
        }
        if validate_only {
            return Ok(());
        }

        let summary = format!("{to:?}: {}", new.flush_rule());
        propose(&self.proposer, Command::AlterTopicConfig { id: topic.id, from, to, windowed })
            .await?;
        let client = request.client_address();
        tracing::info!("set the settings of topic {} for {client} to {summary}", topic.name);
        if old.flush_rule() != FlushRule::Strict && old.flush_rule() != new.flush_rule() {
            self.forwarding.sync_all_replicas(topic.id).await?;
        }
        Ok(())
    }
}
