//! A store's background loops, from its start to its last checkpoint.

use std::time::Duration;

use futures::FutureExt;

use crate::checkpoint::Ending;
use crate::disk::File;
use crate::error::Error;
use crate::log::{LogTable, Phase};
use crate::parts::Parts;

const TICK: Duration = Duration::from_millis(100);

/// A quiet store writes an empty round after this long. That proves the round before it durable, so
/// recovery would report damage to that round instead of cutting it off.
const SEAL_AFTER: Duration = Duration::from_millis(50);

/// This often, unused files are closed and unused cache entries dropped. A store that has been
/// quiet for this long also takes a checkpoint, which frees the segments' tails.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn run(parts: &Parts, journal_file: &File) -> Result<(), Error> {
    let Parts { env, logs, committer, checkpointer, garbage_collector, .. } = parts;
    let commit = async {
        committer.run(journal_file, || checkpointer.begin_if_due()).await;
        logs.advance(&Phase::Closing, Phase::Drained);
        env.wake.checkpointer.notify_one();
    };
    let durability = async { futures::join!(commit, checkpointer.run()) };
    futures::select_biased! {
        _ = durability.fuse() => {}
        _ = tick(parts).fuse() => {}
        _ = garbage_collector.run().fuse() => {}
    }
    logs.check_online()?;
    let last_checkpoint = checkpointer.take_now(|| ending(logs)).await;
    last_checkpoint.map_err(|error| Error::Io(error.to_string().into()))?;
    if logs.all().values().any(|log| !log.staged.is_empty()) {
        return Err(Error::Io(
            "the journal had no room for the last appends, which are lost".into(),
        ));
    }
    Ok(())
}

fn ending(logs: &LogTable) -> Ending {
    let is_whole = logs.all().values().all(|log| !log.is_offline() && log.staged.is_empty());
    if is_whole { Ending::Clean } else { Ending::Lossy }
}

async fn tick(parts: &Parts) {
    let Parts { env, logs, journal, schedule, segments, space, queue, .. } = parts;
    let mut idle_tick_at = env.clock.now();
    loop {
        env.sleep(TICK).await;
        space.top_up_reserve().await;
        space.review(queue.staged_debt());
        let now = env.clock.now();
        let quiet = now.saturating_sub(queue.committed_at());
        if quiet >= SEAL_AFTER {
            queue.request_seal();
        }
        if now - idle_tick_at >= IDLE_INTERVAL {
            idle_tick_at = now;
            segments.close_idle();
            segments.cache().drop_unused_since(now.saturating_sub(IDLE_INTERVAL));
            logs.update_all(|log| log.cursors.age());
            if quiet >= IDLE_INTERVAL && journal.used() > 0 {
                schedule.request();
            }
        }
    }
}
