//! Makes a damaged directory whole again by giving up what is damaged, and nothing else.
//!
//! Good batches keep their offsets, so a hole becomes a gap, as after compaction. No byte is
//! deleted: each file that is replaced is copied or moved to `damaged/` first.

use std::io::Write;

use rand::Rng;

use super::survey::{self, Stretch, Stretches};
use super::{Findings, Offline, ToolError};
use crate::batch::{self, Header};
use crate::commit::checkpoint::Ending;
use crate::disk::{Access, Fault, Io, Op};
use crate::log::{LogState, Segment, SegmentId, SegmentWriter};
use crate::names::LOGS;
use crate::recovery::{self, Reading, layout};
use crate::store::Core;
use crate::{Error, OpenError};

const DAMAGED: &str = "damaged";
const COPY_STEP_BYTES: u64 = 4 << 20;

impl Offline {
    /// Prints each damaged place and what mending it would cost. With `apply`, mends it.
    ///
    /// # Errors
    /// If a file cannot be read or written. Running it again takes up where it stopped.
    pub async fn repair(&self, apply: bool, out: &mut dyn Write) -> Result<Findings, ToolError> {
        let mut findings = self.check_documents(apply, out).await?;
        for number in 0..self.layout.config.cores {
            match self.read_core(number).await? {
                Ok((core, reading)) => {
                    repair_core(&core, reading, apply, &mut findings, out).await?
                }
                Err(damage) => findings.hopeless(&damage, out)?,
            }
        }
        Ok(findings)
    }
}

async fn repair_core(
    core: &Core,
    reading: Reading,
    apply: bool,
    findings: &mut Findings,
    out: &mut dyn Write,
) -> Result<(), ToolError> {
    let (io, before, mut lossy) = (&core.io, findings.damaged, !reading.lost.is_empty());
    reading.lost.iter().chain(&reading.damage).try_for_each(|damage| findings.note(damage, out))?;
    if apply && findings.damaged > before {
        set_aside(io, &core.files.journal(), out).await?;
    }
    for log in survey::logs(core) {
        if !reading.lost.is_empty() {
            writeln!(
                out,
                "  {} is known up to offset {}; any later record of it is lost",
                log.name(),
                log.end
            )?;
        }
        for segment in &log.segments {
            let survey = survey::check(core, &log, segment).await?;
            survey.harmless.iter().try_for_each(|damage| findings.note(damage, out))?;
            for hole in &survey.holes {
                findings.note(hole, out)?;
                let lost = hole.offsets.as_ref().map_or(0, |offsets| offsets.end - offsets.start);
                writeln!(
                    out,
                    "  {} loses up to {lost} records there; those before and after keep their offsets",
                    log.name()
                )?;
                lossy = true;
                if let Some(log) = core.state.borrow_mut().logs.get_mut(&log.id) {
                    log.state.is_repaired = true;
                }
            }
            if apply && !(survey.holes.is_empty() && survey.harmless.is_empty()) {
                set_aside(io, &segment.id.path(&log.directory()), out).await?;
                salvage(core, &log, segment).await?;
            }
        }
        if apply && !reading.lost.is_empty() {
            set_aside_unlisted(core, &log, out).await?;
        }
    }
    if !reading.lost.is_empty() {
        for log in core.state.borrow_mut().logs.values_mut() {
            // Any producer may be further on than its log knows.
            log.state.producers.expire(i64::MAX, |_| false);
            log.state.is_repaired = true;
        }
    }
    if apply && findings.damaged > before {
        let clean = core.state.borrow().stopped_cleanly && !lossy;
        recovery::settle(core, Some(if clean { Ending::Clean } else { Ending::Lossy })).await?;
        let path = core.files.journal();
        layout::write_journal(io, &path, core.config.journal_bytes)
            .await
            .map_err(|fault| OpenError::at(io, &path, fault))?;
    }
    Ok(())
}

/// Gives the log a new segment with the good batches of `old`. The next start removes the old file.
async fn salvage(core: &Core, log: &LogState, old: &Segment) -> Result<(), ToolError> {
    let id = SegmentId { nonce: core.state.borrow_mut().random.random(), ..old.id };
    let directory = log.directory();
    let failed = |fault| OpenError::at(&core.io, &id.path(&directory), fault);
    core.io.create_directory(&directory).await.map_err(failed)?;
    let mut writer = SegmentWriter::create(core, log.id, &directory, id).await.map_err(failed)?;
    core.io.sync_directory(LOGS).await.map_err(failed)?;
    let mut stretches = Stretches::of(core, log, old);
    while let Some(stretch) = stretches.next().await? {
        match stretch {
            Stretch::Good(_, bytes) => {
                for stored in batch::split(&bytes) {
                    writer
                        .push(stored, Header::new(stored).map_err(Error::from)?)
                        .await
                        .map_err(failed)?;
                }
            }
            // An empty batch over the hole takes readers past it, even at the end of the log.
            Stretch::Hole(damage) => {
                if let Some(filler) = damage
                    .offsets
                    .and_then(|offsets| batch::empty(offsets.clone(), log.epochs.at(offsets.start)))
                {
                    writer
                        .push(&filler, Header::new(&filler).map_err(Error::from)?)
                        .await
                        .map_err(failed)?;
                }
            }
        }
    }
    let new = writer.finish(old.opened_ms, old.written_ms).await.map_err(failed)?;
    if let Some(log) = core.state.borrow_mut().logs.get_mut(&log.id) {
        log.state.replace(&[(old.id, old.size)], new.as_ref());
    }
    Ok(())
}

/// A lost round may have opened segments that the log now knows nothing of.
async fn set_aside_unlisted(
    core: &Core,
    log: &LogState,
    out: &mut dyn Write,
) -> Result<(), ToolError> {
    let directory = log.directory();
    let known: Vec<String> = {
        let state = core.state.borrow();
        let salvaged = state.logs.get(&log.id).into_iter().flat_map(|log| &log.state.segments);
        log.segments.iter().chain(salvaged).map(|segment| segment.id.stem()).collect()
    };
    for name in
        core.io.list(&directory).map_err(|fault| OpenError::at(&core.io, &directory, fault))?
    {
        if name
            .strip_suffix(".segment")
            .is_some_and(|stem| !known.iter().any(|known| known == stem))
        {
            set_aside(&core.io, &format!("{directory}/{name}"), out).await?;
        }
    }
    Ok(())
}

/// Copies a file, if it exists, into `damaged/` under a name that is still free.
async fn set_aside(io: &Io, path: &str, out: &mut dyn Write) -> Result<(), ToolError> {
    let copy = async {
        let source = match io.open(path, Access::Existing).await {
            Err(fault) if fault.is_missing() => return Ok(None),
            opened => opened?,
        };
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let directory = format!("{DAMAGED}/{}", parent.rsplit('/').next().unwrap_or_default());
        io.create_directory(DAMAGED).await?;
        io.create_directory(&directory).await?;
        let target = format!("{directory}/{name}.{}", io.list(&directory)?.len());
        let file = io.open(&target, Access::Replace).await?;
        let len = io.disk.len(&source)?;
        for position in (0..len).step_by(COPY_STEP_BYTES as usize) {
            let mut bytes = crate::disk::Aligned::with_capacity(COPY_STEP_BYTES.min(len) as usize);
            bytes.extend(&io.read(&source, position..len.min(position + COPY_STEP_BYTES)).await?);
            io.run(vec![Op::Write { file: file.clone(), position, bytes: bytes.freeze() }]).await?;
        }
        io.disk.set_len(&file, len)?;
        io.run(vec![Op::Sync { file }]).await?;
        for directory in [&directory, DAMAGED, "."] {
            io.sync_directory(directory).await?;
        }
        Ok::<_, Fault>(Some(target))
    };
    if let Some(target) = copy.await.map_err(|fault| OpenError::at(io, DAMAGED, fault))? {
        writeln!(out, "  set aside as {}", io.disk.locate(&target))?;
    }
    Ok(())
}
