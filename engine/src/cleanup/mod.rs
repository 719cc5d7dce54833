//! Takes records and files away: retention, compaction, truncation, and garbage collection.
//!
//! Every removal is a journal entry first. A file is deleted only once the durable state no longer
//! names it.

mod compaction;
mod garbage;
mod markers;
mod offset_map;
mod policy;
mod retention;
mod rolling;
mod truncation;

use std::rc::Rc;

pub(crate) use garbage::GarbageCollector;
pub use policy::Compaction;
pub use retention::Retention;

use crate::commit::CommitQueue;
use crate::env::Env;
use crate::log::LogTable;
use crate::read::Reader;
use crate::space::Space;
use crate::tail::Tail;

/// Takes records out of logs. It has no state of its own.
pub(crate) struct Cleaner {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    space: Rc<Space>,
    reader: Rc<Reader>,
    tail: Rc<Tail>,
}

impl Cleaner {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        space: Rc<Space>,
        reader: Rc<Reader>,
        tail: Rc<Tail>,
    ) -> Self {
        Self { env, logs, queue, space, reader, tail }
    }
}
