//! The small file in which one incarnation of a broker leaves what the next needs to check its disk
//! and its clock. Losing the file is safe: the next start then trusts its logs less.

use std::collections::BTreeMap;
use std::sync::Arc;

use flushline_engine::Store;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

/// The file that holds a [`RunRecord`].
const RUN_FILE: &str = "run";
const FORMAT_VERSION: u32 = 1;
const INCARNATIONS_MAX: usize = 16;

/// Each partition's high watermark, and the leader epoch in which it was known.
pub(crate) type Watermarks = BTreeMap<PartitionId, (LeaderEpoch, Offset)>;

/// Stored as postcard: never reorder the fields.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    /// The latest incarnations that have used the directory, oldest first. The registration of any
    /// of them may be the one that the quorum commits last.
    pub(crate) incarnation_ids: Vec<u64>,
    /// The high watermarks of the partitions that have other replicas. They may lag.
    pub(crate) watermarks: Arc<Watermarks>,
    /// The wall time that expiry went by. It may lag by an hour.
    pub(crate) time_ms: Option<i64>,
}

impl RunRecord {
    /// Returns an empty record if the file is missing or unreadable.
    pub(crate) async fn load(store: &Store) -> Self {
        let loaded = store.load(RUN_FILE, FORMAT_VERSION).await;
        let bytes = loaded.inspect_err(|error| tracing::warn!("{error}")).ok().flatten();
        bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
    }

    /// Adds an incarnation. The oldest makes room, unless it is the `registered` one.
    pub(crate) fn add_incarnation(&mut self, id: u64, registered: Option<u64>) {
        let ids = &mut self.incarnation_ids;
        if !ids.contains(&id) {
            ids.push(id);
        }
        if ids.len() > INCARNATIONS_MAX {
            ids.remove(usize::from(Some(ids[0]) == registered));
        }
    }

    pub(crate) async fn save(&self, store: &Store) -> Result<(), flushline_engine::Error> {
        let bytes = postcard::to_stdvec(self).expect("plain data always encodes into a vector");
        store.save(RUN_FILE, FORMAT_VERSION, bytes).await
    }
}

#[test]
fn starts_that_never_register_do_not_push_out_the_registered_incarnation() {
    let mut record = RunRecord::default();
    for id in 1..=100 {
        record.add_incarnation(id, Some(3));
    }
    assert_eq!(record.incarnation_ids, Vec::from_iter([3].into_iter().chain(86..=100)));
}
