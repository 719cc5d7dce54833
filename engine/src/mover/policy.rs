//! Decides which shared files the mover vacates next, and how fast. It has four reasons:
//!
//! - **Erasure.** A file has held the bytes of deleted records for too long.
//! - **Space.** The files that still have live bytes hold too many dead ones.
//! - **Memory.** The journal's extents have reached half of their limit.
//! - **Order.** A journal file is old, and readers that fall behind are better served by runs.
//!
//! Records that are deleted before any of these holds are written only once.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Mover;
use crate::disk::align_up;
use crate::format::ENVELOPE_LEN;
use crate::journal::SharedFile;
use crate::paths::FileId;

/// Dead bytes, and the copies that a pass makes, may each take this fraction of the stored bytes.
const OVERHEAD_DIVISOR: u64 = 8;

/// The store counts as busy for this long after a commit.
const BUSY_FOR: Duration = Duration::from_millis(100);
/// With time to spare, the mover pauses for this many times as long as each step took.
const PAUSE_FACTOR: f64 = 3.0;
/// It does not pause once the journal's extents have reached this share of their limit.
const URGENT_SHARE: f64 = 0.75;
const PACED_STEP_BYTES: u64 = 512 << 10;

pub(super) struct Pass {
    pub(super) victims: FxHashSet<FileId>,
    /// About how many bytes a segment needs for a write to its own file. `None` forbids those.
    pub(super) run_bytes: Option<u64>,
    /// Files that the pass must not read unless they are victims, lest they hold up the others.
    pub(super) unreadable: FxHashSet<FileId>,
}

impl Pass {
    pub(super) fn new(victims: FxHashSet<FileId>, run_bytes: Option<u64>) -> Self {
        Self { victims, run_bytes, unreadable: FxHashSet::default() }
    }
}

/// A sealed file with live bytes.
#[derive(Clone, Copy)]
struct Candidate {
    id: FileId,
    file: SharedFile,
    live: u64,
}

impl Candidate {
    fn dead(&self) -> u64 {
        self.file.len.saturating_sub(self.live)
    }
}

impl Mover {
    pub(super) fn due_pass(&self) -> Option<Pass> {
        if self.logs.is_offline() {
            return None;
        }
        self.roll_if_needed();
        let (config, now) = (&self.env.config, self.env.clock.now());
        let mut candidates = self.candidates();
        let unreadable =
            candidates.iter().filter(|it| it.file.is_unreadable).map(|it| it.id).collect();
        candidates.retain(|it| it.file.retry_at <= now);
        if let Some(alone) =
            candidates.iter().find(|it| it.file.is_unreadable && !self.space.is_full())
        {
            return Some(Pass::new([alone.id].into_iter().collect(), None));
        }
        candidates.retain(|it| !it.file.is_unreadable);
        let mut emptiest = candidates.clone();
        emptiest.sort_by_key(|it| (u128::from(it.live) << 32) / u128::from(it.file.len.max(1)));
        if self.space.is_full() {
            return self.pass_on_full_disk(emptiest);
        }

        let mut victims = Vec::from_iter(
            candidates.iter().filter(|it| self.catalog.is_due_for_erasure(&it.file)),
        );
        let (mut dead, dead_max) =
            (candidates.iter().map(Candidate::dead).sum::<u64>(), self.dead_bytes_max());
        if dead > dead_max {
            for candidate in emptiest.iter().filter(|it| it.dead() > it.live / OVERHEAD_DIVISOR) {
                victims.extend((dead > dead_max / 2).then_some(candidate));
                dead -= candidate.dead();
            }
        }
        let journal = candidates.iter().filter(|it| it.id.is_journal());
        let oldest = journal.clone().next().and_then(|it| it.file.sealed_at);
        let is_old = oldest.is_some_and(|sealed_at| now >= sealed_at + config.move_after);
        let is_quiet = now >= self.queue.committed_at() + config.move_after / 6;
        if is_old || is_quiet || self.extent_share() >= 0.5 {
            victims.extend(journal);
        }

        // A victim is free only after the pass, so until then its bytes are on the disk twice.
        let mut budget = (self.logs.stored_bytes() / OVERHEAD_DIVISOR)
            .min(2 * config.run_bytes * self.logs.all().len() as u64)
            .min(self.space.headroom_bytes() / 2)
            .max(1);
        let mut pass =
            Pass { unreadable, ..Pass::new(FxHashSet::default(), Some(config.run_bytes)) };
        for victim in victims {
            if budget > 0 && pass.victims.insert(victim.id) {
                budget = budget.saturating_sub(victim.live);
            }
        }
        (!pass.victims.is_empty()).then_some(pass)
    }

    /// Takes only files whose live bytes fit the reserve, and whose copy is at most half as large.
    fn pass_on_full_disk(&self, emptiest: Vec<Candidate>) -> Option<Pass> {
        let (mut room, mut victims) = (self.space.move_room(), FxHashSet::default());
        for Candidate { id, file, live } in emptiest {
            if live <= room && 2 * align_up(ENVELOPE_LEN as u64 + live) <= file.len {
                room -= live;
                victims.insert(id);
            }
        }
        (!victims.is_empty()).then_some(Pass::new(victims, None))
    }

    /// The journal's present file can be vacated only once it is sealed. That takes another file,
    /// which a spent reserve must keep for deletions.
    fn roll_if_needed(&self) {
        if self.space.is_any_reserve_short() {
            return;
        }
        let is_old = self
            .catalog
            .files()
            .values()
            .any(|file| file.sealed_at.is_none() && self.catalog.is_due_for_erasure(file));
        let holds_all =
            self.extent_share() >= 1.0 && !self.candidates().iter().any(|it| it.id.is_journal());
        if is_old || holds_all {
            self.journal.request_roll();
        }
    }

    fn candidates(&self) -> Vec<Candidate> {
        let (files, usage) = (self.catalog.files(), self.logs.usage());
        let all =
            files.iter().map(|(&id, &file)| Candidate { id, file, live: usage.live_bytes(id) });
        all.filter(|it| it.live > 0 && it.file.sealed_at.is_some()).collect()
    }

    fn dead_bytes_max(&self) -> u64 {
        let file_bytes = self.journal.file_bytes().min(self.env.config.file_bytes_max());
        self.logs.stored_bytes() / OVERHEAD_DIVISOR + 2 * file_bytes
    }

    fn extent_share(&self) -> f64 {
        self.logs.usage().journal_extents() as f64 / self.env.config.extents_max as f64
    }

    /// The pace for one group of a pass.
    pub(super) fn pace(&self) -> Pace<'_> {
        let (config, committed_at) = (&self.env.config, self.queue.committed_at());
        let is_busy = !committed_at.is_zero() && self.env.clock.now() < committed_at + BUSY_FOR;
        let mut candidates = self.candidates();
        candidates.retain(|it| !it.file.is_unreadable);
        let oldest =
            candidates.iter().find(|it| it.id.is_journal()).and_then(|it| it.file.sealed_at);
        let age = oldest.map_or(Duration::ZERO, |at| self.env.clock.now().saturating_sub(at));
        // It stops pausing once a file is twice as old as it should get.
        let age_share = age.div_duration_f64(config.move_after) - 1.0;
        let dead: u64 = candidates.iter().map(Candidate::dead).sum();
        let space_share = dead as f64 / (1.5 * self.dead_bytes_max() as f64);
        let urgency = space_share.max(age_share).max(self.extent_share() / URGENT_SHARE);
        let pause_factor = if is_busy && !self.space.is_full() {
            PAUSE_FACTOR * (1.0 - urgency).max(0.0)
        } else {
            0.0
        };
        let step_bytes = config.write_bytes_max as u64;
        let step_bytes =
            if pause_factor > 0.0 { step_bytes.min(PACED_STEP_BYTES) } else { step_bytes };
        Pace { mover: self, step_bytes: align_up(step_bytes), pause_factor }
    }
}

pub(super) struct Pace<'a> {
    mover: &'a Mover,
    /// How many bytes to have on their way at once. A commit may have to wait for that many.
    pub(super) step_bytes: u64,
    pause_factor: f64,
}

impl Pace<'_> {
    /// Runs one step, and then leaves the disk to the commits for a while.
    pub(super) async fn step<T>(&self, step: impl Future<Output = T>) -> T {
        let clock = &self.mover.env.clock;
        let (started, output) = (clock.now(), step.await);
        if self.pause_factor > 0.0 {
            let took = clock.now().saturating_sub(started).min(BUSY_FOR);
            self.mover.env.sleep(took.mul_f64(self.pause_factor)).await;
        }
        output
    }
}
