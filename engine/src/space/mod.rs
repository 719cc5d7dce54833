//! Decides which writes a filling disk still takes.
//!
//! Freeing space takes space: a deletion needs the journal, and a shared file goes only after a
//! move and a checkpoint. Three limits protect that space:
//!
//! - Clients' records are refused once the free space, less all that the cores have yet to write,
//!   is below the floor, or any reserve is incomplete.
//! - Coordinators' records and transaction markers go on until the reserves are nearly spent.
//! - The journal takes an append only while the reserves cover those three steps, so that another
//!   process may take every free byte at any moment.
//!
//! An append draws on a small credit. Only when that is spent, and on each tick, does a core look
//! at the disk and at the other cores' accounts.

pub(crate) mod debt;
mod reserve;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::disk::Fault;
use crate::env::Env;
use crate::journal::{Catalog, CheckpointSchedule};
use crate::rules::without_rule;

/// Clients' records are refused with fewer free inodes than this, and all records with fewer than
/// a quarter of it.
const FILES_FLOOR: u64 = 256;

/// What all cores of a data directory know of each other's use of the disk.
#[derive(Default)]
pub(crate) struct Accounts {
    by_core: Mutex<BTreeMap<usize, Account>>,
    cores_without_reserve: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
struct Account {
    reserved_bytes: u64,
    essential_bytes: u64,
    debt_bytes: u64,
    staged_bytes: u64,
}

impl Accounts {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Account>> {
        self.by_core.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The size of a core's reserve file, from which any core may take.
    fn reserved_bytes(&self, core: usize) -> u64 {
        self.lock().get(&core).map_or(0, |account| account.reserved_bytes)
    }

    fn set_reserved_bytes(&self, core: usize, bytes: u64) {
        self.lock().entry(core).or_default().reserved_bytes = bytes;
    }

    /// Notes one core's account but for its reserve, and returns the sum of all.
    fn publish(&self, core: usize, own: Account) -> Account {
        let mut by_core = self.lock();
        let account = by_core.entry(core).or_default();
        *account = Account { reserved_bytes: account.reserved_bytes, ..own };
        by_core.values().fold(Account::default(), |sum, one| Account {
            reserved_bytes: sum.reserved_bytes + one.reserved_bytes,
            essential_bytes: sum.essential_bytes + one.essential_bytes,
            debt_bytes: sum.debt_bytes + one.debt_bytes,
            staged_bytes: sum.staged_bytes + one.staged_bytes,
        })
    }
}

/// One store's account of the disk.
pub(crate) struct Space {
    env: Rc<Env>,
    catalog: Rc<Catalog>,
    schedule: Rc<CheckpointSchedule>,
    accounts: Arc<Accounts>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// This core's reserve file is smaller than it should be.
    is_reserve_short: bool,
    /// The free space is below the floor, so clients' records are refused.
    is_below_floor: bool,
    /// Too little is left even for coordinators' records and markers.
    is_exhausted: bool,
    /// A checkpoint has run out of space, and none has completed since. Under a disk quota this is
    /// the only sign: the filesystem's free bytes do not show a quota.
    has_checkpoint_lacked_space: bool,
    was_reported_full: bool,
    /// The [`debt`] of the journal's rounds, and its limit.
    debt_bytes: u64,
    debt_bytes_max: u64,
    /// What was waiting for a round at the last look at the free space.
    staged_bytes: u64,
    /// What appends may still take before the free space is looked at again.
    credit_bytes: u64,
    /// The free bytes above the floor that nothing has a claim on.
    headroom_bytes: u64,
    /// The sizes of the files that are replaced whole.
    checkpoint_bytes: u64,
    document_bytes: BTreeMap<String, u64>,
    /// The size of the largest shared file, up to that of a busy journal's.
    file_bytes: u64,
    /// The topics that take records on a full disk.
    exempt_topics: Vec<String>,
}

impl Space {
    pub(crate) fn new(
        env: Rc<Env>,
        catalog: Rc<Catalog>,
        schedule: Rc<CheckpointSchedule>,
        accounts: Arc<Accounts>,
    ) -> Self {
        let state = RefCell::new(State { debt_bytes_max: u64::MAX, ..State::default() });
        Self { env, catalog, schedule, accounts, state }
    }

    /// Whether clients' records are refused.
    pub(crate) fn is_full(&self) -> bool {
        let state = self.state.borrow();
        state.is_below_floor || state.has_checkpoint_lacked_space || self.is_any_reserve_short()
    }

    pub(crate) fn is_any_reserve_short(&self) -> bool {
        self.accounts.cores_without_reserve.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn exempt(&self, topic: &str) {
        self.state.borrow_mut().exempt_topics.push(topic.to_owned());
    }

    pub(crate) fn is_exempt(&self, topic: &str) -> bool {
        self.state.borrow().exempt_topics.iter().any(|exempt| exempt == topic)
    }

    /// Refuses clients' records at once if a write has met the end of the disk.
    pub(crate) fn note_write_fault(&self, fault: &Fault) {
        self.state.borrow_mut().is_below_floor |= fault.is_out_of_space();
    }

    /// As [`Self::note_write_fault`], but until a checkpoint completes.
    pub(crate) fn note_checkpoint_fault(&self, fault: &Fault) {
        self.state.borrow_mut().has_checkpoint_lacked_space |= fault.is_out_of_space();
    }

    pub(crate) fn note_document(&self, name: &str, file_bytes: u64) {
        self.state.borrow_mut().document_bytes.insert(name.to_owned(), file_bytes);
    }

    pub(crate) fn checkpoint_bytes(&self) -> u64 {
        self.state.borrow().checkpoint_bytes
    }

    pub(crate) fn set_checkpoint_bytes(&self, file_bytes: u64) {
        self.state.borrow_mut().checkpoint_bytes = file_bytes;
    }

    pub(crate) fn headroom_bytes(&self) -> u64 {
        self.state.borrow().headroom_bytes
    }

    pub(crate) fn debt_bytes(&self) -> u64 {
        self.state.borrow().debt_bytes
    }

    /// How much more debt the journal's rounds may run up.
    pub(crate) fn debt_room(&self) -> u64 {
        without_rule!(DebtWithinReserve => return u64::MAX);
        let state = self.state.borrow();
        state.debt_bytes_max.saturating_sub(state.debt_bytes)
    }

    pub(crate) fn add_debt(&self, bytes: u64) {
        self.state.borrow_mut().debt_bytes += bytes;
    }

    /// A checkpoint has paid `debt_bytes`. `staged_bytes` of batches wait for a round.
    pub(crate) fn note_checkpoint_completed(&self, debt_bytes: u64, staged_bytes: u64) {
        {
            let mut state = self.state.borrow_mut();
            state.has_checkpoint_lacked_space = false;
            state.debt_bytes -= debt_bytes;
        }
        self.assess(staged_bytes);
    }

    /// The most live bytes that the mover may copy on a full disk, to free the files they are in.
    pub(crate) fn move_room(&self) -> u64 {
        self.state.borrow().file_bytes / 2
    }

    /// What it takes to free space on a full disk: the next versions of the checkpoint and of the
    /// documents beside the present ones, journal files for the deletions, and one move.
    fn essential_bytes(&self) -> u64 {
        let state = self.state.borrow();
        let replacements = state.checkpoint_bytes + state.document_bytes.values().sum::<u64>();
        replacements + 2 * self.env.config.file_bytes_min() + self.move_room()
    }

    /// Whether a batch of `bytes` may be staged. `is_exempt` is called only on a full disk.
    #[inline]
    pub(crate) fn admit(
        &self,
        bytes: u64,
        staged_bytes: u64,
        is_exempt: impl FnOnce() -> bool,
    ) -> bool {
        if self.state.borrow().credit_bytes < bytes {
            self.assess(staged_bytes);
        }
        let takes_exempt = || !self.state.borrow().is_exhausted && self.schedule.failures() == 0;
        let is_admitted = !self.is_full() || (takes_exempt() && is_exempt());
        if is_admitted {
            let mut state = self.state.borrow_mut();
            state.credit_bytes = state.credit_bytes.saturating_sub(bytes);
        }
        is_admitted
    }

    /// Call it when a reserve has shrunk, or a new file may have taken what one had released.
    /// Appends must learn of that at once.
    pub(crate) fn reassess(&self) {
        let staged_bytes = self.state.borrow().staged_bytes;
        self.assess(staged_bytes);
    }

    /// Sets the limits by the free space and the cores' accounts, and returns the free bytes.
    fn assess(&self, staged_bytes: u64) -> u64 {
        let (config, disk) = (&self.env.config, &self.env.io.disk);
        let (cores, essential_bytes) = (config.cores.max(1) as u64, self.essential_bytes());
        let state = &mut *self.state.borrow_mut();
        state.staged_bytes = staged_bytes;
        let debt_bytes = state.debt_bytes;
        let reserved_bytes = self.accounts.reserved_bytes(self.env.files.core);
        let own = Account { reserved_bytes, essential_bytes, debt_bytes, staged_bytes };
        let all = self.accounts.publish(self.env.files.core, own);
        let free_bytes = disk.free_bytes().unwrap_or(u64::MAX);
        let free_files = disk.free_files().unwrap_or(u64::MAX);
        let left = free_bytes.saturating_sub(all.debt_bytes + all.staged_bytes);

        // Writes resume somewhat above where they stopped, so that leaders do not change back and
        // forth.
        let floor = config.floor_bytes();
        let wanted = if state.is_below_floor { floor + floor / 4 } else { floor };
        state.is_below_floor = left < wanted || free_files < FILES_FLOOR;
        state.headroom_bytes = left.saturating_sub(floor);
        state.credit_bytes = floor / (2 * cores);

        let unclaimed = free_bytes
            .saturating_add(all.reserved_bytes)
            .saturating_sub(all.essential_bytes + all.debt_bytes);
        // XFS derives its free inodes from its free space, so a released reserve frees inodes too.
        let lacks_files = free_files < FILES_FLOOR / 4 && free_bytes >= floor;
        let spare = unclaimed.saturating_sub(all.staged_bytes);
        state.is_exhausted = spare < config.file_bytes_min() / 2 * cores || lacks_files;
        state.debt_bytes_max = if self.is_any_reserve_short() {
            debt_bytes.saturating_add(unclaimed / cores)
        } else {
            reserved_bytes.saturating_sub(essential_bytes)
        };
        without_rule!(Reserve => state.debt_bytes_max = u64::MAX);

        // A debt is an upper bound. If only the debt makes the disk look full, a checkpoint shows
        // how much space is really left.
        let has_room_without_debt = free_bytes >= wanted && free_files >= FILES_FLOOR;
        if state.is_below_floor && has_room_without_debt && debt_bytes > 0 {
            if !self.schedule.is_running() {
                self.schedule.mark_wanted();
            }
            self.env.wake.committer.notify_one();
        }
        free_bytes
    }

    /// Looks at the free space, stops or resumes appends, and logs a change between the two.
    pub(crate) fn review(&self, staged_bytes: u64) {
        let room_before = self.debt_room();
        let free = self.assess(staged_bytes);
        if self.debt_room() > room_before {
            self.env.wake.committer.notify_one();
        }
        let is_full = self.is_full();
        let was_full = std::mem::replace(&mut self.state.borrow_mut().was_reported_full, is_full);
        if was_full != is_full && self.env.files.core == 0 {
            let directory = self.env.io.disk.locate("");
            let inodes = match self.env.io.disk.free_files() {
                Ok(files) if files < u64::MAX => format!(" and {files} inodes"),
                _ => String::new(),
            };
            if is_full {
                tracing::error!(
                    "the disk under {directory} is full ({free} bytes{inodes} free): producers are \
                     refused until space is freed; delete a topic, or lower its retention"
                );
            } else {
                tracing::info!("the disk under {directory} has space again: writes resume");
            }
        }
    }
}
