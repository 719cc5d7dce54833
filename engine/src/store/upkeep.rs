//! A store's background loops, from its start to its last checkpoint.

use std::time::Duration;

use futures::FutureExt;

use super::{Core, Phase, State};
use crate::commit::checkpoint::{self, Ending};
use crate::commit::{self, reserve};
use crate::disk::File;
use crate::{Error, cleanup};

const TICK: Duration = Duration::from_millis(100);

/// A quiet core seals its last round after this long, so that damage to it would be noticed.
const SEAL_AFTER: Duration = Duration::from_millis(50);

/// A quiet core gives back its buffers and files after this long.
const REST_AFTER: Duration = Duration::from_secs(5);

pub(super) async fn run(core: &Core, journal: &File) -> Result<(), Error> {
    let commit = async {
        commit::run(core, journal).await;
        let state = &mut *core.state.borrow_mut();
        if state.phase == Phase::Closing {
            state.phase = Phase::Drained;
        }
        core.wake.checkpoint.notify_one();
    };
    let durability = async { futures::join!(commit, checkpoint::run(core)) };
    futures::select_biased! {
        _ = durability.fuse() => {}
        _ = tick(core).fuse() => {}
        _ = cleanup::collect_garbage(core).fuse() => {}
    }
    core.state.borrow().check_online()?;
    checkpoint::take_now(core, ending)
        .await
        .map_err(|error| Error::Io(error.to_string().into()))?;
    match core.state.borrow().logs.values().all(|log| log.staged.is_empty()) {
        true => Ok(()),
        false => {
            Err(Error::Io("the journal had no room for the last appends, which are lost".into()))
        }
    }
}

fn ending(state: &State) -> Ending {
    let whole = state.logs.values().all(|log| !log.is_offline() && log.staged.is_empty());
    if whole { Ending::Clean } else { Ending::Lossy }
}

async fn tick(core: &Core) {
    let mut rested_at = core.clock.now();
    loop {
        core.clock.sleep_until(core.clock.now() + TICK).await;
        reserve::review(core).await;
        let now = core.clock.now();
        let state = &mut *core.state.borrow_mut();
        let quiet = now.saturating_sub(state.committed_at);
        if state.unsealed && quiet >= SEAL_AFTER {
            state.seal_wanted = true;
            core.wake.commit.notify_one();
        }
        if now - rested_at >= REST_AFTER {
            rested_at = now;
            core.open_files.borrow_mut().close_idle();
            core.cache.borrow_mut().drop_unused_since(now.saturating_sub(REST_AFTER));
            state.logs.values_mut().for_each(|log| log.cursors.age());
            if quiet >= REST_AFTER && state.journal.used() > 0 {
                state.checkpoints.wanted = true;
                core.wake.commit.notify_one();
            }
        }
    }
}
