//! The groups that `--only` chooses from. The runs of one group are interleaved, so a row and its
//! baseline are always in the same group.

use super::rows::{ROWS, Row};
use super::trials::Run;

/// In the order in which they run. Neighbours share a Kafka where its settings allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(super) enum Group {
    Bulk,
    Keyed,
    Connections,
    Small,
    KafkaTools,
    FanOut,
    WideFanOut,
    Tail,
    Retention,
    Backlog,
    ConsumerGroups,
    KafkaHalfLoad,
    Replication,
    Idle,
    Tls,
    Http,
    Failover,
    HalfLoad,
    ColdRead,
    Sustained,
    CatchUp,
    Threads,
    Scaling,
    ManyPartitions,
    IdlePartitions,
    IdleTopics,
    IdleCluster,
    SlowUploads,
    NodeCatchUp,
    SharedCpu,
    Restart,
    Compaction,
    Peers,
    Previous,
}

impl Group {
    pub(super) fn name(self) -> String {
        let value = clap::ValueEnum::to_possible_value(&self);
        value.expect("no group is hidden").get_name().to_owned()
    }

    pub(super) fn rows(self) -> impl Iterator<Item = &'static Row> {
        ROWS.iter().filter(move |row| row.group == self)
    }

    /// What one repeat runs, in turn.
    pub(super) fn runs(self) -> Vec<Run> {
        let mut runs = Vec::new();
        for run in self.rows().flat_map(Row::runs) {
            if !runs.contains(&run) {
                runs.push(run);
            }
        }
        runs
    }

    /// The settings that both brokers get, beyond their defaults.
    pub(super) fn broker_settings(self) -> &'static [&'static str] {
        const NO_DELAY: &str = "group.initial.rebalance.delay.ms=0";
        if self.has_fixed_rate() {
            &[NO_DELAY, "log.retention.check.interval.ms=500"]
        } else {
            &[NO_DELAY]
        }
    }

    /// Whether the group measures latency at a given rate, and not the highest rate.
    pub(super) fn has_fixed_rate(self) -> bool {
        matches!(
            self,
            Self::Tail
                | Self::Retention
                | Self::Backlog
                | Self::ConsumerGroups
                | Self::KafkaHalfLoad
                | Self::HalfLoad
        )
    }
}
