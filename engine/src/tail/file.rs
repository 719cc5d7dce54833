//! The tail file's contents: a header, and then a ring of entries.
//!
//! ```text
//! entry   | length u32 | checksum u32 | sequence u64 | copy | copy | ...
//! copy    | log id u64 | the log's end before the batch i64 | the batch in wire form |
//! ```
//!
//! An entry follows the one before it, or is at [`FIRST_ENTRY_AT`] if it did not fit there.
//! Each write ends with an *end mark*: an entry without copies, which the next entry overwrites. So
//! a damaged entry can be told from the end.

use bytes::{Buf, BufMut, Bytes};
use flushline_records::batch::Batch;
use flushline_records::{Offset, crc};
use serde::{Deserialize, Serialize};

use crate::format::{self, Unreadable};
use crate::log::{LogId, StagedBatch};

pub(super) const FIRST_ENTRY_AT: u64 = 128;
pub(super) const ENTRY_HEAD_LEN: usize = 16;
pub(super) const COPY_HEAD_LEN: usize = 16;

/// Postcard stores the fields by position, so their order is part of the format.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Header {
    /// Seeds the entries' checksums. It changes whenever the ring is empty.
    pub(super) salt: u64,
    /// The oldest entry with a batch that is not durable.
    pub(super) start: EntryId,
    /// While the page cache has this id, no acknowledged batch is missing from the ring.
    pub(super) cache_id: Option<u128>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EntryId {
    pub(super) position: u64,
    pub(super) sequence: u64,
}

impl EntryId {
    pub(super) const FIRST: Self = Self { position: FIRST_ENTRY_AT, sequence: 0 };

    /// Where the entry after this one of `len` bytes goes, if it fits.
    pub(super) fn next(self, len: usize) -> Self {
        Self { position: self.position + len as u64, sequence: self.sequence.wrapping_add(1) }
    }
}

/// One batch of an entry.
pub(crate) struct Copy {
    pub(crate) log: LogId,
    pub(crate) previous_end: Offset,
    pub(crate) batch: Batch,
    pub(super) entry: EntryId,
}

impl Header {
    pub(super) fn encode(&self) -> Vec<u8> {
        let body = format::encode(self);
        [&format::TAIL.envelope(&body)[..], &body].concat()
    }

    pub(super) fn decode(file: &[u8]) -> Result<Self, Unreadable> {
        postcard::from_bytes(format::TAIL.unwrap(file)?).or(Err(Unreadable::Damaged))
    }

    /// As [`Self::encode`], with the end mark of an empty ring.
    pub(super) fn encode_empty(&self) -> Vec<u8> {
        let mut bytes = self.encode();
        bytes.resize(FIRST_ENTRY_AT as usize, 0);
        self.put_end_mark(self.start, &mut bytes);
        bytes
    }

    pub(super) fn put_end_mark(&self, id: EntryId, out: &mut Vec<u8>) {
        let mut mark = [0; ENTRY_HEAD_LEN];
        self.seal(id, &mut mark);
        out.extend(mark);
    }

    /// The batches of the entries from `start` on, up to the first entry that is not whole. The
    /// flag says whether they lead up to an end mark.
    pub(super) fn copies(&self, file: &Bytes) -> (Vec<Copy>, bool) {
        let (mut copies, mut next) = (Vec::new(), self.start);
        let find = |id: EntryId| Some((id, self.body_of(id, file).filter(|it| !it.is_empty())?));
        while let Some((entry, mut body)) =
            find(next).or_else(|| find(EntryId { position: FIRST_ENTRY_AT, ..next }))
        {
            next = entry.next(ENTRY_HEAD_LEN + body.len());
            while body.len() >= COPY_HEAD_LEN {
                let (log, previous_end) =
                    (LogId(body.get_u64_le()), Offset::new(body.get_i64_le()));
                let Ok(batch) = Batch::take_stored(&mut body) else { return (copies, false) };
                copies.push(Copy { log, previous_end, batch, entry });
            }
        }
        (copies, self.body_of(next, file).is_some())
    }

    fn body_of(&self, id: EntryId, file: &Bytes) -> Option<Bytes> {
        let mut rest = file.get(usize::try_from(id.position).ok()?..)?;
        let (len, checksum) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
        let mut covered = rest.get(..(len as usize).checked_sub(8)?)?;
        let is_whole =
            self.checksum(covered) == checksum && covered.try_get_u64_le() == Ok(id.sequence);
        is_whole.then(|| file.slice_ref(covered))
    }

    /// Fills in the first [`ENTRY_HEAD_LEN`] bytes of `entry`.
    pub(super) fn seal(&self, id: EntryId, entry: &mut [u8]) {
        let len = entry.len() as u32;
        let (mut head, covered) = entry.split_at_mut(8);
        covered[..8].copy_from_slice(&id.sequence.to_le_bytes());
        head.put_u32_le(len);
        head.put_u32_le(self.checksum(covered));
    }

    fn checksum(&self, covered: &[u8]) -> u32 {
        crc::extend(crc::of(&self.salt.to_le_bytes()), covered)
    }
}

pub(super) fn put_copy(
    entry: &mut Vec<u8>,
    log: LogId,
    previous_end: Offset,
    staged: &StagedBatch,
) {
    let (head, body) = staged.parts();
    entry.put_u64_le(log.0);
    entry.put_i64_le(previous_end.get());
    entry.put_slice(&head);
    entry.put_slice(body);
}
