//! Buffers that O_DIRECT accepts.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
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

/// Growable bytes that start at a block boundary in memory.
pub(crate) struct Aligned(AVec<u8, ConstAlign<{ BLOCK as usize }>>);

impl Aligned {
    /// Room for `bytes` and for the padding after them.
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(AVec::with_capacity(BLOCK as usize, align_up(bytes as u64) as usize))
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn extend_with_zeros(&mut self, len: usize) {
        const ZEROS: [u8; BLOCK as usize] = [0; _];
        for start in (0..len).step_by(ZEROS.len()) {
            self.extend(&ZEROS[..ZEROS.len().min(len - start)]);
        }
    }

    /// Fills the last block with zeros.
    pub(crate) fn pad(&mut self) {
        self.extend_with_zeros(self.len().next_multiple_of(BLOCK as usize) - self.len());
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
