//! Changes the settings of topics that are in use.
//!
//! When a change is answered, every core of this node follows it. If it changes a flush window, so do
//! the topic's other running replicas, and all that the old window had acknowledged is on disk.

use std::rc::Rc;

use flushline_records::{PartitionId, TopicId};
use futures::future::{join, join_all};

use super::Session;
use super::admin::Repeats;
use crate::api_error::ApiError;
use crate::cluster::metadata::{Action, Command, Partition, Topic};
use crate::config::{Described, Edit, FlushRule, Operation, Overrides};
use crate::replica::manager::Core;

pub(crate) struct Reconfiguration<'a> {
    /// Of the topic or broker.
    pub(crate) name: &'a str,
    /// Whether the edits start from no settings, and not from those that the topic has.
    pub(crate) replaces: bool,
    pub(crate) edits: Vec<Edit<'a>>,
}

impl Session {
    /// Each topic's outcome, in order. With `only_check`, nothing changes.
    pub(crate) async fn configure_topics(
        &self,
        changes: &[Reconfiguration<'_>],
        only_check: bool,
    ) -> Vec<Result<(), ApiError>> {
        let repeats = Repeats::among(changes.iter().map(|change| change.name));
        // `configure_topic` checks each topic's permission, at each try.
        let ready = self.authorize_change(|| Ok(())).await;
        let configure = async |change: &Reconfiguration| {
            ready.clone()?;
            repeats.check(change.name)?;
            loop {
                match self.configure_topic(change, only_check).await {
                    // Another change came first, so this one builds on that.
                    Err(ApiError::Outdated) => {}
                    outcome => return outcome,
                }
            }
        };
        join_all(changes.iter().map(configure)).await
    }

    /// No setting of a broker is ever set while it runs, so deleting one succeeds with nothing to
    /// do, and every other edit is refused. An empty `id` stands for all brokers.
    pub(crate) fn configure_broker(&self, id: &str, edits: &[Edit]) -> Result<(), ApiError> {
        self.permit_on_cluster(Action::AlterConfigs)?;
        if !id.is_empty() && id.parse() != Ok(self.settings().node_id) {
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

    pub(crate) fn describe_topic(&self, topic: &Topic) -> Vec<Described> {
        self.describe_settings(&topic.overrides, topic.partitions[0].factor())
    }

    /// Also gives `min.insync.replicas` its value, which follows from the replicas unless it is set.
    pub(crate) fn describe_settings(&self, overrides: &Overrides, factor: usize) -> Vec<Described> {
        let mut all = self.settings().describe_topic(overrides);
        let configured = self.metadata().election_rules().with(overrides).in_sync_min;
        for described in all.iter_mut().filter(|it| it.name == "min.insync.replicas") {
            described.value = Some(Partition::in_sync_min_of(factor, configured).to_string());
        }
        all
    }

    async fn configure_topic(
        &self,
        change: &Reconfiguration<'_>,
        only_check: bool,
    ) -> Result<(), ApiError> {
        let topic = self.topic(Action::AlterConfigs, change.name)?;
        let from = topic.overrides.clone();
        let base = if change.replaces { Overrides::new() } else { from.clone() };
        let to = self.settings().edit(base, &change.edits)?;
        let defaults = self.settings().topic_defaults;
        let (old, new) = (defaults.with(&from), defaults.with(&to));
        let windowed = new.flush_rule() != FlushRule::Strict;
        if topic.is_internal() && (windowed || !new.is_compacted() || new.is_trimmed()) {
            return Err(ApiError::InvalidSetting(format!(
                "{} must keep cleanup.policy=compact and flush.messages=1",
                topic.name
            )));
        }
        if !topic.is_internal() && from.get("min.insync.replicas") != to.get("min.insync.replicas")
        {
            let factor = topic.partitions.iter().map(|partition| partition.factor()).min();
            self.check_in_sync_min(&to, factor.unwrap_or(1))?;
        }
        if only_check {
            return Ok(());
        }

        let summary = format!("{to:?}: {}", new.flush_rule());
        self.propose(Command::Configure { id: topic.id, from, to, windowed }).await?;
        let peer = self.caller.peer;
        tracing::info!("set the settings of topic {} for {peer} to {summary}", topic.name);
        if old.flush_rule() != FlushRule::Strict && old.flush_rule() != new.flush_rule() {
            let (here, elsewhere) =
                join(self.sync_topic(topic.id), self.sync_others(topic.id)).await;
            here.and(elsewhere)?;
        }
        Ok(())
    }

    pub(super) async fn sync_topic(&self, id: TopicId) -> Result<(), ApiError> {
        // Partitions may have been added while the change was on its way.
        let metadata = self.metadata();
        let topic = metadata.topic_by_id(id).ok_or(ApiError::UnknownPartition)?;
        let cores = &self.broker.cores;
        let mut shares = cores.shares();
        topic.partition_ids().for_each(|partition| shares.push(partition, 0, partition));
        let sync = |core: Rc<Core>, partitions: Vec<PartitionId>| async move {
            join_all(partitions.into_iter().map(|partition| core.sync_acknowledged(partition)))
                .await
        };
        let mut outcome = Ok(());
        cores.gather(shares, sync, |_, synced| outcome = outcome.clone().and(synced)).await;
        outcome
    }
}
