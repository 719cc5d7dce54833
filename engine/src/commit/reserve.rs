//! The reserve: a file of each core that keeps a full disk from pinning the journal.
//!
//! It is as large as all that the journal may owe, plus the files that are replaced whole. A write
//! that runs out of space gets a part of it, and the rest stays out of other processes' reach.

use super::space;
use crate::disk::{Access, Fault, File, Op, align_down};
use crate::names::CoreFiles;
use crate::rules::Rule;
use crate::store::Core;

/// Frees `bytes` and an eighth of a journal for a write that has run out of space, and returns
/// whether anything was left to free. Another core may have used what this one freed before, so
/// its reserve is next.
pub(crate) async fn release(core: &Core, bytes: u64) -> bool {
    core.state.borrow_mut().space.set_held(false);
    let (own, cores) = (core.files.core, core.config.cores);
    let bytes = bytes.saturating_add(core.config.journal_bytes / 8);
    for owner in (own..cores).chain(0..own) {
        if shrink(core, owner, bytes).await.unwrap_or(false) {
            return true;
        }
    }
    false
}

/// Frees all of this core's reserve.
pub(crate) async fn give_up(core: &Core) {
    // What is left goes with the core's other files.
    let _ = shrink(core, core.files.core, u64::MAX).await;
}

async fn shrink(core: &Core, owner: usize, bytes: u64) -> Result<bool, Fault> {
    let path = CoreFiles { core: owner, ..core.files }.reserve();
    let file = core.io.open(&path, Access::Existing).await?;
    let before = size(core, &file)?;
    if before > 0 {
        let after = align_down(before.saturating_sub(bytes));
        core.io.disk.set_len(&file, after)?;
        if owner == core.files.core {
            core.state.borrow_mut().space.reserved_bytes = after;
        }
        core.io.run(vec![Op::Sync { file }]).await?;
    }
    Ok(before > 0)
}

/// A restored backup may have holes.
fn size(core: &Core, file: &File) -> std::io::Result<u64> {
    Ok(core.io.disk.len(file)?.min(core.io.disk.allocated(file)?))
}

/// A restored backup may have holes where the journal had zeros, and a full disk would fail the
/// write to one. Without room for them now, appends are refused anyway.
pub(crate) async fn fill_holes(core: &Core, journal: &File) {
    let len = core.config.journal_bytes;
    if core.io.disk.allocated(journal).is_ok_and(|allocated| allocated < len) {
        let _ = core.io.run(vec![Op::Allocate { file: journal.clone(), position: 0, len }]).await;
    }
}

/// Makes sure that the reserve is whole, if the disk has room for it.
pub(crate) async fn take(core: &Core) {
    if !core.config.rules.keep(Rule::Reserve) {
        return core.state.borrow_mut().space.set_held(true);
    }
    let len = core.state.borrow().space.reserve_bytes_wanted(&core.config);
    let Ok(file) = core.io.open(&core.files.reserve(), Access::Create).await else {
        return core.state.borrow_mut().space.set_held(false);
    };
    let missing = len.saturating_sub(size(core, &file).unwrap_or(0));
    let has_room = |free| free >= missing + core.config.floor_bytes();
    let mut is_durable = true;
    if missing > 0
        && !core.state.borrow().space.starved
        && core.io.disk.free_bytes().is_ok_and(has_room)
    {
        let allocate = Op::Allocate { file: file.clone(), position: 0, len };
        is_durable = core.io.run(vec![allocate, Op::Sync { file: file.clone() }]).await.is_ok()
            && core.io.sync_directory(crate::names::JOURNALS).await.is_ok();
    }
    let space = &mut core.state.borrow_mut().space;
    space.reserved_bytes = size(core, &file).unwrap_or(0);
    space.set_held(is_durable && space.reserved_bytes >= len);
}

/// Completes the reserve if it can, and stops or resumes appends.
pub(crate) async fn review(core: &Core) {
    let may_be_short = {
        let space = &core.state.borrow().space;
        space.is_any_reserve_short()
            || space.reserved_bytes < space.reserve_bytes_wanted(&core.config)
    };
    if may_be_short {
        take(core).await;
    }
    space::review(core, &mut core.state.borrow_mut());
}
