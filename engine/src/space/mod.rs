//! Decides which writes a filling disk still takes.
//!
//! Freeing space takes space: a deletion needs the journal, and the journal needs checkpoints.
//! Three limits protect that space:
//!
//! - Clients' records are refused once the free space, less all that the cores have yet to write,
//!   is below the floor, or any reserve is incomplete.
//! - Coordinators' records and transaction markers go on until the reserves are nearly spent.
//! - The journal takes an append only while the reserves cover its checkpoint, so that another
//!   process may take every free byte at any moment.
//!
//! An append draws on a small credit. Only when that is spent, and on each tick, does a core look
//! at the disk and at the other cores' accounts.

mod debt;
mod reserve;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use debt::Debt;

use crate::disk::Fault;
use crate::env::Env;
use crate::journal::CheckpointSchedule;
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
    replacement_bytes: u64,
    journalled: Debt,
    staged: Debt,
}

impl Accounts {
    /// Notes one core's account, and returns the sum of all.
    fn publish(&self, core: usize, own: Account) -> Account {
        let mut by_core = self.by_core.lock().unwrap_or_else(PoisonError::into_inner);
        by_core.insert(core, own);
        by_core.values().fold(Account::default(), |sum, one| Account {
            reserved_bytes: sum.reserved_bytes + one.reserved_bytes,
            replacement_bytes: sum.replacement_bytes + one.replacement_bytes,
            journalled: sum.journalled + one.journalled,
            staged: sum.staged + one.staged,
        })
    }
}

/// One store's account of the disk.
pub(crate) struct Space {
    env: Rc<Env>,
    schedule: Rc<CheckpointSchedule>,
    accounts: Arc<Accounts>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The size of this core's reserve file, and whether that is less than it should be.
    reserved_bytes: u64,
    is_reserve_short: bool,
    /// The free space is below the floor, so clients' records are refused.
    is_below_floor: bool,
    /// Too little is left even for coordinators' records and markers.
    is_exhausted: bool,
    /// A checkpoint has run out of space, and none has completed since. Under a disk quota this is
    /// the only sign: the filesystem's free bytes do not show a quota.
    has_checkpoint_lacked_space: bool,
    was_reported_full: bool,
    /// What a checkpoint has to write for the journal's rounds, and the limit on its bytes.
    debt: Debt,
    debt_bytes_max: u64,
    /// What appends may still take before the free space is looked at again.
    credit: Debt,
    /// The free bytes above the floor that nothing has a claim on.
    headroom_bytes: u64,
    /// The sizes of the files that are replaced whole.
    checkpoint_bytes: u64,
    document_bytes: BTreeMap<String, u64>,
    /// The topics that take records on a full disk.
    exempt_topics: Vec<String>,
}

impl State {
    /// What the next versions of the checkpoint and of the documents take beside the present ones.
    fn replacement_bytes(&self) -> u64 {
        self.checkpoint_bytes + self.document_bytes.values().sum::<u64>()
    }
}

impl Space {
    pub(crate) fn new(
        env: Rc<Env>,
        schedule: Rc<CheckpointSchedule>,
        accounts: Arc<Accounts>,
    ) -> Self {
        let state = RefCell::new(State { debt_bytes_max: u64::MAX, ..State::default() });
        Self { env, schedule, accounts, state }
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

    /// Refuses clients' records at once if a write to a segment has met the end of the disk.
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

    pub(crate) fn debt(&self) -> Debt {
        self.state.borrow().debt
    }

    /// How many more bytes the journal's rounds may leave for a checkpoint to write.
    pub(crate) fn debt_room(&self) -> u64 {
        let state = self.state.borrow();
        state.debt_bytes_max.saturating_sub(state.debt.bytes)
    }

    pub(crate) fn add_debt(&self, debt: Debt) {
        self.state.borrow_mut().debt += debt;
    }

    /// A checkpoint has written `paid`. `staged` is the debt of the batches that wait for a round.
    pub(crate) fn note_checkpoint_completed(&self, paid: Debt, staged: Debt) {
        {
            let mut state = self.state.borrow_mut();
            state.has_checkpoint_lacked_space = false;
            state.debt = state.debt - paid;
        }
        self.assess(staged);
    }

    /// Whether a batch that will cost `debt` may be staged. `staged` is called only when the credit
    /// is spent, and `is_exempt` only on a full disk.
    #[inline]
    pub(crate) fn admit(
        &self,
        debt: Debt,
        staged: impl FnOnce() -> Debt,
        is_exempt: impl FnOnce() -> bool,
    ) -> bool {
        let credit = self.state.borrow().credit;
        if credit.bytes < debt.bytes || credit.files < debt.files {
            self.assess(staged());
        }
        let takes_exempt = || !self.state.borrow().is_exhausted && self.schedule.failures() == 0;
        let is_admitted = !self.is_full() || (takes_exempt() && is_exempt());
        if is_admitted {
            let mut state = self.state.borrow_mut();
            state.credit = state.credit - debt;
        }
        is_admitted
    }

    /// Sets the limits by the free space and the cores' accounts, and returns the free bytes.
    fn assess(&self, staged: Debt) -> u64 {
        let (config, disk) = (&self.env.config, &self.env.io.disk);
        let cores = config.cores.max(1) as u64;
        let state = &mut *self.state.borrow_mut();
        let own = Account {
            reserved_bytes: state.reserved_bytes,
            replacement_bytes: state.replacement_bytes(),
            journalled: state.debt,
            staged,
        };
        let all = self.accounts.publish(self.env.files.core, own);
        let free_bytes = disk.free_bytes().unwrap_or(u64::MAX);
        let free = Debt { bytes: free_bytes, files: disk.free_files().unwrap_or(u64::MAX) };
        let left = free - (all.journalled + all.staged);

        // Writes resume somewhat above where they stopped, so that leaders do not change back and
        // forth.
        let floor = config.floor_bytes();
        let wanted = if state.is_below_floor { floor + floor / 4 } else { floor };
        state.is_below_floor = left.bytes < wanted || left.files < FILES_FLOOR;
        state.headroom_bytes = left.bytes.saturating_sub(floor);
        state.credit = Debt {
            bytes: floor / (2 * cores),
            files: left.files.saturating_sub(FILES_FLOOR / 4) / (2 * cores),
        };

        let unclaimed = free_bytes
            .saturating_add(all.reserved_bytes)
            .saturating_sub(all.replacement_bytes + all.journalled.bytes);
        // XFS derives its free inodes from its free space, so a released reserve frees inodes too.
        let lacks_files = left.files < FILES_FLOOR / 4 && free_bytes >= floor;
        state.is_exhausted =
            unclaimed.saturating_sub(all.staged.bytes) < floor * cores || lacks_files;
        state.debt_bytes_max = if self.is_any_reserve_short() {
            own.journalled.bytes.saturating_add(unclaimed / cores)
        } else {
            own.reserved_bytes.saturating_sub(own.replacement_bytes)
        };
        without_rule!(Reserve => state.debt_bytes_max = u64::MAX);

        // A debt is an upper bound. If only the debt makes the disk look full, a checkpoint shows
        // how much space is really left.
        let has_room_without_debt = free.bytes >= wanted && free.files >= FILES_FLOOR;
        if state.is_below_floor && has_room_without_debt && state.debt.bytes > 0 {
            if !self.schedule.is_running() {
                self.schedule.mark_wanted();
            }
            self.env.wake.committer.notify_one();
        }
        free_bytes
    }

    /// Looks at the free space, stops or resumes appends, and logs a change between the two.
    pub(crate) fn review(&self, staged: Debt) {
        let room_before = self.debt_room();
        let free = self.assess(staged);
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
