//! Writes a whole new segment from batches that have their offsets, for compaction, mending and
//! repair.
//!
//! The file is no part of any log until a durable change names it; a crash leaves only garbage.

use flushline_records::batch::Header;

use crate::disk::{Access, Aligned, Fault, File, align_down};
use crate::env::Env;
use crate::log::{BatchSummary, Index, LogId, Segment, SegmentId, SegmentKey, stored};
use crate::paths::LOGS;

/// Each piece is synced at once. A commit's sync flushes the drive's whole cache, so it would
/// otherwise pay for all that had piled up there.
const PIECE_BYTES: usize = 128 << 10;

pub(crate) struct SegmentWriter<'a> {
    env: &'a Env,
    key: SegmentKey,
    directory: String,
    file: File,
    segment: Segment,
    written: u64,
    /// The bytes from `written` on.
    pending: Aligned,
}

impl<'a> SegmentWriter<'a> {
    pub(crate) async fn create(
        env: &'a Env,
        log: LogId,
        directory: &str,
        id: SegmentId,
    ) -> Result<Self, Fault> {
        let key = SegmentKey { log, segment: id };
        // All of the log's bytes may be in shared files still, or its directory may be lost.
        env.io.create_directory(directory).await?;
        env.io.sync_directory(LOGS).await?;
        let file = env.io.open(&id.path(directory), Access::Replace).await?;
        let mut pending = Aligned::with_capacity(2 * PIECE_BYTES);
        pending.extend(&key.header());
        let segment = Segment { open: false, ..Segment::new(id, 0) };
        Ok(Self { env, key, directory: directory.to_owned(), file, segment, written: 0, pending })
    }

    /// `batch` is in wire form, and comes after the previous one.
    pub(crate) async fn push(&mut self, batch: &[u8], header: Header<'_>) -> Result<(), Fault> {
        let at = self.pending.len();
        self.pending.extend(batch);
        stored::toggle_checksum(self.key.seed(), self.segment.size, &mut self.pending[at..]);
        let summary = BatchSummary::of(header, header.base_offset() - self.segment.next_offset);
        self.segment.push(&summary, self.env.config.index_interval_bytes);
        if self.pending.len() >= PIECE_BYTES.min(self.env.config.write_bytes_max) {
            self.write(align_down(self.pending.len() as u64) as usize).await?;
        }
        Ok(())
    }

    async fn write(&mut self, len: usize) -> Result<(), Fault> {
        let mut rest = Aligned::with_capacity(2 * PIECE_BYTES);
        rest.extend(self.pending.get(len..).unwrap_or_default());
        let bytes = std::mem::replace(&mut self.pending, rest).freeze().slice(..len);
        self.env.io.write_and_sync(&self.file, self.written, bytes).await?;
        self.written += len as u64;
        Ok(())
    }

    /// Makes the segment, its index and their directory entries durable. `None` if it got no batch.
    pub(crate) async fn finish(
        mut self,
        opened_ms: i64,
        written_ms: i64,
    ) -> Result<Option<Segment>, Fault> {
        if self.segment.batch_bytes_max == 0 {
            return Ok(None);
        }
        self.pending.pad();
        if !self.pending.is_empty() {
            self.write(self.pending.len()).await?;
        }
        let (io, index) = (&self.env.io, &mut self.segment.index);
        let paged: Vec<_> = index.unpaged.drain(..index.due(true)).collect();
        if !paged.is_empty() {
            index.pages = Index::write_pages(io, self.key, &self.directory, 0, &paged).await?;
        }
        io.sync_directory(&self.directory).await?;
        Ok(Some(Segment { opened_ms, written_ms, ..self.segment }))
    }
}
