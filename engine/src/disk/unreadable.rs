//! Reads around the blocks for which the disk gives an error, so that only those blocks' bytes are
//! lost.
//!
//! An unreadable block is handed on as filler, which fails whichever checksum covers it. From there
//! on it is damage like any other.

use std::ops::Range;

use bytes::Bytes;

use super::io::Io;
use super::{Access, BLOCK, Fault, File, Op, Output, align_down, align_up};

/// A block or a file counts as unreadable only after this many errors in a row.
const ATTEMPTS: usize = 6;

/// Once one read has met this many unreadable blocks, each further block gets one attempt.
const RETRIED_BLOCKS_MAX: usize = 8;

const FILLER: u8 = 0xEE;

#[derive(Default)]
pub(crate) struct PartialRead {
    pub(crate) bytes: Bytes,
    /// The positions of the blocks that could not be read, in order.
    pub(crate) unreadable: Vec<u64>,
}

impl Io {
    /// As [`Self::read`], with filler in the place of each unreadable block.
    pub(crate) async fn read_around(
        &self,
        file: &File,
        range: Range<u64>,
    ) -> Result<PartialRead, Fault> {
        match self.read(file, range.clone()).await {
            Err(fault) if fault.is_unreadable() => Box::pin(self.bisect(file, range)).await,
            read => read.map(|bytes| PartialRead { bytes, unreadable: Vec::new() }),
        }
    }

    /// As [`Self::read_around`] for each range, with one submission for all.
    pub(crate) async fn read_all_around(
        &self,
        reads: impl Iterator<Item = (&File, Range<u64>)> + Clone,
    ) -> Vec<Result<PartialRead, Fault>> {
        let chain = |(file, range): (&File, Range<u64>)| {
            let position = align_down(range.start);
            let len = (align_up(range.end) - position) as usize;
            vec![Op::Read { file: file.clone(), position, len }]
        };
        let outcomes = self.submit(reads.clone().map(chain).collect()).await;
        let mut all = Vec::new();
        for ((file, range), outcome) in reads.zip(outcomes) {
            all.push(match outcome {
                Ok(Output::Bytes(bytes)) => {
                    let within = |at: u64| bytes.len().min((at - align_down(range.start)) as usize);
                    let bytes = bytes.slice(within(range.start)..within(range.end));
                    Ok(PartialRead { bytes, unreadable: Vec::new() })
                }
                _ => self.read_around(file, range).await,
            });
        }
        all
    }

    async fn bisect(&self, file: &File, range: Range<u64>) -> Result<PartialRead, Fault> {
        let (mut bytes, mut unreadable) = (Vec::new(), Vec::new());
        let mut parts = vec![(range.start..range.end.min(self.disk.len(file)?), 1)];
        while let Some((part, errors)) = parts.pop().filter(|(part, _)| !part.is_empty()) {
            let block = align_down(part.start);
            match self.read(file, part.clone()).await {
                Ok(read) if (read.len() as u64) < part.end - part.start => {
                    bytes.extend_from_slice(&read);
                    break;
                }
                Ok(read) => bytes.extend_from_slice(&read),
                Err(fault) if !fault.is_unreadable() => return Err(fault),
                Err(_) if part.end > block + BLOCK => {
                    let middle = align_down(block.midpoint(align_up(part.end)));
                    parts.extend([(middle..part.end, 0), (part.start..middle, 0)]);
                }
                Err(_) if errors + 1 < ATTEMPTS && unreadable.len() < RETRIED_BLOCKS_MAX => {
                    parts.push((part, errors + 1));
                }
                Err(_) => {
                    bytes.resize(bytes.len() + (part.end - part.start) as usize, FILLER);
                    unreadable.push(block);
                }
            }
        }
        Ok(PartialRead { bytes: bytes.into(), unreadable })
    }

    /// Opens an existing file. An error that says "unreadable" has come several times in a row.
    pub(crate) async fn open_with_retries(&self, path: &str) -> Result<File, Fault> {
        for _ in 1..ATTEMPTS {
            match self.open(path, Access::Existing).await {
                Err(fault) if fault.is_unreadable() => {}
                opened => return opened,
            }
        }
        self.open(path, Access::Existing).await
    }

    /// The first `len` bytes of a file; none if it is missing or cannot be opened any more.
    pub(crate) async fn head(&self, path: &str, len: u64) -> Result<Bytes, Fault> {
        match self.open_with_retries(path).await {
            Err(fault) if fault.is_missing() || fault.is_unreadable() => Ok(Bytes::new()),
            opened => Ok(self.read_around(&opened?, 0..len).await?.bytes),
        }
    }
}
