//! Keeps a copy in `damaged/` of whatever a repair replaces.

use std::io::Write;

use super::ToolError;
use crate::disk::{Access, Aligned, Fault, Io, Op};
use crate::log::{LogState, Place, Segment};
use crate::parts::Parts;
use crate::read::SalvageReader;

const DAMAGED: &str = "damaged";
const STEP_BYTES: u64 = 4 << 20;

/// Copies a file, if it exists.
pub(super) async fn set_aside(io: &Io, path: &str, out: &mut dyn Write) -> Result<(), ToolError> {
    let failed = |fault| io.open_error(path, fault);
    let source = match io.open_with_retries(path).await {
        Err(fault) if fault.is_missing() || fault.is_unreadable() => return Ok(()),
        opened => opened.map_err(failed)?,
    };
    let len = io.disk.len(&source).map_err(|error| failed(error.into()))?;
    let read = async |start, end| {
        Ok(io.read_around(&source, start..end).await.map_err(failed)?.bytes.into())
    };
    write_copy(io, path, len, read, out).await
}

/// Copies a segment's bytes from wherever they are, with zeros for those that are missing.
pub(super) async fn set_aside_segment(
    parts: &Parts,
    log: &LogState,
    segment: &Segment,
    out: &mut dyn Write,
) -> Result<(), ToolError> {
    let (io, path) = (&parts.env.io, segment.id.path(&log.directory()));
    if segment.extents.is_empty() {
        return set_aside(io, &path, out).await;
    }
    let reader = SalvageReader::of(&parts.reader, log.id, segment);
    let read = async |start, end| {
        let mut bytes = Vec::new();
        for Place { range, .. } in segment.extents.places(start..end) {
            bytes.extend(
                reader.stored_bytes(range.start, (range.end - range.start) as usize).await?,
            );
            bytes.resize((range.end - start) as usize, 0);
        }
        Ok(bytes)
    };
    write_copy(io, &path, segment.size, read, out).await
}

/// Writes the `len` bytes that `read` gives, under a name that is like `path` and still free.
async fn write_copy(
    io: &Io,
    path: &str,
    len: u64,
    read: impl AsyncFn(u64, u64) -> Result<Vec<u8>, ToolError>,
    out: &mut dyn Write,
) -> Result<(), ToolError> {
    let failed = |fault: Fault| io.open_error(DAMAGED, fault);
    let (parent, name) = path.rsplit_once('/').unwrap_or_default();
    let directory = format!("{DAMAGED}/{}", parent.rsplit('/').next().unwrap_or_default());
    io.create_directory(DAMAGED).await.map_err(failed)?;
    io.create_directory(&directory).await.map_err(failed)?;
    let target = format!("{directory}/{name}.{}", io.list(&directory).map_err(failed)?.len());
    let file = io.open(&target, Access::Replace).await.map_err(failed)?;
    for position in (0..len).step_by(STEP_BYTES as usize) {
        let mut bytes = Aligned::with_capacity(STEP_BYTES.min(len) as usize);
        bytes.extend(&read(position, len.min(position + STEP_BYTES)).await?);
        let write = Op::Write { file: file.clone(), position, bytes: bytes.freeze() };
        io.run(vec![write]).await.map_err(failed)?;
    }
    io.disk.set_len(&file, len).map_err(|error| failed(error.into()))?;
    io.run(vec![Op::Sync { file }]).await.map_err(failed)?;
    for directory in [&directory, DAMAGED, "."] {
        io.sync_directory(directory).await.map_err(failed)?;
    }
    Ok(writeln!(out, "  set aside as {}", io.disk.locate(&target))?)
}
