//! Prepares segments for compaction, which reads only those that are closed.

use std::time::Duration;

use futures::FutureExt;

use super::Cleaner;
use super::policy::Compaction;
use crate::log::{Change, LogId};

/// A segment that takes longer to close, as on a full disk, is left to the next call.
const WAIT_MAX: Duration = Duration::from_secs(5);

impl Cleaner {
    /// Closes each open segment that is too old. One commit does that for all of a core's logs.
    pub(crate) async fn roll_segments(&self, logs: impl Iterator<Item = (LogId, Compaction)>) {
        let staged =
            Vec::from_iter(logs.filter_map(|(id, policy)| Some((id, self.roll(id, policy)?))));
        let committed = async {
            for (id, items) in staged {
                // A log that has failed is not compacted either.
                let _ = self.queue.sync_until(id, |log| log.committed >= items).await;
            }
        };
        futures::select_biased! {
            () = committed.fuse() => {}
            () = self.env.sleep(WAIT_MAX).fuse() => {}
        }
    }

    /// Stages the closing of the log's open segment if it is too old, as `CommitQueue::stage` does.
    fn roll(&self, id: LogId, policy: Compaction) -> Option<u64> {
        let stale = {
            let log = self.logs.live(id).ok().filter(|log| log.is_compactable())?;
            let opened_by_ms = self.env.clock.expiry_ms().saturating_sub(policy.open_ms_max(&log));
            log.state.open_segment().filter(|open| open.opened_ms <= opened_by_ms)?.id
        };
        self.queue.stage(id, Change::Close(stale)).ok()
    }
}
