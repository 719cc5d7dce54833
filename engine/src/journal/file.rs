//! Makes journal files. A file gets its number only once it is whole and durable.

use bytes::Bytes;

use crate::disk::{Access, Aligned, BLOCK, Fault, File, Io, Op};
use crate::format;
use crate::paths::{CoreFiles, FileId, JOURNALS};

/// A file's first block is its envelope.
pub(crate) const FIRST_ROUND_AT: u64 = BLOCK;

/// Small, so that a commit never waits long behind it.
const FILL_STEP_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(crate) struct JournalFile {
    pub(crate) id: FileId,
    pub(crate) file: File,
    pub(crate) len: u64,
}

impl JournalFile {
    /// Makes a file of `len` bytes, and fills it with zeros for as long as `should_fill` says so.
    /// A sync over written blocks has no filesystem metadata to commit.
    pub(crate) async fn create(
        io: &Io,
        files: CoreFiles,
        id: FileId,
        len: u64,
        should_fill: impl Fn() -> bool,
    ) -> Result<Self, Fault> {
        let file = io.open(&files.draft(), Access::Replace).await?;
        io.run(vec![Op::Allocate { file: file.clone(), position: 0, len }]).await?;
        let mut zeros = None;
        for position in (0..len).step_by(FILL_STEP_BYTES as usize).take_while(|_| should_fill()) {
            let zeros = zeros.get_or_insert_with(|| zeros_of(FILL_STEP_BYTES.min(len)));
            let bytes = zeros.slice(..FILL_STEP_BYTES.min(len - position) as usize);
            io.run(vec![Op::Write { file: file.clone(), position, bytes }]).await?;
        }
        let mut header = Aligned::with_capacity(BLOCK as usize);
        header.extend(&format::JOURNAL.envelope(&len.to_le_bytes()));
        header.extend(&len.to_le_bytes());
        io.write_and_sync(&file, 0, header.freeze()).await?;
        Self { id, file, len }.name(io, files, files.draft()).await
    }

    /// Gives a file that no checkpoint names any more the number `id`. Its old rounds stay, with
    /// sequence numbers that no replay asks for.
    pub(crate) async fn recycle(
        io: &Io,
        files: CoreFiles,
        old: FileId,
        id: FileId,
    ) -> Result<Self, Fault> {
        let file = io.open(&files.shared(old), Access::Existing).await?;
        let len = io.disk.len(&file)?;
        Self { id, file, len }.name(io, files, files.shared(old)).await
    }

    async fn name(self, io: &Io, files: CoreFiles, from: String) -> Result<Self, Fault> {
        io.run(vec![Op::Rename { from, to: files.shared(self.id) }]).await?;
        io.sync_directory(JOURNALS).await?;
        Ok(self)
    }

    /// Allocates the holes that a restored backup may have where the file had zeros: on a full
    /// disk, a write to a hole would fail. If there is no room now, appends are refused anyway.
    pub(crate) async fn fill_holes(&self, io: &Io) {
        let Self { file, len, .. } = self.clone();
        if io.disk.allocated(&file).is_ok_and(|allocated| allocated < len) {
            let _ = io.run(vec![Op::Allocate { file, position: 0, len }]).await;
        }
    }
}

fn zeros_of(len: u64) -> Bytes {
    let mut zeros = Aligned::with_capacity(len as usize);
    zeros.extend_with_zeros(len as usize);
    zeros.freeze()
}
