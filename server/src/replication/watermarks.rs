//! Keeps the high watermarks in the data directory.
//!
//! With them, a replica that restarts serves what was committed without waiting for others,
//! notices that its log has become shorter, and refuses to cut off what was committed.

use std::sync::Arc;
use std::time::Duration;

use crate::controller::{RunRecord, Watermarks};
use crate::cores::{Core, Mailboxes};

const SAVE_INTERVAL: Duration = Duration::from_secs(5);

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
        }
        let metadata = core.metadata();
        if core.broker_epoch(&metadata).is_none() || !metadata.has_peers() {
            continue;
        }
        let Some(by_core) = cores.ask_all(Core::watermarks).await else { continue };
        let watermarks: Watermarks = by_core.into_iter().flatten().collect();
        let record = RunRecord { runs: [core.run].into(), watermarks: Arc::new(watermarks) };
        // After a failure the file only lags further, until the next turn.
        if saved.as_ref() != Some(&record) && record.save(&core.store).await.is_ok() {
            saved = Some(record);
        }
    }
}
