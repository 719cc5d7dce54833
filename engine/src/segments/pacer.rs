//! Keeps reads of old records from delaying commits.
//!
//! A commit waits behind whatever the disk has in its queue, and a read that runs flat out takes the
//! core too. So while there are commits, reads go to the disk in steps, two at a time. While one
//! round follows another, each step first waits for as long as a round takes. A step is at least as
//! large as a round, so a consumer that has fallen behind still gains on the producers.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::disk::align_up;
use crate::env::Env;

/// Reads are paced for this long after a commit.
const PACED_FOR: Duration = Duration::from_millis(100);
pub(crate) const STEPS_AT_ONCE: usize = 2;
const WAIT_MAX: Duration = Duration::from_millis(20);
/// A step makes up for its wait at this rate, so that a slow sync does not mean slow reads.
const STEP_BYTES_PER_SECOND: f64 = 128e6;

#[derive(Clone, Copy)]
struct Round {
    ended_at: Duration,
    duration: Duration,
    bytes: u64,
}

pub(crate) struct ReadPacer {
    /// The latest round with records.
    last_round: Cell<Option<Round>>,
    turns: Semaphore,
}

impl ReadPacer {
    pub(super) fn new() -> Self {
        Self { last_round: Cell::new(None), turns: Semaphore::new(STEPS_AT_ONCE) }
    }

    pub(crate) fn note_round(&self, ended_at: Duration, duration: Duration, bytes: u64) {
        self.last_round.set(Some(Round { ended_at, duration: duration.min(WAIT_MAX), bytes }));
    }

    /// About how many bytes a step may read. `None` if there are no commits to delay.
    pub(crate) fn step_bytes(&self, env: &Env) -> Option<u64> {
        let round = self.last_round.get().filter(|it| env.clock.now() < it.ended_at + PACED_FOR)?;
        let timed_bytes = (round.duration.as_secs_f64() * STEP_BYTES_PER_SECOND) as u64;
        Some(align_up(round.bytes.max(timed_bytes).max(env.config.write_bytes_max as u64 / 16)))
    }

    /// Hold this during one step. Without a size for steps, nothing waits.
    pub(crate) async fn turn(
        &self,
        env: &Env,
        step_bytes: Option<u64>,
    ) -> Option<SemaphorePermit<'_>> {
        step_bytes?;
        let turn = self.turns.acquire().await.ok();
        if let Some(Round { ended_at, duration, .. }) = self.last_round.get()
            && env.clock.now() < ended_at + 2 * duration
        {
            env.sleep(duration).await;
        }
        turn
    }
}
