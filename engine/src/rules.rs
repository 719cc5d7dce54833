//! The rules that keep acknowledged records safe, by name.
//!
//! The code that enforces a rule asks [`Rules::keep`]. Outside tests the answer is a constant yes;
//! the simulation drops each rule in turn to prove that it would notice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub(crate) enum Rule {
    /// A round is synced before anything in it counts as durable.
    JournalSync,
    /// Segments are synced before the journal space that covered them is reused.
    SegmentSync,
    /// Each start salts the journal's checksums afresh, so that old rounds never pass as new.
    Salt,
    /// Only the journal and the checkpoint say where a log ends, never a file's length.
    RecordedEnd,
    /// A checkpoint and a direct run never write to one log at the same time.
    OneWriter,
    /// A block with acknowledged bytes is rewritten only while the journal holds a copy of them.
    BlockCopy,
    /// Replay applies truncations and new log starts in their place among the appends.
    TypedEntries,
    /// A log that is created again has a new id.
    Incarnation,
    /// Recovery syncs what it reads: after `kill -9` that may be only in the drive's cache.
    RecoverySync,
    /// The manifest names new journals only once they and their checkpoints are durable.
    ManifestLast,
    /// A later round proves that an earlier one was durable, which tells damage from a torn tail.
    DurableMark,
    /// Creating, renaming or removing a file includes syncing its directory.
    DirectorySync,
    /// Writes are admitted only while space for the next checkpoint is held in reserve.
    Reserve,
    /// The journal takes no more than the reserve lets a checkpoint write, new files included.
    DebtWithinReserve,
    /// A checkpoint carries an offline log's unwritten bytes, so that the journal can move on.
    SetAside,
    /// A mend takes only records that leader epochs prove to be the same.
    SameHistory,
    /// A damaged segment is replaced only by one that has all its records.
    WholeReplacement,
    /// In a log with other replicas, no reader passes over a hole that a repair has left.
    HoleStopsReaders,
    /// A hole is given up only when every other replica has answered that it lacks the records.
    EveryReplicaHeard,
    /// A mend leaves out the records that this log's compaction has ruled out.
    LessCompactedSource,
    /// Before a mend takes a gap from a source, it drops the older values that the source has dropped.
    MoreCompactedSource,
    /// A repair rebuilds the transaction markers that it takes out.
    MarkersSurviveRepair,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    #[cfg(test)]
    pub(crate) dropped: Option<Rule>,
}

impl Rules {
    #[cfg(not(test))]
    pub(crate) const fn keep(self, _: Rule) -> bool {
        true
    }

    #[cfg(test)]
    pub(crate) fn keep(self, rule: Rule) -> bool {
        self.dropped != Some(rule)
    }
}
