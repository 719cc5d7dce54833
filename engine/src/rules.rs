//! The rules that keep acknowledged records safe, each with the crash that it prevents.
//!
//! The code that enforces a rule has a [`without_rule!`] line, which says what a careless engine
//! would do there and exists only in test builds. The simulation's `dropping_any_rule_is_caught`
//! drops each rule in turn, and fails unless some seed then shows the harm.
//!
//! To add a rule, give [`Rule`] a variant with its worked crash, and put a `without_rule!` line
//! where the rule is enforced. Search for a variant's name to find that place.

/// Lets the simulation break a rule at this point. Outside test builds it expands to nothing.
///
/// - `without_rule!(Rule => statement)` runs the statement, often an early `return`.
/// - `without_rule!(Rule => let name = value)` gives an existing variable another value.
macro_rules! without_rule {
    ($rule:ident => let $name:ident = $value:expr) => {
        #[cfg(test)]
        let $name = if $crate::rules::Rule::$rule.is_dropped() { $value } else { $name };
    };
    ($rule:ident => $action:expr) => {
        #[cfg(test)]
        if $crate::rules::Rule::$rule.is_dropped() {
            $action;
        }
    };
}
pub(crate) use without_rule;

/// The numbered steps under each rule show what would happen without it.
///
/// The disk is assumed to do this much harm: at a power cut, each unsynced write is kept, lost, or
/// garbled in any block that it touches. After `kill -9`, unsynced writes can still be read.
#[cfg(test)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub(crate) enum Rule {
    /// A round is synced before anything in it counts as durable.
    ///
    /// 1. The write of round 7 returns, with its bytes in the drive's cache.
    /// 2. The broker acknowledges the round's records.
    /// 3. The power fails, and replay ends at round 6.
    JournalSync,

    /// Segments are synced before the journal space that covered them is reused.
    ///
    /// 1. A checkpoint writes a log's journalled bytes to its segment, and does not sync them.
    /// 2. The checkpoint file is replaced, so replay now begins after those rounds.
    /// 3. The power fails. The checkpoint names bytes that the segment does not have.
    SegmentSync,

    /// Each start salts the journal's checksums afresh, so that old rounds never pass as new.
    ///
    /// ```text
    /// first start    | round 0 | round 1 | round 2 |
    /// second start   | round 0'| round 1 | round 2 |    crash after round 0'
    /// ```
    ///
    /// Sequence numbers begin at 0 with each start. Under one salt the old rounds 1 and 2 are still
    /// valid, and replay applies them on top of round 0'.
    Salt,

    /// Only the journal and the checkpoint say where a log ends, never a file's length.
    ///
    /// 1. A segment's data ends at byte 5,000. Its file is padded to 8,192, or allocated further.
    /// 2. A start takes the file's length for the end, and the next batch goes there.
    /// 3. A reader finds zeros between two batches, and reports damage.
    RecordedEnd,

    /// A checkpoint and a direct write never write to one segment at the same time.
    ///
    /// ```text
    /// block 3, by the checkpoint     | A  A  0  0 |
    /// block 3, by the direct write   | A  A  B  B |
    /// ```
    ///
    /// 1. Both writes are in flight, and the direct write lands first. Batch B is acknowledged.
    /// 2. The checkpoint's write lands, and puts its padding over B. The journal never had B.
    OneWriter,

    /// A block with acknowledged bytes is rewritten only while the journal holds a copy of them.
    ///
    /// 1. Batch A is acknowledged, and ends in the middle of block 3.
    /// 2. A checkpoint syncs block 3, and frees the round that held A.
    /// 3. Batch B follows A, so block 3 is written again.
    /// 4. The power fails during that write, and garbles the block. No copy of A is left.
    ///
    /// So a log's first append after each checkpoint repeats the partial block in its payload.
    BlockCopy,

    /// Replay applies truncations and new log starts in their place among the appends.
    ///
    /// 1. Round 4 appends offsets 0 to 9, and round 5 truncates the log to offset 5.
    /// 2. The broker crashes before the next checkpoint.
    /// 3. Replay applies only the append. Offsets 5 to 9, of a deposed leader, are back.
    ReplayInOrder,

    /// A log that is created again has a new id.
    ///
    /// 1. A partition's log is deleted, and the partition is created again with the same log id.
    /// 2. The new log takes records, while the old log's files and entries are still to be removed.
    /// 3. That removal goes by id, and takes the new log's records with it.
    Incarnation,

    /// Recovery syncs what it reads: after `kill -9`, that may be only in the drive's cache.
    ///
    /// 1. Round 9 is written, with the copy of a partial block. `kill -9` comes before the sync.
    /// 2. The next start reads round 9, relies on the copy, and rewrites the block in its segment.
    /// 3. The power fails. The block is garbled, and round 9 with the copy was never durable.
    RecoverySync,

    /// The manifest names new journals only once they and their checkpoints are durable.
    ///
    /// 1. `num.cores` has changed, and the start writes a manifest that names generation 2.
    /// 2. The power fails before the checkpoints of generation 2 are written.
    /// 3. The next start removes generation 1, which held the only list of the logs.
    ManifestLast,

    /// A later round proves that an earlier one was durable, which tells damage from a torn tail.
    ///
    /// ```text
    /// | round 4 | round 5, bad checksum |              torn: never acknowledged, so cut it
    /// | round 4 | round 5, bad checksum | round 6 |    damaged: round 6 followed its sync
    /// ```
    ///
    /// Treating the second journal like the first drops the acknowledged rounds 5 and 6 in silence.
    DurableMark,

    /// Creating, renaming or removing a file includes syncing its directory.
    ///
    /// 1. A checkpoint creates a segment's file, writes it, syncs it, and frees the journal.
    /// 2. The power fails before the filesystem has written the directory entry.
    /// 3. The file's blocks were durable, but no name leads to them.
    DirectorySync,

    /// Writes are admitted only while space for the next checkpoint is held in reserve.
    ///
    /// 1. The journal holds acknowledged records, and another process takes every free byte.
    /// 2. No checkpoint can write those records to their segments, so the journal cannot be freed.
    /// 3. The broker restarts. Recovery ends with a checkpoint, so the store cannot open, and the
    ///    deletion that would free space cannot be made.
    Reserve,

    /// The journal takes no more than the reserve lets a checkpoint write, new files included.
    ///
    /// 1. Thousands of new logs get one tiny record each, which takes little of the journal.
    /// 2. Another process takes every free byte.
    /// 3. The checkpoint needs a directory, a file and a block for each log. The reserve runs out,
    ///    and the store is stuck as it is without [`Self::Reserve`].
    DebtWithinReserve,

    /// A checkpoint carries an offline log's unwritten bytes, so that the journal can move on.
    ///
    /// 1. A write to a log's segment fails, and the log goes offline. Its last acknowledged records
    ///    are in the journal and in memory.
    /// 2. The next checkpoint passes over that log, and frees the journal for the others.
    /// 3. The broker restarts. The records are in neither the segment nor the journal.
    SetAside,

    /// A mend takes only records that leader epochs prove to be the same.
    ///
    /// ```text
    /// offset        8   9   10   11
    /// this log      e1  e1  e3   e3     damaged at offset 10
    /// the source    e1  e1  e2   e2     a deposed leader, not truncated yet
    /// ```
    ///
    /// The source's offset 10 is valid, and is another record. Copying it changes this log's
    /// history.
    SameHistory,

    /// A damaged segment is replaced only by one that has all its records.
    ///
    /// 1. Offset 10 is damaged here, and no other replica can supply it now.
    /// 2. The mend writes the segment again without offset 10, and deletes the old file.
    /// 3. Consumers pass over offset 10 with no error, and the damaged bytes are gone for good.
    WholeReplacement,

    /// In a log with other replicas, no reader passes over a hole that a repair has left.
    ///
    /// 1. A repair takes the damaged offsets 10 to 19 out. Another replica still has them.
    /// 2. A consumer reads offset 9 and then offset 20, as in a compacted log, and commits.
    /// 3. A mend brings offsets 10 to 19 back, but that consumer never sees them.
    HoleStopsReaders,

    /// A hole is given up only when every other replica has answered that it lacks the records.
    ///
    /// 1. Replica B answers that it lacks the hole's records. Replica C has them, but is down.
    /// 2. The mend takes C's silence for a no, and marks the hole as given up.
    /// 3. Readers pass over acknowledged records that still exist, and no mend asks for them again.
    EveryReplicaHeard,

    /// A mend leaves out the records that this log's compaction has ruled out.
    ///
    /// ```text
    /// offset        3      7
    /// the source    k=v    k=null
    /// this log      -      -         compaction has dropped both; the range of offset 3 is damaged
    /// ```
    ///
    /// Copying the source's offset 3 brings the deleted key back, with no tombstone after it.
    LessCompactedSource,

    /// Before a mend takes a gap from a source, it drops the older values that the source has
    /// dropped.
    ///
    /// ```text
    /// offset        3      7
    /// the source    -      -         compaction has dropped both
    /// this log      k=v    k=null    damaged at offset 7
    /// ```
    ///
    /// Filling offset 7 from the source loses the tombstone and keeps the value: the key is back.
    MoreCompactedSource,

    /// A repair rebuilds the transaction markers that it takes out.
    ///
    /// ```text
    /// offset    5         6                   7         8
    /// batch     record    ABORT (damaged)     record    COMMIT
    /// ```
    ///
    /// A follower that copies this log without offset 6 takes the COMMIT for the end of both
    /// transactions, and serves the aborted record.
    MarkersSurviveRepair,
}

#[cfg(test)]
thread_local! {
    /// A simulation runs on one thread, so tests on other threads keep every rule.
    static DROPPED: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub(crate) fn set_dropped(rule: Option<Rule>) {
    DROPPED.set(rule);
}

#[cfg(test)]
impl Rule {
    pub(crate) fn is_dropped(self) -> bool {
        DROPPED.get() == Some(self)
    }
}
