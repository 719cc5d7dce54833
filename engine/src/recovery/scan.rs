//! Finds a journal's rounds and judges each: keep it, cut it, or report it. No I/O.
//!
//! A round is *proven* if a later one has a valid header, since that was written only after this
//! one's sync. [`judge`] is the whole decision.

use std::collections::BTreeMap;

use bytes::Bytes;
use flushline_records::crc;

use crate::disk::BLOCK;
use crate::journal::{EntryTable, FIRST_ROUND_AT, HEADER_LEN, ReplayPoint, RoundHeader};
use crate::log::Address;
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
    without_rule!(DurableMark => let proven = proven && matches!(condition, Condition::Whole));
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
    pub(crate) address: Address,
    pub(crate) verdict: Verdict,
    /// Empty if it is unreadable.
    pub(crate) table: EntryTable,
    pub(super) payloads: Bytes,
    pub(super) payloads_address: Address,
    /// Where the next round goes.
    pub(super) end: Address,
    /// A bit for each of its direct writes that failed, if the next round is there to say so.
    pub(super) failed_direct_writes: Option<u64>,
}

/// Goes through a journal's files in order.
pub(super) struct Scan {
    salt: u64,
    /// The sequence number of the next round, and where the one before it ends.
    expected: u64,
    end: Address,
    /// The latest round, which no other has proven yet.
    unproven: Option<(ScannedRound, Condition)>,
}

impl Scan {
    pub(super) fn new(ReplayPoint { salt, sequence }: ReplayPoint, head: Address) -> Self {
        Self { salt, expected: sequence, end: head, unproven: None }
    }

    /// Takes a file's bytes from `start` on, and returns the rounds that they prove, in order.
    /// Consecutive lost rounds count as one.
    pub(super) fn feed(&mut self, start: Address, bytes: &Bytes) -> Vec<ScannedRound> {
        let blocks = (0..).step_by(BLOCK as usize).zip(bytes.chunks(BLOCK as usize));
        let decode =
            |(at, block)| Some((at, RoundHeader::decode(block, self.salt, start.position() + at)?));
        let headers = BTreeMap::from_iter(blocks.filter_map(decode).map(|it| (it.1.sequence, it)));
        let mut rounds = Vec::new();
        for (&sequence, &(at, header)) in headers.range(self.expected..) {
            if let Some((mut round, condition)) = self.unproven.take() {
                round.verdict = judge(condition, true);
                round.failed_direct_writes =
                    (sequence == self.expected).then_some(header.failed_direct_writes);
                rounds.push(round);
            }
            if sequence > self.expected {
                let verdict = judge(Condition::Unreadable, true);
                rounds
                    .push(ScannedRound { verdict, ..ScannedRound::empty(self.expected, self.end) });
            }
            let mut round = ScannedRound::empty(sequence, start.after(at));
            round.payloads_address =
                round.address.after(HEADER_LEN as u64 + u64::from(header.table_len));
            round.end = match header.is_link {
                true => Address::new(start.file.next(), FIRST_ROUND_AT),
                false => round.address.after(header.span()),
            };
            let mut condition = Condition::Unreadable;
            if let Some((table, payloads)) = contents(bytes.slice(at as usize..), header) {
                let is_whole = crc::of(&payloads) == header.payload_checksum;
                condition = if is_whole { Condition::Whole } else { Condition::BadPayload };
                (round.table, round.payloads) = (table, payloads);
            }
            (self.expected, self.end) = (sequence.saturating_add(1), round.end);
            self.unproven = Some((round, condition));
        }
        rounds
    }

    /// The last round of all.
    pub(super) fn finish(self) -> Option<ScannedRound> {
        let (round, condition) = self.unproven?;
        Some(ScannedRound { verdict: judge(condition, false), ..round })
    }
}

fn contents(round: Bytes, header: RoundHeader) -> Option<(EntryTable, Bytes)> {
    let (table, rest) = round.get(HEADER_LEN..)?.split_at_checked(header.table_len as usize)?;
    let payloads = round.slice_ref(rest.get(..header.payload_len as usize)?);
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
    fn empty(sequence: u64, address: Address) -> Self {
        Self {
            sequence,
            address,
            verdict: Verdict::Lost,
            table: EntryTable::default(),
            payloads: Bytes::new(),
            payloads_address: address,
            end: address,
            failed_direct_writes: None,
        }
    }
}
