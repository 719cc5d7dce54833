//! Saves the high watermarks and the time in the data directory, like Kafka's
//! `replication-offset-checkpoint`.
//!
//! A saved high watermark may lag, and is never past what is durable. With it, a replica that
//! restarts serves the committed records without waiting for other replicas, notices that its log
//! has become shorter, and refuses to truncate committed records.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::controller::{RunRecord, Watermarks};
use crate::replica::core::Core;
use crate::replica::router::Mailboxes;

const SAVE_INTERVAL: Duration = Duration::from_secs(5);
const HOUR: Duration = Duration::from_secs(3600);

/// Lasts until `closing`, and saves once more then.
pub(crate) async fn checkpoint_watermarks(
    core: &Core,
    mailboxes: &Mailboxes,
    closing: impl Future<Output = ()>,
) {
    let mut closing = std::pin::pin!(closing);
    let (mut saved, mut is_closing) = (None::<RunRecord>, false);
    let mut saved_by_core = Vec::new();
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
        if !core.replicas().is_registered(&metadata) || is_closing && !metadata.has_peers() {
            continue;
        }
        let Some(by_core) = mailboxes.ask_all(|core| core.replicas().durable_watermarks()).await
        else {
            continue;
        };
        // In whole hours, so that an idle node seldom writes.
        let hour_ms = HOUR.as_millis() as i64;
        let time_ms = Some(core.expiry_ms() / hour_ms * hour_ms).filter(|&ms| ms > 0);
        if by_core == saved_by_core && saved.as_ref().is_some_and(|it| it.time_ms == time_ms) {
            continue;
        }
        let watermarks: Watermarks = by_core.iter().flatten().map(|(&id, &it)| (id, it)).collect();
        let incarnation_ids = match &saved {
            Some(saved) => saved.incarnation_ids.clone(),
            None => RunRecord::load(&core.store).await.incarnation_ids,
        };
        let mut record = RunRecord { incarnation_ids, watermarks: Arc::new(watermarks), time_ms };
        record.add_incarnation(core.replicas().incarnation_id(), None);
        // After a failure the file only lags further, until the next save.
        if record.save(&core.store).await.is_ok() {
            (saved, saved_by_core) = (Some(record), by_core);
        }
    }
}
