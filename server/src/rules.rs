//! The rules that keep a cluster's acknowledged records safe, by name.
//!
//! The code that enforces a rule asks [`Rule::holds`]. Outside tests the answer is a constant yes.
//! The simulation drops each rule in turn, to prove that it would notice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub(crate) enum Rule {
    /// The high watermark waits for every follower in the in-sync set.
    AllInSyncHold,
    /// The high watermark stands still while the in-sync set is below its minimum, or a replica
    /// that has left the set is still relied on.
    FrozenWatermark,
    /// A follower joins the in-sync set only with every committed record.
    JoinCaughtUp,
    /// A follower cuts off what its leader does not have, by leader epoch.
    MatchByEpoch,
    /// A replica that left the in-sync set while others went on committing is never elected.
    ElectComplete,
    /// After a crash, a replica leads only once its log has been compared with others.
    CompareAfterCrash,
    /// A leader that committed alone, and lacks what it once shared, waits for the other replicas.
    SharedRecords,
    /// A data directory that is not the one which the node's last run left is not trusted.
    LastRun,
    /// A log that is missing, or that a repair has cut, is not trusted.
    LogIsWhole,
    /// A reassignment deletes a copy only once every target replica is in sync.
    TargetInSync,
    /// DeleteRecords succeeds only once no replica that could be elected has the records.
    DeleteEverywhere,
    /// Only the leader applies retention.
    LeaderDeletes,
    /// A jump of the wall clock is not believed at once.
    SteadyClock,
    /// Nothing expires by a time that no other broker has reached.
    PeerClocks,
    /// Compaction stops at what every assigned replica has on its disk.
    CompactBelowAll,
    /// A replica that has missed a compaction copies the whole log again.
    RecopyCompacted,
    /// A broker whose disk is stalled or full gives up what it leads.
    SoundDiskLeads,
    /// A call that changes anything catches up with the quorum before it checks permission.
    CatchUpFirst,
}

#[cfg(test)]
thread_local! {
    /// A simulated cluster runs on one thread.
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
