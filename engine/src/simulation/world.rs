//! One simulated broker: its machine, its process while that lives, and the model of its logs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::{PartitionId, TopicId};
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::model::{Lifecycle, LogModel};
use crate::disk::simulated::Machine;
use crate::{Config, Layout, LogConfig, OpenError, Store};

/// Anything that is still not done after this many steps is stuck.
const STEPS_MAX: usize = 200_000;

/// Each log that ever existed, by its topic's name, which is never used twice.
pub(super) type Models = Rc<RefCell<BTreeMap<String, LogModel>>>;

pub(super) struct World {
    pub(super) machine: Rc<Machine>,
    pub(super) random: SmallRng,
    pub(super) config: Config,
    pub(super) partitions: usize,
    /// Whether most appends are acknowledged from the tail.
    pub(super) has_windows: bool,
    pub(super) models: Models,
    /// Empty while the process is down.
    pub(super) stores: Vec<Store>,
    /// Records' values are slices of this.
    pub(super) noise: Bytes,
    tasks: LocalPool,
}

pub(super) fn partition(number: usize) -> PartitionId {
    PartitionId::new(TopicId::new(Uuid::from_u128(1)), number as u32)
}

/// The name of the topic whose log the partition has now.
pub(super) fn topic_of(store: &Store, partition: PartitionId) -> Option<String> {
    let logs = store.logs();
    Some(logs.all().get(logs.partitions().get(&partition)?)?.state.topic.clone())
}

impl World {
    /// Sizes are tiny, so that a short run recycles journal files and rolls segments many times.
    pub(super) fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let config = Config {
            direct_write_bytes_min: random.random_range(8 << 10..20 << 10),
            write_bytes_max: random.random_range(12 << 10..64 << 10),
            index_interval_bytes: 1 << random.random_range(0..13),
            cache_bytes: random.random_range(0..300 << 10),
            open_files: random.random_range(1..8),
            extents_max: 1 << random.random_range(3..10),
            run_bytes: 1 << random.random_range(10..17),
            move_after: Duration::from_millis(1 << random.random_range(0..14)),
            erase_within: Duration::from_millis(1 << random.random_range(12..22)),
            ..Config::new(random.random_range(1..=2)).journal_bytes(128 << 10)
        };
        let mut noise = vec![0; 32 << 10];
        random.fill(&mut noise[..]);
        let (machine, partitions) = (Machine::new(random.random()), random.random_range(1..=10));
        let (models, stores, tasks) = Default::default();
        let (has_windows, noise) = (false, noise.into());
        Self { machine, random, config, partitions, has_windows, models, stores, noise, tasks }
    }

    pub(super) fn pick<T: SampleUniform>(&mut self, range: impl SampleRange<T>) -> T {
        self.random.random_range(range)
    }

    pub(super) fn one_in(&mut self, cases: u32) -> bool {
        self.pick(0..cases) == 0
    }

    pub(super) fn store(&self, number: usize) -> Store {
        self.stores[partition(number).owner(self.stores.len())].clone()
    }

    pub(super) fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        self.tasks.spawner().spawn_local(task).unwrap();
        self.tasks.run_until_stalled();
    }

    pub(super) fn step(&mut self) {
        self.tasks.run_until_stalled();
        self.machine.step();
        self.tasks.run_until_stalled();
    }

    pub(super) fn step_until(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        let reached = (0..STEPS_MAX).any(|_| {
            self.step();
            done(self)
        });
        assert!(reached, "stuck waiting until {what}");
    }

    /// Runs `task` for at most `steps`.
    pub(super) fn attempt<T: 'static>(
        &mut self,
        steps: usize,
        task: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let slot = Rc::new(RefCell::new(None));
        let filled = Rc::clone(&slot);
        self.spawn(async move { drop(filled.replace(Some(task.await))) });
        (0..steps).find_map(|_| {
            self.step();
            slot.take()
        })
    }

    pub(super) fn finish<T: 'static>(&mut self, task: impl Future<Output = T> + 'static) -> T {
        self.attempt(STEPS_MAX, task).expect("a call is stuck")
    }

    pub(super) fn kill(&mut self, cut_power: bool) {
        self.note_deletions();
        self.note_lost_windows(cut_power);
        self.stores.clear();
        self.tasks = LocalPool::new();
        self.machine.kill();
        if self.machine.has_dropped_cached_file.take() {
            self.note_lost_windows(true);
        }
        if cut_power {
            self.machine.cut_power();
        }
    }

    /// A log that has gone offline by itself has dropped its window.
    fn note_lost_windows(&mut self, are_all_lost: bool) {
        let logs = self.stores.iter().map(|store| store.logs().all());
        let logs = Vec::from_iter(logs);
        for (topic, model) in self.models.borrow_mut().iter_mut() {
            let mut all = logs.iter().flat_map(|logs| logs.values());
            model.may_lose_window |=
                are_all_lost || all.any(|log| log.state.topic == *topic && log.is_offline());
        }
    }

    fn note_deletions(&mut self) {
        for (topic, model) in self
            .models
            .borrow_mut()
            .iter_mut()
            .filter(|(_, model)| model.lifecycle == Lifecycle::Deleting)
        {
            let Some(store) = (!self.stores.is_empty()).then(|| self.store(model.partition)) else {
                return;
            };
            if !store.logs().is_offline()
                && store.logs().all().values().all(|log| log.state.topic != *topic)
            {
                model.lifecycle = Lifecycle::Deleted;
            }
        }
    }

    /// Starts the process and judges what it found; `None` if that takes more than `steps`.
    pub(super) fn start(&mut self, steps: Option<usize>) -> Option<Result<(), OpenError>> {
        let (machine, config, seed) = (Rc::clone(&self.machine), self.config, self.random.random());
        let opening = async move {
            let layout = Layout::prepare(machine.clone(), machine.clone(), config, seed).await?;
            let open = |core| Store::open(machine.clone(), machine.clone(), &layout, core, seed);
            futures::future::try_join_all((0..config.cores).map(open)).await
        };
        let opened = match steps {
            Some(steps) => self.attempt(steps, opening)?,
            None => self.finish(opening),
        };
        Some(opened.map(|stores| {
            self.stores = stores;
            self.judge_restart();
            for store in self.stores.clone() {
                self.spawn(store.clone().run());
                self.spawn(acknowledge(store, Rc::clone(&self.models)));
            }
        }))
    }

    fn judge_restart(&mut self) {
        for (topic, model) in Rc::clone(&self.models).borrow_mut().iter_mut() {
            let (store, id) = (self.store(model.partition), partition(model.partition));
            if store.stats().is_offline() {
                continue;
            } else if topic_of(&store, id).as_ref() != Some(topic) {
                assert_ne!(model.lifecycle, Lifecycle::Established, "log {topic} has vanished");
                let owes_window = model.kept > 0 && !model.may_lose_window;
                assert!(!owes_window || model.lifecycle != Lifecycle::New, "{topic} has vanished");
                model.lifecycle = Lifecycle::Deleted;
                continue;
            }
            assert_ne!(
                model.lifecycle,
                Lifecycle::Deleted,
                "log {topic} is back after its deletion"
            );
            if let Ok(offsets) = store.offsets(id) {
                let whole = super::model::index(offsets.durable()) == model.records.len()
                    || model.truncation.is_some();
                assert!(
                    whole || !store.stopped_cleanly() || model.lifecycle == Lifecycle::Deleting,
                    "a clean stop lost records of {topic}"
                );
                model.reopen(offsets, store.has_kept_windows());
                model.epoch = store.logs().of(id).unwrap().epochs.current();
                store.create(id, topic, self.log_config()).unwrap();
            }
        }
    }

    pub(super) fn log_config(&mut self) -> LogConfig {
        let segment_ms = if self.one_in(4) { self.pick(1..500) } else { i64::MAX };
        LogConfig::default().segment_bytes(1 << self.pick(12..19)).segment_ms(segment_ms)
    }
}

/// Acknowledges as a server would: only what the store announces.
async fn acknowledge(store: Store, models: Models) {
    loop {
        for &id in store.changes().await.partitions() {
            if let (Some(topic), Ok(offsets)) = (topic_of(&store, id), store.offsets(id))
                && let Some(model) = models.borrow_mut().get_mut(&topic)
            {
                model.acknowledge(offsets);
            }
        }
    }
}
