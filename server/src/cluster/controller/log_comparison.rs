//! Decides, from the ends of the replicas' logs, who leads a partition whose ISR is empty and whose
//! ELR has no running replica.
//!
//! The log with the highest epoch and offset has every committed record that any of the other logs
//! has. So the only question is whether enough replicas have answered that one of them is complete.
//! A broker that has crashed looks just like one whose disk was rolled back to a snapshot, so its
//! own log is no proof by itself.

use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::cluster::metadata::{BrokerEpoch, Brokers, Committed, NodeId, Partition};

/// One replica's answer. It travels as postcard: never reorder the fields.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LogEnd {
    pub(crate) partition: PartitionId,
    pub(crate) broker_epoch: BrokerEpoch,
    /// The leader epoch of the log's last record.
    pub(crate) last_epoch: Option<LeaderEpoch>,
    pub(crate) end: Offset,
    /// This incarnation's recovery has truncated a torn tail, or a repair came before it.
    pub(crate) may_be_cut: bool,
    /// The log start offset. Only `Reply::LogRanges` carries it, because feature level 1 has no
    /// field for it.
    #[serde(skip)]
    pub(crate) start: Offset,
}

impl LogEnd {
    fn reaches(&self, committed: &Committed) -> bool {
        self.end >= committed.end
            && self.last_epoch.is_none_or(|it| Some(it) >= committed.last_epoch)
    }
}

/// What the fullest log is known to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Every committed record.
    Complete,
    /// Every committed record, unless what each replica took for a torn tail was really damage.
    Torn,
    /// Everything that any replica still has. Records in a flush window, or that a repair or a
    /// restore removed, may be lost.
    BestRemaining,
    /// A replica that did not answer may have more.
    Unclean,
}

pub(super) struct Comparison<'a> {
    pub(super) partition: &'a Partition,
    pub(super) brokers: &'a Brokers,
}

impl Comparison<'_> {
    /// Whether asking the running replicas could elect a leader without an operator.
    pub(super) fn may_elect_cleanly(&self) -> bool {
        let is_running = |node| self.brokers.is_active(node);
        let crashed = self.partition.crashed_elr.iter().filter(|&&node| is_running(node)).count();
        crashed >= 2 && !self.partition.may_lack_window
            || crashed >= 1 && self.partition.committed.is_some()
            || self.includes_every_contender(is_running, false)
    }

    /// The winner among the replicas for which `log_of` has an answer.
    pub(super) fn decide<'l>(
        &self,
        log_of: impl Fn(NodeId) -> Option<&'l LogEnd>,
    ) -> Option<(NodeId, &'l LogEnd, Verdict)> {
        let partition = self.partition;
        let crashed_logs: Vec<_> =
            partition.crashed_elr.iter().filter_map(|&node| log_of(node)).collect();
        let is_proven = partition
            .committed
            .as_ref()
            .is_some_and(|it| crashed_logs.iter().any(|log| log.reaches(it)));
        let is_rolled_back = partition
            .last_replicated
            .as_ref()
            .is_some_and(|it| !crashed_logs.iter().any(|log| log.reaches(it)));
        let has_uncut_log =
            !partition.may_lack_window && crashed_logs.iter().any(|log| !log.may_be_cut);
        let has_all = self.includes_every_contender(|node| log_of(node).is_some(), is_rolled_back);
        let verdict = if is_proven || has_uncut_log && crashed_logs.len() >= 2 {
            Verdict::Complete
        } else if !has_all {
            Verdict::Unclean
        } else if partition.may_lack_window
            || crashed_logs.is_empty()
            || is_rolled_back
            || partition.committed.is_some()
        {
            Verdict::BestRemaining
        } else if has_uncut_log {
            Verdict::Complete
        } else {
            Verdict::Torn
        };

        // Among equal logs, prefer the one that has missed no deletion, then the most trusted, then
        // the first in the replica list. The sort puts the best last.
        let mut logs: Vec<_> =
            partition.replicas.iter().rev().filter_map(|&it| Some((it, log_of(it)?))).collect();
        if matches!(verdict, Verdict::Complete | Verdict::Torn) {
            // A replica that has missed a deletion had left the ISR by then, so any longer tail of
            // its log was never committed. As the leader, it would serve the deleted records again.
            let start = crashed_logs.iter().map(|log| log.start).max();
            logs.retain(|(node, log)| {
                partition.crashed_elr.contains(node) || Some(log.start) >= start
            });
        }
        logs.sort_by_key(|(node, log)| {
            (log.start, partition.crashed_elr.contains(node), !log.may_be_cut)
        });
        fullest(logs.into_iter()).map(|(node, log)| (node, log, verdict))
    }

    /// Whether no replica outside `among` can have a committed record that those inside lack.
    fn includes_every_contender(
        &self,
        among: impl Fn(NodeId) -> bool,
        is_rolled_back: bool,
    ) -> bool {
        let Partition { replicas, crashed_elr, last_known_elr, .. } = self.partition;
        // If every last member of the ISR has lost records, a replica that left earlier may have
        // the most.
        let may_have_most = |node: NodeId| {
            self.brokers.level() >= 2
                && (crashed_elr.is_empty() || is_rolled_back)
                && self.brokers.get(node).is_some()
        };
        !(crashed_elr.is_empty() && last_known_elr.is_empty())
            && replicas
                .iter()
                .all(|&node| among(node) || !self.partition.relies_on(node) && !may_have_most(node))
    }
}

/// The fullest log, and the last among equals. A log without records has no epoch. Everything
/// before its end was committed and deleted, so it wins only if the best of the others ends
/// earlier.
fn fullest<'a>(logs: impl Iterator<Item = (NodeId, &'a LogEnd)>) -> Option<(NodeId, &'a LogEnd)> {
    let (empty, filled): (Vec<_>, Vec<_>) = logs.partition(|(_, log)| log.last_epoch.is_none());
    let best = filled.into_iter().max_by_key(|(_, log)| (log.last_epoch, log.end));
    empty.into_iter().chain(best).max_by_key(|(_, log)| log.end)
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;

    use super::*;
    use crate::cluster::metadata::Metadata;

    fn log(epoch: Option<i32>, end: i64) -> LogEnd {
        LogEnd {
            partition: PartitionId::new(TopicId::new(uuid::Uuid::nil()), 0),
            broker_epoch: BrokerEpoch::default(),
            last_epoch: epoch.map(LeaderEpoch::new),
            end: Offset::new(end),
            may_be_cut: false,
            start: Offset::default(),
        }
    }

    fn whole(end: i64) -> Option<LogEnd> {
        Some(log(Some(0), end))
    }

    fn torn(end: i64) -> Option<LogEnd> {
        Some(LogEnd { may_be_cut: true, ..log(Some(0), end) })
    }

    /// The position of the winner among logs that have these last epochs and ends.
    fn winner<const N: usize>(logs: [(Option<i32>, i64); N]) -> NodeId {
        let logs = logs.map(|(epoch, end)| log(epoch, end));
        fullest((0..).zip(&logs)).unwrap().0
    }

    fn leaderless(elr: &[NodeId], crashed_elr: &[NodeId], last_known_elr: &[NodeId]) -> Partition {
        let mut partition = Partition::default();
        (partition.replicas, partition.elr) = (vec![1, 2, 3], elr.to_vec());
        (partition.crashed_elr, partition.last_known_elr) =
            (crashed_elr.to_vec(), last_known_elr.to_vec());
        partition
    }

    fn decide(partition: &Partition, logs: [Option<LogEnd>; 3]) -> (NodeId, Verdict) {
        let metadata = Metadata::of_brokers(3);
        let comparison = Comparison { partition, brokers: metadata.brokers() };
        let (node, _, verdict) = comparison.decide(|it| logs[it as usize - 1].as_ref()).unwrap();
        (node, verdict)
    }

    #[test]
    fn later_epoch_beats_a_longer_stale_tail_beside_an_empty_log_too() {
        assert_eq!(winner([(Some(0), 100), (Some(1), 80)]), 1);
        assert_eq!(winner([(Some(0), 100), (Some(1), 80), (None, 0)]), 1);
    }

    #[test]
    fn emptied_log_wins_only_if_it_ends_later_than_the_best() {
        assert_eq!(winner([(Some(0), 100), (Some(1), 80), (None, 90)]), 2);
        assert_eq!(winner([(Some(1), 80), (None, 80)]), 0);
        assert_eq!(winner([(None, 7), (None, 3)]), 0);
    }

    #[test]
    fn crashed_replica_needs_a_second_one_and_one_of_them_must_have_cut_nothing() {
        let both = leaderless(&[3], &[1, 2], &[]);
        assert_eq!(decide(&both, [torn(5), whole(9), None]), (2, Verdict::Complete));
        assert_eq!(decide(&both, [torn(9), torn(9), None]), (1, Verdict::Unclean));
        let alone = leaderless(&[3], &[1], &[]);
        assert_eq!(decide(&alone, [whole(9), whole(5), None]), (1, Verdict::Unclean));
    }

    #[test]
    fn replicas_that_may_have_lost_their_windows_wait_for_every_candidate() {
        let mut both = leaderless(&[3], &[1, 2], &[]);
        both.may_lack_window = true;
        assert_eq!(decide(&both, [whole(5), whole(9), None]), (2, Verdict::Unclean));
        assert_eq!(decide(&both, [whole(5), whole(9), whole(7)]), (2, Verdict::BestRemaining));
    }

    #[test]
    fn crashed_replica_that_reaches_the_recorded_end_needs_no_second_one() {
        let mut partition = leaderless(&[3], &[1], &[]);
        let (end, last_epoch) = (Offset::new(9), Some(LeaderEpoch::new(0)));
        partition.committed = Some(Box::new(Committed { high_watermark: end, end, last_epoch }));
        assert_eq!(decide(&partition, [torn(9), None, None]), (1, Verdict::Complete));
        assert_eq!(decide(&partition, [whole(8), None, None]), (1, Verdict::Unclean));
    }

    #[test]
    fn lone_leader_that_lacks_what_it_had_shared_waits_for_every_replica() {
        let mut partition = leaderless(&[], &[1], &[]);
        let (end, last_epoch) = (Offset::new(9), Some(LeaderEpoch::new(0)));
        partition.last_replicated =
            Some(Box::new(Committed { high_watermark: end, end, last_epoch }));
        assert_eq!(decide(&partition, [whole(9), None, None]), (1, Verdict::Complete));
        assert_eq!(decide(&partition, [whole(8), whole(2), None]), (1, Verdict::Unclean));
        assert_eq!(decide(&partition, [whole(8), whole(2), whole(9)]), (3, Verdict::BestRemaining));
    }

    #[test]
    fn of_equal_logs_the_one_that_missed_no_deletion_wins() {
        let shortened = || Some(LogEnd { start: Offset::new(3), ..log(Some(0), 9) });
        let both = leaderless(&[], &[1, 2], &[]);
        assert_eq!(decide(&both, [whole(9), shortened(), None]).0, 2);
        assert_eq!(decide(&leaderless(&[], &[], &[2]), [whole(9), shortened(), whole(9)]).0, 2);
    }

    #[test]
    fn deposed_leader_that_missed_a_deletion_loses_despite_its_longer_tail() {
        let shortened = Some(LogEnd { start: Offset::new(3), ..log(Some(0), 9) });
        let partition = leaderless(&[], &[3], &[2]);
        assert_eq!(decide(&partition, [whole(20), whole(0), shortened]), (3, Verdict::Complete));
    }

    #[test]
    fn last_member_that_has_lost_records_waits_for_every_replica() {
        let partition = leaderless(&[], &[], &[1]);
        assert_eq!(decide(&partition, [whole(2), whole(1), None]), (1, Verdict::Unclean));
        assert_eq!(decide(&partition, [whole(2), whole(1), whole(7)]), (3, Verdict::BestRemaining));
    }
}
