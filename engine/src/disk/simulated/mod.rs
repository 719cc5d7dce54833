//! The disk and the clock of the simulation. Nothing happens until [`Machine::step`] says so.

#![cfg_attr(not(test), allow(dead_code, reason = "only the engine's own tests use all of it"))]

mod filesystem;
#[cfg(feature = "simulation")]
pub(crate) mod timed;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{Error, ErrorKind, Result};
use std::rc::Rc;
use std::time::Duration;

pub(crate) use filesystem::Filesystem;
use filesystem::Node;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::clock::Clock;
use crate::disk::{Access, Aligned, BLOCK, Disk, Fault, File, Op, Outcome, Output};

const EPOCH_MS: i64 = 1_800_000_000_000;

struct Chain {
    steps: VecDeque<Op>,
    outcome: Outcome,
    done: oneshot::Sender<Outcome>,
}

pub(crate) struct Machine {
    pub(crate) filesystem: RefCell<Filesystem>,
    /// The chance that an operation fails.
    pub(crate) fault_rate: Cell<f64>,
    /// Whether a sync fails while another chain has work for the same file.
    pub(crate) are_contended_syncs_failing: Cell<bool>,
    pub(crate) are_reads_failing: Cell<bool>,
    /// A failed sync has cost a file its pages in the page cache.
    pub(crate) has_dropped_cached_file: Cell<bool>,
    /// How many bytes the files may take up.
    pub(crate) capacity: Cell<u64>,
    pub(crate) random: RefCell<SmallRng>,
    chains: RefCell<Vec<Chain>>,
    held: RefCell<Vec<Chain>>,
    timers: RefCell<BTreeMap<Duration, Vec<oneshot::Sender<()>>>>,
    now: Cell<Duration>,
    boots: Cell<u128>,
    /// The files that have been written through the page cache since the last boot.
    cached: RefCell<BTreeSet<usize>>,
}

fn inode(file: &File) -> usize {
    *file.0.downcast_ref().expect("a file of the simulated disk")
}

fn is_contended_sync(op: &Op, chains: &[Chain]) -> bool {
    let Op::Sync { file: synced } = op else { return false };
    let mut waiting = chains.iter().flat_map(|chain| &chain.steps);
    waiting.any(|op| matches!(op, Op::Sync { file } if inode(file) == inode(synced)))
}

impl Machine {
    pub(crate) fn new(seed: u64) -> Rc<Self> {
        Rc::new(Self {
            filesystem: RefCell::default(),
            fault_rate: Cell::new(0.0),
            are_contended_syncs_failing: Cell::new(false),
            are_reads_failing: Cell::new(false),
            has_dropped_cached_file: Cell::new(false),
            capacity: Cell::new(u64::MAX),
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
            chains: RefCell::default(),
            held: RefCell::default(),
            timers: RefCell::default(),
            now: Cell::new(Duration::ZERO),
            boots: Cell::new(0),
            cached: RefCell::default(),
        })
    }

    fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().random_range(0..bound)
    }

    /// Carries one chain forward by one operation, or lets time pass if there is none.
    pub(crate) fn step(&self) {
        let count = self.chains.borrow().len();
        if count == 0 {
            let next = self.timers.borrow().first_key_value().map(|(at, _)| *at);
            return self.pass(next.unwrap_or_default().saturating_sub(self.now.get()));
        }
        // The newest chain goes first half the time, so that some others are held up for long.
        let at = if self.below(2) == 0 { count - 1 } else { self.below(count) };
        let chain = &mut self.chains.borrow_mut();
        match chain[at].steps.pop_front().filter(|_| chain[at].outcome.is_ok()) {
            Some(op) => chain[at].outcome = self.perform(op, chain),
            None => {
                let Chain { outcome, done, .. } = chain.remove(at);
                let _ = done.send(outcome);
            }
        }
        self.pass(Duration::from_micros(self.below(400) as u64));
    }

    pub(crate) fn pass(&self, time: Duration) {
        self.now.set(self.now.get() + time);
        while let Some(due) =
            self.timers.borrow_mut().first_entry().filter(|due| *due.key() <= self.now.get())
        {
            due.remove().into_iter().for_each(|timer| timer.send(()).unwrap_or(()));
        }
    }

    /// The length of each read that has yet to be carried out.
    #[cfg(test)]
    pub(crate) fn pending_reads(&self) -> Vec<usize> {
        let chains = self.chains.borrow();
        let steps = chains.iter().flat_map(|chain| &chain.steps);
        steps
            .filter_map(|op| if let Op::Read { len, .. } = op { Some(*len) } else { None })
            .collect()
    }

    /// Calls `start`, and holds up the chains that it submits until they are released.
    pub(crate) fn hold_up(&self, start: impl FnOnce()) {
        let earlier = self.chains.take();
        start();
        self.held.borrow_mut().extend(self.chains.replace(earlier));
    }

    pub(crate) fn release_held(&self) {
        self.chains.borrow_mut().extend(self.held.take());
    }

    /// The process is gone. The kernel may still finish what it was given.
    pub(crate) fn kill(&self) {
        for _ in 0..self.below(4) {
            self.step();
        }
        self.chains.borrow_mut().clear();
        self.timers.borrow_mut().clear();
    }

    pub(crate) fn cut_power(&self) {
        self.filesystem.borrow_mut().cut_power(&mut self.random.borrow_mut());
        self.reboot();
    }

    fn reboot(&self) {
        self.boots.update(|boots| boots + 1);
        self.cached.take();
    }

    fn start(&self, steps: VecDeque<Op>) -> impl Future<Output = Outcome> + use<> {
        let (done, outcome) = oneshot::channel();
        self.chains.borrow_mut().push(Chain { steps, outcome: Ok(Output::Nothing), done });
        outcome.map(|outcome| outcome.expect("only a dead process loses its operations"))
    }

    fn perform(&self, op: Op, chains: &[Chain]) -> Outcome {
        let in_sync = op.is_sync();
        let is_faulty = self.random.borrow_mut().random_bool(self.fault_rate.get())
            || (self.are_reads_failing.get() && matches!(op, Op::Read { .. }))
            || (self.are_contended_syncs_failing.get() && is_contended_sync(&op, chains));
        let outcome = if is_faulty { Err(self.fail(op)) } else { self.succeed(op) };
        outcome.map_err(|error| Fault { error, in_sync })
    }

    fn fail(&self, op: Op) -> Error {
        let errors = [libc::EIO, libc::ENOSPC];
        match op {
            Op::Write { file, position, bytes } => {
                let mut landed = bytes[..self.below(bytes.len() / 512 + 1) * 512].to_vec();
                if self.below(2) == 0 {
                    landed.fill(0xa5);
                }
                if self.grow(inode(&file), position as usize + landed.len()).is_ok() {
                    self.filesystem.borrow_mut().write(
                        inode(&file),
                        position as usize,
                        landed.into(),
                    );
                }
                errors
                    .get(self.below(3))
                    .map_or(ErrorKind::WriteZero.into(), |code| Error::from_raw_os_error(*code))
            }
            Op::Sync { file } => {
                if self.cached.borrow_mut().remove(&inode(&file)) {
                    self.has_dropped_cached_file.set(true);
                }
                // What a failed sync did not write is gone, and the next sync reports success.
                self.filesystem
                    .borrow_mut()
                    .drop_cache(inode(&file), &mut self.random.borrow_mut());
                Error::from_raw_os_error(errors[self.below(2)])
            }
            Op::Read { .. }
            | Op::Remove { .. }
            | Op::Open { access: Access::Existing | Access::Directory, .. } => {
                Error::from_raw_os_error(libc::EIO)
            }
            _ => Error::from_raw_os_error(errors[self.below(2)]),
        }
    }

    fn grow(&self, inode: usize, len: usize) -> Result<()> {
        let growth = len.saturating_sub(self.filesystem.borrow().contents(inode).len()) as u64;
        if growth > 0 && growth > self.free_bytes()? {
            Err(Error::from_raw_os_error(libc::ENOSPC))
        } else {
            Ok(())
        }
    }

    fn succeed(&self, op: Op) -> Result<Output> {
        let aligned = |numbers: [u64; 2]| {
            assert!(numbers.iter().all(|n| n % BLOCK == 0), "O_DIRECT needs alignment")
        };
        match op {
            Op::Open { path, access } => return self.open(&path, access).map(Output::File),
            Op::CreateDirectory { path } => drop(self.filesystem.borrow_mut().create(&path, true)?),
            Op::Rename { from, to } => self.filesystem.borrow_mut().rename(&from, &to)?,
            Op::Remove { path, .. } => self.filesystem.borrow_mut().remove(&path)?,
            Op::Read { file, position, len } => {
                aligned([position, len as u64]);
                let filesystem = self.filesystem.borrow();
                let rest =
                    filesystem.contents(inode(&file)).get(position as usize..).unwrap_or_default();
                let mut bytes = Aligned::with_capacity(len);
                bytes.extend(&rest[..len.min(rest.len())]);
                return Ok(Output::Bytes(bytes.freeze().slice(..len.min(rest.len()))));
            }
            Op::Write { file, position, bytes } => {
                aligned([position, bytes.len() as u64]);
                assert!(
                    bytes.is_empty() || bytes.as_ptr().addr() % BLOCK as usize == 0,
                    "O_DIRECT needs alignment"
                );
                self.grow(inode(&file), position as usize + bytes.len())?;
                self.filesystem.borrow_mut().write(inode(&file), position as usize, bytes);
            }
            Op::WriteSynced { .. } => unreachable!("it was split when it was submitted"),
            Op::Deallocate { file, position, len } => {
                let zeros = vec![0; len.min(self.len(&file)?.saturating_sub(position)) as usize];
                self.filesystem.borrow_mut().write(inode(&file), position as usize, zeros.into());
            }
            Op::Allocate { file, position, len } => {
                self.grow(inode(&file), (position + len) as usize)?;
                if position + len > self.len(&file)? {
                    self.set_len(&file, position + len)?;
                }
            }
            Op::Sync { file } => self.filesystem.borrow_mut().sync(inode(&file)),
            Op::SyncDirectory { file } => {
                self.filesystem
                    .borrow_mut()
                    .sync_directory(file.0.downcast_ref::<String>().expect("a directory"));
            }
        }
        Ok(Output::Nothing)
    }

    fn open(&self, path: &str, access: Access) -> Result<File> {
        let filesystem = &mut *self.filesystem.borrow_mut();
        let node = match filesystem.find(path) {
            Err(_) if matches!(access, Access::Create | Access::Replace | Access::Cached) => {
                filesystem.create(path, false)?
            }
            found => found?,
        };
        let Node::File(inode) = node else { return Ok(File(Rc::new(path.to_owned()))) };
        if access == Access::Replace && !filesystem.contents(inode).is_empty() {
            filesystem.resize(inode, 0);
        }
        Ok(File(Rc::new(inode)))
    }
}

impl Disk for Machine {
    fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>> {
        // A power cut can fall between a synced write and its sync.
        let steps = |op| match op {
            Op::WriteSynced { file, position, bytes } => {
                vec![Op::Write { file: file.clone(), position, bytes }, Op::Sync { file }]
            }
            op => vec![op],
        };
        let started =
            chains.into_iter().map(|ops| self.start(ops.into_iter().flat_map(steps).collect()));
        futures::future::join_all(started.collect::<Vec<_>>()).boxed_local()
    }

    fn list(&self, directory: &str) -> Result<Vec<String>> {
        self.filesystem.borrow().list(directory)
    }

    fn len(&self, file: &File) -> Result<u64> {
        Ok(self.filesystem.borrow().contents(inode(file)).len() as u64)
    }

    fn set_len(&self, file: &File, len: u64) -> Result<()> {
        self.filesystem.borrow_mut().resize(inode(file), len as usize);
        Ok(())
    }

    fn write_cached(&self, file: &File, position: u64, bytes: &[u8]) -> Result<()> {
        if self.random.borrow_mut().random_bool(self.fault_rate.get()) {
            return Err(Error::from_raw_os_error(libc::EIO));
        }
        self.grow(inode(file), position as usize + bytes.len())?;
        let filesystem = &mut *self.filesystem.borrow_mut();
        filesystem.write(inode(file), position as usize, bytes.to_vec().into());
        // The kernel writes the file back when it likes.
        if self.below(8) == 0 {
            filesystem.sync(inode(file));
        }
        self.cached.borrow_mut().insert(inode(file));
        Ok(())
    }

    fn cache_id(&self, file: &File) -> Option<u128> {
        self.cached.borrow().contains(&inode(file)).then_some(self.boots.get())
    }

    fn free_bytes(&self) -> Result<u64> {
        match self.capacity.get() {
            u64::MAX => Ok(u64::MAX),
            capacity => Ok(capacity.saturating_sub(self.filesystem.borrow().used_bytes())),
        }
    }

    fn locate(&self, path: &str) -> String {
        path.to_owned()
    }
}

impl Clock for Machine {
    fn now(&self) -> Duration {
        self.now.get()
    }

    fn wall_ms(&self) -> i64 {
        EPOCH_MS + self.now.get().as_millis() as i64
    }

    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()> {
        // A busy thread comes back late from a short pause.
        let is_late = at < self.now.get() + Duration::from_millis(1) && self.below(4) == 0;
        let at = at + Duration::from_micros(if is_late { self.below(5000) as u64 } else { 0 });
        let (timer, fired) = oneshot::channel();
        self.timers.borrow_mut().entry(at).or_default().push(timer);
        fired.map(drop).boxed_local()
    }
}
