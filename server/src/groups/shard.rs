//! The task that gives one [`Coordinator`] its log, its clock and its calls, on the core that
//! leads its partition.
//!
//! It works in turns: take the calls that have queued, wait until what they wrote is durable,
//! answer. What arrives meanwhile forms the next turn, so commits share their syncs.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{Clock, Error, LeaderEpoch, PartitionId};
use tokio::sync::{mpsc, watch};
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::coordinator::{Coordinator, Replay};
use super::log::{self, LogError, Writer};
use super::turn::{Outbox, Turn, Usage};
use super::{GroupError, Outcome};
use crate::cores::Core;
use crate::metadata::{Metadata, OFFSETS_TOPIC};
use crate::refusal::Refusal;
use crate::settings::Settings;

const RELOAD_PAUSE: Duration = Duration::from_secs(5);

/// Keeps the shards of a core from all walking their groups at the same moment.
const EXPIRY_STAGGER: Duration = Duration::from_millis(10);

/// Room for a record's key and framing, and for the fields of a roster beside its members.
const RECORD_SLACK_BYTES: usize = 8 << 10;

pub(super) type Call = Box<dyn FnOnce(Outcome<(&mut Coordinator, &mut Turn)>) + Send>;

/// What one core lends to its shards.
#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) core: Rc<Core>,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) snapshots: watch::Receiver<Arc<Metadata>>,
}

impl Host {
    fn begin_turn<'a>(&self, usage: &'a Usage, log: &'a mut Writer) -> Turn<'a> {
        Turn {
            now: self.clock.now(),
            wall_ms: self.clock.wall_ms(),
            settings: self.settings.groups,
            record_bytes_max: self.settings.budget.batch_bytes_max() - RECORD_SLACK_BYTES,
            usage,
            log,
            outbox: Outbox::default(),
        }
    }
}

pub(super) struct Shard<'a> {
    pub(super) host: Host,
    pub(super) usage: &'a Usage,
    pub(super) partition: PartitionId,
    /// It needs no limit of its own: each connection's requests in flight are bounded.
    pub(super) calls: mpsc::UnboundedReceiver<Call>,
}

impl Shard<'_> {
    /// Serves the groups whenever this node leads their partition.
    pub(super) async fn run(mut self) {
        let (core, partition) = (self.host.core.clone(), self.partition);
        loop {
            let refusal = || match core.is_named_leader(partition) {
                true => GroupError::Loading,
                false => GroupError::NotCoordinator,
            };
            let tenure = tokio::select! {
                biased;
                tenure = core.next_tenure(partition) => tenure,
                () = refuse(&mut self.calls, refusal) => return,
            };
            let mut loaded = None;
            let cause = match tenure {
                Err(refusal) => refusal.into(),
                Ok(epoch) => tokio::select! {
                    biased;
                    () = core.deposed(partition, epoch) => Refusal::NotLeader.into(),
                    Err(cause) = self.serve(epoch, &mut loaded) => cause,
                },
            };
            loaded.into_iter().for_each(|coordinator| coordinator.unload(self.usage));
            // What was appended and not confirmed may yet be committed, so the log is read again.
            if !matches!(&cause, LogError::Refused(refusal) if refusal.is_passing()) {
                self.sit_out(cause).await;
            }
        }
    }

    /// A log that cannot be read in full serves nothing: a missing offset would make consumers
    /// start over, or skip to the end.
    async fn sit_out(&mut self, cause: LogError) {
        let (core, partition) = (&self.host.core, self.partition);
        if !matches!(cause, LogError::Refused(Refusal::Log(Error::Closed))) {
            let index = partition.index();
            tracing::error!(
                "this broker cannot serve the groups in {OFFSETS_TOPIC}-{index}: {cause}"
            );
        }
        let epoch = core.metadata().partition(partition).map(|it| it.leader_epoch);
        tokio::select! {
            biased;
            () = core.deposed(partition, epoch.unwrap_or_default()) => {}
            () = refuse(&mut self.calls, || GroupError::Unavailable) => {}
        }
    }

    async fn serve(
        &mut self,
        epoch: LeaderEpoch,
        loaded: &mut Option<Coordinator>,
    ) -> Result<Infallible, LogError> {
        let replay = self.load().await?;
        let (host, usage) = (&self.host, self.usage);
        let Host { core, clock, settings, .. } = host;
        let mut writer = Writer::new(core.clone(), clock.clone(), self.partition, epoch);
        let coordinator = loaded.insert(replay.finish(&mut host.begin_turn(usage, &mut writer)));
        let mut snapshots = host.snapshots.clone();
        let stagger = EXPIRY_STAGGER * self.partition.index();
        let mut expire_at = clock.now() + settings.groups.retention_check_interval + stagger;
        snapshots.mark_changed();

        loop {
            let alarm = coordinator.alarm().map_or(expire_at, |alarm| alarm.min(expire_at));
            let (mut first, mut has_orphans) = (None, false);
            tokio::select! {
                biased;
                Ok(()) = snapshots.changed() => {
                    has_orphans = coordinator.has_orphans(&core.metadata());
                }
                Some(call) = self.calls.recv() => first = Some(call),
                () = sleep(alarm.saturating_sub(clock.now())) => {}
            }

            // Calls go before timeouts: a heartbeat that queued behind a slow sync came in time.
            let mut turn = host.begin_turn(usage, &mut writer);
            let queued = (0..self.calls.len()).map_while(|_| self.calls.try_recv().ok());
            for call in first.into_iter().chain(queued) {
                call(Ok((coordinator, &mut turn)));
                consume_budget().await;
            }
            coordinator.ring(&mut turn);
            if has_orphans || turn.now >= expire_at {
                coordinator.expire(&core.metadata(), &mut turn);
                expire_at = turn.now + settings.groups.retention_check_interval;
            }

            let outbox = turn.outbox;
            writer.settle().await?;
            outbox.send();
        }
    }

    async fn load(&mut self) -> Result<Replay, LogError> {
        let load = async {
            loop {
                match log::replay(&self.host.core, self.partition).await {
                    Err(LogError::Refused(Refusal::Log(Error::Io(cause)))) => {
                        tracing::warn!("cannot load groups: {cause}; trying again");
                        sleep(RELOAD_PAUSE).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        tokio::select! {
            biased;
            outcome = load => outcome,
            () = refuse(&mut self.calls, || GroupError::Loading) => Err(Refusal::Stopping.into()),
        }
    }
}

async fn refuse(calls: &mut mpsc::UnboundedReceiver<Call>, error: impl Fn() -> GroupError) {
    while let Some(call) = calls.recv().await {
        call(Err(error()));
    }
}
