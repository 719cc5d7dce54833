//! The reserve: an empty file of each core, whose blocks let the core free space on a full disk.
//!
//! It grows and shrinks with the checkpoint and with the journal's files. A write that runs out of
//! space gets a part of it, and the rest stays out of other processes' reach.

use std::sync::atomic::Ordering;

use super::Space;
use crate::disk::{Access, Fault, File, Op, align_down, align_up};
use crate::paths::{CoreFiles, JOURNALS};
use crate::rules::without_rule;

impl Space {
    /// Frees a little more than `bytes` for a write that has run out of space, and returns
    /// whether anything was left to free. If this core's reserve is empty, it takes from the other
    /// cores', since they may have used the space that this core freed before.
    pub(crate) async fn release_reserve(&self, bytes: u64) -> bool {
        self.set_reserve_short(true);
        let (own, cores) = (self.env.files.core, self.env.config.cores);
        let bytes = bytes.saturating_add(self.env.config.file_bytes_min() / 8);
        for owner in (own..cores).chain(0..own) {
            if self.shrink_reserve(owner, bytes).await.unwrap_or(false) {
                return true;
            }
        }
        false
    }

    /// Grows the reserve to its full size, if the disk has room for that.
    pub(crate) async fn take_reserve(&self) {
        without_rule!(Reserve => return self.set_reserve_short(false));
        let (io, len) = (&self.env.io, self.reserve_bytes_wanted());
        let Ok(file) = io.open(&self.env.files.reserve(), Access::Create).await else {
            return self.set_reserve_short(true);
        };
        let missing = len.saturating_sub(self.allocated_len(&file).unwrap_or(0));
        let has_room = |free| free >= missing + self.env.config.floor_bytes();
        let mut is_durable = true;
        if missing > 0
            && !self.state.borrow().has_checkpoint_lacked_space
            && io.disk.free_bytes().is_ok_and(has_room)
        {
            let allocate = Op::Allocate { file: file.clone(), position: 0, len };
            is_durable = io.run(vec![allocate, Op::Sync { file: file.clone() }]).await.is_ok()
                && io.sync_directory(JOURNALS).await.is_ok();
        }
        let reserved_bytes = self.allocated_len(&file).unwrap_or(0);
        self.accounts.set_reserved_bytes(self.env.files.core, reserved_bytes);
        self.set_reserve_short(!is_durable || reserved_bytes < len);
    }

    /// As [`Self::take_reserve`], but with no I/O while every core's reserve is known to be whole.
    pub(crate) async fn top_up_reserve(&self) {
        let wanted = self.reserve_bytes_wanted();
        let reserved_bytes = self.accounts.reserved_bytes(self.env.files.core);
        if self.is_any_reserve_short() || reserved_bytes < wanted {
            self.take_reserve().await;
        } else if reserved_bytes > 2 * wanted && self.debt_bytes() == 0 {
            // If this fails, the reserve is only larger than it has to be.
            let _ = self.shrink_reserve(self.env.files.core, reserved_bytes - wanted).await;
        }
    }

    /// What is essential, and room for debt and for coordinators' records. It grows in steps, so
    /// that the file is seldom extended.
    fn reserve_bytes_wanted(&self) -> u64 {
        let (least, most) = (self.env.config.file_bytes_min(), self.env.config.file_bytes_max());
        let file_bytes = self.catalog.largest_file_bytes().clamp(least, most);
        self.state.borrow_mut().file_bytes = file_bytes;
        let room = file_bytes + 2 * least + self.checkpoint_bytes() / 2;
        (self.essential_bytes() + room).next_multiple_of(align_up(least / 2))
    }

    fn set_reserve_short(&self, is_short: bool) {
        let was_short = std::mem::replace(&mut self.state.borrow_mut().is_reserve_short, is_short);
        if is_short && !was_short {
            self.accounts.cores_without_reserve.fetch_add(1, Ordering::Relaxed);
        } else if was_short && !is_short {
            self.accounts.cores_without_reserve.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Returns whether the reserve of core `owner` had anything to free.
    async fn shrink_reserve(&self, owner: usize, bytes: u64) -> Result<bool, Fault> {
        let (io, path) = (&self.env.io, CoreFiles { core: owner, ..self.env.files }.reserve());
        let file = io.open(&path, Access::Existing).await?;
        let before = self.allocated_len(&file)?;
        if before > 0 {
            let after = align_down(before.saturating_sub(bytes));
            io.disk.set_len(&file, after)?;
            // Otherwise appends would count these bytes both as reserved and as free.
            self.accounts.set_reserved_bytes(owner, after);
            self.reassess();
            io.run(vec![Op::Sync { file }]).await?;
        }
        Ok(before > 0)
    }

    /// The file's length without its holes, which a restored backup may have.
    fn allocated_len(&self, file: &File) -> std::io::Result<u64> {
        let disk = &self.env.io.disk;
        Ok(disk.len(file)?.min(disk.allocated(file)?))
    }
}
