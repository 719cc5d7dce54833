//! The task that gives one [`Tenant`] its log, its clock and its calls, on the core that leads its
//! partition.
//!
//! It works in turns: take the calls that have queued, wait until what they wrote is durable,
//! answer. What arrives meanwhile forms the next turn, so commits share their syncs.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::{LeaderEpoch, PartitionId};
use tokio::sync::mpsc;
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::log::{self, LogError, Writer};
use super::{CoordinatorError, Outbox, Tenant, Turn, TurnOf};
use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::replica::manager::Core;

const RELOAD_PAUSE: Duration = Duration::from_secs(5);

/// Room for a record's key and framing, and for the fields of a roster beside its members.
const RECORD_SLACK_BYTES: usize = 8 << 10;

pub(super) type Call<T> =
    Box<dyn FnOnce(Result<(&mut <T as Tenant>::State, &mut TurnOf<T>), CoordinatorError>) + Send>;

pub(super) struct Shard<'a, T: Tenant> {
    pub(super) core: Rc<Core>,
    pub(super) proposer: Proposer,
    pub(super) tools: T::Tools,
    pub(super) usage: &'a T::Usage,
    pub(super) partition: PartitionId,
    /// It needs no limit of its own: each connection's requests in flight are bounded.
    pub(super) calls: mpsc::UnboundedReceiver<Call<T>>,
}

impl<'a, T: Tenant> Shard<'a, T> {
    /// Serves the partition whenever this node leads it.
    pub(super) async fn run(mut self) {
        let (core, partition) = (self.core.clone(), self.partition);
        loop {
            let refusal = || match core.is_named_leader(partition) {
                true => CoordinatorError::Loading,
                false => CoordinatorError::NotCoordinator,
            };
            let tenure = tokio::select! {
                biased;
                tenure = core.next_tenure(partition) => tenure,
                () = self.refuse(refusal) => return,
            };
            let mut loaded = None;
            let cause = match tenure {
                Err(refusal) => refusal.into(),
                Ok(epoch) => tokio::select! {
                    biased;
                    () = core.deposed(partition, epoch) => ApiError::NotLeader.into(),
                    Err(cause) = self.serve(epoch, &mut loaded) => cause,
                },
            };
            loaded.into_iter().for_each(|tenant| tenant.unload(self.usage));
            // What was appended and not confirmed may yet be committed, so the log is read again.
            if !matches!(&cause, LogError::Refused(refusal) if refusal.is_retriable()) {
                self.sit_out(cause).await;
            }
        }
    }

    /// A log that cannot be read in full serves nothing: a missing offset would make consumers
    /// start over, and a missing decision would undo a commit.
    async fn sit_out(&mut self, cause: LogError) {
        let (core, partition) = (self.core.clone(), self.partition);
        if !matches!(cause, LogError::Refused(ApiError::Log(Error::Closed))) {
            tracing::error!("this broker cannot serve {}-{}: {cause}", T::TOPIC, partition.index());
        }
        let epoch = core.metadata().partition(partition).map(|it| it.leader_epoch);
        tokio::select! {
            biased;
            () = core.deposed(partition, epoch.unwrap_or_default()) => {}
            () = self.refuse(|| CoordinatorError::Unavailable) => {}
        }
    }

    async fn serve(
        &mut self,
        epoch: LeaderEpoch,
        loaded: &mut Option<T>,
    ) -> Result<Infallible, LogError> {
        let replay = self.load().await?;
        let mut writer =
            Writer::new(self.core.clone(), self.proposer.clone(), self.partition, epoch);
        let tenant =
            T::load(replay, self.tools.clone(), self.partition, &mut self.begin_turn(&mut writer));
        let tenant = loaded.insert(tenant);
        loop {
            tenant.settled();
            let first = tokio::select! {
                biased;
                () = tenant.alarm() => None,
                Some(call) = self.calls.recv() => Some(call),
            };

            // Calls go before timeouts: a heartbeat that queued behind a slow sync came in time.
            let mut turn = self.begin_turn(&mut writer);
            let queued = (0..self.calls.len()).map_while(|_| self.calls.try_recv().ok());
            for call in first.into_iter().chain(queued) {
                call(Ok((tenant.state(), &mut turn)));
                consume_budget().await;
            }
            tenant.end_turn(&mut turn);

            let outbox = turn.outbox;
            writer.settle().await?;
            outbox.send();
        }
    }

    fn begin_turn<'b>(&self, log: &'b mut Writer) -> TurnOf<'b, T>
    where
        'a: 'b,
    {
        let settings = &self.core.settings;
        Turn {
            now: self.core.now(),
            wall_ms: self.core.wall_ms(),
            expiry_ms: self.core.expiry_ms(),
            settings: T::settings(settings),
            record_bytes_max: settings.budget.batch_bytes_max() - RECORD_SLACK_BYTES,
            usage: self.usage,
            log,
            outbox: Outbox::default(),
        }
    }

    async fn load(&mut self) -> Result<T::Replay, LogError> {
        let (core, partition) = (self.core.clone(), self.partition);
        let load = async {
            loop {
                match log::replay(&core, partition).await {
                    Err(LogError::Refused(ApiError::Log(Error::Io(cause)))) => {
                        tracing::warn!("cannot load {}: {cause}; trying again", T::TOPIC);
                        sleep(RELOAD_PAUSE).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        tokio::select! {
            biased;
            outcome = load => outcome,
            () = self.refuse(|| CoordinatorError::Loading) => Err(ApiError::Stopping.into()),
        }
    }

    async fn refuse(&mut self, trouble: impl Fn() -> CoordinatorError) {
        while let Some(call) = self.calls.recv().await {
            call(Err(trouble()));
        }
    }
}
