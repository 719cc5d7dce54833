//! Reads scattered pieces of shared files into one buffer, with one read for pieces that are close.

use std::ops::Range;

use super::Segments;
use super::joint_read::{Share, Span};
use crate::disk::{BLOCK, Fault};
use crate::log::Address;

const READS_AT_ONCE: usize = 64;

/// The bytes at `address` belong at `target` in the buffer.
pub(crate) struct Piece {
    pub(crate) address: Address,
    pub(crate) target: Range<usize>,
}

impl Piece {
    fn span(&self) -> Span {
        let start = self.address.position();
        Span { file: self.address.file, range: start..start + self.target.len() as u64 }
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

/// Pieces that have been read, and are not in the buffer yet.
pub(crate) struct Step {
    share: Share,
    /// The index of each piece, and the number of its span.
    pieces: Vec<(usize, usize)>,
}

impl<'a> Gather<'a> {
    pub(crate) fn new(segments: &'a Segments, mut pieces: Vec<Piece>) -> Self {
        pieces.sort_unstable_by_key(|piece| piece.address);
        Self { segments, pieces, done: 0, flaws: Vec::new() }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.done == self.pieces.len()
    }

    /// Reads about `bytes_max`, together with other readers and at the pace that commits allow.
    pub(crate) async fn read_jointly(&mut self, bytes_max: u64) -> Step {
        let (spans, pieces) = self.take_spans(bytes_max);
        Step { share: self.segments.read_jointly(spans).await, pieces }
    }

    /// Reads about `bytes_max` at once, for a caller that keeps its own pace.
    pub(crate) async fn read_alone(&mut self, bytes_max: u64) -> Step {
        let (spans, pieces) = self.take_spans(bytes_max);
        Step { share: self.segments.read_alone(spans).await, pieces }
    }

    /// The next step's spans, and its [`Step::pieces`].
    fn take_spans(&mut self, bytes_max: u64) -> (Vec<Span>, Vec<(usize, usize)>) {
        let (mut spans, mut pieces, mut bytes) = (Vec::<Span>::new(), Vec::new(), 0);
        while let Some(span) = self.pieces.get(self.done).map(Piece::span) {
            if !spans.last_mut().is_some_and(|last| last.absorb(&span, bytes_max)) {
                bytes += spans.last().map_or(0, Span::block_bytes);
                if spans.len() == READS_AT_ONCE || bytes >= bytes_max {
                    break;
                }
                spans.push(span);
            }
            pieces.push((self.done, spans.len() - 1));
            self.done += 1;
        }
        (spans, pieces)
    }

    /// Puts a step's pieces in `out`, except those that lie past its end.
    pub(crate) fn deliver(&mut self, step: &Step, out: &mut [u8]) -> Result<(), Fault> {
        for &(index, number) in &step.pieces {
            let (piece, (read_start, read)) = (&self.pieces[index], step.share.get(number)?);
            let Some(target) = out.get_mut(piece.target.clone()) else { continue };
            let (Range { start, end }, at) = (piece.span().range, piece.target.start);
            let rest = read.bytes.get((start - read_start) as usize..).unwrap_or_default();
            let len = rest.len().min(target.len());
            target[..len].copy_from_slice(&rest[..len]);
            if len < target.len() {
                self.flaws.push(Flaw::Missing(at + len));
            }
            for block in read.unreadable.iter().filter(|&&it| start < it + BLOCK && it < end) {
                self.flaws.push(Flaw::Unreadable(at + block.saturating_sub(start) as usize));
            }
        }
        Ok(())
    }
}
