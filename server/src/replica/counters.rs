//! What a core counts for itself, with no lock and no atomic. A scrape copies the counts out.

use std::collections::BTreeMap;
use std::time::Duration;

use flushline_records::TopicId;
use rustc_hash::FxHashMap;

use crate::metrics::StageHistograms;

#[derive(Clone, Default)]
pub(crate) struct CoreCounters {
    /// By response and error code.
    pub(crate) errors: BTreeMap<(&'static str, i16), u64>,
    /// Sent on this core's connections, whichever core read them.
    pub(crate) bytes_out: FxHashMap<TopicId, u64>,
    /// The produce requests of this core's connections, whichever core stored their batches.
    pub(crate) produce_stages: StageHistograms,
    /// The same requests, for each topic that took a batch of theirs.
    pub(super) produces: FxHashMap<TopicId, TopicProduces>,
    pub(super) committed_records: u64,
    /// The total duration of the commit rounds.
    pub(super) disk_wait: Duration,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TopicProduces {
    pub(super) requests: u64,
    /// Their total time in the broker.
    pub(super) time: Duration,
}

impl CoreCounters {
    /// Counts a request that took `time`. `topics` has the topic of each batch, and a request has
    /// the batches of one topic together.
    pub(crate) fn count_produce(&mut self, topics: impl Iterator<Item = TopicId>, time: Duration) {
        let mut previous = None;
        for topic in topics {
            if previous.replace(topic) != Some(topic) {
                let produces = self.produces.entry(topic).or_default();
                produces.requests += 1;
                produces.time += time;
            }
        }
    }
}
