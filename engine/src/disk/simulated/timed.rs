//! The simulated disk on tokio's clock, for simulations of more than one store.

use std::cell::Cell;
use std::io::Result;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::{EPOCH_MS, Filesystem, Machine};
use crate::clock::Clock;
use crate::disk::{Disk, File, Op, Outcome};

/// The most operations that end within one tick of tokio's timer.
const STEPS_MAX: usize = 24;

/// A seeded disk in memory that reorders writes, and tears those that a power cut finds unsynced.
pub struct SimulatedDisk {
    machine: Rc<Machine>,
    born: Instant,
    submitted: Notify,
    is_stalled: Cell<bool>,
    /// The wall clock's reading at `born`.
    born_ms: Cell<i64>,
}

/// A disk's files at one instant.
pub struct DiskImage(Filesystem);

impl SimulatedDisk {
    pub fn new(seed: u64) -> Rc<Self> {
        let machine = Machine::new(seed);
        let (is_stalled, born_ms) = (Cell::new(false), Cell::new(EPOCH_MS));
        Rc::new(Self {
            machine,
            born: Instant::now(),
            submitted: Notify::new(),
            is_stalled,
            born_ms,
        })
    }

    /// Carries out what is submitted, for as long as it is polled.
    pub async fn run(self: Rc<Self>) {
        let is_busy = || !self.is_stalled.get() && !self.machine.chains.borrow().is_empty();
        loop {
            while !is_busy() {
                self.submitted.notified().await;
            }
            sleep(Duration::from_millis(1)).await;
            let steps = 1 + self.machine.below(STEPS_MAX);
            (0..steps).take_while(|_| is_busy()).for_each(|_| self.machine.step());
        }
    }

    /// Call it once every task that used the disk has been dropped.
    pub fn crash(&self, cut_power: bool) {
        self.machine.kill();
        if cut_power {
            self.machine.cut_power();
        }
    }

    /// How many bytes the files may take up.
    pub fn set_capacity(&self, bytes: u64) {
        self.machine.capacity.set(bytes);
    }

    pub fn used_bytes(&self) -> u64 {
        self.machine.filesystem.borrow().used_bytes()
    }

    /// While it is stalled, no operation ends.
    pub fn set_stalled(&self, is_stalled: bool) {
        self.is_stalled.set(is_stalled);
        self.submitted.notify_one();
    }

    /// The chance that an operation fails with EIO, ENOSPC or a short write. Returns the old one.
    pub fn set_fault_rate(&self, rate: f64) -> f64 {
        self.machine.fault_rate.replace(rate)
    }

    pub fn set_wall_ms(&self, wall_ms: i64) {
        self.born_ms.set(wall_ms - self.now().as_millis() as i64);
    }

    pub fn image(&self) -> DiskImage {
        DiskImage(self.machine.filesystem.borrow().clone())
    }

    /// Call it only while no process uses the disk.
    pub fn restore(&self, image: DiskImage) {
        self.machine.filesystem.replace(image.0);
        self.machine.reboot();
    }

    /// Shows `choose` each file whose name ends in `suffix`, last name first, and flips a bit of the first byte that
    /// it names. Returns whether it named one.
    pub fn flip(&self, suffix: &str, mut choose: impl FnMut(&[u8]) -> Option<usize>) -> bool {
        let filesystem = &mut *self.machine.filesystem.borrow_mut();
        let chosen = (filesystem.files().filter(|(path, _)| path.ends_with(suffix)))
            .rev()
            .find_map(|(_, inode)| Some((inode, choose(filesystem.contents(inode))?)));
        chosen.map(|(inode, at)| filesystem.flip(inode, at, self.machine.below(8) as u8)).is_some()
    }
}

impl Disk for SimulatedDisk {
    fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>> {
        self.submitted.notify_one();
        self.machine.submit(chains)
    }

    fn list(&self, directory: &str) -> Result<Vec<String>> {
        self.machine.list(directory)
    }

    fn len(&self, file: &File) -> Result<u64> {
        self.machine.len(file)
    }

    fn set_len(&self, file: &File, len: u64) -> Result<()> {
        self.machine.set_len(file, len)
    }

    fn write_cached(&self, file: &File, position: u64, bytes: &[u8]) -> Result<()> {
        self.machine.write_cached(file, position, bytes)
    }

    fn cache_id(&self, file: &File) -> Option<u128> {
        self.machine.cache_id(file)
    }

    fn free_bytes(&self) -> Result<u64> {
        self.machine.free_bytes()
    }

    fn locate(&self, path: &str) -> String {
        self.machine.locate(path)
    }
}

impl Clock for SimulatedDisk {
    fn now(&self) -> Duration {
        self.born.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        self.born_ms.get() + self.now().as_millis() as i64
    }

    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()> {
        sleep_until(self.born + at).boxed_local()
    }
}
