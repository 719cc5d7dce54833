//! The log under Flushline: segments, journal, group commit and recovery. No network.
//!
//! Lock a [`DataDir`], prepare its [`Layout`] once, and open a [`Store`] on each core. A record
//! goes `store -> log (staged) -> commit -> disk`, and comes back through `read`.

mod cleanup;
mod clock;
mod commit;
mod config;
mod disk;
mod error;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod log;
mod mending;
mod names;
mod offline;
mod read;
mod recovery;
mod rules;
mod scrub;
#[cfg(test)]
mod simulation;
mod store;

pub use cleanup::{Compaction, Retention};
pub use clock::Clock;
pub use config::{Config, LogConfig};
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use disk::simulated::timed::{DiskImage, SimulatedDisk};
pub use disk::{Backend, DataDir, Disk, DiskSpace, RealDisk};
pub use error::{Damage, Error, OpenError};
pub use log::Appended;
pub use mending::{Excerpt, MendError, Replicas, Wanted};
pub use names::is_data_directory;
pub use offline::{Findings, KeyOwner, Offline, ToolError, View};
pub use read::{Budget, Stamped};
pub use recovery::Layout;
pub use scrub::ScrubStats;
pub use store::{Changes, FirstBatch, Offsets, ProducerState, Round, Stats, Store};
