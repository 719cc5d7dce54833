//! A store's journal: a chain of files that take its commit rounds, and that readers get recent
//! records from.
//!
//! A round is written only after the round before it was synced. So any valid header proves that
//! all rounds with lower sequence numbers were durable. The next file is prepared ahead, so that a
//! commit never waits for the filesystem to create or allocate one. A file ends with a link to the
//! next, so that a start notices if the newest files are missing.

mod catalog;
mod file;
mod round;
mod schedule;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use catalog::{Catalog, SharedFile};
pub(crate) use file::{FIRST_ROUND_AT, JournalFile};
use flushline_records::crc;
pub(crate) use round::{EntryTable, HEADER_LEN, ReplayPoint, RoundHeader};
pub(crate) use schedule::CheckpointSchedule;

use crate::disk::{Aligned, BLOCK, File, align_up};
use crate::env::Env;
use crate::log::Address;
use crate::paths::FileId;

/// A new file is made large enough for about this long, at the pace of the last one.
const FILE_TIME: Duration = Duration::from_secs(2);
/// A file that is not full after this long is too large.
const OVERSIZED_AFTER: Duration = Duration::from_secs(20);
/// A round this large hardly notices the metadata that its sync commits in an unwritten file.
const LARGE_ROUND_BYTES: u64 = 64 << 10;

/// Assigns each round its place and its header. It does no I/O.
pub(crate) struct Journal {
    env: Rc<Env>,
    catalog: Rc<Catalog>,
    /// The file that takes the rounds, and then the spare ones. Empty until the store is recovered.
    files: RefCell<VecDeque<JournalFile>>,
    active: Cell<ActiveFile>,
    demand: Cell<Demand>,
    is_roll_wanted: Cell<bool>,
    /// The bytes of all rounds since the start, and of those that a durable checkpoint covers.
    written: Cell<u64>,
    checkpointed: Cell<u64>,
    next: Cell<ReplayPoint>,
    failed_direct_writes: Cell<u64>,
}

#[derive(Clone, Copy, Default)]
struct ActiveFile {
    /// Where the next round goes.
    position: u64,
    rounds: u64,
    since: Duration,
}

/// What the next spare file should be like.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    pub(crate) bytes: u64,
    /// The least that takes the round which is waiting.
    pub(crate) bytes_min: u64,
    pub(crate) has_large_rounds: bool,
    /// Whether a round is waiting for it.
    pub(crate) is_urgent: bool,
}

impl Journal {
    pub(crate) fn new(env: Rc<Env>, catalog: Rc<Catalog>) -> Self {
        let (files, active, demand, is_roll_wanted) = Default::default();
        let (written, checkpointed, next, failed_direct_writes) = Default::default();
        Self {
            env,
            catalog,
            files,
            active,
            demand,
            is_roll_wanted,
            written,
            checkpointed,
            next,
            failed_direct_writes,
        }
    }

    /// Has the first round of this start go to `position` in the first of `files`.
    pub(crate) fn begin(&self, salt: u64, files: VecDeque<JournalFile>, position: u64) {
        debug_assert_eq!(self.written(), 0, "the salt changes only before the first round");
        self.next.set(ReplayPoint { salt, sequence: 0 });
        self.files.replace(files);
        self.active.set(ActiveFile { position, rounds: 0, since: self.env.clock.now() });
    }

    /// The salt and sequence number that the next round will have.
    pub(crate) fn next_round(&self) -> ReplayPoint {
        self.next.get()
    }

    /// No later round goes before this.
    pub(crate) fn head(&self) -> Address {
        Address::new(self.files.borrow()[0].id, self.active.get().position)
    }

    pub(crate) fn written(&self) -> u64 {
        self.written.get()
    }

    /// The bytes of the rounds that a start would replay.
    pub(crate) fn used(&self) -> u64 {
        self.written() - self.checkpointed.get()
    }

    pub(crate) fn note_checkpointed(&self, written: u64) {
        debug_assert!(self.checkpointed.get() <= written, "checkpoints end in order");
        self.checkpointed.set(written);
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.files.borrow().front().map_or(0, |active| active.len)
    }

    /// The largest round that fits the present file, before the block that is kept for the link.
    pub(crate) fn room(&self) -> u64 {
        self.file_bytes().saturating_sub(self.active.get().position + BLOCK)
    }

    /// As [`Self::room`], for appends. Until the next file is ready, they leave some room for
    /// deletions, which are the way out of a full disk.
    pub(crate) fn append_room(&self) -> u64 {
        let kept = if self.missing_spare().is_some() { self.kept_bytes() } else { 0 };
        self.room().saturating_sub(kept)
    }

    fn kept_bytes(&self) -> u64 {
        align_up(self.env.config.file_bytes_min() / 16)
    }

    /// The id that the next file must get, if none is ready.
    pub(crate) fn missing_spare(&self) -> Option<FileId> {
        let files = self.files.borrow();
        (files.len() == 1).then(|| files[0].id.next())
    }

    pub(crate) fn demand(&self) -> Demand {
        self.demand.get()
    }

    pub(crate) fn add_spare(&self, spare: JournalFile) {
        self.files.borrow_mut().push_back(spare);
        self.demand.update(|demand| Demand { is_urgent: false, ..demand });
        self.env.wake.committer.notify_one();
    }

    /// Has the present file sealed, between two rounds.
    pub(crate) fn request_roll(&self) {
        self.is_roll_wanted.set(true);
        self.env.wake.committer.notify_one();
    }

    /// Whether the next round should be a link: the next file is ready, and that was requested or
    /// only a small round would still fit.
    pub(crate) fn is_link_due(&self) -> bool {
        let ActiveFile { since, .. } = self.active.get();
        // A file from a burst would otherwise keep its size, and the reserve's, on a quiet store.
        let is_oversized =
            self.files.borrow().iter().any(|it| it.len > self.env.config.file_bytes_min())
                && self.env.clock.now() >= since + OVERSIZED_AFTER;
        self.missing_spare().is_none()
            && (self.is_roll_wanted.get() || is_oversized || self.room() <= self.file_bytes() / 64)
    }

    /// Asks for a file that takes a round of `bytes`, and returns whether any next file is ready.
    pub(crate) fn want_file_for(&self, bytes: u64) -> bool {
        let bytes_min = FIRST_ROUND_AT + align_up(bytes) + self.kept_bytes() + BLOCK;
        let is_urgent = self.missing_spare().is_some();
        self.demand.update(|demand| Demand { bytes_min, is_urgent, ..demand });
        self.env.wake.preparer.notify_one();
        !is_urgent
    }

    fn roll(&self) {
        let (now, config) = (self.env.clock.now(), &self.env.config);
        if let Some(full) = self.files.borrow_mut().pop_front() {
            self.catalog.update(full.id, |file| file.sealed_at = Some(now));
        }
        let full =
            self.active.replace(ActiveFile { position: FIRST_ROUND_AT, rounds: 0, since: now });
        let files_in_time = FILE_TIME.div_duration_f64(now.saturating_sub(full.since));
        let bytes = ((full.position as f64 * files_in_time) as u64).min(config.file_bytes_max());
        let bytes_min = self.demand().bytes_min;
        self.demand.set(Demand {
            bytes: bytes.next_power_of_two().min(config.file_bytes_max()),
            bytes_min: if bytes_min > self.file_bytes() { bytes_min } else { 0 },
            has_large_rounds: full.position >= LARGE_ROUND_BYTES * full.rounds.max(1),
            is_urgent: false,
        });
        self.is_roll_wanted.set(false);
        self.env.wake.preparer.notify_one();
        self.env.wake.mover.notify_one();
    }

    /// Has the next round's header say that direct write `number` of the last round failed.
    pub(crate) fn note_failed_direct_write(&self, number: usize) {
        self.failed_direct_writes.update(|failed| failed | 1 << number);
    }

    /// Gives the round its header and its place. `round` has a gap for the header, then `table_len`
    /// bytes of table, then the payloads, and is within [`Self::room`]. After a link, rounds go to
    /// the next file.
    pub(crate) fn admit(
        &self,
        mut round: Aligned,
        table_len: usize,
        is_link: bool,
    ) -> AdmittedRound {
        let (ReplayPoint { salt, sequence }, address) = (self.next_round(), self.head());
        let (table, payloads) = round[HEADER_LEN..].split_at(table_len);
        let header = RoundHeader {
            is_link,
            sequence,
            failed_direct_writes: self.failed_direct_writes.take(),
            table_len: table.len() as u32,
            table_checksum: crc::of(table),
            payload_len: payloads.len() as u32,
            payload_checksum: crc::of(payloads),
        };
        assert!(
            is_link || header.span() <= self.room(),
            "a round would run past the end of its file"
        );
        header.encode(salt, address.position(), &mut round);
        self.active.update(|ActiveFile { position, rounds, since }| ActiveFile {
            position: position + header.span(),
            rounds: rounds + 1,
            since,
        });
        self.written.update(|written| written + header.span());
        self.next.set(ReplayPoint { salt, sequence: sequence + 1 });
        let file = self.files.borrow()[0].file.clone();
        if is_link {
            self.roll();
        }
        AdmittedRound {
            file,
            address,
            payloads: address.after((HEADER_LEN + table_len) as u64),
            bytes: round.freeze(),
        }
    }
}

/// A round that is ready to be written.
pub(crate) struct AdmittedRound {
    pub(crate) file: File,
    pub(crate) address: Address,
    pub(crate) payloads: Address,
    pub(crate) bytes: Bytes,
}
