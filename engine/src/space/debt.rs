//! *Debt*: the bytes and files that a checkpoint will need of the disk, for changes that the
//! journal has taken.
//!
//! Each estimate is an upper bound. A record of ten bytes in a new log costs a directory, a file
//! and a block of each, so bytes in the journal say little about it.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use crate::disk::{BLOCK, align_up};
use crate::log::{Append, Change, Log};

/// A file's inode and its entry in a directory.
const FILE_BYTES: u64 = 1024;

/// What one log or segment, and what one producer, add to the checkpoint's file. The factor is 4
/// because the file holds two copies, and is written in full beside the previous file.
const ENTRY_BYTES: u64 = 4 * 80;
const PRODUCER_BYTES: u64 = 4 * 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Debt {
    pub(crate) bytes: u64,
    pub(super) files: u64,
}

impl Debt {
    const SEGMENT: Self = Self { bytes: FILE_BYTES + ENTRY_BYTES, files: 1 };
    const DIRECTORY: Self = Self { bytes: FILE_BYTES + BLOCK, files: 1 };

    pub(crate) fn of_bytes(bytes: u64) -> Self {
        Self { bytes, files: 0 }
    }

    /// For a change other than an append.
    pub(crate) fn of_change(change: &Change) -> Self {
        match change {
            Change::Create { topic, .. } => Self::of_bytes(ENTRY_BYTES + 4 * topic.len() as u64),
            _ => Self::default(),
        }
    }

    /// For an append whose bytes from `start` on are left to the checkpoint.
    pub(crate) fn of_append(log: &Log, append: &Append, start: u64) -> Self {
        let numbered = append.batches.iter().filter(|batch| batch.sequence.is_some()).count();
        let blocks = align_up(append.end()) - align_up(start);
        let debt = Self::of_bytes(blocks + PRODUCER_BYTES * numbered as u64);
        if append.position == 0 { debt + Self::of_new_segment(log) } else { debt }
    }

    /// The debt of a log with staged batches, apart from the bytes of the batches themselves.
    pub(crate) fn of_staged(log: &Log) -> Self {
        match log.state.open_segment() {
            Some(_) => Self::of_bytes(BLOCK),
            None => Self::of_bytes(BLOCK) + Self::of_new_segment(log),
        }
    }

    fn of_new_segment(log: &Log) -> Self {
        if log.state.segments.is_empty() { Self::SEGMENT + Self::DIRECTORY } else { Self::SEGMENT }
    }
}

impl Add for Debt {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, files: self.files + other.files }
    }
}

impl AddAssign for Debt {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Stops at zero.
impl Sub for Debt {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            files: self.files.saturating_sub(other.files),
        }
    }
}

impl Sum for Debt {
    fn sum<I: Iterator<Item = Self>>(debts: I) -> Self {
        debts.fold(Self::default(), Add::add)
    }
}
