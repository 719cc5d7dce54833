//! Decides which writes a filling disk still takes.
//!
//! Three limits keep the space that frees space:
//!
//! - Clients' records are refused once the free space, less all that the cores have yet to write,
//!   is below the floor, or any reserve is incomplete.
//! - Coordinators' records and transaction markers go on until the reserves are nearly spent.
//! - The journal takes an append only while the reserves cover its checkpoint, so that another
//!   process may take every free byte at any moment.
//!
//! An append draws on a small credit. Only when that is spent, and on each tick, does a core look
//! at the disk and at the other cores' accounts.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::debt::Debt;
use crate::Config;
use crate::rules::Rule;
use crate::store::{Core, State};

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

pub(crate) struct Space {
    accounts: Arc<Accounts>,
    /// The size of this core's reserve, and whether that is all that it should be.
    pub(super) reserved_bytes: u64,
    held: bool,
    low: bool,
    /// Too little is left even for coordinators.
    exhausted: bool,
    /// A checkpoint has run out of space, and none has ended since. Free bytes do not show a quota.
    pub(super) starved: bool,
    reported_full: bool,
    /// What the journal's rounds owe, and how many bytes they may owe.
    pub(super) debt: Debt,
    debt_bytes_max: u64,
    credit: Debt,
    /// The free bytes above the floor that nothing has a claim on.
    pub(super) headroom_bytes: u64,
    /// The sizes of the files that are replaced whole.
    pub(super) checkpoint_bytes: u64,
    document_bytes: BTreeMap<String, u64>,
    /// The topics that take records on a full disk.
    pub(crate) exempt_topics: Vec<String>,
}

impl Space {
    pub(crate) fn new(accounts: Arc<Accounts>) -> Self {
        Self {
            accounts,
            reserved_bytes: 0,
            held: true,
            low: false,
            exhausted: false,
            starved: false,
            reported_full: false,
            debt: Debt::default(),
            debt_bytes_max: u64::MAX,
            credit: Debt::default(),
            headroom_bytes: 0,
            checkpoint_bytes: 0,
            document_bytes: BTreeMap::new(),
            exempt_topics: Vec::new(),
        }
    }

    /// Whether clients' records are refused.
    pub(crate) fn is_full(&self) -> bool {
        self.low || self.starved || self.is_any_reserve_short()
    }

    pub(super) fn is_any_reserve_short(&self) -> bool {
        self.accounts.cores_without_reserve.load(Ordering::Relaxed) > 0
    }

    /// A write has just met the end of the disk.
    pub(crate) fn note_full(&mut self) {
        self.low = true;
    }

    pub(crate) fn note_document(&mut self, name: &str, file_bytes: u64) {
        self.document_bytes.insert(name.to_owned(), file_bytes);
    }

    pub(super) fn set_held(&mut self, held: bool) {
        let short = &self.accounts.cores_without_reserve;
        match (std::mem::replace(&mut self.held, held), held) {
            (true, false) => short.fetch_add(1, Ordering::Relaxed),
            (false, true) => short.fetch_sub(1, Ordering::Relaxed),
            _ => 0,
        };
    }

    /// How many more bytes the journal's rounds may owe before a checkpoint has ended.
    pub(super) fn debt_room(&self) -> u64 {
        self.debt_bytes_max.saturating_sub(self.debt.bytes)
    }

    /// What the next versions of the checkpoint and of the documents take beside the present ones.
    fn replacement_bytes(&self) -> u64 {
        self.checkpoint_bytes + self.document_bytes.values().sum::<u64>()
    }

    /// It grows in steps, so that the reserve is seldom extended.
    pub(super) fn reserve_bytes_wanted(&self, config: &Config) -> u64 {
        let step = crate::disk::align_up(config.journal_bytes / 16);
        config.reserve_bytes() + self.replacement_bytes().next_multiple_of(step)
    }
}

/// Whether a batch that will cost `debt` may be staged. `is_exempt` is asked only on a full disk.
#[inline]
pub(crate) fn admit(
    core: &Core,
    state: &mut State,
    debt: Debt,
    is_exempt: impl FnOnce(&State) -> bool,
) -> bool {
    let credit = state.space.credit;
    if credit.bytes < debt.bytes || credit.files < debt.files {
        assess(core, state);
    }
    let is_admitted = !state.space.is_full()
        || (!state.space.exhausted && state.checkpoints.failures == 0 && is_exempt(state));
    if is_admitted {
        state.space.credit = state.space.credit - debt;
    }
    is_admitted
}

/// Sets the limits by the free space and the cores' accounts, and returns the free bytes.
pub(super) fn assess(core: &Core, state: &mut State) -> u64 {
    let (config, cores) = (&core.config, core.config.cores.max(1) as u64);
    let queued = state.queue.iter().filter_map(|id| state.logs.get(id));
    let beyond = queued.filter(|log| log.has_queued_records()).map(Debt::of_staged);
    let staged = beyond.sum::<Debt>() + Debt::of_bytes(state.staged_bytes);
    let space = &mut state.space;
    let own = Account {
        reserved_bytes: space.reserved_bytes,
        replacement_bytes: space.replacement_bytes(),
        journalled: space.debt,
        staged,
    };
    let all = space.accounts.publish(core.files.core, own);
    let free_bytes = core.io.disk.free_bytes().unwrap_or(u64::MAX);
    let free = Debt { bytes: free_bytes, files: core.io.disk.free_files().unwrap_or(u64::MAX) };
    let left = free - (all.journalled + all.staged);

    // Writes resume somewhat above where they stopped, so that leaders do not change back and forth.
    let floor = config.floor_bytes();
    let wanted = if space.low { floor + floor / 4 } else { floor };
    space.low = left.bytes < wanted || left.files < FILES_FLOOR;
    space.headroom_bytes = left.bytes.saturating_sub(floor);
    space.credit = Debt {
        bytes: floor / (2 * cores),
        files: left.files.saturating_sub(FILES_FLOOR / 4) / (2 * cores),
    };

    let unclaimed = free_bytes
        .saturating_add(all.reserved_bytes)
        .saturating_sub(all.replacement_bytes + all.journalled.bytes);
    // XFS counts free inodes by its free space, which the reserves give back.
    let lacks_files = left.files < FILES_FLOOR / 4 && free_bytes >= floor;
    space.exhausted = unclaimed.saturating_sub(all.staged.bytes) < floor * cores || lacks_files;
    space.debt_bytes_max = if !config.rules.keep(Rule::Reserve) {
        u64::MAX
    } else if space.is_any_reserve_short() {
        own.journalled.bytes.saturating_add(unclaimed / cores)
    } else {
        own.reserved_bytes.saturating_sub(own.replacement_bytes)
    };

    // A debt is an upper bound, and a checkpoint shows how much space is really left.
    if space.low && free.bytes >= wanted && free.files >= FILES_FLOOR && space.debt.bytes > 0 {
        state.checkpoints.wanted |= !state.checkpoints.running;
        core.wake.commit.notify_one();
    }
    free_bytes
}

/// Looks at the free space, and stops or resumes appends.
pub(super) fn review(core: &Core, state: &mut State) {
    let room_before = state.space.debt_room();
    let free = assess(core, state);
    let space = &mut state.space;
    if space.debt_room() > room_before {
        core.wake.commit.notify_one();
    }
    let full = space.is_full();
    if std::mem::replace(&mut space.reported_full, full) != full && core.files.core == 0 {
        let directory = core.io.disk.locate("");
        let inodes = match core.io.disk.free_files() {
            Ok(files) if files < u64::MAX => format!(" and {files} inodes"),
            _ => String::new(),
        };
        if full {
            tracing::error!(
                "the disk under {directory} is full ({free} bytes{inodes} free): producers are \
                 refused until space is freed; delete a topic, or lower its retention"
            );
        } else {
            tracing::info!("the disk under {directory} has space again: writes resume");
        }
    }
}
