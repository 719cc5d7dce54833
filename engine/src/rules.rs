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

    /// A move's copy is synced before any extent changes.
    ///
    /// 1. The mover writes a log's bytes to its segment's file, and does not sync them.
    /// 2. A checkpoint says that they are there, and their journal file is recycled.
    /// 3. The power fails. The checkpoint names bytes that no file has.
    MoveSync,

    /// The mover leaves bytes that it could not read where they are.
    ///
    /// 1. A cable is loose for a moment, and each read of a journal file fails.
    /// 2. The mover writes filler in the place of those bytes, and the file is recycled.
    /// 3. The disk works again, and the only good copy is gone.
    MoveOnlyWhatWasRead,

    /// A shared file is removed or recycled only after a checkpoint that does not need it.
    ///
    /// 1. The mover vacates journal file 7, which changes extents only in memory.
    /// 2. File 7 is recycled as file 9, and takes new rounds.
    /// 3. The broker crashes. The last checkpoint's extents lie in file 7.
    FreeAfterCheckpoint,

    /// A read is repeated if one of its shared files was vacated meanwhile.
    ///
    /// 1. A consumer's read of journal file 7 is held up in the disk's queue.
    /// 2. File 7 is vacated, freed and recycled.
    /// 3. The read gets bytes of a later round, and reports damage where there is none.
    ReadAgainAfterMove,

    /// A checkpoint has every log as it was at one point of the journal.
    ///
    /// 1. A checkpoint begins after round 4, and encodes a few logs at a time.
    /// 2. Round 5 appends to a log that is encoded only afterwards.
    /// 3. The broker crashes. Replay finds that round 5 does not continue the log.
    OneInstant,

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

    /// The mover and a direct write never write to one segment's file at the same time.
    ///
    /// 1. Both have written, and neither has synced yet.
    /// 2. The mover's sync fails, and the drive drops all that the file had in its cache.
    /// 3. The direct write's sync has nothing left to do, and succeeds. Its batch is acknowledged.
    OneWriter,

    /// An open segment's file gets only whole blocks, so no block is written twice.
    ///
    /// 1. Batch A is acknowledged, and ends in the middle of block 3.
    /// 2. The mover writes block 3 with padding, and the journal file that held A is recycled.
    /// 3. Batch B follows A, so block 3 is written again.
    /// 4. The power fails during that write, and garbles the block. No copy of A is left.
    WholeBlocks,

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
    /// 1. Round 9 is written. `kill -9` comes before the sync.
    /// 2. The next start reads round 9, and takes a checkpoint whose extents lie in it.
    /// 3. The power fails. Round 9 was never durable, and consumers have seen its records.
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
    /// 1. The mover creates a segment's file, writes it and syncs it. The journal file is recycled.
    /// 2. The power fails before the filesystem has written the directory entry.
    /// 3. The file's blocks were durable, but no name leads to them.
    DirectorySync,

    /// Writes are admitted only while the space for a checkpoint is held in reserve.
    ///
    /// 1. The journal holds acknowledged records, and another process takes every free byte.
    /// 2. The broker restarts. Recovery ends with a checkpoint, so the store cannot open, and the
    ///    deletion that would free space cannot be made.
    Reserve,

    /// Appends never take the part of the reserve that freeing space needs.
    ///
    /// 1. Megabytes of batches are staged, and another process takes every free byte.
    /// 2. The reserve is spent on journal files for them.
    /// 3. No checkpoint fits, and the store is stuck as it is without [`Self::Reserve`].
    DebtWithinReserve,

    /// A batch is copied to the tail only once its log's creation is durable.
    ///
    /// 1. A log is created, and its first batch is copied and acknowledged before the next round.
    /// 2. The process dies. The next start has the copy, and no log with that id.
    TailAfterCreation,

    /// An entry of the tail is overwritten only once its batches are durable.
    ///
    /// 1. The disk is slow, and new entries go once round the ring.
    /// 2. The process dies. The oldest acknowledged batches are in neither the journal nor the tail.
    TailKeepsLiveEntries,

    /// A log is truncated only after its copies in the tail are retired, and the tail is synced.
    ///
    /// 1. Offsets 5 to 9 are copied to the tail, and the kernel writes that to the disk.
    /// 2. They become durable, and the log is then truncated to offset 5.
    /// 3. The power fails. The stale tail continues the log at 5, with a deposed leader's records.
    TailBeforeTruncation,

    /// A tail counts as whole only if the page cache has had it since it was written.
    ///
    /// 1. The kernel writes the tail to the disk. Later batches are copied and acknowledged.
    /// 2. The power fails, and the tail ends, with no sign of damage, before those batches.
    /// 3. The node says that it has lost nothing, and wins an election over one that has them.
    TailOfOneBoot,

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
