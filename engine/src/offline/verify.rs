//! Checks every checksum in a data directory, segment by segment, and changes nothing.

use std::io::Write;

use bytes::Bytes;
use flushline_records::batch;

use super::{Findings, Offline, ToolError, logs_by_name};
use crate::disk::{BLOCK, Io};
use crate::error::{Damage, OpenError};
use crate::format::{self, Unreadable};
use crate::log::{Index, LogState, SEGMENT_HEADER_LEN, Segment, SegmentKey};
use crate::read::{Reader, SalvageReader, Salvaged};
use crate::recovery::Rounds;

impl Offline {
    /// Checks every checksum, and prints a line for each damaged place.
    ///
    /// # Errors
    /// If a file cannot be read, or has a newer format.
    pub async fn verify(&self, out: &mut dyn Write) -> Result<Findings, ToolError> {
        let mut findings = self.check_documents(false, out).await?;
        let (mut logs, mut batches, mut bytes) = (0, 0, 0);
        for number in 0..self.layout.config.cores {
            let (parts, recovered) = match self.read_core(number, Rounds::Dropped).await? {
                Ok(read) => read,
                Err(damage) => {
                    findings.note_beyond_repair(&damage, out)?;
                    continue;
                }
            };
            for torn in &recovered.torn {
                writeln!(out, "torn tail, never synced, which the next start cuts: {torn}")?;
            }
            findings.note_all(recovered.lost.iter().chain(&recovered.damage), out)?;
            for log in logs_by_name(&parts.logs) {
                logs += 1;
                for segment in &log.segments {
                    let report = check(&self.io, &parts.reader, &log, segment, |_, _| ()).await?;
                    (batches, bytes) = (batches + report.batches, bytes + segment.size);
                    findings.note_all(report.holes.iter().chain(&report.harmless), out)?;
                }
            }
        }
        writeln!(
            out,
            "checked {batches} batches, {bytes} bytes, in {logs} partitions: {} damaged places",
            findings.damaged
        )?;
        Ok(findings)
    }
}

#[derive(Default)]
pub(super) struct SegmentReport {
    pub(super) batches: u64,
    pub(super) holes: Vec<Damage>,
    /// Damage to the header or the index, which costs no record.
    pub(super) harmless: Vec<Damage>,
}

/// Checks one segment with its header and its index. `visit` is called with each run of good
/// batches, and with each hole and its damaged bytes.
pub(super) async fn check(
    io: &Io,
    reader: &Reader,
    log: &LogState,
    segment: &Segment,
    mut visit: impl FnMut(&Salvaged, &[u8]),
) -> Result<SegmentReport, ToolError> {
    let (directory, key) = (log.directory(), SegmentKey { log: log.id, segment: segment.id });
    let mut report = SegmentReport::default();
    let path = segment.id.path(&directory);
    let mut salvage_reader = SalvageReader::of(reader, log.id, segment);
    let header = salvage_reader.stored_bytes(0, SEGMENT_HEADER_LEN as usize).await?;
    if let Err(Unreadable::Newer(version)) = format::SEGMENT.unwrap(&header) {
        return Err(format::SEGMENT.newer(io.disk.locate(&path), version).into());
    } else if !header.is_empty() && header != key.header() {
        let cause = "its header is wrong, which costs no record";
        report.harmless.push(Damage::new(io.disk.locate(&path), 0, cause));
    }
    if segment.index.pages > 0 {
        let path = segment.id.index_path(&directory);
        let file = head(io, &path, u64::from(segment.index.pages) * BLOCK).await?;
        if let Err(position) = Index::decode_pages(key, &file, segment.index.pages) {
            report.harmless.push(Damage::new(
                io.disk.locate(&path),
                position,
                "a page is missing or wrong; the broker rebuilds it",
            ));
        }
    }
    while let Some(salvaged) = salvage_reader.next().await? {
        match &salvaged {
            Salvaged::Good(_, bytes) => {
                report.batches += batch::split(bytes).count() as u64;
                visit(&salvaged, &[]);
            }
            Salvaged::Hole(damage) => {
                report.holes.push(damage.clone());
                visit(&salvaged, &salvage_reader.damaged_bytes(damage).await?);
            }
        }
    }
    Ok(report)
}

/// The first `len` bytes of a file; none if it is missing.
async fn head(io: &Io, path: &str, len: u64) -> Result<Bytes, OpenError> {
    io.head(path, len).await.map_err(|fault| io.open_error(path, fault))
}
