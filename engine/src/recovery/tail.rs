//! Commits the batches that the last run has left in its tail. It follows the journal's replay.

use std::cmp::Ordering;

use super::Recovery;
use crate::checkpoint::Ending;
use crate::commit::Unplanned;
use crate::error::OpenError;
use crate::log::Phase;
use crate::tail::Copy;

impl Recovery {
    /// On a full disk the batches stay staged, and in the tail, until there is room.
    pub(super) async fn replay_tail(&self) -> Result<(), OpenError> {
        if !self.tail.open().await? {
            self.has_kept_windows.set(self.logs.all().is_empty());
            return Ok(());
        }
        let found = self.tail.read().await?;
        let missing = found.copies.iter().filter(|copy| !self.stage_again(copy)).count();
        if !self.tail.is_empty() {
            let records: i64 = self.logs.all().values().map(|it| it.appended - it.state.end).sum();
            let core = self.env.files.core;
            tracing::info!("core {core} recovers {records} record(s) of its flush windows");
            self.logs.advance(&Phase::Serving, Phase::Recovering);
            self.commit_staged().await?;
            self.logs.advance(&Phase::Recovering, Phase::Serving);
        }
        if self.tail.is_empty() {
            let failed = |fault| self.env.io.open_error(&self.env.files.tail(), fault);
            self.tail.clear().await.map_err(failed)?;
            self.has_kept_windows.set(found.is_whole && missing == 0);
            if self.has_kept_windows() {
                // That stays true if this run dies too, before its user has acted on it.
                let _ = self.tail.begin();
            }
        }
        Ok(())
    }

    /// Returns false if the batch's log lacks it, and cannot take it.
    fn stage_again(&self, copy: &Copy) -> bool {
        let Ok(mut log) = self.logs.live(copy.log) else { return true };
        // A new leader epoch would clear the mark of a repair.
        let hides_repair =
            log.state.is_repaired && copy.batch.header().leader_epoch() != log.epochs.current();
        match copy.previous_end.cmp(&log.appended) {
            Ordering::Less => true,
            Ordering::Equal if !hides_repair && log.replicate(copy.batch.clone()).is_ok() => {
                log.in_tail = log.appended;
                self.queue.note_staged(&mut log, copy.batch.bytes().len() as u64);
                self.tail.adopt(copy);
                true
            }
            Ordering::Equal | Ordering::Greater => false,
        }
    }

    /// Stands in for the store's background loops, which are not running yet.
    async fn commit_staged(&self) -> Result<(), OpenError> {
        loop {
            match (self.committer.commit_staged().await, self.journal.missing_spare()) {
                (Unplanned::NeedsFile(_), Some(id)) if !self.space.is_full() => {
                    let Ok(spare) = self.preparer.prepare(id).await else { return Ok(()) };
                    self.space.reassess();
                    self.journal.add_spare(spare);
                }
                (Unplanned::NeedsCheckpoint, _) if self.journal.used() > 0 => {
                    let ending = Ending::Running(self.journal.next_round());
                    self.checkpointer.take_now(|| ending).await?;
                }
                _ => return Ok(()),
            }
        }
    }
}
