//! Drives the real [`FlushWindow`] against a seeded disk that is quick, slow or stalled, and judges
//! after every step what a power cut at that moment would lose.

use std::collections::VecDeque;
use std::time::Duration;

use flushline_records::Offset;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::flush_window::{FlushWindow, Released, SyncDue};
use crate::config::FlushRule;

const MS: Duration = Duration::from_millis(1);

/// One partition, its core's timer and a disk with one sync in flight. A waiter is just the end
/// offset of its append.
struct Model {
    seed: u64,
    random: SmallRng,
    window: FlushWindow<Offset>,
    now: Duration,
    appended: Offset,
    kept: Offset,
    durable: Offset,
    sync_time: Duration,
    stall_chance: f64,
    is_sync_requested: bool,
    sync_at: Option<Duration>,
    /// When the running sync ends, and what it covers.
    syncing: Option<(Duration, Offset)>,
    /// The ends of the appends that have had no answer.
    unanswered: VecDeque<Offset>,
    /// The acknowledgements whose records a power cut would lose, with their times.
    at_risk: Vec<(Offset, Duration)>,
    syncs: u32,
    holds: u32,
}

impl Model {
    fn new(seed: u64, rule: FlushRule, sync_time: Duration, stall_chance: f64) -> Self {
        Self {
            seed,
            random: SmallRng::seed_from_u64(seed),
            window: FlushWindow::new(rule, Offset::ZERO),
            now: Duration::ZERO,
            appended: Offset::ZERO,
            kept: Offset::ZERO,
            durable: Offset::ZERO,
            sync_time,
            stall_chance,
            is_sync_requested: false,
            sync_at: None,
            syncing: None,
            unanswered: VecDeque::new(),
            at_risk: Vec::new(),
            syncs: 0,
            holds: 0,
        }
    }

    /// With no records, it is the last batch sent again.
    fn append(&mut self, records: i64) {
        let end = self.appended + records;
        self.appended = end;
        self.unanswered.push_back(end);
        // The tail is full about as often as the disk stalls.
        if self.stall_chance == 1.0 || !self.random.random_bool(self.stall_chance) {
            self.kept = end;
            self.window.set_kept(end);
        }
        let (released, due) = self.window.append(end, end, self.now, self.sync_time);
        match released {
            Some(released) => self.acknowledge(&released),
            None => self.holds += 1,
        }
        match due {
            SyncDue::Now => self.is_sync_requested = true,
            SyncDue::By(at) => self.sync_at = Some(self.sync_at.map_or(at, |known| known.min(at))),
        }
        self.pass(Duration::ZERO);
    }

    fn pass(&mut self, time: Duration) {
        let until = self.now + time;
        loop {
            if self.is_sync_requested && self.syncing.is_none() {
                self.start_sync();
            }
            let next = self.syncing.map(|(ends, _)| ends).into_iter().chain(self.sync_at).min();
            let Some(next) = next.filter(|&next| next <= until) else { break };
            self.now = next;
            self.is_sync_requested |= self.sync_at.take_if(|at| *at == next).is_some();
            if let Some((_, covered)) = self.syncing.take_if(|(ends, _)| *ends == next) {
                self.finish_sync(covered);
            }
        }
        self.now = until;
    }

    fn start_sync(&mut self) {
        self.is_sync_requested = false;
        if self.appended > self.durable {
            let factor = if self.random.random_bool(self.stall_chance) { 500.0 } else { 1.0 };
            let took = self.sync_time.mul_f64(factor * self.random.random_range(0.5..1.0));
            self.syncing = Some((self.now + took, self.appended));
            self.syncs += 1;
        }
    }

    fn finish_sync(&mut self, covered: Offset) {
        self.durable = covered;
        self.at_risk.retain(|&(end, _)| end > covered);
        self.window.on_synced(covered);
        while let Some(released) = self.window.release(self.now) {
            self.acknowledge(&released);
        }
    }

    fn acknowledge(&mut self, released: &Released<Offset>) {
        let (seed, end) = (self.seed, released.waiter);
        assert_eq!(self.unanswered.pop_front(), Some(end), "seed {seed}: answered out of order");
        assert!(self.window.acknowledged() >= end, "seed {seed}: hidden from consumers");
        if end <= self.durable {
            return;
        }
        assert!(end <= self.kept, "seed {seed}: a crash of the process would lose it");
        self.at_risk.push((end, self.now));
        let FlushRule::Window { age_max, records_max } = self.window.rule() else {
            panic!("seed {seed}: acknowledged before the sync");
        };
        let (records, oldest) = (self.window.acknowledged() - self.durable, self.at_risk[0].1);
        assert!(records <= records_max.unwrap_or(i64::MAX), "seed {seed}: {records} at risk");
        assert_eq!(self.window.unsynced_records(), records, "seed {seed}");
        assert!(self.window.unsynced_age(self.now) >= self.now - oldest, "seed {seed}");
        // The answer may leave at any time before it expires.
        let expires = released.expires.unwrap_or(Duration::MAX);
        assert!(self.now < expires && expires <= oldest + age_max, "seed {seed}: past the window");
    }
}

fn window(ms: u32, records_max: Option<i64>) -> FlushRule {
    FlushRule::Window { age_max: ms * MS, records_max }
}

fn any_rule(random: &mut SmallRng) -> FlushRule {
    let ms = *[1, 10, 100, 1000].choose(random).unwrap();
    let records_max = *[None, Some(1), Some(9), Some(999)].choose(random).unwrap();
    if random.random_bool(0.1) { FlushRule::Strict } else { window(ms, records_max) }
}

#[test]
fn no_power_cut_loses_more_than_the_bound_and_every_append_is_answered() {
    for seed in 0..1000 {
        let mut random = SmallRng::seed_from_u64(!seed);
        let sync_time = *[MS / 4, 5 * MS, 300 * MS].choose(&mut random).unwrap();
        let pause = *[MS / 20, MS, 50 * MS].choose(&mut random).unwrap();
        let batch_max = *[1, 5, 2000].choose(&mut random).unwrap();
        let mut model = Model::new(seed, any_rule(&mut random), sync_time, 0.05);
        for _ in 0..400 {
            model.append(random.random_range(0..=batch_max));
            model.pass(pause.mul_f64(random.random()));
            if random.random_bool(0.002) {
                model.window.set_rule(any_rule(&mut random));
            }
        }
        model.pass(Duration::from_secs(3600));
        assert!(model.unanswered.is_empty(), "seed {seed}: an append waits for good");
        assert_eq!(model.durable, model.appended, "seed {seed}: records stay unsynced");
    }
}

#[test]
fn quick_disk_holds_nothing_back_and_syncs_about_once_a_window() {
    // Ten seconds of a record each millisecond: a sync for each 0.6 T, and for each N/2 records.
    for (rule, syncs_max) in [(window(100, None), 170), (window(1000, Some(99)), 200 + 17)] {
        let mut model = Model::new(0, rule, 2 * MS, 0.0);
        for _ in 0..10_000 {
            model.append(1);
            model.pass(MS);
        }
        assert_eq!(model.holds, 0, "{rule:?}");
        assert!(model.syncs <= syncs_max, "{rule:?} took {} syncs", model.syncs);
    }
}

#[test]
fn stalled_disk_stops_acknowledgements_at_the_bound() {
    for (rule, acknowledged) in [(window(100, None), 90), (window(100, Some(9)), 9)] {
        let mut model = Model::new(0, rule, 10 * MS, 1.0);
        for _ in 0..1000 {
            model.append(1);
            model.pass(MS);
        }
        assert_eq!(model.window.acknowledged(), Offset::new(acknowledged), "{rule:?}");
    }
}
