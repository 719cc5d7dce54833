//! Builds the parts of one store, and hands each the parts that it uses.
//!
//! The fields are in the order of the layers: a part holds only parts that come before it.

use std::rc::Rc;
use std::sync::Arc;

use crate::checkpoint::Checkpointer;
use crate::cleanup::{Cleaner, GarbageCollector};
use crate::commit::{CommitQueue, Committer};
use crate::documents::Documents;
use crate::env::Env;
use crate::journal::{Catalog, CheckpointSchedule, Journal};
use crate::log::LogTable;
use crate::mending::Mender;
use crate::mover::Mover;
use crate::preparer::Preparer;
use crate::read::Reader;
use crate::recovery::Recovery;
use crate::scrub::Scrubber;
use crate::segments::Segments;
use crate::space::{Accounts, Space};
use crate::tail::Tail;

pub(crate) struct Parts {
    pub(crate) env: Rc<Env>,
    pub(crate) logs: Rc<LogTable>,
    pub(crate) catalog: Rc<Catalog>,
    pub(crate) journal: Rc<Journal>,
    pub(crate) schedule: Rc<CheckpointSchedule>,
    pub(crate) segments: Rc<Segments>,
    pub(crate) tail: Rc<Tail>,
    pub(crate) space: Rc<Space>,
    pub(crate) preparer: Rc<Preparer>,
    pub(crate) documents: Rc<Documents>,
    pub(crate) queue: Rc<CommitQueue>,
    pub(crate) committer: Rc<Committer>,
    pub(crate) reader: Rc<Reader>,
    pub(crate) checkpointer: Rc<Checkpointer>,
    pub(crate) mover: Rc<Mover>,
    pub(crate) cleaner: Cleaner,
    pub(crate) garbage_collector: GarbageCollector,
    pub(crate) recovery: Recovery,
    pub(crate) mender: Mender,
    pub(crate) scrubber: Scrubber,
}

impl Parts {
    /// The parts of a store that has no logs yet. `ring_bytes` is from the manifest.
    pub(crate) fn new(env: Env, accounts: Arc<Accounts>, ring_bytes: u64) -> Self {
        let env = Rc::new(env);
        let logs = Rc::new(LogTable::new(env.clone()));
        let catalog = Rc::new(Catalog::new(env.clone(), logs.clone()));
        let journal = Rc::new(Journal::new(env.clone(), catalog.clone()));
        let schedule = Rc::new(CheckpointSchedule::new(env.clone(), journal.clone()));
        let segments = Rc::new(Segments::new(env.clone()));
        let tail = Rc::new(Tail::new(env.clone(), logs.clone()));
        let space = Rc::new(Space::new(env.clone(), catalog.clone(), schedule.clone(), accounts));
        let preparer = Rc::new(Preparer::new(
            env.clone(),
            logs.clone(),
            catalog.clone(),
            journal.clone(),
            space.clone(),
        ));
        let documents = Rc::new(Documents::new(env.clone(), space.clone()));
        let queue = Rc::new(CommitQueue::new(env.clone(), logs.clone()));
        let committer = Rc::new(Committer::new(
            env.clone(),
            logs.clone(),
            queue.clone(),
            journal.clone(),
            schedule.clone(),
            segments.clone(),
            space.clone(),
            preparer.clone(),
            tail.clone(),
        ));
        let reader =
            Rc::new(Reader::new(env.clone(), logs.clone(), schedule.clone(), segments.clone()));
        let checkpointer = Rc::new(Checkpointer::new(
            env.clone(),
            logs.clone(),
            queue.clone(),
            catalog.clone(),
            journal.clone(),
            schedule.clone(),
            segments.clone(),
            space.clone(),
        ));
        let mover = Rc::new(Mover::new(
            env.clone(),
            logs.clone(),
            queue.clone(),
            catalog.clone(),
            journal.clone(),
            schedule.clone(),
            segments.clone(),
            space.clone(),
            reader.clone(),
        ));
        let cleaner = Cleaner::new(
            env.clone(),
            logs.clone(),
            queue.clone(),
            space.clone(),
            reader.clone(),
            tail.clone(),
        );
        let garbage_collector =
            GarbageCollector::new(env.clone(), logs.clone(), segments.clone(), space.clone());
        let recovery = Recovery::new(
            env.clone(),
            logs.clone(),
            catalog.clone(),
            journal.clone(),
            segments.clone(),
            space.clone(),
            preparer.clone(),
            checkpointer.clone(),
            mover.clone(),
            tail.clone(),
            queue.clone(),
            committer.clone(),
            ring_bytes,
        );
        let mender = Mender::new(
            env.clone(),
            logs.clone(),
            queue.clone(),
            schedule.clone(),
            space.clone(),
            reader.clone(),
        );
        let scrubber = Scrubber::new(
            env.clone(),
            logs.clone(),
            queue.clone(),
            schedule.clone(),
            space.clone(),
            reader.clone(),
            documents.clone(),
        );
        Self {
            env,
            logs,
            catalog,
            journal,
            schedule,
            segments,
            tail,
            space,
            preparer,
            documents,
            queue,
            committer,
            reader,
            checkpointer,
            mover,
            cleaner,
            garbage_collector,
            recovery,
            mender,
            scrubber,
        }
    }
}
