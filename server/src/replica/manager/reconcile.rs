//! Brings a core's logs and replicas into line with the metadata: creates and deletes logs, and
//! makes replicas leaders or followers.
//!
//! A node leads, follows and deletes nothing until the metadata shows the registration of this
//! incarnation. From then on the metadata is newer than anything on the node's disk.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use flushline_records::{LeaderEpoch, Offset, PartitionId, TopicId};
use tokio::sync::watch;

use super::ReplicaManager;
use crate::api_error::ApiError;
use crate::cluster::controller::Watermarks;
use crate::cluster::metadata::{BrokerEpoch, Metadata, Partition, Topic};
use crate::config::{FlushRule, TopicConfig};
use crate::replica::counters::CoreCounters;
use crate::replica::partition::{FetchSource, Replica};
use crate::replica::placement::Placement;

pub(super) struct ReconcileState {
    incarnation_id: u64,
    snapshots: RefCell<watch::Receiver<Arc<Metadata>>>,
    /// The snapshot with which the replicas agree.
    applied: RefCell<Arc<Metadata>>,
    /// From the previous incarnation. They are dropped once a snapshot with this incarnation's
    /// registration has been applied.
    saved_watermarks: RefCell<Arc<Watermarks>>,
    /// The topics whose logs were deleted here, until those deletions are known to be durable.
    purging: RefCell<BTreeSet<TopicId>>,
    /// The logs that the metadata did not name when this incarnation registered.
    strays: RefCell<BTreeSet<PartitionId>>,
}

impl ReconcileState {
    pub(super) fn new(
        incarnation_id: u64,
        mut snapshots: watch::Receiver<Arc<Metadata>>,
        saved_watermarks: Arc<Watermarks>,
    ) -> Self {
        snapshots.mark_changed();
        Self {
            incarnation_id,
            snapshots: RefCell::new(snapshots),
            applied: RefCell::default(),
            saved_watermarks: RefCell::new(saved_watermarks),
            purging: RefCell::default(),
            strays: RefCell::default(),
        }
    }
}

impl ReplicaManager {
    /// Applies the newest snapshot, unless it has been applied.
    pub(in crate::replica) fn reconcile(&self) {
        let mut snapshots = self.reconciled.snapshots.borrow_mut();
        if snapshots.has_changed().unwrap_or(false) {
            let new = snapshots.borrow_and_update().clone();
            let old = self.reconciled.applied.replace(new.clone());
            self.apply_snapshot(&old, &new);
        }
    }

    /// Applies the newest snapshot, and returns it.
    pub(in crate::replica) fn latest_metadata(&self) -> Arc<Metadata> {
        self.reconcile();
        self.applied_metadata()
    }

    /// The snapshot that was applied last. Safe to call while a replica is borrowed.
    pub(in crate::replica) fn applied_metadata(&self) -> Arc<Metadata> {
        self.reconciled.applied.borrow().clone()
    }

    pub(in crate::replica) fn snapshots(&self) -> watch::Receiver<Arc<Metadata>> {
        self.reconciled.snapshots.borrow().clone()
    }

    /// A topic's settings in the snapshot that was applied last.
    pub(in crate::replica) fn topic_config(&self, id: TopicId) -> Option<TopicConfig> {
        let metadata = self.applied_metadata();
        Some(self.settings.topic_defaults.with(&metadata.topic_by_id(id)?.overrides))
    }

    pub(in crate::replica) fn incarnation_id(&self) -> u64 {
        self.reconciled.incarnation_id
    }

    /// This node's broker epoch, if `metadata` shows this incarnation's registration.
    pub(in crate::replica) fn broker_epoch(&self, metadata: &Metadata) -> Option<BrokerEpoch> {
        Some(metadata.brokers().with_incarnation(self.node, self.incarnation_id())?.epoch)
    }

    pub(in crate::replica) fn is_registered(&self, metadata: &Metadata) -> bool {
        self.broker_epoch(metadata).is_some()
    }

    /// Reconciles the partitions that differ. A change of the brokers or of the election rules may
    /// concern every partition.
    fn apply_snapshot(&self, old: &Metadata, new: &Metadata) {
        let is_registered = self.is_registered(new);
        if is_registered && self.is_registered(old) {
            self.purge_deleted_since(old, new);
        } else if is_registered {
            self.review_stored_logs(new);
        }
        if Arc::ptr_eq(old.brokers(), new.brokers()) && old.election_rules() == new.election_rules()
        {
            for delta in new.changed_since(old) {
                if let Some(topic) = delta.after {
                    self.reconcile_topic(new, topic, delta.before);
                }
            }
        } else {
            for topic in new.topics() {
                self.reconcile_topic(new, topic, None);
            }
        }
        if is_registered && !self.reconciled.saved_watermarks.borrow().is_empty() {
            self.reconciled.saved_watermarks.take();
        }
        if is_registered && new.is_cross_checked() {
            self.assert_nothing_was_missed(new);
        }
    }

    /// Reconciles the topic's partitions, except those that are as they were in `known`.
    fn reconcile_topic(&self, metadata: &Metadata, topic: &Topic, known: Option<&Topic>) {
        let known = known
            .filter(|known| known.overrides == topic.overrides)
            .filter(|known| known.had_window == topic.had_window);
        for (id, state) in topic.partition_ids().zip(&topic.partitions) {
            let before = known.and_then(|known| known.partitions.get(id.index() as usize));
            if !before.is_some_and(|before| Arc::ptr_eq(before, state)) && self.owns(id) {
                // The store reports its own failures, and each request for the partition tries
                // again.
                let _ = self.reconcile_partition(metadata, topic, id);
            }
        }
    }

    fn assert_nothing_was_missed(&self, metadata: &Metadata) {
        for (id, state) in metadata.partitions() {
            if let Some(replica) = self.replicas.borrow().get(&id) {
                assert!(state.replicas.contains(&self.node), "{id:?} has moved away");
                assert_eq!(replica.epoch(), state.leader_epoch, "{id:?} has missed an epoch");
            }
        }
        let deleted = metadata.deleted(self.node);
        for log in self.store.partitions() {
            assert!(!deleted.contains(&log.topic()), "{log:?} has outlived its topic");
        }
    }

    /// Reconciles one partition with the snapshot that was applied last.
    pub(super) fn reconcile_again(&self, id: PartitionId) -> Result<(), ApiError> {
        let metadata = self.applied_metadata();
        let topic = metadata.topic_by_id(id.topic()).filter(|_| self.owns(id));
        self.reconcile_partition(&metadata, topic.ok_or(ApiError::UnknownPartition)?, id)
    }

    fn reconcile_partition(
        &self,
        metadata: &Metadata,
        topic: &Topic,
        id: PartitionId,
    ) -> Result<(), ApiError> {
        let state = topic.partitions.get(id.index() as usize).ok_or(ApiError::UnknownPartition)?;
        let is_registered = self.is_registered(metadata);
        if is_registered && !state.replicas.contains(&self.node) {
            self.delete_replica(id);
            return Err(ApiError::NotLeader);
        }
        let leader = state.leader.filter(|_| is_registered);
        let leads = leader == Some(self.node);
        let source = leader.filter(|_| !leads).and_then(|node| {
            let core = Placement::remote(metadata.brokers().get(node)?).core_of(id);
            Some(FetchSource { node, core })
        });

        let mut replicas = self.replicas.borrow_mut();
        if let Some(replica) = replicas.get_mut(&id)
            && (replica.epoch() != state.leader_epoch
                || replica.is_leader() != leads
                || replica.source() != source)
        {
            let epoch = state.leader_epoch;
            // A leader that stays leader keeps its waiting appends. If they failed, their producers
            // would send them again, and they could be stored twice.
            if leads
                && replica.leads_in_epoch_before(epoch)
                && self.store.begin_epoch(id, epoch, state.last_loss()).is_ok()
            {
                replica.continue_as_leader(state.clone(), self.clock.now());
            } else {
                self.resign(id, replica, epoch, &ApiError::NotLeader);
            }
        }
        if !is_registered {
            return Err(ApiError::NotLeader);
        }

        let config = self.settings.topic_defaults.with(&topic.overrides);
        let rule = if topic.had_window { config.flush_rule() } else { FlushRule::Strict };
        let log_config = config.log_config().replicated(state.replicas.len() > 1);
        self.store.create(id, &topic.name, log_config)?;
        self.store.begin_tail();
        let offsets = self.store.offsets(id)?;
        let replica = replicas.get_or_insert_with(id, || {
            let mut replica =
                Replica::new(state.leader_epoch, rule, offsets.start(), offsets.durable());
            if let Some(&(epoch, saved)) = self.reconciled.saved_watermarks.borrow().get(&id) {
                replica.raise_watermark(state.clamp(saved, epoch));
            }
            replica
        });
        // The sync that the old rule has planned may come too late for the new one.
        if replica.flush_rule() != rule && replica.unsynced_records() > 0 {
            self.store.request_sync();
        }
        replica.set_flush_rule(rule);
        if rule != FlushRule::Strict {
            self.limit_window(id, replica);
        }

        if replica.is_truncating {
            // `finish_truncation` reconciles the partition again.
            return Ok(());
        }
        if let Some(source) = source {
            replica.become_follower(source);
            self.replication.fetchers.assign(source, id);
        } else if leads {
            if !replica.is_leader() {
                self.become_leader(id, replica, state, offsets.appended())?;
            }
            let min_isr = state.in_sync_min(metadata.election_rules_of(topic).in_sync_min);
            let now = self.clock.now();
            self.update_replica(replica, |replica, complete| {
                replica.update_state(state.clone(), min_isr, now, complete);
            });
            self.review_followers(metadata, id, replica);
            if replica.awaits_first_fetch() {
                self.replication.sessions.expect_new_partitions(now);
            }
        }
        Ok(())
    }

    fn become_leader(
        &self,
        id: PartitionId,
        replica: &mut Replica,
        state: &Arc<Partition>,
        log_end: Offset,
    ) -> Result<(), ApiError> {
        self.store.begin_epoch(id, state.leader_epoch, state.last_loss())?;
        replica.become_leader(id, state.clone(), log_end);
        // An elected replica has every committed record, so the high watermark that an earlier
        // leader put in the metadata is valid for this log.
        if let Some(committed) = &state.committed {
            replica.raise_watermark(committed.high_watermark);
        }
        Ok(())
    }

    /// Takes the replica's role away in `epoch`, and fails its waiting appends with `error`.
    pub(super) fn resign(
        &self,
        id: PartitionId,
        replica: &mut Replica,
        epoch: LeaderEpoch,
        error: &ApiError,
    ) {
        if let Some(source) = replica.source() {
            self.replication.fetchers.unassign(source, id);
        }
        self.update_replica(replica, |replica, complete| replica.resign(epoch, error, complete));
    }

    /// Deletes a log and its replica, and fails all that waits on them.
    fn delete_replica(&self, id: PartitionId) {
        self.store.delete(id);
        self.watermarks.borrow_mut().remove(&id);
        if let Some(mut replica) = self.replicas.borrow_mut().remove(&id) {
            self.resign(id, &mut replica, LeaderEpoch::default(), &ApiError::NotLeader);
            // Takes its unsynced records out of the core's count.
            self.update_replica(&mut replica, |replica, _| {
                replica.on_truncated(Offset::ZERO, Offset::ZERO);
            });
        }
    }

    fn purge(&self, log: PartitionId) {
        self.delete_replica(log);
        self.reconciled.purging.borrow_mut().insert(log.topic());
    }

    /// Every log of this core is either a partition of `old`, or a stray.
    fn purge_deleted_since(&self, old: &Metadata, new: &Metadata) {
        for id in new.deleted_since(old, self.node) {
            let named = old.topic_by_id(id).into_iter().flat_map(|topic| topic.partition_ids());
            let mut strays = self.reconciled.strays.borrow_mut();
            let all = PartitionId::new(id, 0)..=PartitionId::new(id, u32::MAX);
            for log in named.filter(|&it| self.owns(it)).chain(strays.extract_if(all, |_| true)) {
                self.purge(log);
            }
        }
        let CoreCounters { bytes_out, produces, .. } = &mut *self.counters.borrow_mut();
        if produces.len() > 2 * new.topics().len() {
            produces.retain(|&topic, _| new.topic_by_id(topic).is_some());
        }
        if bytes_out.len() > 2 * new.topics().len() {
            bytes_out.retain(|&topic, _| new.topic_by_id(topic).is_some());
        }
    }

    /// The deleted topics of which no crash can bring a log back to this core.
    pub(crate) fn purged_topics(&self) -> BTreeSet<TopicId> {
        let metadata = self.latest_metadata();
        if self.store.deletions_are_durable() {
            self.reconciled.purging.borrow_mut().clear();
        }
        if self.store.stats().is_offline() || !self.is_registered(&metadata) {
            return BTreeSet::new();
        }
        &metadata.deleted(self.node) - &self.reconciled.purging.borrow()
    }

    /// At the registration, deletes the logs of deleted topics. A log of an unknown topic is kept,
    /// since the metadata may have been restored from a copy that is older than the topic.
    fn review_stored_logs(&self, metadata: &Metadata) {
        let (deleted, mut unnamed) = (metadata.deleted(self.node), BTreeSet::new());
        for log in self.store.partitions() {
            if deleted.contains(&log.topic()) {
                self.purge(log);
            } else if metadata.partition(log).is_none() {
                unnamed.insert(log);
            }
        }
        let strays = unnamed.iter().filter(|it| metadata.topic_by_id(it.topic()).is_none()).count();
        self.reconciled.strays.replace(unnamed);
        if strays > 0 {
            tracing::warn!(
                "core {} holds {strays} partition(s) of topics that the metadata does not name; \
                 they are kept, and not served",
                self.core
            );
        }
    }
}
