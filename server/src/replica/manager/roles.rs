//! Brings a core's logs and replicas into line with the metadata.
//!
//! A node leads, follows and deletes nothing until the metadata shows this run's registration.
//! From then on that metadata is newer than anything on its disk.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::{LeaderEpoch, PartitionId, TopicId};
use tokio::sync::Notify;

use super::Core;
use crate::api_error::ApiError;
use crate::cluster::metadata::{BrokerEpoch, Metadata, Topic};
use crate::config::FlushRule;
use crate::replica::partition::{Replica, Source};

/// For this long after a core gains a follower, it answers pulls soon: the follower cannot name
/// the partition while its pull is waiting.
const UNSETTLED: Duration = Duration::from_secs(1);

/// The partitions that a core copies from one source.
#[derive(Default)]
pub(crate) struct Followed {
    pub(crate) partitions: RefCell<BTreeSet<PartitionId>>,
    /// Those of which the leader has yet to hear.
    pub(crate) unreported: RefCell<BTreeSet<PartitionId>>,
    pub(crate) gained: Notify,
}

impl Core {
    /// This run's epoch, once it has registered.
    pub(crate) fn broker_epoch(&self, metadata: &Metadata) -> Option<BrokerEpoch> {
        Some(metadata.brokers().in_run(self.node, self.run)?.epoch)
    }

    pub(super) fn adopt(&self, old: &Metadata, new: &Metadata) {
        let is_all_new = !Arc::ptr_eq(old.brokers(), new.brokers())
            || old.election_rules() != new.election_rules();
        if self.broker_epoch(new).is_some() {
            let is_first = self.broker_epoch(old).is_none();
            if is_first || !new.deleted(self.node).is_subset(&old.deleted(self.node)) {
                self.purge(new);
            }
            if is_first {
                self.warn_of_strays(new);
            }
        }
        for topic in new.topics() {
            let known = old.topic_by_id(topic.id).filter(|_| !is_all_new);
            if known.is_some_and(|known| Arc::ptr_eq(known, topic)) {
                continue;
            }
            let known = known
                .filter(|known| known.overrides == topic.overrides)
                .filter(|known| known.had_window == topic.had_window);
            for (id, state) in topic.partition_ids().zip(&topic.partitions) {
                let before = known.and_then(|known| known.partitions.get(id.index() as usize));
                if self.owns(id) && !before.is_some_and(|before| Arc::ptr_eq(before, state)) {
                    // The store reports its own failures, and each request for the partition tries again.
                    let _ = self.align(new, topic, id);
                }
            }
        }
        if self.broker_epoch(new).is_some() && !self.saved_watermarks.borrow().is_empty() {
            self.saved_watermarks.take();
        }
    }

    pub(crate) fn realign(&self, id: PartitionId) -> Result<(), ApiError> {
        let metadata = self.adopted();
        let topic = metadata.topic_by_id(id.topic()).filter(|_| self.owns(id));
        self.align(&metadata, topic.ok_or(ApiError::UnknownPartition)?, id)
    }

    fn align(&self, metadata: &Metadata, topic: &Topic, id: PartitionId) -> Result<(), ApiError> {
        let state = topic.partitions.get(id.index() as usize).ok_or(ApiError::UnknownPartition)?;
        let is_registered = self.broker_epoch(metadata).is_some();
        if is_registered && !state.replicas.contains(&self.node) {
            self.discard(id, &ApiError::NotLeader);
            return Err(ApiError::NotLeader);
        }
        let leader = state.leader.filter(|_| is_registered);
        let leads = leader == Some(self.node);
        let source = leader.filter(|_| !leads).and_then(|node| {
            Some(Source { node, core: id.owner(metadata.brokers().get(node)?.registration.cores) })
        });
        let mut replicas = self.replicas.borrow_mut();
        if let Some(replica) = replicas.get_mut(&id)
            && (replica.epoch() != state.leader_epoch
                || (replica.is_leader(), replica.source()) != (leads, source))
        {
            let (epoch, last_loss) = (state.leader_epoch, state.last_loss());
            // Failing its appends would only have them sent and stored a second time.
            if leads
                && replica.leads_up_to(epoch)
                && self.store.begin_epoch(id, epoch, last_loss).is_ok()
            {
                replica.lead_on(state.clone(), self.now());
            } else {
                self.stand_down(id, replica, epoch, &ApiError::NotLeader);
            }
        }
        if !is_registered {
            return Err(ApiError::NotLeader);
        }

        let settings = self.settings.topic_defaults.with(&topic.overrides);
        let rule = if topic.had_window { settings.flush_rule() } else { FlushRule::Strict };
        let config = settings.log_config().replicated(state.replicas.len() > 1);
        self.store.create(id, &topic.name, config)?;
        let offsets = self.store.offsets(id)?;
        let replica = replicas.entry(id).or_insert_with(|| {
            let mut replica =
                Replica::new(state.leader_epoch, rule, offsets.start(), offsets.durable());
            if let Some(&(epoch, saved)) = self.saved_watermarks.borrow().get(&id) {
                replica.raise_watermark(state.clamp(saved, epoch));
            }
            replica
        });
        // The sync that the old rule has planned may come too late for the new one.
        if replica.rule() != rule && replica.unsynced_records() > 0 {
            self.store.request_sync();
        }
        replica.set_rule(rule);
        self.require_syncs(id, replica);

        if let Some(source) = source.filter(|_| !replica.is_cutting) {
            replica.follow(source);
            self.follow(id, source);
        } else if leads && !replica.is_cutting {
            if !replica.is_leader() {
                self.store.begin_epoch(id, state.leader_epoch, state.last_loss())?;
                replica.lead(id, state.clone(), offsets.appended());
                // Its log has every committed record, so these are among them.
                state.committed.iter().for_each(|it| replica.raise_watermark(it.high_watermark));
            }
            let (now, rules) = (self.now(), metadata.election_rules_of(topic));
            let in_sync_min = state.in_sync_min(rules.in_sync_min);
            self.drive(replica, |replica, answer| {
                replica.update(state.clone(), in_sync_min, now, answer)
            });
            self.review(metadata, id, replica);
            if replica.awaits_report() && self.unsettled_until.replace(now + UNSETTLED) <= now {
                self.feeds.borrow().values().for_each(|session| session.feed.hurry());
            }
        }
        Ok(())
    }

    fn follow(&self, id: PartitionId, source: Source) {
        let mut sources = self.followed.borrow_mut();
        let followed = sources.entry(source).or_insert_with(|| {
            self.source_gained.notify_one();
            Rc::default()
        });
        followed.unreported.borrow_mut().insert(id);
        if followed.partitions.borrow_mut().insert(id) {
            followed.gained.notify_one();
        }
    }

    pub(super) fn stand_down(
        &self,
        id: PartitionId,
        replica: &mut Replica,
        epoch: LeaderEpoch,
        refusal: &ApiError,
    ) {
        if let Some(followed) =
            replica.source().and_then(|it| self.followed.borrow().get(&it).cloned())
        {
            followed.partitions.borrow_mut().remove(&id);
        }
        self.drive(replica, |replica, answer| replica.stand_down(epoch, refusal, answer));
    }

    /// Deletes a log, and fails all who wait on it.
    fn discard(&self, id: PartitionId, refusal: &ApiError) {
        self.store.delete(id);
        if let Some(mut replica) = self.replicas.borrow_mut().remove(&id) {
            self.stand_down(id, &mut replica, LeaderEpoch::default(), refusal);
            self.drive(&mut replica, |replica, _| {
                replica.was_cut(Default::default(), Default::default())
            });
        }
    }

    fn purge(&self, metadata: &Metadata) {
        let deleted = metadata.deleted(self.node);
        for log in self.store.partitions().into_iter().filter(|it| deleted.contains(&it.topic())) {
            self.discard(log, &ApiError::NotLeader);
            self.purging.borrow_mut().insert(log.topic());
        }
        self.tally.borrow_mut().bytes_out.retain(|&topic, _| metadata.topic_by_id(topic).is_some());
    }

    /// The deleted topics of which no crash can bring a log back to this core.
    pub(crate) async fn purged_topics(&self) -> BTreeSet<TopicId> {
        let metadata = self.metadata();
        if self.store.deletions_are_durable() {
            self.purging.borrow_mut().clear();
        }
        match self.store.stats().is_offline() || self.broker_epoch(&metadata).is_none() {
            true => BTreeSet::new(),
            false => &metadata.deleted(self.node) - &self.purging.borrow(),
        }
    }

    /// Absence proves nothing: the metadata may have been restored from an older copy.
    fn warn_of_strays(&self, metadata: &Metadata) {
        let logs = self.store.partitions().into_iter();
        let strays = logs.filter(|log| metadata.topic_by_id(log.topic()).is_none()).count();
        if strays > 0 {
            tracing::warn!(
                "core {} holds {strays} partition(s) of topics that the metadata does not name; \
                 they are kept, and not served",
                self.index()
            );
        }
    }
}
