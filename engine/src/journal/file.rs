//! Makes the journal's file, with every block allocated and written before the first round.

use crate::disk::{Access, Aligned, BLOCK, Fault, File, Io, Op};
use crate::format;

const FILL_STEP_BYTES: usize = 4 << 20;

/// Writes every block once: a sync over written blocks has no filesystem metadata to commit.
pub(crate) async fn create(io: &Io, path: &str, len: u64) -> Result<(), Fault> {
    let file = io.open(path, Access::Replace).await?;
    let mut zeros = Aligned::with_capacity(FILL_STEP_BYTES.min(len as usize));
    while zeros.len() < FILL_STEP_BYTES.min(len as usize) {
        zeros.extend(&[0; BLOCK as usize]);
    }
    let zeros = zeros.freeze();
    io.run(vec![Op::Allocate { file: file.clone(), position: 0, len }]).await?;
    for position in (0..len).step_by(FILL_STEP_BYTES) {
        let bytes = zeros.slice(..zeros.len().min((len - position) as usize));
        io.run(vec![Op::Write { file: file.clone(), position, bytes }]).await?;
    }
    let mut header = Aligned::with_capacity(format::ENVELOPE_LEN);
    header.extend(&format::JOURNAL.envelope(&[]));
    io.write_and_sync(&file, 0, header.freeze()).await
}

/// Allocates the holes that a restored backup may have where the journal had zeros: on a full disk,
/// a write to a hole would fail. If there is no room for them now, appends are refused anyway.
pub(crate) async fn fill_holes(io: &Io, journal: &File, len: u64) {
    if io.disk.allocated(journal).is_ok_and(|allocated| allocated < len) {
        let _ = io.run(vec![Op::Allocate { file: journal.clone(), position: 0, len }]).await;
    }
}
