//! Decides when old records, idle producers and the ids of deleted topics go.
//!
//! Compaction visits one core at a time, so a single key map is all that the budget has to hold.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::Broker;
use crate::cores::Core;
use crate::metadata::Command;

/// The first check of retention comes this soon after the start, if its interval is longer.
const FIRST_CHECK: Duration = Duration::from_secs(30);

const COUNT_INTERVAL: Duration = Duration::from_secs(1);
const FORGET_INTERVAL: Duration = Duration::from_secs(10);

impl Broker {
    /// Runs on every core.
    pub(crate) async fn run_cleaner(self: Rc<Self>) {
        let for_all_cores = async {
            if self.cores.local().is_first() {
                futures::join!(self.compact(), self.forget_deleted_topics());
            }
        };
        futures::join!(
            self.enforce_retention(),
            self.expire_producers(),
            self.limit_producers(),
            for_all_cores
        );
    }

    async fn enforce_retention(&self) {
        let (core, interval) = (self.cores.local(), self.settings.cleaner.retention_interval);
        core.sleep(interval.min(FIRST_CHECK)).await;
        loop {
            core.enforce_retention().await;
            core.sleep(interval).await;
        }
    }

    async fn expire_producers(&self) {
        let (core, cleaner) = (self.cores.local(), self.settings.cleaner);
        loop {
            core.sleep(cleaner.producer_interval).await;
            core.expire_producers(cleaner.producer_idle_ms);
        }
    }

    async fn limit_producers(&self) {
        let count_max = self.settings.security.producers_max.div_ceil(self.settings.budget.cores);
        loop {
            self.cores.local().sleep(COUNT_INTERVAL).await;
            if let count @ 1.. = self.cores.local().store.limit_producers(count_max) {
                tracing::warn!(
                    "forgot {count} idle producer(s), whose retries may now be stored twice; reuse \
                     producers, or raise producer.id.max.count"
                );
            }
        }
    }

    async fn compact(&self) {
        let key_bytes_max = self.settings.budget.key_map_bytes;
        let sweep = move |core: Rc<Core>| async move { core.compact(key_bytes_max).await };
        loop {
            let worked = self.cores.visit_each(sweep).await;
            if !worked.is_some_and(|cores| cores.contains(&true)) {
                self.cores.local().sleep(self.settings.cleaner.backoff).await;
            }
        }
    }

    /// The metadata names a deleted topic until no crash can bring any of its logs back.
    async fn forget_deleted_topics(&self) {
        let core = self.cores.local();
        loop {
            core.sleep(FORGET_INTERVAL).await;
            if core.metadata().deleted(core.node).is_empty() {
                continue;
            }
            let purged = |core: Rc<Core>| async move { core.purged_topics().await };
            let by_core = self.cores.visit_each(purged).await.unwrap_or_default();
            let by_all: Option<BTreeSet<_>> = by_core.into_iter().reduce(|all, one| &all & &one);
            if let Some(topics) = by_all.filter(|topics| !topics.is_empty()) {
                // After a failure, the next turn tries again.
                self.proposer.propose(vec![Command::ForgetTopics(core.node, topics)]).await;
            }
        }
    }
}
