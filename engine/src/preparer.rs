//! Keeps the journal's next file ready: a recycled one if there is one, and else a new one.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::disk::{Fault, align_down};
use crate::env::Env;
use crate::journal::{Catalog, CheckpointSchedule, Journal, JournalFile, SharedFile};
use crate::log::LogTable;
use crate::paths::FileId;
use crate::space::Space;

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Preparer {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    catalog: Rc<Catalog>,
    journal: Rc<Journal>,
    space: Rc<Space>,
    /// How many attempts in a row have failed while a round was waiting.
    failures: Cell<usize>,
}

impl Preparer {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        catalog: Rc<Catalog>,
        journal: Rc<Journal>,
        space: Rc<Space>,
    ) -> Self {
        Self { env, logs, catalog, journal, space, failures: Cell::new(0) }
    }

    /// Whether a store that is closing should wait no longer for a file.
    pub(crate) fn has_given_up(&self) -> bool {
        self.failures.get() >= CheckpointSchedule::ATTEMPTS
    }

    /// Never returns.
    pub(crate) async fn run(&self) {
        loop {
            let Some(id) = self.journal.missing_spare().filter(|_| !self.logs.is_offline()) else {
                self.env.wake.preparer.notified().await;
                continue;
            };
            // The free space may be what a reserve has released for a checkpoint.
            if self.space.is_any_reserve_short() && !self.journal.demand().is_urgent {
                self.env.wake.preparer.notified().await;
                continue;
            }
            match self.prepare(id).await {
                Ok(spare) => {
                    self.failures.set(0);
                    self.space.reassess();
                    self.journal.add_spare(spare);
                }
                Err(fault) if fault.is_retriable() => self.wait_after(id, &fault).await,
                Err(fault) => self.logs.store_write_failed(&self.env.files.shared(id), &fault),
            }
        }
    }

    async fn wait_after(&self, id: FileId, fault: &Fault) {
        self.space.note_write_fault(fault);
        let (demand, bytes) = (self.journal.demand(), self.env.config.file_bytes_min());
        if demand.is_urgent {
            let may_use_reserve = fault.is_out_of_space() && demand.bytes_min <= bytes;
            if may_use_reserve && self.space.release_reserve(bytes).await {
                return;
            }
            if self.failures.replace(self.failures.get() + 1) == 0 {
                let path = self.env.io.disk.locate(&self.env.files.shared(id));
                tracing::warn!("cannot make {path}, and keep trying: {fault}");
            }
            self.env.wake.committer.notify_one();
        }
        self.env.sleep(RETRY_DELAY).await;
    }

    /// Makes the file `id` durable, and lists it in the catalog.
    pub(crate) async fn prepare(&self, id: FileId) -> Result<JournalFile, Fault> {
        let (Env { io, config, files, .. }, demand) = (&*self.env, self.journal.demand());
        let least = demand.bytes_min.max(config.file_bytes_min());
        let is_full = self.space.is_full();
        let affordable = if is_full { 0 } else { align_down(self.space.headroom_bytes() / 4) };
        let len = demand.bytes.min(affordable).max(least);
        let suits = |free| free >= least && (is_full || (len / 2..=len * 4).contains(&free));
        let (prepared, stale_since) = match self.catalog.take_free(suits) {
            Some((old, SharedFile { len, stale_since, .. })) => {
                let recycled = JournalFile::recycle(io, *files, old, id).await;
                (
                    recycled.inspect_err(|_| self.logs.garbage().add_shared_file(old, len))?,
                    stale_since,
                )
            }
            None => {
                let should_fill = || !demand.has_large_rounds && !self.journal.demand().is_urgent;
                (JournalFile::create(io, *files, id, len, should_fill).await?, None)
            }
        };
        let len = prepared.len;
        self.catalog.insert(
            id,
            SharedFile { len, stale_since, is_recyclable: true, ..SharedFile::default() },
        );
        Ok(prepared)
    }
}
