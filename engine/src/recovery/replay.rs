//! Applies the rounds that the scan kept, through the same function as a live commit.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::{Offset, crc};

use super::Reading;
use super::scan::{Round, Verdict};
use crate::commit::journal::Entry;
use crate::commit::open_segment;
use crate::disk::{Fault, Op, align_down};
use crate::log::{Append, Change, Place, Run, Segment, stored};
use crate::read::Flaw;
use crate::rules::Rule;
use crate::store::Core;
use crate::{Damage, OpenError};

pub(super) async fn replay(core: &Core, reading: &mut Reading) -> Result<(), OpenError> {
    let journal = core.io.disk.locate(&core.files.journal());
    let rounds = std::mem::take(&mut reading.rounds);
    for round in &rounds {
        let Round { sequence, position, .. } = *round;
        match round.verdict {
            Verdict::Torn => {
                reading.torn.push(format!("round {sequence} at byte {position} of {journal}"))
            }
            Verdict::Lost => {
                let cause = format!(
                    "round {sequence} was durable and cannot be read, so any partition of this core may lack records"
                );
                reading.lost.push(Damage::new(journal.clone(), position, cause));
                reading.continued.clear();
            }
            Verdict::Proven | Verdict::Last | Verdict::DamagedPayload => {
                apply(core, round, reading).await?
            }
        }
    }
    reading.rounds = rounds;
    Ok(())
}

async fn apply(core: &Core, round: &Round, reading: &mut Reading) -> Result<(), OpenError> {
    let (mut runs, mut payload_position) = (0, round.payloads_position);
    for (entry, payload) in round.table.with_payloads(round.payloads.clone()) {
        let at = payload_position;
        payload_position += payload.len() as u64;
        match &entry.change {
            Change::Run(append, run) => {
                runs += 1;
                let failed = match round.failed_runs {
                    Some(failed) => failed.checked_shr(runs - 1).is_some_and(|bits| bits & 1 == 1),
                    None => {
                        !run_is_whole(core, entry, append, *run, &payload, &mut reading.torn)
                            .await?
                    }
                };
                if failed {
                    // It may have spoiled the partial block that it began with.
                    let place = Place { log: entry.log, segment: append.segment };
                    core.state.borrow_mut().segment_mut(place).map(Segment::distrust_tail);
                    continue;
                }
            }
            Change::Truncate { .. } | Change::Start(_) | Change::Restart(_)
                if !core.config.rules.keep(Rule::TypedEntries) =>
            {
                continue;
            }
            _ => {}
        }
        if !reading.lost.is_empty() {
            reading.lost.extend(skipped_offsets(core, entry));
            bridge(core, entry, round.table.wall_ms).await;
        }
        let state = &mut *core.state.borrow_mut();
        if state.apply(entry, payload.clone(), round.table.wall_ms, &core.config).is_err() {
            let cause = format!(
                "an entry of round {} continues a log from a point that it never reached",
                round.sequence
            );
            reading.lost.push(Damage::new(
                core.io.disk.locate(&core.files.journal()),
                round.position,
                cause,
            ));
            continue;
        }
        let (Some(append), Some(log)) = (entry.change.append(), state.logs.get_mut(&entry.log))
        else {
            continue;
        };
        reading.continued.insert(entry.log);
        // Whatever of it a checkpoint had begun to write may be torn.
        log.state.segment_mut(append.segment).map(Segment::distrust_tail);
        if round.verdict == Verdict::DamagedPayload {
            let cause = format!("a batch of {} fails its checksum", log.state.name());
            for (position, offsets) in bad_batches(entry, append, &payload) {
                let file = core.io.disk.locate(&core.files.journal());
                let damage = Damage::new(file, at + position, &cause).affecting(offsets.clone());
                let (segment, position) = (append.segment, append.payload_start + position);
                log.flaws.insert(Flaw { segment, position, offsets, is_hole: false });
                reading.damage.push(damage);
            }
        }
    }
    if round.verdict == Verdict::DamagedPayload {
        let cause = format!("the payload of round {} fails its checksum", round.sequence);
        reading.damage.push(Damage::new(
            core.io.disk.locate(&core.files.journal()),
            round.payloads_position,
            cause,
        ));
    }
    Ok(())
}

/// The batches that lie wholly in `payload` and are bad, with their positions in it.
fn bad_batches(entry: &Entry, append: &Append, payload: &[u8]) -> Vec<(u64, Range<Offset>)> {
    let seed = Place { log: entry.log, segment: append.segment }.seed();
    let (mut position, mut offset, mut bad) =
        (append.first_batch_position(), append.offset, Vec::new());
    for batch in &append.batches {
        let offsets = batch.offsets_after(offset);
        offset = offsets.end;
        if let Some(at) = position.checked_sub(append.payload_start)
            && stored::check(seed, position, &payload[at as usize..]).is_err()
        {
            bad.push((at, offsets));
        }
        position += u64::from(batch.size);
    }
    bad
}

/// Whether a run that no later round vouches for is on the disk, and now surely durable.
async fn run_is_whole(
    core: &Core,
    entry: &Entry,
    append: &Append,
    run: Run,
    remainder: &[u8],
    torn: &mut Vec<String>,
) -> Result<bool, OpenError> {
    let place = Place { log: entry.log, segment: append.segment };
    let Some(directory) = core.state.borrow().logs.get(&entry.log).map(|log| log.state.directory())
    else {
        return Ok(true);
    };
    let path = place.segment.path(&directory);
    let read = async {
        let file = open_segment(core, place, &directory, false).await?;
        if core.config.rules.keep(Rule::RecoverySync) {
            core.io.run(vec![Op::Sync { file: file.clone() }]).await?;
            if run.start == 0 {
                futures::try_join!(
                    core.io.sync_directory(&directory),
                    core.io.sync_directory(crate::names::LOGS)
                )?;
            }
        }
        core.io.read_around(&file, run.start..append.payload_start).await
    };
    let blocks = match read.await {
        Err(fault) if Fault::is_missing(&fault) => Bytes::new(),
        read => read.map_err(|fault| OpenError::at(&core.io, &path, fault))?.bytes,
    };
    let whole = blocks.len() as u64 == append.payload_start - run.start
        && run_checksum(place, append, run.start, &[&blocks[..], remainder].concat())
            == Some(run.checksum);
    if !whole {
        torn.push(format!(
            "a direct write at byte {} of {}",
            append.position,
            core.io.disk.locate(&path)
        ));
    }
    Ok(whole)
}

fn run_checksum(place: Place, append: &Append, start: u64, bytes: &[u8]) -> Option<u32> {
    let (lead, mut rest) =
        bytes.split_at_checked((append.first_batch_position() - start) as usize)?;
    let mut checksum = crc::of(lead);
    while !rest.is_empty() {
        let header =
            stored::check(place.seed(), start + (bytes.len() - rest.len()) as u64, rest).ok()?;
        checksum = crc::extend(checksum, &header.crc().to_le_bytes());
        rest = &rest[header.size()..];
    }
    Some(checksum)
}

/// After a lost round, the records between a log's end and a segment that begins later.
fn skipped_offsets(core: &Core, entry: &Entry) -> Option<Damage> {
    let (state, segment) = (core.state.borrow(), entry.change.append()?.segment);
    let log = &state.logs.get(&entry.log)?.state;
    let path = core.io.disk.locate(&segment.path(&log.directory()));
    let damage = Damage::new(path, 0, "the records just before it were in a round that is lost");
    (segment.base_offset > log.end).then(|| damage.affecting(log.end..segment.base_offset))
}

/// After a lost round, fills the hole before an append with whatever its segment's file has there,
/// so that the append finds its place. Only repair keeps the result, and it checks every batch.
async fn bridge(core: &Core, entry: &Entry, wall_ms: i64) {
    let Some(append) = entry.change.append().filter(|append| append.position > 0) else { return };
    let place = Place { log: entry.log, segment: append.segment };
    let (directory, size) = {
        let mut state = core.state.borrow_mut();
        let Some(log) = state.logs.get_mut(&entry.log).map(|log| &mut log.state) else { return };
        if log.segment(append.segment).is_none() && append.segment.base_offset >= log.end {
            log.segments.last_mut().map(Segment::close);
            let mut segment = Segment::new(append.segment, wall_ms);
            segment.tail.extend(0, place.header().into());
            log.segments.push(segment);
        }
        let Some(segment) = log
            .open_segment()
            .filter(|open| open.id == append.segment && open.size < append.position)
        else {
            return;
        };
        (log.directory(), segment.size)
    };
    let start = align_down(size);
    let on_disk = async {
        core.io
            .read_around(
                &open_segment(core, place, &directory, false).await?,
                start..append.position,
            )
            .await
    };
    let mut hole = on_disk.await.map(|read| Vec::from(read.bytes)).unwrap_or_default();
    // What is not in the file was in the journal, so it cannot be more than that holds.
    if append.position - start > hole.len() as u64 + core.config.journal_bytes {
        return;
    }
    hole.resize((append.position - start) as usize, 0);
    if let Some(segment) = core.state.borrow_mut().segment_mut(place) {
        segment.tail.extend(start, hole.into());
        segment.batch_bytes_max = segment.batch_bytes_max.max((append.position - size) as u32);
        // Nothing says how late the records in the hole are.
        (segment.size, segment.next_offset, segment.max_timestamp) =
            (append.position, append.offset, i64::MAX);
        segment.distrust_tail();
    }
}
