//! Schedules retention, compaction, the expiry of producer ids, and forgetting deleted topics.
//!
//! Compaction visits one core at a time, so the memory budget has to hold only one offset map.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Command;
use crate::config::Settings;
use crate::replica::{Core, Router};

/// The first check of retention comes this soon after the start, if its interval is longer.
const FIRST_CHECK: Duration = Duration::from_secs(30);

/// How often a core looks for a reason to check retention early.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// How often producer ids expire while the node is near `producer.id.max.count`.
const EARLY_EXPIRY_INTERVAL: Duration = Duration::from_secs(5);
const FORGET_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Cleaner {
    settings: Arc<Settings>,
    router: Router,
    proposer: Proposer,
}

impl Cleaner {
    pub(crate) fn new(router: Router, proposer: Proposer) -> Self {
        Self { settings: router.local().settings.clone(), router, proposer }
    }

    /// Runs on every core.
    pub(crate) async fn run(self) {
        let for_all_cores = async {
            if self.router.local().is_first() {
                futures::join!(self.compact(), self.forget_deleted_topics());
            }
        };
        futures::join!(
            self.enforce_retention(),
            self.expire_producers(),
            self.count_producers(),
            for_all_cores
        );
    }

    /// Checks at the interval, when a topic's retention has changed, and while the disk is full.
    async fn enforce_retention(&self) {
        let (core, interval) = (self.router.local(), self.settings.cleaner.retention_interval);
        let (mut due, mut known) = (core.now() + interval.min(FIRST_CHECK), core.metadata());
        loop {
            core.sleep(due.saturating_sub(core.now()).min(POLL_INTERVAL)).await;
            let before = std::mem::replace(&mut known, core.metadata());
            let is_reconfigured = known.changed_since(&before).any(|it| it.is_reconfigured());
            if core.now() >= due || core.store.is_disk_full() || is_reconfigured {
                core.cleaner().enforce_retention().await;
                due = core.now().saturating_add(interval);
            }
        }
    }

    async fn expire_producers(&self) {
        let (core, cleaner) = (self.router.local(), self.settings.cleaner);
        loop {
            core.sleep(cleaner.producer_interval).await;
            core.store.expire_producers(cleaner.producer_idle_ms);
        }
    }

    /// Counts the producer ids, and expires them early near the limit. So ids that could be
    /// forgotten do not keep a new producer out for long.
    async fn count_producers(&self) {
        let (core, count_max) = (self.router.local(), self.settings.security.producers_max);
        let mut expired_at = core.now();
        loop {
            let count = core.store.count_producers();
            if count >= count_max - count_max / 8
                && core.now() >= expired_at + EARLY_EXPIRY_INTERVAL
            {
                expired_at = core.now();
                core.store.expire_producers(self.settings.cleaner.producer_idle_ms);
                core.store.expire_finished_producers();
                core.store.count_producers();
                if let refused @ 1.. = core.replicas().take_refused_producers() {
                    tracing::warn!(
                        "refused {refused} batch(es) of new idempotent producers, as this node's \
                         partitions remember {count}; reuse producers, lower \
                         producer.id.expiration.ms, or raise producer.id.max.count"
                    );
                }
            }
            core.sleep(COUNT_INTERVAL).await;
        }
    }

    async fn compact(&self) {
        let key_bytes_max = self.settings.budget.key_map_bytes;
        let sweep =
            move |core: Rc<Core>| async move { core.cleaner().compact(key_bytes_max).await };
        loop {
            let worked = self.router.visit_each(sweep).await;
            if !worked.is_some_and(|by_core| by_core.contains(&true)) {
                self.router.local().sleep(self.settings.cleaner.backoff).await;
            }
        }
    }

    /// The metadata lists a deleted topic until no crash can bring any of its logs back. This
    /// reports the topics for which that is true on every core of this node.
    async fn forget_deleted_topics(&self) {
        let core = self.router.local();
        loop {
            core.sleep(FORGET_INTERVAL).await;
            if core.metadata().deleted(core.node).is_empty() {
                continue;
            }
            let purged = |core: Rc<Core>| async move { core.replicas().purged_topics() };
            let by_core = self.router.visit_each(purged).await.unwrap_or_default();
            let by_all: Option<BTreeSet<_>> = by_core.into_iter().reduce(|all, one| &all & &one);
            if let Some(topics) = by_all.filter(|topics| !topics.is_empty()) {
                // After a failure, the next round tries again.
                self.proposer.propose(vec![Command::ForgetTopics(core.node, topics)]).await;
            }
        }
    }
}
