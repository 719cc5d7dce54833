//! Buffers that O_DIRECT accepts.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::OwnedFd;

use aligned_vec::{AVec, ConstAlign};
use bytes::Bytes;

/// The unit of every read and write, and the most that one torn write is assumed to garble.
pub(crate) const BLOCK: u64 = 4096;

pub(crate) const fn align_down(position: u64) -> u64 {
    position - position % BLOCK
}

pub(crate) const fn align_up(position: u64) -> u64 {
    position.next_multiple_of(BLOCK)
}

type Storage = AVec<u8, ConstAlign<{ BLOCK as usize }>>;

/// Allocators hand large buffers back to the kernel, and having it clear their pages again costs as
/// much as the copy into them. So each thread keeps its latest few.
const SPARE_BYTES: Range<usize> = 128 << 10..16 << 20;

thread_local!(static SPARES: RefCell<VecDeque<Storage>> = const { RefCell::new(VecDeque::new()) });

/// Gives the calling thread's spare buffers back.
pub(crate) fn release_spares() {
    SPARES.take();
}

/// Growable bytes that start at a block boundary in memory.
pub(crate) struct Aligned(Storage);

impl Aligned {
    /// Room for `bytes` and for the padding after them.
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        if !SPARE_BYTES.contains(&bytes) {
            return Self(AVec::with_capacity(BLOCK as usize, align_up(bytes as u64) as usize));
        }
        // Eight sizes to each doubling, so that needs of about one size share buffers.
        let size = bytes.next_multiple_of(1 << (bytes.ilog2() - 3));
        let spare = SPARES.with_borrow_mut(|spares| {
            spares.remove(spares.iter().rposition(|spare| spare.capacity() == size)?)
        });
        Self(spare.unwrap_or_else(|| AVec::with_capacity(BLOCK as usize, size)))
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Fills the last block with zeros.
    pub(crate) fn pad(&mut self) {
        let missing = self.len().next_multiple_of(BLOCK as usize) - self.len();
        self.extend(&[0; BLOCK as usize][..missing]);
    }

    pub(crate) fn freeze(mut self) -> Bytes {
        self.pad();
        Bytes::from_owner(self)
    }

    /// Where the kernel may put up to the capacity in bytes.
    pub(super) fn spare(&mut self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// Up to `len` bytes of `file` from `position` on. It blocks.
    #[expect(unsafe_code)]
    pub(super) fn read(
        mut self,
        file: &OwnedFd,
        position: u64,
        len: usize,
    ) -> std::io::Result<Bytes> {
        let len = len.min(self.0.capacity());
        // SAFETY: the range is within the allocation, and nothing else refers to it meanwhile.
        let room: &mut [MaybeUninit<u8>] =
            unsafe { std::slice::from_raw_parts_mut(self.spare().cast(), len) };
        let read = rustix::io::pread(file, room, position)?.0.len();
        // SAFETY: the kernel has just written these bytes.
        Ok(unsafe { self.filled(read) })
    }

    /// The bytes that a read has put at [`Self::spare`].
    ///
    /// # Safety
    /// `len` bytes were written there, and `len` is within the capacity.
    #[expect(unsafe_code)]
    pub(super) unsafe fn filled(mut self, len: usize) -> Bytes {
        // SAFETY: the caller's promise is all that `set_len` asks for.
        unsafe { self.0.set_len(len) };
        Bytes::from_owner(self)
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Aligned {
    fn drop(&mut self) {
        if SPARE_BYTES.contains(&self.0.capacity()) {
            let mut storage = std::mem::replace(&mut self.0, AVec::new(BLOCK as usize));
            storage.clear();
            // A thread that is exiting has no spares any more.
            let _ = SPARES.try_with(|spares| {
                let spares = &mut *spares.borrow_mut();
                spares.push_back(storage);
                while spares.iter().map(AVec::capacity).sum::<usize>() > SPARE_BYTES.end {
                    spares.pop_front();
                }
            });
        }
    }
}
