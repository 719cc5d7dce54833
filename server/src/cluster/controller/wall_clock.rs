//! Keeps a wrong wall clock from deleting anything.
//!
//! Time is kept as an offset from the monotonic clock. The trusted offset follows the wall clock's
//! drift, but not its jumps: a jump is believed once the other brokers side with it, or once it has
//! lasted an hour. Nothing expires by a time later than the trusted one, or than every other
//! broker's. Nothing is stamped with a time earlier than the trusted one, or than every other
//! broker's. A broker that has no others checks its start against the time of its last run.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_engine::Clock;
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::Controller;
use super::calls::{Call, Reply};
use crate::cluster::metadata::{Broker, NodeId};
use crate::config::ListenerRole;
use crate::rules::Rule;

/// Clocks that differ by no more than this agree.
const TOLERANCE_MS: i64 = 5000;
/// How long a jump must last before it is believed.
const JUMP_HOLD: Duration = Duration::from_secs(3600);
/// A start that seems to come later than this after the last run may have a wrong clock.
const LONG_STOP_MS: i64 = 86_400_000;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_WAIT_MAX: Duration = Duration::from_millis(500);
const PEERS_ASKED_MAX: usize = 4;
const FIRST_TRIES_MAX: usize = 8;

/// The offsets between which the wall clock is believed. All cores share them.
pub(crate) struct ClockBounds {
    floor_ms: AtomicI64,
    ceiling_ms: AtomicI64,
}

impl Default for ClockBounds {
    /// Nothing expires until the first look at the clocks.
    fn default() -> Self {
        Self { floor_ms: i64::MIN.into(), ceiling_ms: i64::MIN.into() }
    }
}

/// A clock that gives the trusted time while its wall time is out of bounds.
pub(crate) struct GuardedClock {
    pub(crate) raw: Rc<dyn Clock>,
    pub(crate) bounds: Arc<ClockBounds>,
}

impl GuardedClock {
    fn at_offset(&self, offset_ms: &AtomicI64) -> i64 {
        (self.raw.now().as_millis() as i64).saturating_add(offset_ms.load(Relaxed))
    }
}

impl Clock for GuardedClock {
    fn now(&self) -> Duration {
        self.raw.now()
    }

    fn wall_ms(&self) -> i64 {
        let (wall_ms, floor_ms) = (self.raw.wall_ms(), self.at_offset(&self.bounds.floor_ms));
        if wall_ms < floor_ms { floor_ms + TOLERANCE_MS } else { wall_ms }
    }

    fn expiry_ms(&self) -> i64 {
        let (wall_ms, ceiling_ms) = (self.raw.wall_ms(), self.at_offset(&self.bounds.ceiling_ms));
        if wall_ms > ceiling_ms { ceiling_ms.max(TOLERANCE_MS) - TOLERANCE_MS } else { wall_ms }
    }

    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()> {
        self.raw.sleep_until(at)
    }
}

/// This node's opinion of the time. Each number is an offset from its monotonic clock.
#[derive(Default)]
pub(super) struct Timekeeper {
    trusted_ms: Option<i64>,
    /// Since when the wall clock has been away from the trusted time.
    jumped_at: Option<Duration>,
    /// The trusted times of the brokers that last answered.
    peers_ms: Vec<i64>,
    /// The offset at which the last run's time would go on, and until when that counts.
    last_run: Option<(i64, Duration)>,
    /// Whether another broker has agreed with the trusted time in this run.
    is_confirmed: bool,
    is_doubted: bool,
}

impl Timekeeper {
    /// Takes in the wall time that the last run has recorded.
    pub(super) fn resume(&mut self, now: Duration, time_ms: Option<i64>) {
        self.last_run =
            time_ms.map(|ms| (ms.saturating_sub(now.as_millis() as i64), now + JUMP_HOLD));
    }

    /// The last run's offset, while nothing vouches for the much later `offset_ms`.
    fn held_ms(&self, now: Duration, offset_ms: i64) -> Option<i64> {
        let (last_ms, until) = self.last_run.filter(|_| self.peers_ms.is_empty())?;
        (now < until && offset_ms.saturating_sub(last_ms) > LONG_STOP_MS).then_some(last_ms)
    }

    /// Takes a reading of the wall clock, and gives the floor and the ceiling.
    fn observe(&mut self, now: Duration, wall_ms: i64) -> (i64, i64) {
        let offset_ms = wall_ms - now.as_millis() as i64;
        let agrees = |other_ms: &i64| other_ms.abs_diff(offset_ms) <= TOLERANCE_MS as u64;
        let was_held = self.trusted_ms.and_then(|it| self.held_ms(now, it));
        let is_corrected = was_held.is_some_and(|it| (it..=it + LONG_STOP_MS).contains(&offset_ms));
        let backs_trusted = |peer_ms: &i64| {
            self.trusted_ms.is_some_and(|it| it.abs_diff(*peer_ms) <= TOLERANCE_MS as u64)
        };
        if self.trusted_ms.is_none_or(|it| agrees(&it))
            || self.peers_ms.iter().any(agrees) && !self.peers_ms.iter().any(backs_trusted)
            || is_corrected
            || now >= *self.jumped_at.get_or_insert(now) + JUMP_HOLD
            || !Rule::SteadyClock.holds()
        {
            (self.trusted_ms, self.jumped_at) = (Some(offset_ms), None);
        }
        let trusted_ms = self.trusted_ms.unwrap_or(offset_ms);
        self.is_confirmed |=
            self.peers_ms.iter().any(|it| it.abs_diff(trusted_ms) <= TOLERANCE_MS as u64);
        let peers_ms = || self.peers_ms.iter().copied().filter(|_| Rule::PeerClocks.holds());
        // One broker's word counts only against a clock that no broker has ever agreed with.
        let outvoted = peers_ms().min().filter(|_| self.peers_ms.len() >= 2 || !self.is_confirmed);
        let floor_ms = outvoted.map_or(trusted_ms, |it| it.max(trusted_ms)) - TOLERANCE_MS;
        let ceiling_ms =
            peers_ms().max().map_or(trusted_ms, |it| it.min(trusted_ms)) + TOLERANCE_MS;

        let is_doubted = !(floor_ms..=ceiling_ms).contains(&offset_ms);
        match (std::mem::replace(&mut self.is_doubted, is_doubted), is_doubted) {
            (false, true) => tracing::warn!(
                "this machine's clock has jumped, or differs from the other brokers', by {} s; \
                 nothing expires early because of that; check its time service",
                offset_ms.abs_diff(if offset_ms < floor_ms { floor_ms } else { ceiling_ms }) / 1000
            ),
            (true, false) => tracing::info!("this machine's clock is believed again"),
            _ => {}
        }
        let held_ms = self.held_ms(now, trusted_ms);
        (floor_ms, held_ms.map_or(ceiling_ms, |it| it + TOLERANCE_MS))
    }
}

impl Controller {
    pub(super) async fn keep_time(&self) {
        self.timekeeper.borrow_mut().observe(self.clock.raw.now(), self.clock.raw.wall_ms());
        loop {
            sleep(LOOK_INTERVAL).await;
            self.compare_clocks().await;
        }
    }

    /// What this node tells others of the time.
    pub(super) fn trusted_time_ms(&self) -> i64 {
        let (clock, trusted_ms) = (&self.clock.raw, self.timekeeper.borrow().trusted_ms);
        trusted_ms.map_or(clock.wall_ms(), |offset_ms| clock.now().as_millis() as i64 + offset_ms)
    }

    /// The time that the next run is to check its start against.
    pub(super) fn time_to_record_ms(&self) -> i64 {
        let (now, time_ms) = (self.clock.raw.now(), self.trusted_time_ms());
        let offset_ms = time_ms - now.as_millis() as i64;
        let Some(held_ms) = self.timekeeper.borrow().held_ms(now, offset_ms) else {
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

    /// Before this node may lead. It gives up after a few tries: all nodes may have new addresses.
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
            // One broker that agrees settles it, so a silent one need not hold up a start.
            let own_ms = self.trusted_time_ms() - clock.now().as_millis() as i64;
            if answer.is_some_and(|ms| ms.abs_diff(own_ms) <= TOLERANCE_MS as u64) {
                break;
            }
        }

        let mut timekeeper = self.timekeeper.borrow_mut();
        if !peers_ms.is_empty() || others.is_empty() {
            timekeeper.peers_ms = peers_ms;
        }
        let (floor_ms, ceiling_ms) = timekeeper.observe(clock.now(), clock.wall_ms());
        let should_answer = |&(node, broker): &(NodeId, &Broker)| {
            !broker.is_fenced() || self.settings.cluster.voters.contains_key(&node)
        };
        let is_unconfirmed = timekeeper.peers_ms.is_empty() && others.iter().any(should_answer);
        let ceiling_ms = if is_unconfirmed { i64::MIN } else { ceiling_ms };
        self.clock.bounds.floor_ms.store(floor_ms, Relaxed);
        self.clock.bounds.ceiling_ms.store(ceiling_ms, Relaxed);
        !is_unconfirmed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: i64 = 86_400_000;

    /// The bounds in whole days, when the wall clock is `days` off at `seconds` after the start.
    fn look(timekeeper: &mut Timekeeper, seconds: u64, days: i64) -> (i64, i64) {
        let wall_ms = seconds as i64 * 1000 + days * DAY_MS;
        let (floor_ms, ceiling_ms) = timekeeper.observe(Duration::from_secs(seconds), wall_ms);
        ((floor_ms + TOLERANCE_MS) / DAY_MS, (ceiling_ms - TOLERANCE_MS) / DAY_MS)
    }

    #[test]
    fn jump_is_believed_only_once_it_has_lasted_an_hour() {
        let timekeeper = &mut Timekeeper::default();
        for (seconds, days) in [(0, 100), (1, 108), (3000, 100), (3001, 92), (6600, 92)] {
            assert_eq!(look(timekeeper, seconds, days), (100, 100));
        }
        assert_eq!(look(timekeeper, 6601, 92), (92, 92));
    }

    #[test]
    fn jump_is_not_believed_on_the_word_of_one_broker_against_another() {
        let timekeeper = &mut Timekeeper::default();
        look(timekeeper, 0, 100);
        timekeeper.peers_ms = vec![108 * DAY_MS, 100 * DAY_MS];
        assert_eq!(look(timekeeper, 1, 108), (100, 100));
    }

    #[test]
    fn start_long_after_the_last_run_expires_by_that_run_for_an_hour_or_until_corrected() {
        let resumed =
            || Timekeeper { last_run: Some((100 * DAY_MS, JUMP_HOLD)), ..Timekeeper::default() };
        let (lasting, corrected) = (&mut resumed(), &mut resumed());
        assert_eq!(look(lasting, 0, 108), (108, 100));
        assert_eq!(look(lasting, 3600, 108), (108, 108));
        assert_eq!(look(corrected, 0, 108), (108, 100));
        assert_eq!(look(corrected, 1, 101), (101, 101));
    }

    #[test]
    fn clock_that_was_wrong_from_the_start_is_outvoted_and_believed_once_it_agrees() {
        let peers_ms = vec![100 * DAY_MS; 2];
        let ahead = &mut Timekeeper { peers_ms: peers_ms.clone(), ..Timekeeper::default() };
        assert_eq!(look(ahead, 0, 108), (108, 100));
        assert_eq!(look(ahead, 1, 100), (100, 100));
        assert_eq!(look(&mut Timekeeper { peers_ms, ..Timekeeper::default() }, 0, 92), (100, 92));
    }
}
