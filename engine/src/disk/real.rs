//! The real disk and the real clock, for one core.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use rustix::fs::{AtFlags, StatxFlags};
use rustix::io::ReadWriteFlags;
use rustix::time::{ClockId, clock_gettime};

use super::backend::{self, Backend};
use super::background::Background;
use super::directory::DataDir;
use super::pool::{self, Pool};
use super::ring::Ring;
use super::space::DiskSpace;
use super::{Disk, File, Op, Outcome};
use crate::clock::Clock;
use crate::error::OpenError;

/// A data directory behind O_DIRECT.
pub struct RealDisk {
    root: PathBuf,
    queue: Queue,
}

enum Queue {
    Ring(Rc<Ring>, Background),
    Pool(Pool),
}

impl RealDisk {
    /// Takes over the calling thread until `work` is done. That may spawn local tasks, and use
    /// tokio's timers and sockets.
    ///
    /// # Errors
    /// If the kernel refuses the runtime or the ring.
    pub fn run<T>(
        backend: Backend,
        directory: &DataDir,
        work: impl AsyncFnOnce(Rc<Self>) -> T,
    ) -> Result<T, OpenError> {
        let (root, lock) = directory.handles()?;
        let cpus = directory.cpus();
        let started = async {
            let queue = match backend {
                Backend::IoUring => {
                    let ring = Ring::start(root, &lock, &cpus).map_err(OpenError::NoIoUring)?;
                    Queue::Ring(ring, Background::new(lock, cpus))
                }
                Backend::Threads => Queue::Pool(Pool::new(root, lock)),
            };
            Ok(work(Rc::new(Self { root: directory.path().to_owned(), queue })).await)
        };
        backend::block_on(cpus, started).map_err(OpenError::NoRuntime)?
    }
}

impl Disk for RealDisk {
    fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>> {
        match &self.queue {
            Queue::Ring(ring, background) => {
                if let [chain] = &chains[..]
                    && let [Op::Deallocate { file, position, len }] = &chain[..]
                {
                    let outcome = background.deallocate(file, *position, *len);
                    return outcome.map(|outcome| vec![outcome]).boxed_local();
                }
                let count = chains.len();
                let outcomes = ring.submit(chains);
                outcomes.map(move |it| it.unwrap_or_else(|_| super::closed(count))).boxed_local()
            }
            Queue::Pool(pool) => pool.submit(chains),
        }
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let entries = std::fs::read_dir(self.root.join(directory))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn len(&self, file: &File) -> io::Result<u64> {
        Ok(rustix::fs::fstat(file.descriptor()?)?.st_size as u64)
    }

    fn allocated(&self, file: &File) -> io::Result<u64> {
        Ok(rustix::fs::fstat(file.descriptor()?)?.st_blocks as u64 * 512)
    }

    fn set_len(&self, file: &File, len: u64) -> io::Result<()> {
        Ok(rustix::fs::ftruncate(file.descriptor()?, len)?)
    }

    fn write_cached(&self, file: &File, position: u64, bytes: &[u8]) -> io::Result<()> {
        let written = rustix::io::pwrite(file.descriptor()?, bytes, position)?;
        if written == bytes.len() { Ok(()) } else { Err(super::short_write()) }
    }

    fn cache_id(&self, file: &File) -> Option<u128> {
        let (descriptor, mut byte) = (file.descriptor().ok()?, [0]);
        let buffers = &mut [io::IoSliceMut::new(&mut byte)];
        rustix::io::preadv2(descriptor, buffers, 0, ReadWriteFlags::NOWAIT).ok()?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).ok()?;
        // `STATX_MNT_ID_UNIQUE`, from Linux 6.8 on. No other mount has it until the next boot.
        let wanted = StatxFlags::from_bits_retain(0x4000) | StatxFlags::INO;
        let status = rustix::fs::statx(descriptor, "", AtFlags::EMPTY_PATH, wanted).ok()?;
        let file = u128::from(status.stx_mnt_id) << 64 | u128::from(status.stx_ino);
        (status.stx_mask & wanted.bits() == wanted.bits()).then_some(boot ^ file)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(DiskSpace::at(&self.root)?.free_bytes)
    }

    fn free_files(&self) -> io::Result<u64> {
        Ok(DiskSpace::at(&self.root)?.free_files)
    }

    fn locate(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }
}

impl Clock for RealDisk {
    fn now(&self) -> Duration {
        // The clock on which a ring's timers run.
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()> {
        let Queue::Ring(ring, _) = &self.queue else {
            return pool::sleep(at.saturating_sub(self.now())).boxed_local();
        };
        let (key, fired) = ring.start_timer(at);
        let mut timer = Timer { ring: Rc::clone(ring), key, fired: Some(fired) };
        async move { timer.wait().await }.boxed_local()
    }
}

/// Cancels its timeout when dropped, so that abandoned ones do not pile up in the kernel.
struct Timer {
    ring: Rc<Ring>,
    key: u64,
    fired: Option<oneshot::Receiver<Vec<Outcome>>>,
}

impl Timer {
    async fn wait(&mut self) {
        if let Some(fired) = &mut self.fired {
            let _ = fired.await;
        }
        self.fired = None;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.fired.as_mut().is_some_and(|fired| matches!(fired.try_recv(), Ok(None))) {
            self.ring.cancel_timer(self.key);
        }
    }
}
