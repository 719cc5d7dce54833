//! Reads the bytes of a group of tasks into one buffer, laid out as they will be written.
//!
//! The bytes are not checked. A batch's checksum is bound to its position in its segment, so damage
//! stays as visible in the copy as it was.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::tasks::{Target, Task};
use super::{Failure, Mover};
use crate::disk::{Access, Aligned, BLOCK, Fault};
use crate::error::Damage;
use crate::format::{self, ENVELOPE_LEN};
use crate::log::{DamageKind, Place};
use crate::paths::JOURNALS;
use crate::rules::without_rule;
use crate::segments::{Flaw, Gather, Piece};

const UNREADABLE_RETRY_DELAY: Duration = Duration::from_secs(60);

pub(super) struct Copy {
    /// A whole sorted file, and then the blocks of each task for a segment's own file.
    pub(super) bytes: Bytes,
    /// The bytes of segments in the sorted file.
    pub(super) sorted_bytes: u64,
    /// The tasks whose bytes could all be read, each with where they begin in `bytes`.
    pub(super) tasks: Vec<(Task, usize)>,
    pub(super) unreadable: Option<Damage>,
}

impl Mover {
    pub(super) async fn read(&self, mut tasks: Vec<Task>) -> Result<Copy, Failure> {
        tasks.sort_by_key(|task| task.target);
        let (mut placed, mut pieces, mut own_pieces) = (Vec::new(), Vec::new(), Vec::new());
        let (mut len, mut sorted_bytes) = (ENVELOPE_LEN, 0);
        for mut task in tasks {
            // The segment may have been cut or deleted since the task was made.
            let Some(segment) = self.logs.segment(task.key).filter(|it| task.range.start < it.size)
            else {
                continue;
            };
            task.range.end = task.range.end.min(segment.size);
            let at = match task.target {
                Target::SortedFile => len,
                Target::OwnFile => len.next_multiple_of(BLOCK as usize),
            };
            let index = |position| at + (position - task.range.start) as usize;
            for Place { range, address } in segment.extents.places(task.range.clone()) {
                let target = index(range.start)..index(range.end);
                match address {
                    Some(address) => pieces.push(Piece { address, target }),
                    None if task.target == Target::OwnFile => {
                        own_pieces.push((placed.len(), range, target))
                    }
                    None => {}
                }
            }
            len = index(task.range.end);
            if task.target == Target::SortedFile {
                sorted_bytes += task.len();
            }
            placed.push((task, at));
        }

        let (pace, mut bytes) = (self.pace(), Aligned::with_capacity(len));
        bytes.extend(&format::SORTED.envelope(&[]));
        while bytes.len() < len {
            bytes.extend_with_zeros((len - bytes.len()).min(pace.step_bytes as usize));
            self.env.pause().await;
        }
        let failed = |fault| Failure::Disk { path: JOURNALS.to_owned(), fault };
        let mut gather = Gather::new(&self.segments, pieces);
        while !gather.is_done() {
            let step = pace.step(gather.read_alone(pace.step_bytes)).await;
            gather.deliver(&step, &mut bytes).map_err(failed)?;
        }
        for (number, range, target) in own_pieces {
            match self.read_own_file(&placed[number].0, range).await {
                Ok(read) if read.len() == target.len() => bytes[target].copy_from_slice(&read),
                _ => gather.flaws.push(Flaw::Missing(target.start)),
            }
        }
        let unreadable = self.drop_flawed(&mut placed, &gather.flaws);
        Ok(Copy { bytes: bytes.freeze(), sorted_bytes, tasks: placed, unreadable })
    }

    /// Only the repair of a lost round leaves a block partly in a segment's file.
    async fn read_own_file(&self, task: &Task, range: Range<u64>) -> Result<Bytes, Fault> {
        let Some(directory) = self.logs.get(task.key.log).map(|log| log.state.directory()) else {
            return Ok(Bytes::new());
        };
        let file = self.env.io.open(&task.key.segment.path(&directory), Access::Existing).await?;
        self.env.io.read(&file, range).await
    }

    /// Drops the tasks that have a flaw, and describes one whose bytes are still needed.
    fn drop_flawed(&self, tasks: &mut Vec<(Task, usize)>, flaws: &[Flaw]) -> Option<Damage> {
        without_rule!(MoveOnlyWhatWasRead => return None);
        let mut damage = None;
        for &(Flaw::Unreadable(index) | Flaw::Missing(index)) in flaws {
            let holds =
                |(task, at): &(Task, usize)| (*at..at + task.len() as usize).contains(&index);
            let Some((task, at)) = tasks.iter().position(holds).map(|it| tasks.remove(it)) else {
                continue;
            };
            let position = task.range.start + (index - at) as u64;
            damage = self.note_unreadable(&task, position).or(damage);
        }
        damage
    }

    /// Has the segment mended, and its file left alone for a while.
    fn note_unreadable(&self, task: &Task, position: u64) -> Option<Damage> {
        let (own_path, address) = {
            let log = self.logs.get(task.key.log)?;
            let segment = log.state.segment(task.key.segment).filter(|it| position < it.size)?;
            (segment.id.path(&log.state.directory()), segment.extents.address_of(position))
        };
        let (disk, cause) = (&self.env.io.disk, "it cannot be read there");
        let in_segment = Damage::new(disk.locate(&own_path), position, cause);
        let damage = match address {
            Some(address) => {
                let retry_at = self.env.clock.now() + UNREADABLE_RETRY_DELAY;
                self.catalog
                    .update(address.file, |it| (it.is_unreadable, it.retry_at) = (true, retry_at));
                Damage::new(
                    disk.locate(&self.env.files.shared(address.file)),
                    address.position(),
                    cause,
                )
            }
            // A direct write has taken the bytes meanwhile, and their shared file has gone.
            None if task.target == Target::SortedFile => return None,
            None => in_segment.clone(),
        };
        self.reader.note_damage(task.key, in_segment, DamageKind::Corruption);
        Some(damage)
    }
}
