//! The rules that keep a cluster's acknowledged records safe, by name.
//!
//! The code that enforces a rule asks [`Rule::holds`]. Outside tests the answer is a constant yes.
//! The simulation drops each rule in turn, to prove that it would notice.
//!
//! Each rule comes with a failure that it prevents. A, B and C are one partition's replicas, and A
//! is the leader at first.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub(crate) enum Rule {
    /// The high watermark waits for every follower in the ISR.
    ///
    /// Without it: A acknowledges offset 10 once B has it. A dies. C is in the ISR, and is elected
    /// without offset 10.
    AllInSyncHold,
    /// The high watermark stands still while the ISR is below its minimum, or the metadata still
    /// relies on a replica that has left the ISR.
    ///
    /// Without it: B leaves the ISR at offset 10, and stays eligible. A commits up to 20, and dies.
    /// B is elected, and offsets 10 to 19 are lost.
    FrozenWatermark,
    /// A follower joins the ISR only with every committed record.
    ///
    /// Without it: C joins at offset 5 while the high watermark is 10. A dies, C is elected, and
    /// offsets 5 to 9 are lost.
    JoinCaughtUp,
    /// A follower truncates what its leader does not have, by leader epoch (KIP-101).
    ///
    /// Without it: A appends x at offset 10, and dies. B is elected, and commits y at offset 10. A
    /// returns and fetches from 11, so it keeps x where the others have y.
    MatchByEpoch,
    /// A replica that left the ISR while others went on committing is never elected, unless the
    /// election is unclean.
    ///
    /// Without it: C leaves at offset 10. A and B commit up to 20, and stop. C returns first and is
    /// elected, and offsets 10 to 19 are lost.
    ElectComplete,
    /// After a crash, a replica leads only once its log has been compared with others.
    ///
    /// Without it: all three stop at offset 20. A's disk is rolled back to a snapshot from offset
    /// 10, which looks like a crash. A returns first and is elected, and offsets 10 to 19 are lost.
    CompareAfterCrash,
    /// A leader that committed alone, and lacks records from before that, waits for the other
    /// replicas.
    ///
    /// Without it: B leaves at offset 20, and A goes on alone. A is rolled back to offset 10. As
    /// the only replica that is relied on, A is elected again, though B still has offsets 10 to 19.
    SharedRecords,
    /// A data directory that is not the one which the node's last incarnation left is not trusted.
    ///
    /// Without it: A's directory is copied after a clean stop at offset 10. A runs on to 20, stops,
    /// and starts from the copy. The stop looks clean, so A is elected without offsets 10 to 19.
    LastRun,
    /// A log that is missing, that a repair has cut, or that ends before its saved high watermark
    /// is not trusted.
    ///
    /// Without it: all three stop at offset 20, and `flushline repair` cuts A's log back to 10. A
    /// starts first and is elected, though B and C have offsets 10 to 19.
    LogIsWhole,
    /// A reassignment deletes a copy only once every target replica is in the ISR.
    ///
    /// Without it: a partition shrinks to A and B while B is far behind, and C deletes its copy.
    /// A's disk fails, and the records that B lacked are lost.
    TargetInSync,
    /// DeleteRecords succeeds only once no replica that could be elected has the records.
    ///
    /// Without it: A deletes up to offset 10, answers, and dies before B has fetched again. B is
    /// elected, and the deleted records are back.
    DeleteEverywhere,
    /// Only the leader applies retention.
    ///
    /// Without it: the clocks of B and C are a week ahead, so both delete records that A keeps. B
    /// is elected, and those records are gone before their time.
    LeaderDeletes,
    /// A jump of the wall clock is not believed at once.
    ///
    /// Without it: a bad time server puts the brokers' clocks a year ahead for a minute. Retention
    /// runs in that minute, and deletes every record.
    SteadyClock,
    /// Nothing expires by a time that no other broker has reached.
    ///
    /// Without it: A starts with its clock a year ahead, so it sees no jump. It leads, and
    /// retention deletes every record, on the followers too.
    PeerClocks,
    /// Compaction stops at what every assigned replica has on its disk.
    ///
    /// Without it: C has key k, and goes down. A appends a tombstone for k, and later compacts the
    /// tombstone away. C returns, never sees the tombstone, and keeps k.
    CompactBelowAll,
    /// A replica that has missed a compaction copies the whole log again.
    ///
    /// Without it: C is restored from a backup that has key k. The tombstone for k has been
    /// compacted away since. C fetches only what comes after its backup, and keeps k.
    RecopyCompacted,
    /// A broker whose disk is stalled or full gives up what it leads.
    ///
    /// Without it: A's disk stalls while its heartbeats go on. A stays the leader, and every
    /// produce times out although B and C are sound.
    SoundDiskLeads,
    /// A call that changes anything catches up with the quorum before it checks permission.
    ///
    /// Without it: an admin's ACL is revoked through B. A has yet to hear of that, and lets the
    /// admin delete a topic.
    CatchUpFirst,
}

#[cfg(test)]
thread_local! {
    /// The rules that a test has dropped. A simulated cluster runs on one thread.
    pub(crate) static DROPPED: std::cell::Cell<[Option<Rule>; 2]> = const { std::cell::Cell::new([None; 2]) };
}

impl Rule {
    #[cfg(not(test))]
    pub(crate) const fn holds(self) -> bool {
        true
    }

    #[cfg(test)]
    pub(crate) fn holds(self) -> bool {
        !DROPPED.get().contains(&Some(self))
    }
}
