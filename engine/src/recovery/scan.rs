//! Finds a journal's rounds and judges each: keep it, cut it, or report it. No I/O.
//!
//! A round is *proven* if a later one has a valid header, since that was written only after this
//! one's sync. [`judge`] is the whole decision.

use std::collections::BTreeMap;

use bytes::Bytes;
use flushline_records::crc;

use crate::disk::BLOCK;
use crate::journal::{EntryTable, HEADER_LEN, RING_START, ReplayPoint, RoundHeader};
use crate::rules::without_rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Apply it, without the direct writes that the next round says have failed.
    Proven,
    /// Apply it, but only those of its direct writes that read back whole.
    Last,
    /// It was never synced, so nothing in it was acknowledged as durable.
    Torn,
    /// Apply it, and report the batches that fail their checksums. They are never served.
    DamagedPayload,
    /// It was durable, and what it said is unknown. No log of this core can be trusted.
    Lost,
}

#[derive(Clone, Copy)]
enum Condition {
    Whole,
    BadPayload,
    /// Its table or its header is bad.
    Unreadable,
}

fn judge(condition: Condition, proven: bool) -> Verdict {
    match (condition, proven) {
        (Condition::Whole, true) => Verdict::Proven,
        (Condition::Whole, false) => Verdict::Last,
        (Condition::BadPayload, true) => Verdict::DamagedPayload,
        (Condition::BadPayload, false) => Verdict::Torn,
        (Condition::Unreadable, true) => Verdict::Lost,
        (Condition::Unreadable, false) => Verdict::Torn,
    }
}

pub(crate) struct ScannedRound {
    pub(crate) sequence: u64,
    /// For a round without a header, where the one before it ended.
    pub(crate) position: u64,
    pub(crate) verdict: Verdict,
    /// Empty if it is unreadable.
    pub(crate) table: EntryTable,
    pub(crate) payloads: Bytes,
    pub(crate) payloads_position: u64,
    /// A bit for each of its direct writes that failed, if the next round is there to say so.
    pub(crate) failed_direct_writes: Option<u64>,
}

/// The headers from `replay_point` on in `bytes`, which are the journal's from `start`, with their
/// positions.
pub(super) fn headers(
    bytes: &[u8],
    start: u64,
    replay_point: ReplayPoint,
) -> impl Iterator<Item = (u64, RoundHeader)> {
    let blocks = (start..).step_by(BLOCK as usize).zip(bytes.chunks(BLOCK as usize));
    blocks
        .filter_map(move |(at, block)| {
            Some((at, RoundHeader::decode(block, replay_point.salt, at)?))
        })
        .filter(move |(_, header)| header.sequence >= replay_point.sequence)
}

/// The rounds of `journal` from `replay_point` on, in order. Consecutive lost rounds count as one.
pub(super) fn scan(journal: &Bytes, replay_point: ReplayPoint) -> Vec<ScannedRound> {
    let ring = journal.get(RING_START as usize..).unwrap_or_default();
    let headers: BTreeMap<_, _> =
        headers(ring, RING_START, replay_point).map(|found| (found.1.sequence, found)).collect();
    let last = headers.last_key_value().map(|(sequence, _)| *sequence);
    let verdict = |condition, sequence| {
        let is_proven = Some(sequence) < last;
        without_rule!(DurableMark => let is_proven = is_proven && matches!(condition, Condition::Whole));
        judge(condition, is_proven)
    };
    let mut rounds = Vec::new();
    let (mut expected, mut previous_end) = (replay_point.sequence, RING_START);
    for (&sequence, &(position, header)) in &headers {
        if sequence > expected {
            rounds.push(ScannedRound::unreadable(
                expected,
                previous_end,
                verdict(Condition::Unreadable, expected),
            ));
        }
        let payloads_position = position + HEADER_LEN as u64 + u64::from(header.table_len);
        rounds.push(match contents(journal, payloads_position, header) {
            None => ScannedRound::unreadable(
                sequence,
                position,
                verdict(Condition::Unreadable, sequence),
            ),
            Some((table, payloads)) => {
                let whole = crc::of(&payloads) == header.payload_checksum;
                let verdict =
                    verdict(if whole { Condition::Whole } else { Condition::BadPayload }, sequence);
                let failed_direct_writes = headers
                    .get(&sequence.wrapping_add(1))
                    .map(|(_, next)| next.failed_direct_writes);
                ScannedRound {
                    sequence,
                    position,
                    verdict,
                    table,
                    payloads,
                    payloads_position,
                    failed_direct_writes,
                }
            }
        });
        (expected, previous_end) = (sequence.saturating_add(1), position + header.span());
    }
    if let Some(torn) = rounds.iter().position(|round| round.verdict == Verdict::Torn) {
        rounds.truncate(torn + 1);
    }
    rounds
}

fn contents(
    journal: &Bytes,
    payloads_position: u64,
    header: RoundHeader,
) -> Option<(EntryTable, Bytes)> {
    let at = payloads_position as usize;
    let payloads = journal.slice_ref(journal.get(at..at + header.payload_len as usize)?);
    let table = &journal[at - header.table_len as usize..at];
    if crc::of(table) != header.table_checksum {
        return None;
    }
    let table: EntryTable = postcard::from_bytes(table).ok()?;
    let claimed = table
        .entries
        .iter()
        .try_fold(0_u64, |sum, entry| sum.checked_add(entry.change.payload_len()));
    let sane = table.entries.iter().all(|entry| entry.change.is_sane());
    (sane && claimed == Some(payloads.len() as u64)).then_some((table, payloads))
}

impl ScannedRound {
    fn unreadable(sequence: u64, position: u64, verdict: Verdict) -> Self {
        let (table, payloads) = Default::default();
        Self {
            sequence,
            position,
            verdict,
            table,
            payloads,
            payloads_position: position,
            failed_direct_writes: None,
        }
    }
}
