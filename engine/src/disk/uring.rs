//! The real disk and the real clock, for one core.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;

use super::ring::Ring;
use super::{DataDir, Disk, File, Op, Outcome};
use crate::{Clock, OpenError};

/// A data directory behind io_uring and O_DIRECT.
pub struct UringDisk {
    root: PathBuf,
    ring: Rc<Ring>,
}

impl UringDisk {
    /// Checks that this process may use io_uring.
    ///
    /// # Errors
    /// [`OpenError::NoIoUring`], with the remedy.
    pub fn probe() -> Result<(), OpenError> {
        Ring::create().map(drop).map_err(OpenError::NoIoUring)
    }

    /// Gives the calling thread a ring. Call it inside that thread's tokio-uring runtime.
    ///
    /// # Errors
    /// If the kernel refuses the ring.
    pub fn start(directory: &DataDir) -> Result<Rc<Self>, OpenError> {
        let uring = Ring::create().map_err(OpenError::NoIoUring)?;
        // Syncs run on kernel workers, which would otherwise queue behind this thread on its CPU.
        if let Err(error) = uring.submitter().register_iowq_aff(directory.cpus()) {
            tracing::debug!("io_uring workers keep their default CPUs: {error}");
        }
        // The kernel finishes a killed process's writes after its exit. With the lock in the ring's
        // hands, no successor starts before the last of them has landed.
        uring.submitter().register_files(&[directory.lock_fd()]).map_err(OpenError::NoIoUring)?;
        let ring = Rc::new(Ring::new(uring, directory.handle()?));
        tokio_uring::spawn(Rc::clone(&ring).reaper().map_err(OpenError::NoIoUring)?);
        Ok(Rc::new(Self { root: directory.path().to_owned(), ring }))
    }
}

fn descriptor(file: &File) -> io::Result<&OwnedFd> {
    file.0.downcast_ref().ok_or_else(|| io::Error::from_raw_os_error(libc::EBADF))
}

impl Disk for UringDisk {
    fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>> {
        let count = chains.len();
        let closed =
            move |_| (0..count).map(|_| Err(io::Error::other("ring closed").into())).collect();
        self.ring.submit(chains).map(move |outcomes| outcomes.unwrap_or_else(closed)).boxed_local()
    }

    fn remove(&self, path: &str, is_directory: bool) -> LocalBoxFuture<'static, io::Result<()>> {
        let path = self.root.join(path);
        if is_directory {
            tokio_uring::fs::remove_dir(path).boxed_local()
        } else {
            tokio_uring::fs::remove_file(path).boxed_local()
        }
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let entries = std::fs::read_dir(self.root.join(directory))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn len(&self, file: &File) -> io::Result<u64> {
        Ok(rustix::fs::fstat(descriptor(file)?)?.st_size as u64)
    }

    fn set_len(&self, file: &File, len: u64) -> io::Result<()> {
        Ok(rustix::fs::ftruncate(descriptor(file)?, len)?)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::statvfs(&self.root)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn locate(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }
}

impl Clock for UringDisk {
    fn now(&self) -> Duration {
        super::ring::monotonic_now()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()> {
        let (key, fired) = self.ring.start_timer(at);
        let mut timer = Timer { ring: Rc::clone(&self.ring), key, fired: Some(fired) };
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
