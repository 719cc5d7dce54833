//! Applies the rounds that the scan kept, through the same function as a live commit.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::{Offset, crc};

use super::scan::{ScannedRound, Verdict};
use super::{Recovered, Recovery, Rounds};
use crate::disk::{Access, Fault, File};
use crate::error::{Damage, OpenError};
use crate::log::{
    Append, Change, DamageKind, DamagedRange, DirectWrite, Entry, Segment, SegmentKey, stored,
};
use crate::paths::LOGS;
use crate::rules::without_rule;

impl Recovery {
    pub(super) async fn replay(
        &self,
        found: Vec<ScannedRound>,
        rounds: Rounds,
        recovered: &mut Recovered,
    ) -> Result<(), OpenError> {
        for mut round in found {
            let ScannedRound { sequence, address, .. } = round;
            // Only a simulation without `Rule::DurableMark` has a round after a torn one.
            without_rule!(DurableMark => if !recovered.torn.is_empty() { break });
            match round.verdict {
                Verdict::Torn => {
                    let (position, file) = (address.position(), self.locate(address.file));
                    recovered.torn.push(format!("round {sequence} at byte {position} of {file}"));
                }
                Verdict::Lost => {
                    let cause = format!(
                        "round {sequence} was durable and cannot be read, so any partition of this core may lack records"
                    );
                    self.note(recovered, address, true, cause);
                    recovered.continued.clear();
                }
                Verdict::Proven | Verdict::Last | Verdict::DamagedPayload => {
                    self.apply(&round, recovered).await?;
                    recovered.head = round.end;
                }
            }
            recovered.replayed += 1;
            round.payloads = Bytes::new();
            recovered.rounds.extend((rounds == Rounds::Kept).then_some(round));
        }
        Ok(())
    }

    async fn apply(
        &self,
        round: &ScannedRound,
        recovered: &mut Recovered,
    ) -> Result<(), OpenError> {
        let mut direct_writes = 0;
        for (entry, at) in round.table.with_payload_positions() {
            let payload = &round.payloads[at as usize..][..entry.change.payload_len() as usize];
            let address = round.payloads_address.after(at);
            without_rule!(ReplayInOrder => {
                if let Change::Truncate { .. } | Change::Start(_) | Change::Restart(_) = entry.change {
                    continue;
                }
            });
            if let Change::DirectWrite(append, direct) = &entry.change {
                let number = direct_writes;
                direct_writes += 1;
                let has_failed = match round.failed_direct_writes {
                    Some(failed) => failed.checked_shr(number).is_some_and(|bits| bits & 1 == 1),
                    None => {
                        !self
                            .is_direct_write_whole(
                                entry,
                                append,
                                *direct,
                                payload,
                                &mut recovered.torn,
                            )
                            .await?
                    }
                };
                if has_failed {
                    continue;
                }
            }
            if !recovered.lost.is_empty() {
                recovered.lost.extend(self.skipped_offsets(entry));
                self.fill_lost_range(entry, round.table.wall_ms);
            }
            if self.logs.apply(entry, address, round.table.wall_ms).is_err() {
                let cause = format!(
                    "an entry of round {} continues a log from a point that it never reached",
                    round.sequence
                );
                self.note(recovered, round.address, true, cause);
                continue;
            }
            let Some(append) = entry.change.append() else { continue };
            let Some(mut log) = self.logs.get(entry.log) else { continue };
            if !recovered.lost.is_empty() {
                recovered.continued.insert(entry.log);
            }
            if round.verdict == Verdict::DamagedPayload
                && let Change::Append(_) = entry.change
            {
                let cause = format!("a batch of {} fails its checksum", log.state.name());
                for (position, offsets) in bad_batches(entry, append, payload) {
                    let damage = Damage::new(
                        self.locate(address.file),
                        address.position() + position,
                        &cause,
                    );
                    recovered.damage.push(damage.affecting(offsets.clone()));
                    let (segment, position) = (append.segment, append.payload_start + position);
                    log.damage.insert(DamagedRange {
                        segment,
                        position,
                        offsets,
                        kind: DamageKind::Corruption,
                    });
                }
            }
        }
        if round.verdict == Verdict::DamagedPayload {
            let cause = format!("the payload of round {} fails its checksum", round.sequence);
            self.note(recovered, round.payloads_address, false, cause);
        }
        Ok(())
    }

    /// After `kill -9`, a direct write that reads back whole may still be only in the drive's
    /// cache.
    async fn sync_direct_write(&self, file: &File, directory: &str) -> Result<(), Fault> {
        without_rule!(RecoverySync => return Ok(()));
        let io = &self.env.io;
        self.sync_file(file).await?;
        futures::try_join!(io.sync_directory(directory), io.sync_directory(LOGS))?;
        Ok(())
    }

    /// Whether a direct write of the last round is whole on the disk. If it is, it has now been
    /// synced.
    async fn is_direct_write_whole(
        &self,
        entry: &Entry,
        append: &Append,
        direct: DirectWrite,
        payload: &[u8],
        torn: &mut Vec<String>,
    ) -> Result<bool, OpenError> {
        let key = SegmentKey { log: entry.log, segment: append.segment };
        let Some(directory) = self.logs.get(entry.log).map(|log| log.state.directory()) else {
            return Ok(true);
        };
        let path = key.segment.path(&directory);
        let read = async {
            let file = self.segments.open(key, &directory, Access::Existing).await?;
            self.sync_direct_write(&file, &directory).await?;
            self.env.io.read_around(&file, direct.start..append.payload_start).await
        };
        let blocks = match read.await {
            Err(fault) if Fault::is_missing(&fault) => Bytes::new(),
            read => read.map_err(|fault| self.env.io.open_error(&path, fault))?.bytes,
        };
        let (head, tail) = payload.split_at(direct.start.saturating_sub(append.position) as usize);
        let start = direct.start.min(append.position);
        let whole = blocks.len() as u64 == append.payload_start - direct.start
            && direct_write_checksum(key, append, start, &[head, &blocks, tail].concat())
                == Some(direct.checksum);
        if !whole {
            torn.push(format!(
                "a direct write at byte {} of {}",
                append.position,
                self.env.io.disk.locate(&path)
            ));
        }
        Ok(whole)
    }

    /// After a lost round, the records between a log's end and a segment that begins later.
    fn skipped_offsets(&self, entry: &Entry) -> Option<Damage> {
        let segment = entry.change.append()?.segment;
        let log = &self.logs.get(entry.log)?.state;
        let path = self.env.io.disk.locate(&segment.path(&log.directory()));
        let damage =
            Damage::new(path, 0, "the records just before it were in a round that is lost");
        (segment.base_offset > log.end).then(|| damage.affecting(log.end..segment.base_offset))
    }

    /// After a lost round, lengthens a segment up to its next append, so that this finds its place.
    /// The gap is whatever the segment's file has there. Only repair keeps the result, and it checks
    /// every batch.
    fn fill_lost_range(&self, entry: &Entry, wall_ms: i64) {
        let Some(append) = entry.change.append().filter(|append| append.position > 0) else {
            return;
        };
        let Some(mut log) = self.logs.get(entry.log) else { return };
        let log = &mut log.state;
        if log.segment(append.segment).is_none() && append.segment.base_offset >= log.end {
            log.close_last_segment();
            log.segments.push(Segment::new(append.segment, wall_ms));
        }
        let has_gap =
            |it: &&mut Segment| it.open && it.id == append.segment && it.size < append.position;
        if let Some(segment) = log.segments.last_mut().filter(has_gap) {
            let gap = (append.position - segment.size) as u32;
            segment.batch_bytes_max = segment.batch_bytes_max.max(gap);
            // The gap's timestamps are unknown, so assume the highest possible one.
            (segment.size, segment.next_offset, segment.max_timestamp) =
                (append.position, append.offset, i64::MAX);
        }
    }
}

/// The batches that lie wholly in `payload` and are bad, with their positions in it.
fn bad_batches(entry: &Entry, append: &Append, payload: &[u8]) -> Vec<(u64, Range<Offset>)> {
    let seed = SegmentKey { log: entry.log, segment: append.segment }.seed();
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

fn direct_write_checksum(
    key: SegmentKey,
    append: &Append,
    start: u64,
    bytes: &[u8],
) -> Option<u32> {
    let (lead, mut rest) =
        bytes.split_at_checked((append.first_batch_position() - start) as usize)?;
    let mut checksum = crc::of(lead);
    while !rest.is_empty() {
        let header =
            stored::check(key.seed(), start + (bytes.len() - rest.len()) as u64, rest).ok()?;
        checksum = crc::extend(checksum, &header.crc().to_le_bytes());
        rest = &rest[header.size()..];
    }
    Some(checksum)
}
