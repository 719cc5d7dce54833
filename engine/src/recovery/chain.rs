//! Reads the journal's files from the checkpoint on, one at a time, and has their rounds replayed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::{StreamExt, stream};

use super::scan::Scan;
use super::{Recovered, Recovery, Rounds};
use crate::checkpoint::{Ending, StoredFile};
use crate::disk::{Access, BLOCK, Fault, File, Op};
use crate::error::{Damage, OpenError};
use crate::format::{self, Unreadable};
use crate::journal::{FIRST_ROUND_AT, JournalFile};
use crate::log::{Address, DamageKind, DamagedRange};
use crate::paths::FileId;
use crate::rules::without_rule;

/// One file is read while the rounds of the one before it are replayed.
const FILES_AT_ONCE: usize = 2;

struct ReadFile {
    file: JournalFile,
    header: Bytes,
    /// The file from where replay begins in it.
    start: u64,
    bytes: Bytes,
    /// The positions of the blocks that could not be read.
    unreadable: Vec<u64>,
}

impl Recovery {
    pub(super) async fn read_journal(
        &self,
        ending: Ending,
        rounds: Rounds,
        recovered: &mut Recovered,
    ) -> Result<(), OpenError> {
        let head = recovered.head;
        let mut scan = match ending {
            Ending::Running(replay_point) => Some(Scan::new(replay_point, head)),
            Ending::Clean | Ending::Lossy => None,
        };
        // A numbered file beside a ring is from a conversion that was interrupted, and is empty.
        let ids = recovered.listed.iter().copied().filter(|id| id.is_journal() && *id >= head.file);
        let ids = Vec::from_iter(ids.filter(|&id| !recovered.is_format_1 || id == FileId::RING));
        let is_replayed = scan.is_some();
        let read = |id| {
            self.read_file(
                id,
                is_replayed.then_some(if id == head.file {
                    head.position()
                } else {
                    FIRST_ROUND_AT
                }),
            )
        };
        let (mut files, mut unreadable) =
            (stream::iter(ids).map(read).buffered(FILES_AT_ONCE), Vec::new());
        while let Some(read) = files.next().await {
            let read = read?;
            let JournalFile { id, len, .. } = read.file;
            self.check_header(&read, is_replayed, recovered)?;
            // Its dead rounds may hold records that were cut off or deleted.
            let stale_for = self.catalog.files().get(&id).map(|file| file.stale_before);
            self.add_to_catalog(StoredFile {
                id,
                len,
                stale_for: stale_for.or(Some(Duration::ZERO)),
            });
            unreadable.extend(read.unreadable.iter().map(|&block| Address::new(id, block)));
            recovered.files.push_back(read.file);
            if let Some(scan) = &mut scan {
                let found = scan.feed(Address::new(id, read.start), &read.bytes);
                self.replay(found, rounds, recovered).await?;
            }
        }
        if let Some(scan) = scan {
            self.replay(Vec::from_iter(scan.finish()), rounds, recovered).await?;
        }
        // The files must be consecutive, and reach as far as the last link says.
        let last = recovered.files.back().map_or(head.file, |it| it.id).max(recovered.head.file);
        let expected = std::iter::successors(Some(head.file), |id| Some(id.next()));
        let is_missing = |id: &FileId| recovered.files.iter().all(|file| file.id != *id);
        if let Some(missing) = expected.take_while(|id| *id <= last).find(is_missing) {
            self.note(recovered, Address::new(missing, 0), is_replayed, "the file is missing");
        }
        self.note_missing_files(head.file, recovered);
        self.note_unreadable(&unreadable, is_replayed, recovered);
        Ok(())
    }

    /// Marks the segments that have extents in a missing file, other than the journal's from `first`
    /// on. They are then mended, without waiting for a reader to find the gaps.
    fn note_missing_files(&self, first: FileId, recovered: &mut Recovered) {
        let is_missing = |id: &FileId| {
            *id != FileId::SET_ASIDE
                && !(id.is_journal() && *id >= first)
                && recovered.listed.binary_search(id).is_err()
        };
        let missing = BTreeSet::from_iter(self.logs.usage().files().filter(is_missing));
        if missing.is_empty() {
            return;
        }
        self.logs.update_all(|log| {
            for segment in &log.state.segments {
                if let Some(extent) =
                    segment.extents.iter().find(|it| missing.contains(&it.address.file))
                {
                    let (position, offsets) = (extent.range().start, Range::default());
                    log.damage.insert(DamagedRange {
                        segment: segment.id,
                        position,
                        offsets,
                        kind: DamageKind::Corruption,
                    });
                }
            }
        });
        for id in missing {
            recovered.damage.push(Damage::new(self.locate(id), 0, "the file is missing"));
        }
    }

    /// Reads the header, and with `start` the rounds from there on.
    async fn read_file(&self, id: FileId, start: Option<u64>) -> Result<ReadFile, OpenError> {
        let (io, path) = (&self.env.io, self.env.files.shared(id));
        let read = async {
            let file = io.open(&path, Access::Existing).await?;
            self.sync_file(&file).await?;
            let len = io.disk.len(&file)?;
            let start = start.unwrap_or(len).min(len);
            let (header, rounds) = futures::try_join!(
                io.read_around(&file, 0..BLOCK),
                io.read_around(&file, start..len)
            )?;
            let unreadable = [header.unreadable, rounds.unreadable].concat();
            Ok(ReadFile {
                file: JournalFile { id, file, len },
                header: header.bytes,
                start,
                bytes: rounds.bytes,
                unreadable,
            })
        };
        read.await.map_err(|fault| io.open_error(&path, fault))
    }

    pub(super) async fn sync_file(&self, file: &File) -> Result<(), Fault> {
        without_rule!(RecoverySync => return Ok(()));
        self.env.io.run(vec![Op::Sync { file: file.clone() }]).await.map(drop)
    }

    fn check_header(
        &self,
        read: &ReadFile,
        is_replayed: bool,
        recovered: &mut Recovered,
    ) -> Result<(), OpenError> {
        let JournalFile { id, len, .. } = read.file;
        let stated_len = match format::JOURNAL.unwrap(&read.header) {
            Err(Unreadable::Newer(version)) => {
                return Err(format::JOURNAL.newer(self.locate(id), version));
            }
            Err(Unreadable::Damaged) => {
                self.note(
                    recovered,
                    Address::new(id, 0),
                    false,
                    "its header fails its checksum, which costs no record",
                );
                FIRST_ROUND_AT + BLOCK
            }
            Ok(mut body) => body.try_get_u64_le().unwrap_or(0),
        };
        if len < if id == FileId::RING { self.ring_bytes } else { stated_len } {
            self.note(recovered, Address::new(id, len), is_replayed, "the file ends early");
        }
        Ok(())
    }

    /// Reports the unreadable blocks. The scan has judged the rounds that they have spoiled, but it
    /// cannot have seen a last round whose header was in one of them.
    fn note_unreadable(&self, blocks: &[Address], is_replayed: bool, recovered: &mut Recovered) {
        let head = recovered.head;
        let may_begin_round = |block: &&Address| {
            **block == head
                || (block.file >= head.file && block.position() == FIRST_ROUND_AT)
                || (recovered.is_format_1 && recovered.replayed == 0)
        };
        if let Some(block) = blocks.iter().find(may_begin_round).filter(|_| is_replayed) {
            let (position, file) = (block.position(), self.locate(block.file));
            recovered
                .torn
                .push(format!("any round in the unreadable block at byte {position} of {file}"));
        }
        for blocks in blocks.chunk_by(|a, b| a.file == b.file) {
            let cause = format!("the disk cannot read {} of its blocks", blocks.len());
            self.note(recovered, blocks[0], false, cause);
        }
    }

    /// Notes damage to the journal. With `is_loss`, any log may lack records because of it.
    pub(super) fn note(
        &self,
        recovered: &mut Recovered,
        at: Address,
        is_loss: bool,
        cause: impl ToString,
    ) {
        let damage = Damage::new(self.locate(at.file), at.position(), cause);
        recovered.damaged_files.insert(at.file);
        if is_loss { &mut recovered.lost } else { &mut recovered.damage }.push(damage);
    }

    pub(super) fn locate(&self, file: FileId) -> String {
        self.env.io.disk.locate(&self.env.files.shared(file))
    }
}
