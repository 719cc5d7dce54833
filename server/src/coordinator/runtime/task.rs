//! The task that runs one [`CoordinatorShard`]. It loads the shard when this node becomes the
//! partition's leader, runs the event loop, and unloads the shard when the leader epoch ends.
//!
//! Each iteration of the loop runs the queued calls and the due timers, waits until their writes
//! are durable, and then sends their replies. Calls that arrive meanwhile make up the next
//! iteration, so concurrent commits share a sync.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::{LeaderEpoch, PartitionId};
use tokio::sync::mpsc;
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::context::{Context, CoordinatorError, DeferredReplies};
use super::log::{self, LogError, PartitionWriter};
use super::shard::{ContextOf, CoordinatorShard};
use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::replica::Core;

const RELOAD_BACKOFF: Duration = Duration::from_secs(5);

/// Room for a record's key and framing, and for the fields of a group's metadata other than its
/// members.
const RECORD_SLACK_BYTES: usize = 8 << 10;

/// Work for a shard. It is run with the state machine, or with the reason why the shard cannot
/// serve.
pub(super) type Call<T> = Box<
    dyn FnOnce(Result<(&mut <T as CoordinatorShard>::State, &mut ContextOf<T>), CoordinatorError>)
        + Send,
>;

pub(super) struct ShardTask<'a, T: CoordinatorShard> {
    pub(super) core: Rc<Core>,
    pub(super) proposer: Proposer,
    pub(super) dependencies: T::Dependencies,
    pub(super) usage: &'a T::Usage,
    pub(super) partition: PartitionId,
    /// Unbounded, because each connection's requests in flight are already limited.
    pub(super) calls: mpsc::UnboundedReceiver<Call<T>>,
}

impl<'a, T: CoordinatorShard> ShardTask<'a, T> {
    /// Serves the partition whenever this node leads it.
    pub(super) async fn run(mut self) {
        let (core, partition) = (self.core.clone(), self.partition);
        loop {
            let error = || {
                if core.replicas().is_leader_in_metadata(partition) {
                    CoordinatorError::Loading
                } else {
                    CoordinatorError::NotCoordinator
                }
            };
            let leadership = tokio::select! {
                biased;
                leadership = core.replicas().wait_for_leadership(partition) => leadership,
                () = self.reject_calls(error) => return,
            };
            let mut loaded = None;
            let cause = match leadership {
                Err(error) => error.into(),
                Ok(epoch) => tokio::select! {
                    biased;
                    () = core.replicas().wait_for_epoch_change(partition, epoch) => ApiError::NotLeader.into(),
                    Err(cause) = self.serve(epoch, &mut loaded) => cause,
                },
            };
            if let Some(shard) = loaded {
                shard.unload(self.usage);
            }
            // An append that failed may still be committed later, so the state in memory is never
            // reused: the next pass replays the log.
            if !matches!(&cause, LogError::Api(error) if error.is_retriable()) {
                self.stay_unavailable(cause).await;
            }
        }
    }

    /// Rejects calls until the leader epoch changes. A partly loaded shard must not serve: a
    /// missing offset would make consumers start over, and a missing decision would undo a commit.
    async fn stay_unavailable(&mut self, cause: LogError) {
        let (core, partition) = (self.core.clone(), self.partition);
        if !matches!(cause, LogError::Api(ApiError::Log(Error::Closed))) {
            tracing::error!("this broker cannot serve {}-{}: {cause}", T::TOPIC, partition.index());
        }
        let epoch = core.metadata().partition(partition).map(|it| it.leader_epoch);
        tokio::select! {
            biased;
            () = core.replicas().wait_for_epoch_change(partition, epoch.unwrap_or_default()) => {}
            () = self.reject_calls(|| CoordinatorError::Unavailable) => {}
        }
    }

    /// The event loop. The shard is kept in `loaded`, so that the caller can unload it after
    /// cancelling this future.
    async fn serve(
        &mut self,
        epoch: LeaderEpoch,
        loaded: &mut Option<T>,
    ) -> Result<Infallible, LogError> {
        let replay = self.load().await?;
        let mut writer =
            PartitionWriter::new(self.core.clone(), self.proposer.clone(), self.partition, epoch);
        let shard = T::load(
            replay,
            self.dependencies.clone(),
            self.partition,
            &mut self.context(&mut writer),
        );
        let shard = loaded.insert(shard);
        loop {
            shard.on_durable();
            let first = tokio::select! {
                biased;
                () = shard.wakeup() => None,
                Some(call) = self.calls.recv() => Some(call),
            };

            // Calls run before timers, so a heartbeat that queued behind a slow sync still counts.
            let mut ctx = self.context(&mut writer);
            let queued = (0..self.calls.len()).map_while(|_| self.calls.try_recv().ok());
            for call in first.into_iter().chain(queued) {
                call(Ok((shard.state(), &mut ctx)));
                consume_budget().await;
            }
            shard.run_timers(&mut ctx);

            let deferred = ctx.deferred;
            writer.wait_durable().await?;
            deferred.send();
        }
    }

    fn context<'b>(&self, log: &'b mut PartitionWriter) -> ContextOf<'b, T>
    where
        'a: 'b,
    {
        let settings = &self.core.settings;
        Context {
            now: self.core.now(),
            wall_ms: self.core.wall_ms(),
            expiry_ms: self.core.expiry_ms(),
            settings: T::settings(settings),
            record_bytes_max: settings.budget.batch_bytes_max() - RECORD_SLACK_BYTES,
            usage: self.usage,
            log,
            deferred: DeferredReplies::default(),
        }
    }

    async fn load(&mut self) -> Result<T::Replay, LogError> {
        let (core, partition) = (self.core.clone(), self.partition);
        let load = async {
            loop {
                match log::replay(&core, partition).await {
                    Err(LogError::Api(ApiError::Log(Error::Io(cause)))) => {
                        tracing::warn!("cannot load {}: {cause}; trying again", T::TOPIC);
                        sleep(RELOAD_BACKOFF).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        tokio::select! {
            biased;
            outcome = load => outcome,
            () = self.reject_calls(|| CoordinatorError::Loading) => Err(ApiError::Stopping.into()),
        }
    }

    async fn reject_calls(&mut self, error: impl Fn() -> CoordinatorError) {
        while let Some(call) = self.calls.recv().await {
            call(Err(error()));
        }
    }
}
