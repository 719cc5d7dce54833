//! What a run is about: its topics, and the faults that it adds to crashes and a bad network.
//!
//! A theme keeps a rare schedule likely, and leaves an intact copy of each record that must
//! survive.

use std::time::Duration;

use strum::VariantArray;

use super::network::Network;

pub(super) struct TopicSpec {
    pub(super) topic: &'static str,
    pub(super) factor: i16,
    pub(super) settings: &'static [(&'static str, &'static str)],
    /// Under a flush window: how many nodes must lose power for a committed record to be lost.
    pub(super) crashes_to_lose: Option<usize>,
    /// No record expires sooner, if any does. A wrong clock is believed for up to 5 s.
    pub(super) kept_for: Option<Duration>,
}

impl TopicSpec {
    const fn new(
        topic: &'static str,
        factor: i16,
        settings: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self { topic, factor, settings, crashes_to_lose: None, kept_for: None }
    }

    fn has(&self, setting: &str) -> bool {
        self.settings.iter().any(|(name, _)| *name == setting)
    }

    pub(super) fn is_compacted(&self) -> bool {
        self.has("cleanup.policy")
    }

    pub(super) fn commits_alone(&self) -> bool {
        self.factor < 3 && !self.has("min.insync.replicas")
    }

    pub(super) fn needs_every_replica(&self) -> bool {
        self.has("min.insync.replicas")
    }

    pub(super) fn outlives_a_disk(&self) -> bool {
        !self.commits_alone() && self.crashes_to_lose.is_none()
    }
}

static DEFAULT: TopicSpec = TopicSpec::new("default", 3, &[]);
static ALL: TopicSpec = TopicSpec::new("all", 3, &[("min.insync.replicas", "3")]);
static PAIR: TopicSpec = TopicSpec::new("pair", 2, &[]);
static BOTH: TopicSpec = TopicSpec::new("both", 2, &[("min.insync.replicas", "2")]);
static WINDOW: TopicSpec =
    TopicSpec { crashes_to_lose: Some(2), ..TopicSpec::new("window", 3, &[("flush.ms", "400")]) };
static PAIR_WINDOW: TopicSpec = TopicSpec {
    crashes_to_lose: Some(1),
    ..TopicSpec::new("pair-window", 2, &[("flush.messages", "9")])
};
static STAMPED: TopicSpec = TopicSpec::new(
    "stamped",
    3,
    &[("message.timestamp.type", "LogAppendTime"), ("segment.ms", "500")],
);
static EXPIRING: TopicSpec = TopicSpec {
    kept_for: Some(Duration::from_secs(2)),
    ..TopicSpec::new("expiring", 3, &[("retention.ms", "7000"), ("segment.ms", "500")])
};
static COMPACTED: TopicSpec = TopicSpec::new(
    "compacted",
    3,
    &[
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "300"),
        ("delete.retention.ms", "300"),
    ],
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub(super) enum Theme {
    /// No other faults.
    Crashes,
    /// Wall clocks jump or are wrong from the start, and a node has the wrong retention.
    Clocks,
    /// A directory is put back from a copy of a stopped node, or from a snapshot of a running one.
    Restore,
    /// Bits flip in records, a different batch each time, and `repair` is run or not.
    BitRot,
    /// A bit flips in a journal, and `repair` is run.
    JournalDamage,
    /// Disks stall, fill and return errors.
    BadDisks,
    /// Partitions move and shrink while nodes are down.
    Reassignment,
    /// Records are deleted, by request, retention and compaction, while nodes are down.
    Deletion,
    /// An admin's rights are revoked behind a node's back.
    Permissions,
    /// The faults of several other themes.
    Mixed,
}

impl Theme {
    pub(super) fn of(seed: u64) -> Self {
        Self::VARIANTS[seed as usize % Self::VARIANTS.len()]
    }

    /// The first has the default settings.
    pub(super) fn specs(self, network: &Network) -> Vec<&'static TopicSpec> {
        let others: &[&TopicSpec] = match self {
            Self::Clocks => &[&STAMPED, &EXPIRING],
            Self::Restore => &[&COMPACTED, &COMPACTED, &ALL, &EXPIRING, &PAIR, &PAIR],
            Self::BitRot => &[&COMPACTED, &COMPACTED, &ALL, &EXPIRING],
            Self::JournalDamage => &[&PAIR, &PAIR, &PAIR, &BOTH, &COMPACTED],
            Self::Reassignment => &[&COMPACTED],
            Self::Deletion => &[&BOTH, &BOTH, &ALL, &EXPIRING, &COMPACTED, &COMPACTED],
            Self::Permissions => &[],
            Self::Crashes | Self::BadDisks | Self::Mixed => {
                &[&WINDOW, &WINDOW, &PAIR, &ALL, &PAIR_WINDOW, &BOTH, &COMPACTED, &EXPIRING]
            }
        };
        [&DEFAULT].into_iter().chain(others.get(network.pick(0..=others.len())).copied()).collect()
    }
}
