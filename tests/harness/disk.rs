//! A filesystem on a disk that can lose power, stall or fill, served by
//! `tests/programs/python/volatile-disk`. It needs root.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{FallocateFlags, XattrFlags, fallocate, setxattr};
use rustix::io::Errno;
use tempfile::TempDir;

use super::{Broker, python_program, run, scratch};

/// Which unflushed writes survive a power cut.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keep {
    None,
    /// Each is kept, lost or torn, as this seed decides.
    Some(u64),
}

/// Declare the disk before its broker, so that the broker is dropped first.
pub(crate) struct VolatileDisk(TempDir);

/// A disk answers no request until this is dropped. A process that waits for the disk cannot be
/// killed meanwhile, so declare this after its broker.
#[must_use]
pub(crate) struct Stall(File);

impl Drop for Stall {
    /// A child that is being spawned shares the lock, so closing the file would not be enough.
    fn drop(&mut self) {
        self.0.unlock().unwrap();
    }
}

impl VolatileDisk {
    /// `options` are those of `volatile-disk up`.
    pub(crate) fn up(options: &[&str]) -> Self {
        let disk = Self(scratch());
        run(disk.command("up").args(options));
        disk
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("mount")
    }

    /// A broker, not yet started, with its data on this disk.
    pub(crate) fn broker(&self) -> Broker {
        Broker::new().with("log.dirs", self.path().join("data").display())
    }

    pub(crate) fn cut(&self) {
        self.control("user.cut");
    }

    pub(crate) fn fail_flushes(&self) {
        self.control("user.fail-flushes");
    }

    /// Makes the sector with this byte of `file` unreadable, until it is written again.
    pub(crate) fn spoil(&self, file: &std::path::Path, byte: usize) {
        run(self.command("spoil").arg("--file").arg(file).args(["--byte", &byte.to_string()]));
    }

    pub(crate) fn stall(&self) -> Stall {
        let lock = File::open(self.0.path().join("mount.stall")).unwrap();
        lock.lock().unwrap();
        Stall(lock)
    }

    /// Blocks every write to the filesystem in its system call, those to the page cache too.
    pub(crate) fn freeze(&self) -> Freeze {
        run(Command::new("fsfreeze").arg("--freeze").arg(self.path()));
        Freeze(self.path())
    }

    /// Takes every free block of the filesystem, with a file beside the broker's data. Another call
    /// takes what has come free since.
    pub(crate) fn fill(&self) {
        let filler = File::options().create(true).append(true).open(self.filler()).unwrap();
        let mut step = 1 << 30;
        while step >= 4096 {
            let end = filler.metadata().unwrap().len();
            match fallocate(&filler, FallocateFlags::empty(), end, step) {
                Ok(()) => {}
                Err(Errno::NOSPC) => step /= 8,
                Err(error) => panic!("cannot fill {:?}: {error}", self.path()),
            }
        }
    }

    /// Gives back what [`Self::fill`] took.
    pub(crate) fn free(&self) {
        fs::remove_file(self.filler()).unwrap();
        // The blocks can be used again once the filesystem has committed the removal.
        File::open(self.path()).unwrap().sync_all().unwrap();
    }

    fn filler(&self) -> PathBuf {
        self.path().join("filler")
    }

    /// Sends a command to the disk through an extended attribute. Starting the script instead would
    /// give the broker tens of milliseconds in which to finish its writes.
    fn control(&self, command: &str) {
        let device = self.0.path().join("mount.device/disk");
        setxattr(device, command, b"1", XattrFlags::empty()).unwrap();
    }

    /// Brings the power back. The broker must have been killed.
    pub(crate) fn restore(&self, keep: Keep) {
        match keep {
            Keep::None => run(&mut self.command("restore")),
            Keep::Some(seed) => {
                run(self.command("restore").args(["--keep", "some", "--seed", &seed.to_string()]));
            }
        }
    }

    /// Cuts the power, then starts `broker` again on what is left.
    #[track_caller]
    pub(crate) fn power_cycle(&self, broker: &mut Broker, keep: Keep) {
        self.cut();
        broker.power_off();
        self.restore(keep);
        broker.start();
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(python_program("volatile-disk"));
        command.arg(verb).arg(self.path());
        command
    }
}

impl Drop for VolatileDisk {
    fn drop(&mut self) {
        let is_down = self.command("down").status().is_ok_and(|status| status.success());
        assert!(is_down || std::thread::panicking(), "{:?} is still mounted", self.path());
    }
}

/// The filesystem stays frozen until this is dropped.
pub(crate) struct Freeze(PathBuf);

impl Drop for Freeze {
    fn drop(&mut self) {
        run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.0));
    }
}
