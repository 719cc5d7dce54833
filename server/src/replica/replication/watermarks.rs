//! Keeps the high watermarks and the time in the data directory.
//!
//! With the watermarks, a replica that restarts serves what was committed without waiting for others,
//! notices that its log has become shorter, and refuses to cut off what was committed.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::controller::{RunRecord, Watermarks};
use crate::replica::manager::{Core, Mailboxes};

const SAVE_INTERVAL: Duration = Duration::from_secs(5);
const HOUR: Duration = Duration::from_secs(3600);

/// Lasts until `closing`, and saves once more then.
pub(crate) async fn keep_saved(core: &Core, cores: &Mailboxes, closing: impl Future<Output = ()>) {
    let mut closing = std::pin::pin!(closing);
    let (mut saved, mut is_closing) = (None, false);
    while !is_closing {
        let due = async {
            let _ = core.snapshots().wait_for(|metadata| metadata.has_peers()).await;
            core.sleep(SAVE_INTERVAL).await;
        };
        tokio::select! {
            biased;
            () = &mut closing => is_closing = true,
            () = due => {}
            () = core.sleep(HOUR) => {}
        }
        let metadata = core.metadata();
        if core.broker_epoch(&metadata).is_none() || is_closing && !metadata.has_peers() {
            continue;
        }
        let Some(by_core) = cores.ask_all(Core::watermarks).await else { continue };
        let watermarks: Watermarks = by_core.into_iter().flatten().collect();
        // In whole hours, so that an idle node seldom writes.
        let hour_ms = HOUR.as_millis() as i64;
        let time_ms = Some(core.expiry_ms() / hour_ms * hour_ms).filter(|&ms| ms > 0);
        let record =
            RunRecord { runs: [core.run].into(), watermarks: Arc::new(watermarks), time_ms };
        // After a failure the file only lags further, until the next turn.
        if saved.as_ref() != Some(&record) && record.save(&core.store).await.is_ok() {
            saved = Some(record);
        }
    }
}
