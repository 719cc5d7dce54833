//! Where a segment's bytes are. A byte is in a shared file if an *extent* covers it, and otherwise
//! at its own position in the segment's file.
//!
//! Each block of a segment is either wholly in its file, or wholly in extents. So a block of the
//! file is never written again once it counts (`Rule::WholeBlocks`).

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::usage::Usage;
use crate::paths::FileId;

/// A byte of a shared file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) file: FileId,
    position: u32,
}

impl Address {
    pub(crate) fn new(file: FileId, position: u64) -> Self {
        Self { file, position: position as u32 }
    }

    pub(crate) fn position(self) -> u64 {
        self.position.into()
    }

    pub(crate) fn after(self, bytes: u64) -> Self {
        Self::new(self.file, self.position() + bytes)
    }
}

/// Adjacent bytes of a segment that are adjacent in a shared file too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    start: u32,
    len: u32,
    pub(crate) address: Address,
}

impl Extent {
    /// Its positions in the segment.
    pub(crate) fn range(self) -> Range<u64> {
        let start = u64::from(self.start);
        start..start + self.len()
    }

    pub(crate) fn len(self) -> u64 {
        self.len.into()
    }

    /// The part of it that lies in `range`.
    fn within(self, range: Range<u64>) -> Option<Self> {
        let own = self.range();
        let (start, end) = (own.start.max(range.start), own.end.min(range.end));
        (start < end).then(|| Self {
            start: start as u32,
            len: (end - start) as u32,
            address: self.address.after(start - own.start),
        })
    }
}

/// Adjacent bytes of a segment, and where they are. Without an address, they are in its own file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) range: Range<u64>,
    pub(crate) address: Option<Address>,
}

/// A segment's extents, in order. Each change is accounted for in the store's [`Usage`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extents(Vec<Extent>);

impl Extents {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Extent> + Clone {
        self.0.iter().copied()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.iter().map(Extent::len).sum()
    }

    /// Whether some byte before `end` has no extent. It looks no further than the first such byte.
    pub(crate) fn has_gap_before(&self, end: u64) -> bool {
        let covered =
            self.iter().try_fold(0, |at, it| (it.range().start == at).then(|| it.range().end));
        covered.is_none_or(|covered| covered < end)
    }

    /// The indexes of the extents that overlap `range`.
    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.0.partition_point(|extent| extent.range().end <= range.start);
        first..first + self.0[first..].partition_point(|extent| extent.range().start < range.end)
    }

    /// The places of all bytes in `range`, in order.
    pub(crate) fn places(&self, range: Range<u64>) -> Vec<Place> {
        let (mut places, mut next) = (Vec::new(), range.start);
        for extent in
            self.0[self.overlapping(&range)].iter().flat_map(|it| it.within(range.clone()))
        {
            if next < extent.range().start {
                places.push(Place { range: next..extent.range().start, address: None });
            }
            places.push(Place { range: extent.range(), address: Some(extent.address) });
            next = extent.range().end;
        }
        if next < range.end {
            places.push(Place { range: next..range.end, address: None });
        }
        places
    }

    pub(crate) fn address_of(&self, position: u64) -> Option<Address> {
        let byte = position..position + 1;
        Some(self.0[self.overlapping(&byte)].first()?.within(byte)?.address)
    }

    /// Where the place that holds `position` ends. `None` if no extent holds or follows it.
    pub(crate) fn place_end(&self, position: u64) -> Option<u64> {
        let next = self.0.get(self.overlapping(&(position..u64::MAX)).start)?.range();
        Some(if next.start > position { next.start } else { next.end })
    }

    /// Notes that the bytes in `range` are at `address` from now on.
    pub(crate) fn insert(&mut self, range: Range<u64>, address: Address, usage: &mut Usage) {
        if range.is_empty() {
            return;
        }
        let extent =
            Extent { start: range.start as u32, len: (range.end - range.start) as u32, address };
        usage.add(extent.address.file, extent.len());
        if self.0.last().is_none_or(|last| last.range().end <= range.start) {
            // Doubling would leave up to half of the store's extent memory unused.
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(1 + self.0.len() / 4);
            }
            self.0.push(extent);
        } else {
            self.splice(range, Some(extent), usage);
        }
    }

    /// Notes that the bytes in `range` are in the segment's own file, or no longer needed.
    pub(crate) fn remove(&mut self, range: Range<u64>, usage: &mut Usage) {
        if !range.is_empty() {
            self.splice(range, None, usage);
        }
    }

    /// Notes that a copy of `range` is at `address`. Only bytes that still have an extent use it.
    pub(crate) fn relocate(&mut self, range: Range<u64>, address: Address, usage: &mut Usage) {
        let places = self.places(range.clone());
        for run in places.split(|place| place.address.is_none()) {
            if let (Some(first), Some(last)) = (run.first(), run.last()) {
                let address = address.after(first.range.start - range.start);
                self.insert(first.range.start..last.range.end, address, usage);
            }
        }
    }

    fn splice(&mut self, range: Range<u64>, new: Option<Extent>, usage: &mut Usage) {
        let indexes = self.overlapping(&range);
        let old = &self.0[indexes.clone()];
        let before = old.first().and_then(|first| first.within(0..range.start));
        let after = old.last().and_then(|last| last.within(range.end..u64::MAX));
        for kept in before.into_iter().chain(after) {
            usage.add(kept.address.file, kept.len());
        }
        for removed in self.0.splice(indexes, [before, new, after].into_iter().flatten()) {
            usage.release(removed.address.file, removed.len());
        }
        if self.0.capacity() > 2 * self.0.len() {
            self.0.shrink_to(self.0.len() * 5 / 4);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn extents_agree_with_an_address_for_each_byte(
            steps in prop::collection::vec((0..3_u8, 0..40_u64, 0..24_u64), 0..40),
        ) {
            let (mut extents, mut usage) = (Extents::default(), Usage::default());
            let mut model = [None; 64];
            for (number, (kind, start, len)) in (1..).zip(steps) {
                let (range, address) = (start..start + len, Address::new(FileId::journal(number), 9));
                for at in range.clone() {
                    let (byte, new) = (&mut model[at as usize], Some(address.after(at - start)));
                    *byte = [new, None, byte.and(new)][usize::from(kind)];
                }
                match kind {
                    0 => extents.insert(range, address, &mut usage),
                    1 => extents.remove(range, &mut usage),
                    _ => extents.relocate(range, address, &mut usage),
                }
                prop_assert_eq!(Vec::from_iter((0..64).map(|at| extents.address_of(at))), model);
                prop_assert_eq!(usage.journal_extents(), extents.iter().count());
                for file in (1..=number).map(FileId::journal) {
                    let live = model.iter().flatten().filter(|it| it.file == file).count();
                    prop_assert_eq!(usage.live_bytes(file), live as u64);
                }
            }
        }
    }
}
