//! Keeps a full disk from pinning the journal.
//!
//! Each core holds a file as large as all that its journal could ask a checkpoint to write, and
//! gives it up when a checkpoint runs out of space. Appends are refused while the disk is nearly
//! full or any core is without its reserve, since the freed space is not theirs to take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::disk::{Access, Fault, File, Op};
use crate::rules::Rule;
use crate::store::Core;

pub(crate) struct Space {
    held: bool,
    low: bool,
    /// A checkpoint has run out of space, and none has ended since. Free bytes do not show a quota
    /// or a lack of inodes.
    pub(super) starved: bool,
    reported_full: bool,
    cores_without_reserve: Arc<AtomicUsize>,
}

impl Space {
    pub(crate) fn new(cores_without_reserve: Arc<AtomicUsize>) -> Self {
        Self { held: true, low: false, starved: false, reported_full: false, cores_without_reserve }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.low || self.starved || self.cores_without_reserve.load(Ordering::Relaxed) > 0
    }

    /// A write has just met the end of the disk.
    pub(crate) fn note_full(&mut self) {
        self.low = true;
    }

    pub(crate) fn set_held(&mut self, held: bool) {
        match (std::mem::replace(&mut self.held, held), held) {
            (true, false) => self.cores_without_reserve.fetch_add(1, Ordering::Relaxed),
            (false, true) => self.cores_without_reserve.fetch_sub(1, Ordering::Relaxed),
            _ => 0,
        };
    }
}

/// Returns whether that freed any space.
pub(crate) async fn release(core: &Core) -> bool {
    core.state.borrow_mut().space.set_held(false);
    let emptied = async {
        let file = core.io.open(&core.files.reserve(), Access::Existing).await?;
        let len = core.io.disk.len(&file)?;
        if len > 0 {
            core.io.disk.set_len(&file, 0)?;
            core.io.run(vec![Op::Sync { file }]).await?;
        }
        Ok::<bool, Fault>(len > 0)
    };
    emptied.await.unwrap_or(false)
}

/// A restored backup may have holes where the journal had zeros, and a full disk would fail the
/// write to one. Without room for them now, appends are refused anyway.
pub(crate) async fn fill_holes(core: &Core, journal: &File) {
    let len = core.config.journal_bytes;
    if core.io.disk.allocated(journal).is_ok_and(|allocated| allocated < len) {
        let _ = core.io.run(vec![Op::Allocate { file: journal.clone(), position: 0, len }]).await;
    }
}

/// Makes sure that the reserve is there, if the disk has room for it.
pub(crate) async fn take(core: &Core) {
    let len = core.config.reserve_bytes();
    let taken = async {
        let file = core.io.open(&core.files.reserve(), Access::Create).await?;
        if core.io.disk.allocated(&file)? >= len {
            return Ok(true);
        }
        if core.io.disk.free_bytes()? < len + core.config.floor_bytes() {
            return Ok(false);
        }
        core.io
            .run(vec![Op::Allocate { file: file.clone(), position: 0, len }, Op::Sync { file }])
            .await?;
        core.io.sync_directory(crate::names::JOURNALS).await?;
        Ok::<bool, Fault>(true)
    };
    let held = !core.config.rules.keep(Rule::Reserve) || taken.await.unwrap_or(false);
    if !held {
        // An allocation that fails keeps what it got.
        release(core).await;
    }
    core.state.borrow_mut().space.set_held(held);
}

/// Looks at the free space, and stops or resumes appends.
pub(crate) async fn review(core: &Core) {
    let free = core.io.disk.free_bytes().unwrap_or(u64::MAX);
    let wanted = {
        let space = &core.state.borrow().space;
        !space.held && !space.starved
    };
    if wanted && free >= core.config.reserve_bytes() + core.config.floor_bytes() {
        take(core).await;
    }
    let space = &mut core.state.borrow_mut().space;
    space.low = free < core.config.floor_bytes();
    let full = space.is_full();
    if std::mem::replace(&mut space.reported_full, full) != full && core.files.core == 0 {
        let directory = core.io.disk.locate("");
        if full {
            tracing::error!(
                "the disk under {directory} is full ({free} bytes free): writes are refused until space is freed"
            );
        } else {
            tracing::info!("the disk under {directory} has space again: writes resume");
        }
    }
}
