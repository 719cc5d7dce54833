//! The log under Flushline: segments, journal, group commit and recovery. No network.
//!
//! Lock a [`DataDir`], prepare its [`Layout`] once, and open a [`Store`] on each core. A record
//! goes `store -> log (staged) -> commit -> journal -> mover -> segments`, and comes back
//! through `read`.
//!
//! # Layers
//!
//! A module imports only from the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `store`, `offline` | The broker's API, and the tools `inspect`, `verify` and `repair` |
//! | `layout` | The manifest, and a change of the core count |
//! | `parts` | Builds one store's parts and connects them |
//! | `cleanup`, `recovery`, `mending`, `scrub` | Removal; replay; fixing and finding damage |
//! | `checkpoint`, `mover` | Saves the logs' state; moves records out of shared files |
//! | `commit`, `read`, `documents` | Group commit; fetches and searches; the user's small files |
//! | `preparer` | Keeps the journal's next file ready |
//! | `space` | What a filling disk still takes, and the reserve |
//! | `journal`, `segments`, `tail` | The shared files and their rounds; reading and caching files; flush windows' copies |
//! | `log` | One partition's state, and the table of all logs |
//! | `env` | The disk, clock, sizes and signals of one store |
//! | `config`, `format` | Sizes; the envelope of every file |
//! | `disk` | All file operations |
//! | `clock`, `error`, `paths`, `rules` | `rules` has each safety rule, with a worked crash |
//!
//! # Terms
//!
//! - A *staged* batch has its offsets, and is only in memory. The *tail* may have a copy of it.
//! - A *round* is one group commit: a journal write and its sync.
//! - A *direct write* takes a large append's whole blocks straight to its segment, within a round.
//! - A *shared file* holds bytes of many logs: a file of the journal, or a *sorted file* that the
//!   mover has written. An *extent* says which bytes of a segment are in one.
//! - *Mending* replaces damage with other replicas' records while the broker runs. A *repair* runs
//!   offline, takes damaged records out, and leaves *holes*.

mod checkpoint;
mod cleanup;
mod clock;
mod commit;
mod config;
mod disk;
mod documents;
mod env;
mod error;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod journal;
mod layout;
mod log;
mod mending;
mod mover;
mod offline;
mod parts;
mod paths;
mod preparer;
mod read;
mod recovery;
mod rules;
mod scrub;
mod segments;
#[cfg(test)]
mod simulation;
mod space;
mod store;
mod tail;

pub use cleanup::{Compaction, Retention};
pub use clock::Clock;
pub use config::{Config, LogConfig};
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use disk::simulated::timed::{DiskImage, SimulatedDisk};
pub use disk::{Backend, DataDir, Disk, DiskSpace, RealDisk};
pub use error::{Damage, Error, OpenError};
pub use layout::Layout;
pub use log::{Appended, Changes, FirstBatch, RoundStats};
pub use mending::{Excerpt, ExcerptRequest, MendError, Replicas};
pub use offline::{Findings, KeyOwner, Offline, ToolError, View};
pub use paths::is_data_directory;
pub use read::{ReadLimit, TimestampAndOffset};
pub use scrub::ScrubStats;
pub use store::{Offsets, ProducerState, Stats, Store};
