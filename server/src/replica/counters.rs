//! What a core counts for itself, with no lock and no atomic. A scrape copies the counts out.

use std::collections::BTreeMap;
use std::time::Duration;

use flushline_records::TopicId;
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
pub(crate) struct CoreCounters {
    /// By response and error code.
    pub(crate) errors: BTreeMap<(&'static str, i16), u64>,
    /// Sent on this core's connections, whichever core read them.
    pub(crate) bytes_out: FxHashMap<TopicId, u64>,
    pub(super) committed_records: u64,
    /// The total duration of the commit rounds.
    pub(super) disk_wait: Duration,
}
