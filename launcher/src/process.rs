//! Child processes that are killed and reaped when their handle drops.
//!
//! A signal goes only to a child that has not been reaped, so never to a reused process id.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::StartMessage;

/// Any child process.
pub struct Process {
    child: Child,
    is_reaped: bool,
}

impl Process {
    /// Spawns from the calling thread, so the child inherits that thread's CPU affinity, namespaces
    /// and seccomp filter.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self { child: command.spawn()?, is_reaped: false })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The child's standard input, if it is piped and has not been taken.
    pub fn stdin(&mut self) -> &mut Option<ChildStdin> {
        &mut self.child.stdin
    }

    /// The child's standard output, if it is piped and has not been taken.
    pub fn stdout(&mut self) -> &mut Option<ChildStdout> {
        &mut self.child.stdout
    }

    /// Sends `signal` unless the child has been reaped. Does not wait.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        if !self.is_reaped {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// Sends SIGTERM, then SIGCONT in case the child is paused. Does not wait.
    pub fn terminate(&self) -> io::Result<()> {
        self.signal(Signal::TERM)?;
        self.signal(Signal::CONT)
    }

    /// Sends SIGSTOP, and blocks until every thread has stopped. Fails if the child has exited.
    pub fn pause(&self) -> io::Result<()> {
        if !self.is_reaped {
            self.signal(Signal::STOP)?;
            // NOWAIT leaves a child that has exited for `try_wait` to reap.
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?;
            if status.is_some_and(|status| status.stopped()) {
                return Ok(());
            }
        }
        Err(io::Error::other("the process has exited"))
    }

    /// Reaps the child if it has exited. Later calls return the same status.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        self.is_reaped = status.is_some();
        Ok(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Where the standard output of a [`LoggedProcess`] goes.
pub enum Stdout {
    /// To this file, apart from the log. It must be open for reading too.
    Separate(File),
    /// To the log, interleaved with standard error.
    InLog,
}

/// How far a `flushline serve` has come.
pub enum StartState {
    Starting,
    Ready(StartMessage),
    Exited(ExitStatus),
}

/// A child with no standard input, whose output goes to files. It never blocks on a full pipe.
pub struct LoggedProcess {
    pub process: Process,
    stdout: File,
}

impl LoggedProcess {
    /// As [`Process::spawn`], with standard error going to `log`. For [`Stdout::InLog`], `log` must
    /// be open for reading too.
    pub fn spawn(command: &mut Command, log: File, stdout: Stdout) -> io::Result<Self> {
        let stdout = match stdout {
            Stdout::Separate(file) => file,
            Stdout::InLog => log.try_clone()?,
        };
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(log);
        Ok(Self { process: Process::spawn(command)?, stdout })
    }

    /// All that the child has written to standard output, or as much of it as can be read.
    pub fn output(&self) -> String {
        // The child shares this file's position, so only positioned reads leave its writes alone.
        let (mut bytes, mut chunk) = (Vec::new(), [0; 8192]);
        while let Ok(length @ 1..) = self.stdout.read_at(&mut chunk, bytes.len() as u64) {
            bytes.extend_from_slice(&chunk[..length]);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The start message of a `flushline serve`, once it is complete.
    pub fn start_message(&self) -> Option<StartMessage> {
        StartMessage::parse(self.output())
    }

    /// Checks on a `flushline serve` without blocking. A node that has exited is reaped, and is
    /// reported as exited even if it was ready before.
    pub fn poll_start(&mut self) -> io::Result<StartState> {
        if let Some(status) = self.process.try_wait()? {
            return Ok(StartState::Exited(status));
        }
        Ok(self.start_message().map_or(StartState::Starting, StartState::Ready))
    }
}

#[test]
fn paused_child_is_terminated_and_a_reaped_one_gets_no_signal() {
    use std::os::unix::process::ExitStatusExt;

    let mut process = Process::spawn(Command::new("sleep").arg("60")).unwrap();
    process.pause().unwrap();
    process.terminate().unwrap();
    while process.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    assert_eq!(process.try_wait().unwrap().unwrap().signal(), Some(Signal::TERM.as_raw()));
    process.signal(Signal::KILL).unwrap();
    assert!(process.pause().is_err());
}
