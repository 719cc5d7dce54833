//! The *tail*: a copy of staged batches in the kernel's page cache, which outlives the process.
//!
//! A flush window acknowledges a batch once it is here. The file is not synced for that, so a power
//! cut may leave any mixture of its past contents. Whatever a start finds in it is harmless: each
//! copy says where it continues its log, and a truncation first makes the earlier copies
//! unreachable (`Rule::TailBeforeTruncation`).

mod file;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

pub(crate) use file::Copy;
use file::{COPY_HEAD_LEN, ENTRY_HEAD_LEN, EntryId, FIRST_ENTRY_AT, Header};
use flushline_records::{Offset, PartitionId};

use crate::disk::{Access, Fault, File, Op};
use crate::env::Env;
use crate::error::{Error, OpenError};
use crate::format::{self, Unreadable};
use crate::log::{Log, LogId, LogTable, Staged, StagedBatch};
use crate::paths::JOURNALS;
use crate::rules::without_rule;

pub(crate) struct Tail {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    /// `None` if the disk had no room to create it.
    file: RefCell<Option<File>>,
    /// As the file has it. `None` while the file is empty.
    header: Cell<Option<Header>>,
    /// The copies from the header's start on, oldest first.
    live: RefCell<VecDeque<LiveCopy>>,
    /// How many copies have left `live` since the start.
    retired: Cell<u64>,
    /// Where the next entry goes. `None` while an earlier run's entries are live.
    next: Cell<Option<EntryId>>,
    /// A log has gone offline with batches in its window.
    has_dropped_batches: Cell<bool>,
}

struct LiveCopy {
    log: LogId,
    end: Offset,
    entry: EntryId,
}

/// What an earlier run has left in the tail.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) copies: Vec<Copy>,
    /// Whether that is every batch which the run had acknowledged and not synced.
    pub(crate) is_whole: bool,
}

impl Tail {
    pub(crate) fn new(env: Rc<Env>, logs: Rc<LogTable>) -> Self {
        let (file, header, live, retired, next, has_dropped_batches) = Default::default();
        Self { env, logs, file, header, live, retired, next, has_dropped_batches }
    }

    /// Room for the batches of a round in flight, and for those that gather meanwhile.
    fn capacity(&self) -> u64 {
        4 * self.env.config.write_bytes_max as u64
    }

    /// Copies the partitions' staged batches, as one entry, and raises each `Log::in_tail`. If the
    /// ring or the disk has no room, or the write fails, it does neither.
    pub(crate) fn copy(&self, partitions: impl Iterator<Item = PartitionId>) {
        let (mut len, mut copied) = (ENTRY_HEAD_LEN, Vec::new());
        for partition in partitions {
            let Ok(mut log) = self.logs.of(partition) else { continue };
            // After a crash, a copy would have no log to go to.
            let is_created = self.logs.is_creation_durable(log.state.id);
            without_rule!(TailAfterCreation => let is_created = true);
            if is_created && log.in_tail < log.appended {
                let from = log.in_tail.max(log.state.end);
                let sizes = batches_after(&log, from).map(|it| it.batch.bytes().len());
                len += sizes.map(|size| COPY_HEAD_LEN + size).sum::<usize>();
                copied.push((log.state.id, from));
                log.in_tail = log.appended;
            }
        }
        if len > ENTRY_HEAD_LEN && self.write_entry(len, &copied).is_none() {
            for (id, from) in copied {
                self.logs.get(id).into_iter().for_each(|mut log| log.in_tail = from);
            }
        }
    }

    /// Writes an entry of `len` bytes, with each log's staged batches from the given offset on.
    fn write_entry(&self, len: usize, copied: &[(LogId, Offset)]) -> Option<()> {
        let (file, span) = (self.file.borrow().clone()?, len + ENTRY_HEAD_LEN);
        self.begin().ok()?;
        let (header, id, logs) =
            (self.header.get()?, self.place_for(span as u64)?, self.logs.all());
        let mut entry = Vec::with_capacity(span);
        entry.resize(ENTRY_HEAD_LEN, 0);
        for &(log, mut previous_end) in copied {
            for staged in batches_after(&logs[&log], previous_end) {
                file::put_copy(&mut entry, log, previous_end, staged);
                previous_end = staged.next_offset();
            }
        }
        header.seal(id, &mut entry);
        header.put_end_mark(id.next(len), &mut entry);
        self.env.io.disk.write_cached(&file, id.position, &entry).ok()?;
        self.next.set(Some(id.next(len)));
        let live = |&(log, _): &(LogId, _)| LiveCopy { log, end: logs[&log].appended, entry: id };
        self.live.borrow_mut().extend(copied.iter().map(live));
        Some(())
    }

    /// Gives the file its header, if it is empty. It has a cache id only once it has been written.
    pub(crate) fn begin(&self) -> io::Result<()> {
        let (Some(file), None) = (&*self.file.borrow(), self.header.get()) else { return Ok(()) };
        let header = Header { salt: self.env.random(), start: EntryId::FIRST, cache_id: None };
        self.put_header(header, Header::encode_empty)?;
        self.next.set(Some(EntryId::FIRST));
        let cache_id = self.env.io.disk.cache_id(file);
        self.put_header(Header { cache_id, ..header }, Header::encode)
    }

    fn put_header(&self, header: Header, encode: fn(&Header) -> Vec<u8>) -> io::Result<()> {
        if let Some(file) = &*self.file.borrow() {
            self.env.io.disk.write_cached(file, 0, &encode(&header))?;
        }
        self.header.set(Some(header));
        Ok(())
    }

    /// Where an entry of `len` bytes overwrites no live one.
    fn place_for(&self, len: u64) -> Option<EntryId> {
        let (next, start) = (self.next.get()?, self.header.get()?.start.position);
        let has_wrapped = next.position <= start && !self.is_empty();
        without_rule!(TailKeepsLiveEntries => let start = self.capacity());
        if next.position + len <= if has_wrapped { start } else { self.capacity() } {
            Some(next)
        } else {
            let fits = !has_wrapped && FIRST_ENTRY_AT + len <= start.min(self.capacity());
            fits.then_some(EntryId { position: FIRST_ENTRY_AT, ..next })
        }
    }

    /// Frees the oldest entries whose batches are durable. Call it after each round. If the header
    /// cannot be written they stay live, and the next call tries again.
    pub(crate) fn retire(&self) {
        let mut live = self.live.borrow_mut();
        let Some(header) = self.header.get().filter(|_| !live.is_empty()) else { return };
        // An offline store has dropped its staged batches, which the next start takes from here.
        if self.logs.is_offline() {
            return;
        }
        let is_needed = |copy: &LiveCopy| match self.logs.all().get(&copy.log) {
            Some(log) if log.state.end < copy.end && log.is_offline() => {
                self.has_dropped_batches.set(true);
                false
            }
            log => log.is_some_and(|log| log.state.end < copy.end),
        };
        let oldest = live.iter().find(|copy| is_needed(copy)).map(|copy| copy.entry);
        if oldest == Some(header.start) {
            return;
        }
        let cache_id = header.cache_id.filter(|_| !self.has_dropped_batches.get());
        let written = match oldest {
            Some(start) => self.put_header(Header { start, cache_id, ..header }, Header::encode),
            None => {
                let header = Header { salt: self.env.random(), start: EntryId::FIRST, cache_id };
                self.put_header(header, Header::encode_empty)
            }
        };
        if written.is_ok() {
            let count = live.iter().take_while(|copy| Some(copy.entry) != oldest).count();
            live.drain(..count);
            self.retired.update(|retired| retired + count as u64);
            if oldest.is_none() {
                self.next.set(Some(EntryId::FIRST));
            }
        }
    }

    /// The number that [`Self::retired`] has once every present copy of `log` is retired.
    pub(crate) fn last_copy_of(&self, log: LogId) -> u64 {
        // Of an earlier run's copies, only those that were staged again are listed.
        let is_adopted = self.next.get().is_none();
        let last = self.live.borrow().iter().rposition(|copy| is_adopted || copy.log == log);
        last.map_or(0, |at| self.retired.get() + at as u64 + 1)
    }

    pub(crate) fn retired(&self) -> u64 {
        self.retired.get()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.live.borrow().is_empty()
    }

    /// After this, no power cut brings back a copy that has been retired. A failed sync is never
    /// tried again, so it takes the store offline.
    pub(crate) async fn sync(&self) -> Result<(), Error> {
        let Some(file) = self.file.borrow().clone() else { return Ok(()) };
        if let Err(fault) = self.env.io.run(vec![Op::Sync { file }]).await {
            self.logs.store_write_failed(&self.env.files.tail(), &fault);
            // The kernel may now drop the pages that it could not write.
            if let Some(header) = self.header.get() {
                let _ = self.put_header(Header { cache_id: None, ..header }, Header::encode);
            }
        }
        self.logs.check_online()
    }

    /// Cuts off the entries after the live ones, which may hold records that are deleted by now.
    pub(crate) fn trim(&self) {
        let (Some(file), Some(header), Some(next)) =
            (&*self.file.borrow(), self.header.get(), self.next.get())
        else {
            return;
        };
        let disk = &self.env.io.disk;
        let has_wrapped = next.position <= header.start.position && !self.is_empty();
        let end = next.position + ENTRY_HEAD_LEN as u64;
        if !has_wrapped && disk.len(file).is_ok_and(|len| len > end) {
            // If this fails, the next call tries again.
            let _ = disk.set_len(file, end);
        }
    }
}

/// Recovery's side.
impl Tail {
    /// Opens the file, and returns whether it has any bytes.
    pub(crate) async fn open(&self) -> Result<bool, OpenError> {
        let (io, path) = (&self.env.io, self.env.files.tail());
        let file = match io.open(&path, Access::Cached).await {
            Err(fault) if fault.is_out_of_space() && !self.exists()? => return Ok(false),
            opened => opened.map_err(|fault| io.open_error(&path, fault))?,
        };
        let len = io.disk.len(&file).map_err(|error| io.open_error(&path, error.into()))?;
        self.file.replace(Some(file));
        Ok(len > 0)
    }

    fn exists(&self) -> Result<bool, OpenError> {
        let io = &self.env.io;
        let names = io.list(JOURNALS).map_err(|fault| io.open_error(JOURNALS, fault))?;
        Ok(names.iter().any(|name| format!("{JOURNALS}/{name}") == self.env.files.tail()))
    }

    pub(crate) async fn read(&self) -> Result<Found, OpenError> {
        let (io, path) = (&self.env.io, self.env.files.tail());
        let Some(file) = self.file.borrow().clone() else { return Ok(Found::default()) };
        // This comes first, since reading brings the file into the cache.
        let cache_id = io.disk.cache_id(&file);
        let read = async {
            let range = 0..io.disk.len(&file)?.min(self.capacity());
            match cache_id {
                Some(_) => io.read(&file, range).await,
                // The file was never synced, so blocks that cannot be read are no damage.
                None => Ok(io.read_around(&file, range).await?.bytes),
            }
        };
        let bytes = read.await.map_err(|fault| io.open_error(&path, fault))?;
        let header = match Header::decode(&bytes) {
            Ok(header) => header,
            Err(Unreadable::Damaged) => return Ok(Found::default()),
            Err(Unreadable::Newer(found)) => {
                return Err(format::TAIL.newer(io.disk.locate(&path), found));
            }
        };
        let (copies, has_end_mark) = header.copies(&bytes);
        let is_same_cache = cache_id.is_some() && cache_id == header.cache_id;
        if is_same_cache && !has_end_mark {
            let file = io.disk.locate(&path);
            tracing::warn!(
                "{file} ends in a torn or damaged entry; a flush window may lack records"
            );
        }
        let is_whole = is_same_cache && has_end_mark;
        without_rule!(TailOfOneBoot => let is_whole = true);
        // Should this start fail, the next one must not take the tail for whole.
        let cache_id = header.cache_id.filter(|_| is_whole);
        self.put_header(Header { cache_id, ..header }, Header::encode)
            .map_err(|error| io.open_error(&path, error.into()))?;
        Ok(Found { copies, is_whole })
    }

    /// Whether the file has batches that may not be in the journal. It changes nothing.
    pub(crate) async fn has_copies(&self) -> bool {
        let io = &self.env.io;
        let Ok(file) = io.open(&self.env.files.tail(), Access::Existing).await else {
            return false;
        };
        let Ok(read) = io.read_around(&file, 0..self.capacity()).await else { return false };
        Header::decode(&read.bytes).is_ok_and(|header| !header.copies(&read.bytes).0.is_empty())
    }

    /// Keeps a copy that has been staged again until it is durable. No new entry is written until
    /// then: after a power cut, the file may have stale entries that a new one would join up with.
    pub(crate) fn adopt(&self, copy: &Copy) {
        let end = copy.batch.header().next_offset();
        self.live.borrow_mut().push_back(LiveCopy { log: copy.log, end, entry: copy.entry });
    }

    /// Empties the file for good. No copy may be live.
    pub(crate) async fn clear(&self) -> Result<(), Fault> {
        debug_assert!(self.is_empty(), "a copy is still needed");
        let Some(file) = self.file.borrow().clone() else { return Ok(()) };
        self.env.io.disk.set_len(&file, 0)?;
        self.header.set(None);
        self.env.io.run(vec![Op::Sync { file }]).await.map(drop)
    }
}

/// The log's staged batches that begin at or after `from`. They are among its last.
fn batches_after(log: &Log, from: Offset) -> impl Iterator<Item = &StagedBatch> {
    let is_earlier = |it: &Staged| matches!(it, Staged::Batch(batch) if batch.base_offset < from);
    let first = log.staged.iter().rposition(is_earlier).map_or(0, |at| at + 1);
    log.staged.range(first..).filter_map(|staged| match staged {
        Staged::Batch(batch) => Some(batch),
        Staged::Change(_) => None,
    })
}
