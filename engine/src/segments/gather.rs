//! Reads scattered pieces of shared files into one buffer, with one read for pieces that are close.

use std::ops::Range;

use super::Segments;
use crate::disk::{BLOCK, Fault, File, align_down, align_up};
use crate::log::Address;

/// Reading across a gap of this size takes about as long as one more read.
const GAP_BYTES_MAX: u64 = 16 << 10;
const READ_BYTES_MAX: u64 = 1 << 20;
const READS_AT_ONCE: usize = 64;

/// The bytes at `address` belong at `target` in the buffer.
pub(crate) struct Piece {
    pub(crate) address: Address,
    pub(crate) target: Range<usize>,
}

impl Piece {
    fn end(&self) -> u64 {
        self.address.position() + self.target.len() as u64
    }
}

/// A position in the buffer that did not get its byte.
#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    /// The disk cannot read the block. The buffer has filler.
    Unreadable(usize),
    /// The file is missing or ends early, so the rest of the piece is missing too.
    Missing(usize),
}

pub(crate) struct Gather<'a> {
    segments: &'a Segments,
    /// By address.
    pieces: Vec<Piece>,
    done: usize,
    pub(crate) flaws: Vec<Flaw>,
}

/// One read, and the indexes of its pieces.
struct Read {
    /// `None` if the file is missing, or cannot be opened any more.
    file: Option<File>,
    range: Range<u64>,
    pieces: Range<usize>,
}

impl<'a> Gather<'a> {
    pub(crate) fn new(segments: &'a Segments, mut pieces: Vec<Piece>) -> Self {
        pieces.sort_unstable_by_key(|piece| piece.address);
        Self { segments, pieces, done: 0, flaws: Vec::new() }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.done == self.pieces.len()
    }

    /// Reads about `bytes_max` at once.
    pub(crate) async fn step(&mut self, out: &mut [u8], bytes_max: u64) -> Result<(), Fault> {
        let (mut reads, mut bytes) = (Vec::new(), 0);
        while !self.is_done() && reads.len() < READS_AT_ONCE && bytes < bytes_max {
            let read = self.next_read().await?;
            bytes += align_up(read.range.end) - align_down(read.range.start);
            reads.push(read);
        }
        let io = &self.segments.env.io;
        let outcomes = io
            .read_all_around(
                reads.iter().flat_map(|it| Some((it.file.as_ref()?, it.range.clone()))),
            )
            .await;
        let mut outcomes = outcomes.into_iter();
        for read in reads {
            let outcome = read.file.and_then(|_| outcomes.next()).transpose()?.unwrap_or_default();
            for piece in &self.pieces[read.pieces] {
                let (start, target) = (piece.address.position(), piece.target.clone());
                let rest = outcome.bytes.get((start - read.range.start) as usize..);
                let bytes = rest.map_or(&[][..], |rest| &rest[..rest.len().min(target.len())]);
                out[target.start..][..bytes.len()].copy_from_slice(bytes);
                if bytes.len() < target.len() {
                    self.flaws.push(Flaw::Missing(target.start + bytes.len()));
                }
                for block in
                    outcome.unreadable.iter().filter(|&&it| start < it + BLOCK && it < piece.end())
                {
                    self.flaws.push(Flaw::Unreadable(
                        target.start + block.saturating_sub(start) as usize,
                    ));
                }
            }
        }
        Ok(())
    }

    async fn next_read(&mut self) -> Result<Read, Fault> {
        let (first, address) = (self.done, self.pieces[self.done].address);
        let mut range = address.position()..self.pieces[first].end();
        self.done += 1;
        while let Some(next) = self.pieces.get(self.done)
            && next.address.file == address.file
            && next.address.position() <= range.end + GAP_BYTES_MAX
            && next.end() <= range.start + READ_BYTES_MAX
        {
            range.end = range.end.max(next.end());
            self.done += 1;
        }
        let file = match self.segments.open_shared(address.file).await {
            Err(fault) if fault.is_missing() || fault.is_unreadable() => None,
            opened => Some(opened?),
        };
        Ok(Read { file, range, pieces: first..self.done })
    }
}
