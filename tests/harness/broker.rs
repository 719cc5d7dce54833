//! One broker through all its starts: it keeps its port, settings and data directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use flushline_client::Dialer;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::clock::Clock;
use super::network::Namespace;
use super::{
    Client, Process, Seccomp, WAIT_TIMEOUT, env_number, flushline, scratch, wait_for, wait_until,
};

pub(crate) struct Broker {
    process: Option<Process>,
    is_paused: bool,
    dialer: Dialer,
    settings: BTreeMap<String, String>,
    reservation: TcpSocket,
    namespace: Option<Arc<Namespace>>,
    seccomp: Option<Seccomp>,
    clock: Option<Clock>,
    scratch: TempDir,
}

/// What a broker that would not start wrote to its standard error.
pub(crate) type StartError = String;

impl Broker {
    /// A broker that is not started yet, with journals so small that tests wrap them.
    pub(crate) fn new() -> Self {
        Self::on_host(None, [127, 0, 0, 1].into())
    }

    pub(super) fn on_host(namespace: Option<Arc<Namespace>>, host: IpAddr) -> Self {
        let (settings, reservation) = (BTreeMap::new(), reserve_port(namespace.as_deref(), host));
        let (process, scratch) = (None, scratch());
        let broker = Self {
            process,
            is_paused: false,
            dialer: Dialer::default(),
            settings,
            reservation,
            namespace,
            seccomp: None,
            clock: None,
            scratch,
        };
        let (address, data) = (broker.address(), broker.scratch().join("data"));
        let broker = broker
            .with("listeners", format!("PLAINTEXT://{address}"))
            .with("http.listener", format!("{host}:0"))
            .with("metrics.listener", format!("{host}:0"))
            .with("log.dirs", data.display())
            .with("num.cores", 2)
            .with("journal.bytes", 5 << 20);
        if env_number("FLUSHLINE_TEST_THREADS", 0) == 1 {
            broker.without_io_uring()
        } else {
            broker
        }
    }

    /// Runs it on the pool of threads, under a filter that keeps it from doing otherwise.
    pub(crate) fn without_io_uring(self) -> Self {
        self.with("io.backend", "threads").confined_by(Seccomp::without_io_uring())
    }

    pub(crate) fn confined_by(mut self, seccomp: Seccomp) -> Self {
        self.seccomp = Some(seccomp);
        self
    }

    /// Lets [`Self::set_clock_offset`] move its wall clock. It needs libfaketime.
    pub(crate) fn with_movable_clock(mut self) -> Self {
        self.clock = Some(Clock::new());
        self
    }

    /// Puts its wall clock `days` ahead of the machine's, at once and through later starts.
    pub(crate) fn set_clock_offset(&self, days: i64) {
        self.clock.as_ref().expect("a broker with a movable clock").set_offset(days);
    }

    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.set(name, value);
        self
    }

    /// Sets how [`Self::client`] gets in.
    pub(crate) fn dialled_by(mut self, dialer: Dialer) -> Self {
        self.dialer = dialer;
        self
    }

    /// Changes a setting from the next start on.
    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.settings.insert(name.into(), value.to_string());
    }

    pub(crate) fn setting(&self, name: &str) -> &str {
        &self.settings[name]
    }

    #[track_caller]
    pub(crate) fn started(mut self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    pub(crate) fn start(&mut self) {
        assert!(self.try_start().is_ok(), "the broker did not start");
    }

    /// Waits until the broker is ready, or has refused to start in an orderly way.
    #[track_caller]
    pub(crate) fn try_start(&mut self) -> Result<(), StartError> {
        self.spawn();
        self.await_start()
    }

    /// Starts the process, and does not wait for it.
    #[track_caller]
    pub(crate) fn spawn(&mut self) {
        assert!(self.process.is_none(), "the broker is running");
        let mut command = flushline();
        command.arg("serve").current_dir(self.scratch()).stdin(Stdio::null());
        for (name, value) in &self.settings {
            command.args(["--override", &format!("{name}={value}")]);
        }
        let output = |name| File::create(self.scratch().join(name)).unwrap();
        command.stdout(output("stdout")).stderr(output("stderr"));
        if let Some(clock) = &self.clock {
            clock.attach(&mut command);
        }
        let _guard = self.namespace.as_deref().map(Namespace::enter);
        let process = match &self.seccomp {
            Some(seccomp) => seccomp.around(|| Process::spawn(&mut command)),
            None => Process::spawn(&mut command),
        };
        if let Some(clock) = &mut self.clock {
            clock.note_process(process.0.id());
        }
        (self.process, self.is_paused) = (Some(process), false);
    }

    /// The second half of [`Self::try_start`].
    #[track_caller]
    pub(crate) fn await_start(&mut self) -> Result<(), StartError> {
        let mut process = self.process.take().expect("a spawned broker");
        let exit = wait_for("the start", || match process.0.try_wait().unwrap() {
            None if !self.start_message().contains("\nready") => None,
            exit => Some(exit),
        });
        if let Some(status) = exit {
            assert_eq!(status.code(), Some(1), "the start ended with {status}");
            return Err(self.log());
        }
        self.process = Some(process);
        Ok(())
    }

    /// `kill -9`. The broker must have been alive until then.
    #[track_caller]
    pub(crate) fn kill(&mut self) {
        self.signal(Signal::KILL);
        assert_eq!(self.exit().signal(), Some(Signal::KILL.as_raw()), "the broker had ended");
    }

    /// `kill -9` after its disk has lost power, over which it may have given up already.
    #[track_caller]
    pub(crate) fn power_off(&mut self) {
        self.signal(Signal::KILL);
        let status = self.exit();
        let is_killed = status.signal() == Some(Signal::KILL.as_raw());
        assert!(is_killed || status.code() == Some(1), "the broker had ended with {status}");
    }

    /// SIGTERM, which must end in a clean exit.
    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.exit();
        assert!(status.success(), "the broker stopped with {status}");
    }

    /// Waits until the broker gives up in an orderly way, and returns its log.
    #[track_caller]
    pub(crate) fn await_failure(&mut self) -> String {
        assert_eq!(self.exit().code(), Some(1));
        self.log()
    }

    #[track_caller]
    pub(crate) fn crash_and_restart(&mut self) {
        self.kill();
        self.start();
    }

    /// SIGSTOP. Returns once every thread stands still.
    #[track_caller]
    pub(crate) fn pause(&mut self) {
        self.signal(Signal::STOP);
        self.is_paused = true;
        let pid = Pid::from_raw(self.pid().cast_signed());
        let (_, status) = waitpid(pid, WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the broker had ended");
    }

    pub(crate) fn resume(&mut self) {
        self.signal(Signal::CONT);
        self.is_paused = false;
    }

    /// Whether it has been started, and neither killed nor stopped since.
    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_running() && !self.is_paused
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    #[track_caller]
    fn exit(&mut self) -> ExitStatus {
        let status = self.process.take().expect("a running broker").exit();
        assert!(!self.log().contains("panicked"), "the broker panicked");
        status
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running broker").0.id()
    }

    /// The most memory that it has had.
    pub(crate) fn peak_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// `host:port` of the Kafka listener.
    pub(crate) fn address(&self) -> String {
        self.reservation.local_addr().unwrap().to_string()
    }

    /// Another port on the broker's host.
    pub(crate) fn reserve_port(&self) -> TcpSocket {
        reserve_port(self.namespace.as_deref(), self.reservation.local_addr().unwrap().ip())
    }

    pub(crate) fn client(&self) -> Client {
        Client::dial(&self.address(), &self.dialer)
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.settings["log.dirs"].as_str().into()
    }

    /// The broker's working directory, where a test may keep files too.
    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub(crate) fn start_message(&self) -> String {
        self.output("stdout")
    }

    /// The log since the latest start.
    pub(crate) fn log(&self) -> String {
        self.output("stderr")
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch().join(name)).unwrap_or_default()).into()
    }

    /// `host:port` of the metrics listener.
    pub(crate) fn metrics_address(&self) -> String {
        let message = self.start_message();
        let url = message.lines().find_map(|line| line.strip_prefix("metrics  http://")).unwrap();
        url.trim_end_matches("/metrics").into()
    }

    /// The status and body of `GET path` on the metrics listener.
    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        http_get(&self.metrics_address(), path)
    }

    /// The value of `flushline_{name}`.
    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let (prefix, text) = (format!("flushline_{name} "), self.get("/metrics").1);
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {prefix}in:\n{text}")).parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, name: &str, holds: impl Fn(f64) -> bool) {
        wait_until(name, || holds(self.metric(name)));
    }
}

/// Bound and never listening, so that nobody else is given the port between two starts.
pub(super) fn reserve_port(namespace: Option<&Namespace>, host: IpAddr) -> TcpSocket {
    let _guard = namespace.map(Namespace::enter);
    let reservation = TcpSocket::new_v4().unwrap();
    reservation.set_reuseaddr(true).unwrap();
    reservation.bind((host, 0).into()).unwrap();
    reservation
}

/// The status and body of the answer.
pub(crate) fn http_get(address: &str, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let node = self.settings.get("node.id").map_or("1", String::as_str);
            eprintln!("--- the log of node {node} since its latest start ---\n{}", self.log());
        }
    }
}
