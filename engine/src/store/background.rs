//! A store's background loops, from its start to its last checkpoint.

use std::time::Duration;

use futures::FutureExt;

use crate::checkpoint::Ending;
use crate::error::Error;
use crate::log::{LogTable, Phase};
use crate::parts::Parts;

const TICK: Duration = Duration::from_millis(100);

/// A quiet store writes an empty round after this long. That proves the round before it durable, so
/// recovery would report damage to that round instead of cutting it off.
const SEAL_AFTER: Duration = Duration::from_millis(50);

/// This often, unused files are closed and unused cache entries dropped.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

/// A round is checkpointed within this time. Until then, damage to it takes the core offline.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(600);
/// A quiet store takes a checkpoint sooner if that is this small, or smaller than the rounds.
const SMALL_CHECKPOINT_BYTES: u64 = 64 << 10;

pub(super) async fn run(parts: &Parts) -> Result<(), Error> {
    let Parts { env, logs, preparer, committer, checkpointer, mover, garbage_collector, .. } =
        parts;
    logs.check_online()?;
    let commit = async {
        committer.run(|| checkpointer.begin_if_due()).await;
        logs.advance(&Phase::Closing, Phase::Drained);
        env.wake.checkpointer.notify_one();
    };
    let durability = async { futures::join!(commit, checkpointer.run()) };
    futures::select_biased! {
        _ = durability.fuse() => {}
        _ = tick(parts).fuse() => {}
        _ = preparer.run().fuse() => {}
        _ = mover.run().fuse() => {}
        _ = garbage_collector.run().fuse() => {}
    }
    logs.check_online()?;
    let last_checkpoint = checkpointer.take_now(|| ending(logs)).await;
    last_checkpoint.map_err(|error| Error::Io(error.to_string().into()))?;
    if logs.all().values().any(|log| !log.staged.is_empty()) {
        return Err(Error::Io(
            "the journal had no room for the last appends, which are not synced".into(),
        ));
    }
    if parts.tail.is_empty() {
        // If this fails, the next start finds only copies of durable batches.
        let _ = parts.tail.clear().await;
    }
    Ok(())
}

fn ending(logs: &LogTable) -> Ending {
    let is_whole = logs.all().values().all(|log| !log.is_offline() && log.staged.is_empty());
    if is_whole { Ending::Clean } else { Ending::Lossy }
}

async fn tick(parts: &Parts) {
    let Parts { env, logs, catalog, journal, schedule, segments, space, queue, .. } = parts;
    let (mut idle_tick_at, mut trimmed_at) = (env.clock.now(), env.clock.now());
    loop {
        env.sleep(TICK).await;
        space.top_up_reserve().await;
        space.review(queue.staged_bytes());
        catalog.note_stale_files();
        catalog.trim_free(match space.is_full() {
            true => 2 * env.config.file_bytes_min(),
            false => (logs.stored_bytes() / 20).max(env.config.journal_bytes * 3 / 4),
        });
        parts.tail.retire();
        logs.announce();
        env.wake.mover.notify_one();
        if journal.missing_spare().is_some() {
            env.wake.preparer.notify_one();
        }
        let now = env.clock.now();
        let quiet = now.saturating_sub(queue.committed_at());
        if quiet >= SEAL_AFTER {
            queue.request_seal();
        }
        if journal.is_link_due() {
            env.wake.committer.notify_one();
        }
        if !schedule.is_running() && is_checkpoint_worthwhile(parts, quiet) {
            schedule.request();
        }
        if now - trimmed_at >= env.config.erase_within / 60 {
            trimmed_at = now;
            parts.tail.trim();
        }
        if now - idle_tick_at >= IDLE_INTERVAL {
            idle_tick_at = now;
            segments.close_idle();
            segments.cache().drop_unused_since(now.saturating_sub(IDLE_INTERVAL));
            let warm = Vec::from_iter(logs.tally().warm.iter().copied());
            logs.update_each(warm, |log| {
                log.cursors.age();
                log.partial_block.take_if(|_| quiet >= IDLE_INTERVAL);
            });
        }
    }
}

/// Whether a checkpoint is worth its size, though the journal does not ask for one.
fn is_checkpoint_worthwhile(parts: &Parts, quiet: Duration) -> bool {
    let Parts { env, catalog, journal, schedule, space, .. } = parts;
    let (vacated, cost) = (catalog.vacated(), space.checkpoint_bytes());
    let freed: u64 = vacated.iter().map(|(_, file)| file.len).sum();
    let is_cheap = cost <= (journal.used() + freed).max(SMALL_CHECKPOINT_BYTES);
    let is_late = env.clock.now() >= schedule.completed_at() + CHECKPOINT_INTERVAL;
    let has_work = journal.used() > 0 || !vacated.is_empty();
    freed >= cost * if space.is_full() { 1 } else { 8 }
        || vacated.iter().any(|(_, file)| catalog.is_due_for_erasure(file))
        || (has_work && (is_late || (is_cheap && quiet >= IDLE_INTERVAL)))
}
