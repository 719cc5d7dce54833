//! A child process that reads a line and answers with a line. No wait is longer than
//! [`WAIT_TIMEOUT`].

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use crate::harness::*;

pub(super) struct InteractiveProcess {
    process: Process,
    lines: Receiver<String>,
}

impl InteractiveProcess {
    /// What the program writes to standard error is shown with a test that fails.
    #[track_caller]
    pub(super) fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut process, (sender, lines)) = (Process::spawn(command), channel());
        let output = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let log = BufReader::new(process.0.stderr.take().unwrap()).lines();
        std::thread::spawn(move || output.map_while(Result::ok).try_for_each(|it| sender.send(it)));
        std::thread::spawn(move || log.map_while(Result::ok).for_each(|it| eprintln!("{it}")));
        Self { process, lines }
    }

    #[track_caller]
    pub(super) fn ask(&mut self, line: &str) -> String {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.next_line(&format!("an answer to {line}"))
    }

    #[track_caller]
    pub(super) fn next_line(&mut self, what: &str) -> String {
        match self.lines.recv_timeout(WAIT_TIMEOUT) {
            Ok(line) => line,
            Err(error) => panic!("gave up waiting for {what}: {error}"),
        }
    }

    /// Waits for the program to succeed, and returns the rest of its output.
    #[track_caller]
    pub(super) fn finish(&mut self) -> Vec<String> {
        let status = self.process.exit();
        let output = Vec::from_iter(self.lines.iter());
        assert!(status.success(), "it ended with {status}:\n{}", output.join("\n"));
        output
    }

    /// Sends SIGTERM, and waits for the program to end.
    #[track_caller]
    pub(super) fn stop(mut self) {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&self.process.0), Signal::TERM).unwrap();
        self.process.exit();
    }
}
