//! Which logs the store's periodic work and its reports are about, so that neither has to search
//! all logs. The table brings the tally up to date from the logs that were touched since.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Log;
use super::ids::LogId;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// The sum of `producers`.
    pub(crate) producer_count: usize,
    /// How many producers each log knows, if it knows any.
    pub(crate) producers: FxHashMap<LogId, usize>,
    pub(crate) offline: FxHashSet<LogId>,
    pub(crate) damaged: FxHashSet<LogId>,
    /// The logs whose transactions are in doubt.
    pub(crate) in_doubt: FxHashSet<LogId>,
    /// The logs that have a reader or a partial block, which they lose when they fall idle.
    pub(crate) warm: FxHashSet<LogId>,
}

impl Tally {
    /// Takes a log as it is now. `None` says that it is gone.
    pub(super) fn record(&mut self, id: LogId, log: Option<&Log>) {
        let count = log.map_or(0, Log::producer_count);
        let before = match count {
            0 => self.producers.remove(&id),
            _ => self.producers.insert(id, count),
        };
        self.producer_count = self.producer_count + count - before.unwrap_or(0);

        let follow = |set: &mut FxHashSet<LogId>, belongs: fn(&Log) -> bool| {
            if log.is_some_and(belongs) {
                set.insert(id);
            } else {
                set.remove(&id);
            }
        };
        follow(&mut self.offline, Log::is_offline);
        follow(&mut self.damaged, Log::is_damaged);
        follow(&mut self.in_doubt, |log| log.state.transactions.are_in_doubt());
        follow(&mut self.warm, |log| log.cursors.has_reader() || log.partial_block.is_some());
    }
}
