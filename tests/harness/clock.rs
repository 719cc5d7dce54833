//! A wall clock for one broker that a test can move, through Debian's libfaketime. The broker's
//! monotonic clock, and the machine's clocks, are not touched.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::scratch;

pub(super) struct Clock {
    directory: TempDir,
    /// The processes that have used this clock.
    pids: Vec<u32>,
}

impl Clock {
    pub(super) fn new() -> Self {
        let clock = Self { directory: scratch(), pids: Vec::new() };
        clock.set_offset(0);
        clock
    }

    pub(super) fn attach(&self, command: &mut Command) {
        let arch = std::env::consts::ARCH;
        let library = format!("/usr/lib/{arch}-linux-gnu/faketime/libfaketimeMT.so.1");
        assert!(fs::exists(&library).unwrap(), "no {library}; install libfaketime");
        command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", self.offset_file());
        for flag in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
            command.env(flag, "1");
        }
    }

    pub(super) fn note_process(&mut self, pid: u32) {
        self.pids.push(pid);
    }

    /// libfaketime reads the file on every clock call, so the file is replaced atomically.
    pub(super) fn set_offset(&self, days: i64) {
        let draft = self.directory.path().join("draft");
        fs::write(&draft, format!("{days:+}d\n")).unwrap();
        fs::rename(draft, self.offset_file()).unwrap();
    }

    fn offset_file(&self) -> PathBuf {
        self.directory.path().join("offset")
    }
}

impl Drop for Clock {
    /// Removes the shared memory that libfaketime leaves behind when its process is killed.
    fn drop(&mut self) {
        for pid in &self.pids {
            let _ = fs::remove_file(format!("/dev/shm/faketime_shm_{pid}"));
            let _ = fs::remove_file(format!("/dev/shm/sem.faketime_sem_{pid}"));
        }
    }
}
