//! Makes a damaged directory whole again by giving up what is damaged, and nothing else.
//!
//! Good batches keep their offsets, and stand-ins mark each hole. A log without other replicas is
//! read past them, as after compaction; any other is mended first. No byte is deleted: each file
//! that is replaced is copied or moved to `damaged/` first.

use std::io::Write;
use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::{self, Header, StandIn};

use super::owners::Owners;
use super::set_aside::{set_aside, set_aside_segment};
use super::transactions::TxnOutcomes;
use super::{Findings, Offline, ToolError, logs_by_name, verify};
use crate::checkpoint::Ending;
use crate::disk::Io;
use crate::error::Error;
use crate::log::{
    Address, Change, CompactionProgress, Entry, LeaderEpochs, LogState, LogTable, Segment,
    SegmentId,
};
use crate::mending::stand_ins;
use crate::parts::Parts;
use crate::paths::FileId;
use crate::read::{SalvageReader, Salvaged};
use crate::recovery::{Recovered, Rounds};
use crate::rules::without_rule;
use crate::segments::SegmentWriter;

impl Offline {
    /// Prints each damaged place and what mending it would cost. With `apply`, mends it.
    ///
    /// # Errors
    /// If a file cannot be read or written. Running it again takes up where it stopped.
    pub async fn repair(&self, apply: bool, out: &mut dyn Write) -> Result<Findings, ToolError> {
        let mut findings = self.check_documents(apply, out).await?;
        for number in 0..self.layout.config.cores {
            match self.read_core(number, Rounds::Dropped).await? {
                Ok((parts, recovered)) => {
                    let findings = &mut findings;
                    Repair { offline: self, parts: &parts, recovered, apply, findings, out }
                        .run()
                        .await?
                }
                Err(damage) => findings.note_beyond_repair(&damage, out)?,
            }
        }
        Ok(findings)
    }
}

/// The repair of one core.
struct Repair<'a> {
    offline: &'a Offline,
    parts: &'a Parts,
    recovered: Recovered,
    apply: bool,
    findings: &'a mut Findings,
    out: &'a mut dyn Write,
}

impl Repair<'_> {
    async fn run(mut self) -> Result<(), ToolError> {
        let (parts, io, before) = (self.parts, &self.parts.env.io, self.findings.damaged);
        for damage in self.recovered.lost.iter().chain(&self.recovered.damage) {
            self.findings.note(damage, self.out)?;
        }
        for &file in self.recovered.damaged_files.iter().filter(|_| self.apply) {
            set_aside(io, &parts.env.files.shared(file), self.out).await?;
        }
        let mut is_lossy = !self.recovered.lost.is_empty();
        for log in logs_by_name(&parts.logs) {
            is_lossy |= self.repair_log(&log).await?;
        }
        if self.apply && self.findings.damaged > before {
            let clean = parts.recovery.stopped_cleanly() && !is_lossy;
            let ending = if clean { Ending::Clean } else { Ending::Lossy };
            parts.recovery.settle(self.recovered, Some(ending)).await?;
        }
        Ok(())
    }

    /// Returns whether the log loses records, or may have.
    async fn repair_log(&mut self, log: &LogState) -> Result<bool, ToolError> {
        let (parts, name, has_lost_round) =
            (self.parts, log.name(), !self.recovered.lost.is_empty());
        if has_lost_round {
            let end = log.end;
            writeln!(
                self.out,
                "  {name} is known up to offset {end}; any later record of it is lost"
            )?;
        }
        let mut outcomes = TxnOutcomes::new(&log.transactions, has_lost_round);
        let mut owners = Owners::new(&log.topic, self.offline.key_owner);
        let (mut damaged, mut has_holes) = (Vec::new(), false);
        let (mut epochs, mut known_end) = (log.epochs.clone(), log.start);
        for segment in &log.segments {
            let skipped = self.skipped_before(log, segment);
            if let Some(offsets) = skipped.clone() {
                outcomes.visit_hole(offsets);
                if let Some(owners) = &mut owners {
                    owners.visit_hole(&[]);
                }
            }
            let visit = |salvaged: &Salvaged, damaged: &[u8]| match salvaged {
                Salvaged::Good(_, bytes) => {
                    for stored in batch::split(bytes) {
                        let Ok(header) = Header::new(stored) else { continue };
                        let is_known = header.record_count() > 0 && StandIn::of(header).is_none();
                        if has_lost_round && is_known && header.base_offset() >= known_end {
                            restore_epoch(&mut epochs, known_end, header);
                            known_end = header.next_offset();
                        }
                        outcomes.visit_batch(header);
                        if let Some(owners) = &mut owners {
                            owners.visit_batch(stored, header);
                        }
                    }
                }
                Salvaged::Hole(damage) => {
                    outcomes.visit_hole(damage.offsets.clone().unwrap_or_default());
                    if let Some(owners) = &mut owners {
                        owners.visit_hole(damaged);
                    }
                }
            };
            let report = verify::check(&parts.env.io, &parts.reader, log, segment, visit).await?;
            self.findings.note_all(&report.harmless, self.out)?;
            for hole in &report.holes {
                self.findings.note(hole, self.out)?;
                let lost = hole.offsets.as_ref().map_or(0, |offsets| offsets.end - offsets.start);
                writeln!(
                    self.out,
                    "  {name} loses up to {lost} records there; those before and after keep their offsets"
                )?;
            }
            let has_hole = skipped.is_some() || !report.holes.is_empty();
            damaged.push(has_hole || !report.harmless.is_empty());
            has_holes |= has_hole;
        }
        if has_lost_round && !self.recovered.continued.contains(&log.id) {
            outcomes.visit_unknown_end();
            if let Some(owners) = &mut owners {
                owners.visit_hole(&[]);
            }
        }
        self.report(&name, &outcomes, owners.as_ref())?;

        for (segment, is_damaged) in log.segments.iter().zip(damaged).filter(|_| self.apply) {
            let overlaps = |(_, offsets): &(i64, Range<Offset>)| {
                offsets.start < segment.next_offset && segment.id.base_offset < offsets.end
            };
            if is_damaged || outcomes.unknown.iter().any(overlaps) {
                set_aside_segment(parts, log, segment, self.out).await?;
                let skipped = self.skipped_before(log, segment);
                salvage(parts, log, &epochs, segment, skipped, &outcomes).await?;
            }
        }
        if self.apply && has_lost_round {
            set_aside_unlisted(&parts.env.io, &parts.logs, log, self.out).await?;
        }
        if let Some(mut log) = parts.logs.get(log.id) {
            let log = &mut log.state;
            log.is_repaired |= has_holes || has_lost_round;
            if has_lost_round {
                log.epochs = epochs;
                log.producers.put_in_doubt();
                // The round may have held a step of a compaction. The values that this step removed
                // are back, so a new pass must remove them before their tombstones go.
                log.compacted = CompactionProgress::default();
                if has_holes || outcomes.has_transactions {
                    log.transactions.put_in_doubt(log.start);
                }
            }
        }
        Ok(has_holes || has_lost_round)
    }

    /// The offsets just before a segment that were in a lost round.
    fn skipped_before(&self, log: &LogState, segment: &Segment) -> Option<Range<Offset>> {
        let file = self.parts.env.io.disk.locate(&segment.id.path(&log.directory()));
        self.recovered.lost.iter().find(|damage| damage.file == file)?.offsets.clone()
    }

    fn report(
        &mut self,
        name: &str,
        outcomes: &TxnOutcomes<'_>,
        owners: Option<&Owners<'_>>,
    ) -> std::io::Result<()> {
        for (offset, marker) in &outcomes.markers {
            let (producer, decision) = (marker.transaction().producer(), marker.decision());
            writeln!(
                self.out,
                "  {name} gets the marker of producer {producer} back, at offset {offset}: {decision:?}"
            )?;
        }
        for (producer, offsets) in &outcomes.unknown {
            writeln!(
                self.out,
                "  {name} loses the records of producer {producer} from offset {} to {}: their \
                 transaction may have been aborted in the lost round",
                offsets.start,
                offsets.end + -1
            )?;
        }
        for owner in owners.iter().flat_map(|owners| owners.affected()) {
            writeln!(self.out, "  {name} may lose the latest records of {owner}")?;
        }
        Ok(())
    }
}

/// A lost round may have begun the epoch of this batch, somewhere after `known_end`.
///
/// The hole between counts as the later epoch. Any log that has this epoch there has the same
/// history, while one that has the earlier epoch may be a deposed leader's.
fn restore_epoch(epochs: &mut LeaderEpochs, known_end: Offset, header: Header<'_>) {
    if epochs.disagrees_with(header) {
        let (epoch, base) = (header.leader_epoch(), header.base_offset());
        let start = if epochs.at(base) < Some(epoch) { known_end } else { base };
        epochs.correct(epoch, start..header.next_offset());
    }
}

/// Gives the log a new segment with the good batches of `old`, and stand-ins for the rest and for
/// the `skipped` offsets before it. The next start removes the old file.
async fn salvage(
    parts: &Parts,
    log: &LogState,
    epochs: &LeaderEpochs,
    old: &Segment,
    skipped: Option<Range<Offset>>,
    outcomes: &TxnOutcomes<'_>,
) -> Result<(), ToolError> {
    let base_offset = skipped.as_ref().map_or(old.id.base_offset, |offsets| offsets.start);
    let id = SegmentId { base_offset, nonce: parts.env.random() };
    let directory = log.directory();
    let failed = |fault| parts.env.io.open_error(&id.path(&directory), fault);
    let mut writer =
        SegmentWriter::create(&parts.env, log.id, &directory, id).await.map_err(failed)?;
    let markers = &outcomes.markers;
    without_rule!(MarkersSurviveRepair => let markers = const { &std::collections::BTreeMap::new() });
    let cover = |offsets| stand_ins(StandIn::Hole, offsets, markers, epochs);
    let mut batches = skipped.map(cover).unwrap_or_default();
    let mut salvage_reader = SalvageReader::of(&parts.reader, log.id, old);
    loop {
        for batch in batches.drain(..) {
            writer.push(&batch, Header::new(&batch).map_err(Error::from)?).await.map_err(failed)?;
        }
        match salvage_reader.next().await? {
            None => break,
            Some(Salvaged::Hole(damage)) => batches = cover(damage.offsets.unwrap_or_default()),
            Some(Salvaged::Good(_, bytes)) => {
                for stored in batch::split(&bytes) {
                    let header = Header::new(stored).map_err(Error::from)?;
                    match outcomes.is_unknown(header) {
                        true => batches.extend(cover(header.base_offset()..header.next_offset())),
                        false => batches.push(stored.to_vec()),
                    }
                }
            }
        }
    }
    let new = writer.finish(old.opened_ms, old.written_ms).await.map_err(failed)?;
    // A search by time must not pass over the holes.
    let new =
        new.map(|new| Segment { max_timestamp: new.max_timestamp.max(old.max_timestamp), ..new });
    let change = Change::Replace { old: vec![(old.id, old.size)], new: new.map(Box::new) };
    let no_payload = Address::new(FileId::RING, 0);
    parts.logs.apply(&Entry { log: log.id, change }, no_payload, 0).expect("the log is there");
    Ok(())
}

/// A lost round may have opened segments that the log now knows nothing of.
async fn set_aside_unlisted(
    io: &Io,
    table: &LogTable,
    log: &LogState,
    out: &mut dyn Write,
) -> Result<(), ToolError> {
    let directory = log.directory();
    let known: Vec<String> = {
        let logs = table.all();
        let salvaged = logs.get(&log.id).into_iter().flat_map(|log| &log.state.segments);
        log.segments.iter().chain(salvaged).map(|segment| segment.id.stem()).collect()
    };
    for name in io.list(&directory).map_err(|fault| io.open_error(&directory, fault))? {
        if name
            .strip_suffix(".segment")
            .is_some_and(|stem| !known.iter().any(|known| known == stem))
        {
            set_aside(io, &format!("{directory}/{name}"), out).await?;
        }
    }
    Ok(())
}
