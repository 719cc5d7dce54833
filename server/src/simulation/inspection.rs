//! Reads the replicas' logs directly, and hands them to the checkers.

use std::rc::Rc;
use std::time::Duration;

use flushline_engine::ReadLimit;
use flushline_records::{Offset, PartitionId};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::checker::{Checker, LogContents, Sent};
use super::scenario::{HEALING_MAX, Scenario};
use crate::cluster::metadata::NodeId;
use crate::replica::Core;

const WATCH_INTERVAL: Duration = Duration::from_millis(400);
const LOOK_TIME_MAX: Duration = Duration::from_secs(2);

impl Scenario {
    pub(super) async fn check_replica(self: Rc<Self>, node: NodeId) {
        for checker in &self.checkers {
            if let Some(log) = self.visit(node, checker, |core, id| read(core, id, false)).await {
                checker.held(node, &log.records);
            }
        }
    }

    /// A wrong log start offset may be corrected soon after, so this checks them often.
    pub(super) async fn watch_starts(self: Rc<Self>) {
        let look = async |core: Rc<Core>, id| {
            let leads_in =
                core.replicas().with_leader(id, None, |replica| Ok(replica.epoch())).ok();
            Some((core.store.offsets(id).ok()?.start(), leads_in))
        };
        let check = async |node, checker: &Checker| {
            if let Some((start, leads_in)) = self.visit(node, checker, look).await {
                checker.check_start(node, start, leads_in);
            }
        };
        loop {
            sleep(WATCH_INTERVAL).await;
            let pairs =
                self.nodes().flat_map(|node| self.checkers.iter().map(move |it| (node, it)));
            let _ =
                timeout(WATCH_INTERVAL, join_all(pairs.map(|(node, it)| check(node, it)))).await;
        }
    }

    /// A follower outside the ISR may have copied records that its leader committed alone. If the
    /// leader is then rolled back, the follower keeps them and stays out of sync. This does what
    /// the follower's log message tells the operator to do.
    pub(super) async fn watch_stranded_followers(self: Rc<Self>) {
        loop {
            sleep(LOOK_TIME_MAX).await;
            for checker in self.checkers.iter().filter(|it| it.has_sole_copy_lost()) {
                for node in self.nodes() {
                    if let Some(leader) = self.leader_lacking_records_of(node, checker).await {
                        self.reassign(leader, checker.named, Some(vec![leader])).await;
                        sleep(Duration::from_secs(1)).await;
                        self.reassign(leader, checker.named, Some(vec![leader, node])).await;
                    }
                }
            }
        }
    }

    /// The leader, if it has lost records that it committed alone and that `node` has.
    async fn leader_lacking_records_of(&self, node: NodeId, checker: &Checker) -> Option<NodeId> {
        let look = async |core: Rc<Core>, id| {
            let metadata = core.metadata();
            let state = metadata.partition(id)?;
            let committed = core.replicas().with_existing(id, |it| it.committed_offset(state))?;
            let epoch = core.store.epoch_at(id, committed + -1).ok()??;
            Some((state.leader?, state.last_replicated.as_ref()?.end, epoch, committed))
        };
        let (leader, shared_end, epoch, committed) = self.visit(node, checker, look).await?;
        let look = async move |core: Rc<Core>, id| core.store.end_of_epoch(id, epoch).ok()?;
        let (_, leader_end) = self.visit(leader, checker, look).await?;
        (leader != node && (shared_end..committed).contains(&leader_end)).then_some(leader)
    }

    pub(super) async fn check_all(&self) {
        let all_agree = async || {
            let Some(metadata) = self.metadata(1).await else { return false };
            for checker in &self.checkers {
                // A node that has just started may have yet to learn of it.
                let Some(topic) = metadata.topic(checker.named.topic) else { return false };
                let state = &topic.partitions[checker.named.index as usize];
                let read_all = |&node| self.visit(node, checker, |core, id| read(core, id, true));
                let logs = join_all(state.replicas.iter().map(read_all)).await;
                let Some(logs) = logs.into_iter().collect::<Option<Vec<_>>>() else { return false };
                let start = logs.iter().map(|log| log.start).max();
                let common = |log: &LogContents| -> Vec<(Offset, Sent)> {
                    log.records.iter().filter(|it| Some(it.0) >= start).copied().collect()
                };
                if state.in_sync.len() < state.replicas.len()
                    || state.reassignment.is_some()
                    || logs.iter().any(|log| common(log) != common(&logs[0]))
                {
                    return false;
                }
                state
                    .replicas
                    .iter()
                    .zip(&logs)
                    .for_each(|(&node, log)| checker.check_log(node, log));
            }
            true
        };
        self.until(HEALING_MAX, "all replicas are whole, in sync and alike", all_agree).await;
    }

    /// Runs `look` on the core of `node` that owns the checker's partition.
    async fn visit<T: Send + 'static, W: Future<Output = Option<T>> + 'static>(
        &self,
        node: NodeId,
        checker: &Checker,
        look: impl FnOnce(Rc<Core>, PartitionId) -> W + Send + 'static,
    ) -> Option<T> {
        let (shared, named) = (self.network.machine(node).shared()?, checker.named);
        let visit = async {
            let metadata = shared.mailboxes.spawn(0, async |core| core.metadata()).await.ok()?;
            let id = metadata.topic(named.topic)?.partition(named.index).ok()?;
            let core = id.owner(shared.settings.budget.cores);
            shared.mailboxes.spawn(core, move |core| look(core, id)).await.ok()?
        };
        timeout(LOOK_TIME_MAX, visit).await.ok()?
    }
}

/// A replica's log below its high watermark. With `is_whole`, nothing unless that is all of it.
async fn read(core: Rc<Core>, id: PartitionId, is_whole: bool) -> Option<LogContents> {
    let look = || {
        core.replicas().with_existing(id, |it| (it.epoch(), it.high_watermark(), it.is_truncating))
    };
    let (offsets, (epoch, below, _)) = (core.store.offsets(id).ok()?, look()?);
    let mut log = LogContents::starting_at(offsets.start());
    while log.end < below {
        let (from, budget) = (log.end, ReadLimit::at_least_one_batch(1 << 20));
        let batches = core.store.read(id, from, below, budget).await.ok()?;
        // It may have been cut meanwhile, and rightly so after a lost window.
        look()
            .filter(|&(now, end, is_truncating)| now == epoch && end >= below && !is_truncating)?;
        log = Some(log.and(&batches)).filter(|log| log.end > from)?;
    }
    (!is_whole || below == offsets.appended()).then_some(log)
}
