//! Runs a [`TransactionCoordinator`] on the runtime. It spawns a task for each marker once the
//! decision is durable. Unloading the shard aborts those tasks, and the next leader sends the
//! markers again.

use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use flushline_records::PartitionId;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::coordinator::{Context, PendingMarker, RETRY_BACKOFF, TransactionCoordinator};
use super::record::TransactionReplay;
use super::{MarkerChannel, TransactionError};
use crate::config::{Settings, TRANSACTIONS_TOPIC, TransactionSettings};
use crate::coordinator::runtime::CoordinatorShard;

pub(super) struct TransactionShard {
    coordinator: TransactionCoordinator,
    marker_channel: Rc<MarkerChannel>,
    deliveries: JoinSet<PendingMarker>,
    /// Markers that every partition has, whose transactions are yet to be stored as complete.
    delivered: Vec<PendingMarker>,
}

impl CoordinatorShard for TransactionShard {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    type State = TransactionCoordinator;
    type Replay = TransactionReplay;
    type Error = TransactionError;
    type Settings = TransactionSettings;
    type Usage = AtomicUsize;
    type Dependencies = Rc<MarkerChannel>;

    fn settings(all: &Settings) -> TransactionSettings {
        all.transactions
    }

    fn load(
        replay: TransactionReplay,
        marker_channel: Rc<MarkerChannel>,
        _: PartitionId,
        ctx: &mut Context,
    ) -> Self {
        let coordinator = TransactionCoordinator::restore(replay, ctx);
        Self { coordinator, marker_channel, deliveries: JoinSet::new(), delivered: Vec::new() }
    }

    fn state(&mut self) -> &mut TransactionCoordinator {
        &mut self.coordinator
    }

    async fn wakeup(&mut self) {
        let (next_timeout, now) =
            (self.coordinator.next_timeout(), self.marker_channel.core().now());
        tokio::select! {
            biased;
            Some(delivered) = self.deliveries.join_next() => self.delivered.extend(delivered),
            () = sleep(next_timeout.map_or(Duration::MAX, |at| at.saturating_sub(now))) => {}
        }
    }

    fn run_timers(&mut self, ctx: &mut Context) {
        self.delivered.extend(std::iter::from_fn(|| self.deliveries.try_join_next()).flatten());
        for pending in self.delivered.drain(..) {
            if self.coordinator.complete(&pending, ctx).is_err() {
                self.deliveries.spawn_local(async {
                    sleep(RETRY_BACKOFF).await;
                    pending
                });
            }
        }
        self.coordinator.handle_timeouts(ctx);
    }

    fn on_durable(&mut self) {
        for pending in self.coordinator.take_pending_markers() {
            let marker_channel = self.marker_channel.clone();
            self.deliveries.spawn_local(async move {
                marker_channel.deliver(pending.marker, pending.partitions.clone()).await;
                pending
            });
        }
    }

    fn unload(self, usage: &AtomicUsize) {
        self.coordinator.unload(usage);
    }
}
