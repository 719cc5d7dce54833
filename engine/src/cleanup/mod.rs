//! Taking records and files away.
//!
//! A removal is a journal entry first. Files go only once the durable state no longer names them.

mod compaction;
mod finishing;
mod garbage;
mod latest;
mod markers;
mod progress;
mod retention;
mod truncation;

pub use compaction::Compaction;
pub(crate) use compaction::compact;
pub(crate) use finishing::finish_segments;
pub(crate) use garbage::{Garbage, collect_garbage};
pub(crate) use progress::Progress;
pub use retention::Retention;
pub(crate) use truncation::{restart, truncate};
