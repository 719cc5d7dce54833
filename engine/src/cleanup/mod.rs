//! Taking records and files away.
//!
//! A removal is a journal entry first. Files go only once the durable state no longer names them.

mod garbage;
mod retention;
mod truncation;

pub(crate) use garbage::{Garbage, collect_garbage};
pub use retention::Retention;
pub(crate) use truncation::truncate;
