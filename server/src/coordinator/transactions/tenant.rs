//! One [`Coordinator`] at work: it sets off the errands of each turn once that is durable, and
//! calls them back when this node stops leading.

use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use flushline_records::PartitionId;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::coordinator::{Coordinator, Errand, RETRY_PAUSE, Turn};
use super::record::Stored;
use super::{MarkerChannel, TransactionError};
use crate::config::{Settings, TRANSACTIONS_TOPIC, TransactionSettings};
use crate::coordinator::runtime::Tenant;

pub(super) struct Served {
    coordinator: Coordinator,
    courier: Rc<MarkerChannel>,
    running: JoinSet<Errand>,
    done: Vec<Errand>,
}

impl Tenant for Served {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    type State = Coordinator;
    type Replay = Stored;
    type Error = TransactionError;
    type Settings = TransactionSettings;
    type Usage = AtomicUsize;
    type Tools = Rc<MarkerChannel>;

    fn settings(all: &Settings) -> TransactionSettings {
        all.transactions
    }

    fn load(stored: Stored, courier: Rc<MarkerChannel>, _: PartitionId, turn: &mut Turn) -> Self {
        let coordinator = Coordinator::restore(stored, turn);
        Self { coordinator, courier, running: JoinSet::new(), done: Vec::new() }
    }

    fn state(&mut self) -> &mut Coordinator {
        &mut self.coordinator
    }

    async fn alarm(&mut self) {
        let (alarm, now) = (self.coordinator.alarm(), self.courier.core().now());
        tokio::select! {
            biased;
            Some(done) = self.running.join_next() => self.done.extend(done),
            () = sleep(alarm.map_or(Duration::MAX, |alarm| alarm.saturating_sub(now))) => {}
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        self.done.extend(std::iter::from_fn(|| self.running.try_join_next()).flatten());
        for errand in self.done.drain(..) {
            if self.coordinator.marked(&errand, turn).is_err() {
                self.running.spawn_local(async {
                    sleep(RETRY_PAUSE).await;
                    errand
                });
            }
        }
        self.coordinator.ring(turn);
    }

    fn settled(&mut self) {
        for errand in self.coordinator.take_errands() {
            let courier = self.courier.clone();
            self.running.spawn_local(async move {
                courier.deliver(errand.marker, errand.partitions.clone()).await;
                errand
            });
        }
    }

    fn unload(self, usage: &AtomicUsize) {
        self.coordinator.unload(usage);
    }
}
