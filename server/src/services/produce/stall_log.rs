//! Logs a produce request that has stalled, with the stage that took the time and its likely cause.
//!
//! A core logs each cause at most once in [`INTERVAL`], so a lasting cause hides no other.

use std::cell::Cell;
use std::time::Duration;

use super::timeline::Breakdown;
use crate::cluster::metadata::Metadata;
use crate::metrics::Stage;

/// A request that takes longer than this has stalled.
pub(super) const STALL_TIME: Duration = Duration::from_millis(25);
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Cause {
    BusyCore,
    LateRound,
    Validation,
    Write,
    SlowDisk,
    FullWindow,
    SlowFollower,
    Reply,
}

impl Cause {
    const COUNT: usize = Self::Reply as usize + 1;

    fn of(stage: Stage, request: &Breakdown) -> Self {
        match stage {
            Stage::Queue if request.core_wait * 2 > request.stages[stage as usize] => {
                Self::BusyCore
            }
            Stage::Queue => Self::LateRound,
            Stage::Validation => Self::Validation,
            Stage::Write => Self::Write,
            Stage::Sync if request.was_held_back => Self::FullWindow,
            Stage::Sync => Self::SlowDisk,
            Stage::Replication => Self::SlowFollower,
            Stage::Reply => Self::Reply,
        }
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::BusyCore => {
                "the partition's core was busy, or did not get its CPU; look at \
                 flushline_core_cpu_seconds_total, and for a CPU quota or other busy processes"
            }
            Self::LateRound => {
                "earlier commit rounds were slow, or the journal had no room; look at \
                 flushline_sync_duration_seconds and flushline_journal_backlog_ratio"
            }
            Self::Validation => {
                "large or compressed batches on a busy core, or a wait for a transaction's \
                 coordinator; look at flushline_core_cpu_seconds_total, and whether the topic's \
                 compression.type differs from the producer's"
            }
            Self::Write => {
                "the filesystem was slow to open or create a segment, or the core did not get its \
                 CPU; look at the topic's segment.bytes, and for other users of the disk or the CPU"
            }
            Self::SlowDisk => {
                "the disk was slow to write and sync a commit round; look at \
                 flushline_commit_bytes for large rounds, then for other users of the disk, a \
                 throttled volume, or errors in dmesg"
            }
            Self::FullWindow => {
                "the topic's flush window was at its bound, so the request waited for a sync; \
                 compare flushline_sync_duration_seconds and the topic's rate with its flush.ms \
                 and flush.messages"
            }
            Self::SlowFollower => {
                "a follower in the ISR was slow to fetch or to sync, or has stopped; look at the \
                 followers' logs and flushline_sync_duration_seconds, and at the network to them"
            }
            Self::Reply => {
                "the answer waited behind an earlier request of its connection, for a client that \
                 reads slowly, or for a busy core; look at the client, and at \
                 flushline_core_cpu_seconds_total"
            }
        }
    }
}

/// The rate limit of one cause.
#[derive(Default)]
struct Limit {
    next_line_at: Cell<Duration>,
    /// The stalls since the last line.
    unlogged: Cell<u64>,
}

#[derive(Default)]
pub(super) struct StallLog([Limit; Cause::COUNT]);

impl StallLog {
    pub(super) fn note(&self, request: &Breakdown, now: Duration, metadata: &Metadata) {
        let time_in = |stage: Stage| request.stages[stage as usize];
        let longest = Stage::ALL.into_iter().max_by_key(|&stage| time_in(stage));
        let longest = longest.expect("there are stages");
        let cause = Cause::of(longest, request);
        let limit = &self.0[cause as usize];
        if now < limit.next_line_at.get() {
            limit.unlogged.update(|unlogged| unlogged + 1);
            return;
        }
        limit.next_line_at.set(now + INTERVAL);

        let partition = request.last_partition.and_then(|id| {
            let topic = metadata.topic_by_id(id.topic())?;
            Some(format!(" to {}-{}", topic.name.escape_debug(), id.index()))
        });
        let millis = |time: Duration| time.as_secs_f64() * 1000.0;
        let stages = Stage::ALL.map(|it| format!("{} {:.1}", it.name(), millis(time_in(it))));
        let others = match limit.unlogged.take() {
            0 => String::new(),
            count => format!(". {count} more stalled like this since this core last said so"),
        };
        tracing::warn!(
            "a produce request{} stalled for {:.1} ms, longest in the {} stage ({}). Likely cause: \
             {}{others}",
            partition.unwrap_or_default(),
            millis(request.total),
            longest.name(),
            stages.join(", "),
            cause.explanation(),
        );
    }
}
