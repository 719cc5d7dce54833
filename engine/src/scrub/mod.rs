//! Reads all of a core's stored bytes again and again, so that damage is found while other replicas
//! still have the records.
//!
//! A pass begins every half interval and is spread over that time, so no byte goes unchecked for
//! longer than the interval. Its progress is kept in a file, so it continues after a restart. While
//! the store is committing, the scrubber takes only a small share of the time, even if it falls
//! behind.

mod check;
mod pass;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use check::LogChecker;
use flushline_records::Offset;

use crate::commit::CommitQueue;
use crate::documents::Documents;
use crate::env::Env;
use crate::error::Error;
use crate::journal::CheckpointSchedule;
use crate::log::{LogId, LogTable};
use crate::read::Reader;
use crate::space::Space;

/// The shortest pause between two reads. It is a timer and not a yield, so that the runtime polls
/// its sockets.
const PAUSE_MIN: Duration = Duration::from_micros(10);

/// What the scrubber and the mends of one core have done since the start.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ScrubStats {
    pub checked_bytes: u64,
    /// Found by the scrubber, or by any other reader.
    pub damaged_places: u64,
    pub mended_segments: u64,
    /// Offsets that a repair took out, and that no other replica had.
    pub given_up_offsets: u64,
    /// The share of the current pass that is done, from 0 to 1.
    pub progress: f64,
    /// All bytes that are older than this have been checked within this time.
    pub age: Duration,
}

pub(crate) struct Scrubber {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    schedule: Rc<CheckpointSchedule>,
    space: Rc<Space>,
    reader: Rc<Reader>,
    documents: Rc<Documents>,
    checked_bytes: Cell<u64>,
    pass_progress: Cell<f64>,
    /// [`ScrubStats::age`] as it was at `age_measured_at`.
    age: Cell<Duration>,
    age_measured_at: Cell<Option<Duration>>,
}

impl Scrubber {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        schedule: Rc<CheckpointSchedule>,
        space: Rc<Space>,
        reader: Rc<Reader>,
        documents: Rc<Documents>,
    ) -> Self {
        let (checked_bytes, pass_progress, age, age_measured_at) = Default::default();
        Self {
            env,
            logs,
            queue,
            schedule,
            space,
            reader,
            documents,
            checked_bytes,
            pass_progress,
            age,
            age_measured_at,
        }
    }

    /// The counts of mends are left at zero: the mender keeps those.
    pub(crate) fn stats(&self) -> ScrubStats {
        let now = self.env.clock.now();
        let since = self.age_measured_at.get().map_or(Duration::ZERO, |at| now.saturating_sub(at));
        ScrubStats {
            checked_bytes: self.checked_bytes.get(),
            damaged_places: self.reader.damaged_places(),
            progress: self.pass_progress.get(),
            age: self.age.get() + since,
            ..ScrubStats::default()
        }
    }

    /// Checks a whole log now, and returns whether it is whole.
    pub(crate) async fn verify(&self, id: LogId) -> Result<bool, Error> {
        LogChecker::new(self, id, Offset::ZERO)?.run_to_end().await?;
        Ok(!self.logs.live(id)?.is_damaged())
    }
}
