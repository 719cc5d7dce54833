//! Compares this node's clock with other brokers' once a second, and publishes the bounds that
//! `wall_clock` derives. While peers should answer and none ever has, nothing expires.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::messages::{Call, Reply};
use super::state::Controller;
use super::wall_clock::{LONG_STOP_MS, TOLERANCE_MS};
use crate::cluster::metadata::{Broker, NodeId};
use crate::config::ListenerRole;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_WAIT_MAX: Duration = Duration::from_millis(500);
const PEERS_ASKED_MAX: usize = 4;
const FIRST_TRIES_MAX: usize = 8;

impl Controller {
    pub(super) async fn monitor_clock(&self) {
        self.clock_tracker.borrow_mut().observe(self.clock.raw.now(), self.clock.raw.wall_ms());
        loop {
            sleep(CHECK_INTERVAL).await;
            self.compare_clocks().await;
        }
    }

    /// The time that this node reports to its peers.
    pub(super) fn trusted_time_ms(&self) -> i64 {
        let (clock, trusted_ms) = (&self.clock.raw, self.clock_tracker.borrow().trusted_ms);
        trusted_ms.map_or(clock.wall_ms(), |offset_ms| clock.now().as_millis() as i64 + offset_ms)
    }

    /// The time that the next run is to check its start against.
    pub(super) fn time_to_record_ms(&self) -> i64 {
        let (now, time_ms) = (self.clock.raw.now(), self.trusted_time_ms());
        let offset_ms = time_ms - now.as_millis() as i64;
        let Some(held_ms) = self.clock_tracker.borrow().held_ms(now, offset_ms) else {
            return time_ms;
        };
        if !self.metadata().has_peers() {
            tracing::info!(
                "by this machine's clock the last run was {} day(s) ago; in case that is wrong, \
                 what has expired since is kept for another hour",
                (offset_ms - held_ms) / LONG_STOP_MS
            );
        }
        held_ms + now.as_millis() as i64
    }

    /// Runs before this node registers. It gives up after a few tries, because all nodes may have
    /// new addresses.
    pub(super) async fn check_clock(&self) {
        for _ in 0..FIRST_TRIES_MAX {
            if self.compare_clocks().await {
                return;
            }
        }
    }

    /// Returns false if a broker should have answered by now, and none has.
    async fn compare_clocks(&self) -> bool {
        let (metadata, clock) = (self.metadata(), &self.clock.raw);
        let mut others: Vec<_> = metadata.brokers().iter().collect();
        others.retain(|(node, it)| *node != self.settings.node_id && it.registration.level >= 2);
        others.sort_by_key(|(_, broker)| broker.is_fenced());
        let ask = async |address: &str| match self
            .call(ListenerRole::Broker, address, &Call::Time, ANSWER_WAIT_MAX)
            .await
        {
            Ok(Reply::Time(ms)) => Some(ms.max(0) - clock.now().as_millis() as i64),
            _ => None,
        };
        let asked = others.iter().take(PEERS_ASKED_MAX);
        let mut answers: FuturesUnordered<_> =
            asked.map(|(_, broker)| ask(&broker.registration.peer_address)).collect();
        let mut peers_ms = Vec::new();
        while let Some(answer) = answers.next().await {
            peers_ms.extend(answer);
            // One broker that agrees is enough, so a silent broker does not delay a start.
            let own_ms = self.trusted_time_ms() - clock.now().as_millis() as i64;
            if answer.is_some_and(|ms| ms.abs_diff(own_ms) <= TOLERANCE_MS as u64) {
                break;
            }
        }

        let mut clock_tracker = self.clock_tracker.borrow_mut();
        if !peers_ms.is_empty() || others.is_empty() {
            clock_tracker.peers_ms = peers_ms;
        }
        let (floor_ms, ceiling_ms) = clock_tracker.observe(clock.now(), clock.wall_ms());
        let should_answer = |&(node, broker): &(NodeId, &Broker)| {
            !broker.is_fenced() || self.settings.cluster.voters.contains_key(&node)
        };
        let is_unconfirmed = clock_tracker.peers_ms.is_empty() && others.iter().any(should_answer);
        let ceiling_ms = if is_unconfirmed { i64::MIN } else { ceiling_ms };
        self.clock.bounds.floor_ms.store(floor_ms, Relaxed);
        self.clock.bounds.ceiling_ms.store(ceiling_ms, Relaxed);
        !is_unconfirmed
    }
}
