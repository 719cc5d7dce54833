//! Prints what a data directory holds, as tab-separated rows under a heading.

use std::io::Write;

use flushline_records::batch::{self, Header};

use super::{Offline, ToolError, logs_by_name};
use crate::error::{Error, OpenError};
use crate::log::{Change, LogState, LogTable};
use crate::paths::CoreFiles;
use crate::read::{Reader, SalvageReader, Salvaged};
use crate::recovery::{Recovered, Rounds};

/// What [`Offline::inspect`] lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum View {
    Partitions,
    Segments,
    Batches,
    /// The entries that the next start would replay.
    Journal,
}

impl View {
    fn heading(self) -> &'static str {
        match self {
            Self::Partitions => "PARTITION\tCORE\tSTART\tEND\tEPOCH\tSEGMENTS\tBYTES\tDIRECTORY",
            Self::Segments => "PARTITION\tSTART\tEND\tBYTES\tONLY-IN-JOURNAL\tMAX-TIMESTAMP\tFILE",
            Self::Batches => {
                "PARTITION\tFIRST\tLAST\tRECORDS\tBYTES\tCODEC\tEPOCH\tPRODUCER\tSEQUENCE\tMAX-TIMESTAMP\tSEGMENT\tPOSITION"
            }
            Self::Journal => "CORE\tROUND\tPOSITION\tVERDICT\tPARTITION\tENTRY\tFILE",
        }
    }
}

impl Offline {
    /// Lists `view`, for all partitions or for the one named `topic-index`.
    ///
    /// # Errors
    /// If a file cannot be read, or there is no such partition.
    pub async fn inspect(
        &self,
        view: View,
        only: Option<&str>,
        out: &mut dyn Write,
    ) -> Result<(), ToolError> {
        writeln!(out, "{}", view.heading())?;
        let mut found = false;
        for number in 0..self.layout.config.cores {
            let (parts, recovered) =
                self.read_core(number, Rounds::Kept).await?.map_err(OpenError::Damaged)?;
            for log in
                logs_by_name(&parts.logs).filter(|log| only.is_none_or(|name| name == log.name()))
            {
                found = true;
                match view {
                    View::Partitions => partition(number, &log, out)?,
                    View::Segments => segments(&log, out)?,
                    View::Batches => batches(&parts.reader, &log, out).await?,
                    View::Journal => {}
                }
            }
            if view == View::Journal {
                journal(parts.env.files, &parts.logs, &recovered, only, out)?;
            }
            for damage in &recovered.lost {
                writeln!(out, "# {damage}")?;
            }
        }
        match only {
            Some(name) if !found => Err(ToolError::NoSuchPartition(name.to_owned())),
            _ => Ok(()),
        }
    }
}

fn partition(core_number: usize, log: &LogState, out: &mut dyn Write) -> std::io::Result<()> {
    let LogState { start, end, .. } = log;
    let (epoch, segments) = (log.epochs.current(), log.segments.len());
    writeln!(
        out,
        "{}\t{}\t{start}\t{end}\t{epoch}\t{segments}\t{}\t{}",
        log.name(),
        core_number,
        log.size(),
        log.directory()
    )
}

fn segments(log: &LogState, out: &mut dyn Write) -> std::io::Result<()> {
    log.segments.iter().try_for_each(|segment| {
        let (start, end, size) = (segment.id.base_offset, segment.next_offset, segment.size);
        let (unwritten, path) = (segment.extents.bytes(), segment.id.path(&log.directory()));
        writeln!(
            out,
            "{}\t{start}\t{end}\t{size}\t{unwritten}\t{}\t{path}",
            log.name(),
            segment.max_timestamp
        )
    })
}

async fn batches(reader: &Reader, log: &LogState, out: &mut dyn Write) -> Result<(), ToolError> {
    let name = log.name();
    for segment in &log.segments {
        let (mut salvage_reader, stem) =
            (SalvageReader::of(reader, log.id, segment), segment.id.stem());
        while let Some(salvaged) = salvage_reader.next().await? {
            let (mut position, bytes) = match salvaged {
                Salvaged::Good(position, bytes) => (position, bytes),
                Salvaged::Hole(damage) => {
                    writeln!(out, "# {damage}")?;
                    continue;
                }
            };
            for stored in batch::split(&bytes) {
                let header = Header::new(stored).map_err(Error::from)?;
                let (first, last, codec) = (
                    header.base_offset(),
                    header.next_offset() + -1,
                    header.codec().map_err(Error::from)?,
                );
                write!(
                    out,
                    "{name}\t{first}\t{last}\t{}\t{}\t{codec}\t",
                    header.record_count(),
                    stored.len()
                )?;
                write!(
                    out,
                    "{}\t{}\t{}\t",
                    header.leader_epoch(),
                    header.producer_id(),
                    header.base_sequence()
                )?;
                writeln!(out, "{}\t{stem}\t{position}", header.max_timestamp())?;
                position += stored.len() as u64;
            }
        }
    }
    Ok(())
}

fn journal(
    files: CoreFiles,
    table: &LogTable,
    recovered: &Recovered,
    only: Option<&str>,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    for round in &recovered.rounds {
        let (position, file) = (round.address.position(), files.shared(round.address.file));
        let lead = format!("{}\t{}\t{position}\t{:?}", files.core, round.sequence, round.verdict);
        if round.table.entries.is_empty() && only.is_none() {
            writeln!(out, "{lead}\t-\t-\t{file}")?;
        }
        for entry in &round.table.entries {
            let name = table
                .get(entry.log)
                .map_or_else(|| format!("{:016x}", entry.log.0), |log| log.state.name());
            if only.is_none_or(|only| only == name) {
                writeln!(out, "{lead}\t{name}\t{}\t{file}", describe(&entry.change))?;
            }
        }
    }
    Ok(())
}

fn describe(change: &Change) -> String {
    match change {
        Change::Create { .. } => "create".into(),
        Change::Delete => "delete".into(),
        Change::Append(append) | Change::DirectWrite(append, _) => {
            let kind =
                if matches!(change, Change::DirectWrite(..)) { "direct run" } else { "append" };
            let (batches, bytes) = (append.batches.len(), append.end() - append.position);
            format!(
                "{kind} of {batches} batches from offset {}, {bytes} bytes at {}",
                append.offset, append.position
            )
        }
        Change::Epoch { epoch, .. } => format!("leader epoch {epoch}"),
        Change::EpochOf(epoch, offsets) => {
            format!("offsets {} to {} lie in leader epoch {epoch}", offsets.start, offsets.end + -1)
        }
        Change::Start(start) => format!("start at offset {start}"),
        Change::Truncate { end, .. } => format!("truncate to offset {end}"),
        Change::Restart(start) => format!("begin again at offset {start}"),
        Change::Close(segment) => format!("close segment {}", segment.stem()),
        Change::Replace { old, .. } => {
            format!("replace {} segments by their compacted form", old.len())
        }
        Change::Compacted(progress) => format!("compacted up to offset {}", progress.clean_end),
    }
}
