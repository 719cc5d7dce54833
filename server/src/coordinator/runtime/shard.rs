//! What the group and transaction coordinators implement to run on the runtime.

use flushline_records::PartitionId;

use super::context::{Context, CoordinatorError};
use super::log::Replay;
use crate::config::Settings;

/// The state of one partition of an internal topic, for one leader epoch: a state machine, and the
/// timers and background work that drive it between calls.
pub(crate) trait CoordinatorShard: Sized + 'static {
    const TOPIC: &str;

    /// The state machine, on which calls run.
    type State;
    type Replay: Replay;
    type Error: From<CoordinatorError> + Send;
    type Settings: Copy;
    /// Counters that the shards of all cores share, for node-wide limits.
    type Usage: Default + Send + Sync;
    /// The core's services that the shard needs for its timers and background work.
    type Dependencies: Clone;

    fn settings(all: &Settings) -> Self::Settings;

    fn load(
        replay: Self::Replay,
        dependencies: Self::Dependencies,
        partition: PartitionId,
        ctx: &mut ContextOf<Self>,
    ) -> Self;

    fn state(&mut self) -> &mut Self::State;

    /// Waits until [`Self::run_timers`] may have work to do. Must be cancel-safe.
    async fn wakeup(&mut self);

    /// Acts on due timers and finished background work. Runs after the calls of every iteration.
    fn run_timers(&mut self, ctx: &mut ContextOf<Self>);

    /// Runs after the load and after each iteration, when all of the shard's writes are durable.
    fn on_durable(&mut self) {}

    /// Subtracts the shard's share from `usage`.
    fn unload(self, usage: &Self::Usage);
}

pub(crate) type ContextOf<'a, T> =
    Context<'a, <T as CoordinatorShard>::Settings, <T as CoordinatorShard>::Usage>;
