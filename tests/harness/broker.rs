//! One broker process, which keeps its port, settings and data directory across restarts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use flushline_client::Dialer;
use flushline_launcher::{NodeSettings, Process, ReservedPort, Signal, StartMessage, Voter, serve};
use tempfile::TempDir;

use super::clock::Clock;
use super::network::Namespace;
use super::{
    Client, Seccomp, WAIT_TIMEOUT, binary, env_number, flushline_at, scratch, wait_for, wait_until,
};

pub(crate) struct Broker {
    process: Option<Process>,
    is_paused: bool,
    binary: PathBuf,
    dialer: Dialer,
    settings: BTreeMap<String, String>,
    port: ReservedPort,
    namespace: Option<Arc<Namespace>>,
    seccomp: Option<Seccomp>,
    clock: Option<Clock>,
    scratch: TempDir,
}

/// The log of a broker that failed to start.
pub(crate) type StartError = String;

impl Broker {
    /// A broker that is not started yet, with journals so small that a test recycles their files.
    pub(crate) fn new() -> Self {
        Self::on_host(None, [127, 0, 0, 1].into())
    }

    pub(super) fn on_host(namespace: Option<Arc<Namespace>>, host: IpAddr) -> Self {
        let (port, scratch) = (reserve_port(namespace.as_deref(), host), scratch());
        let data_dir = scratch.path().join("data");
        let node = NodeSettings {
            protocol: "PLAINTEXT",
            client_address: port.address(),
            data_dir: data_dir.to_str().unwrap(),
            voter: None,
        };
        let broker = Self {
            process: None,
            is_paused: false,
            binary: binary(),
            dialer: Dialer::default(),
            settings: node.pairs().into_iter().collect(),
            port,
            namespace,
            seccomp: None,
            clock: None,
            scratch,
        };
        let broker = broker
            .with("http.listener", format!("{host}:0"))
            .with("metrics.listener", format!("{host}:0"))
            .with("num.cores", 2)
            .with("journal.bytes", 5 << 20);
        if env_number("FLUSHLINE_TEST_THREADS", 0) == 1 {
            broker.without_io_uring()
        } else {
            broker
        }
    }

    /// Uses `io.backend=threads`, under a seccomp filter that blocks io_uring.
    pub(crate) fn without_io_uring(self) -> Self {
        self.with("io.backend", "threads").confined_by(Seccomp::without_io_uring())
    }

    pub(crate) fn confined_by(mut self, seccomp: Seccomp) -> Self {
        self.seccomp = Some(seccomp);
        self
    }

    /// Lets [`Self::set_clock_offset`] move the broker's wall clock. It needs libfaketime.
    pub(crate) fn with_movable_clock(mut self) -> Self {
        self.clock = Some(Clock::new());
        self
    }

    /// Puts the broker's wall clock `days` ahead of the machine's, at once and across restarts.
    pub(crate) fn set_clock_offset(&self, days: i64) {
        self.clock.as_ref().expect("a broker with a movable clock").set_offset(days);
    }

    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.set(name, value);
        self
    }

    /// Sets the TLS and SASL settings of [`Self::client`].
    pub(crate) fn dialled_by(mut self, dialer: Dialer) -> Self {
        self.dialer = dialer;
        self
    }

    /// Changes a setting from the next start on.
    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.settings.insert(name.into(), value.to_string());
    }

    /// Runs another `flushline` binary from the next start on.
    pub(crate) fn set_binary(&mut self, binary: &Path) {
        self.binary = binary.into();
    }

    /// Makes the broker a voter from the next start on. Its client listener keeps its protocol.
    pub(super) fn set_voter(&mut self, voter: Voter) {
        let (protocol, _) = self.setting("listeners").split_once("://").unwrap();
        let node = NodeSettings {
            protocol,
            client_address: self.port.address(),
            data_dir: self.setting("log.dirs"),
            voter: Some(voter),
        };
        let pairs = node.pairs();
        self.settings.extend(pairs);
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

    /// Waits until the broker is ready, or has exited with status 1.
    #[track_caller]
    pub(crate) fn try_start(&mut self) -> Result<(), StartError> {
        self.spawn();
        self.await_start()
    }

    /// Starts the process, and does not wait for it.
    #[track_caller]
    pub(crate) fn spawn(&mut self) {
        assert!(self.process.is_none(), "the broker is running");
        let mut command = flushline_at(&self.binary);
        let overrides = self.settings.iter().map(|(name, value)| format!("{name}={value}"));
        serve(&mut command, None, overrides);
        command.current_dir(self.scratch()).stdin(Stdio::null());
        // Not a `LoggedProcess`: it calls `memfd_create`, which the seccomp filters block.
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
        let process =
            process.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.binary));
        if let Some(clock) = &mut self.clock {
            clock.note_process(process.id());
        }
        (self.process, self.is_paused) = (Some(process), false);
    }

    /// The second half of [`Self::try_start`].
    #[track_caller]
    pub(crate) fn await_start(&mut self) -> Result<(), StartError> {
        let mut process = self.process.take().expect("a spawned broker");
        let exit = wait_for("the start", || match process.try_wait().unwrap() {
            None if !self.has_been_ready() => None,
            exit => Some(exit),
        });
        if let Some(status) = exit {
            assert_eq!(status.code(), Some(1), "the start ended with {status}");
            return Err(self.log());
        }
        self.process = Some(process);
        Ok(())
    }

    /// [`Self::kill_process`], and the flush windows are lost as they are with the kernel. So a test
    /// sees what has been synced.
    #[track_caller]
    pub(crate) fn kill(&mut self) {
        self.kill_process();
        self.tails().iter().for_each(|tail| fs::remove_file(tail).unwrap());
    }

    /// The files with the page cache's copies of the flush windows.
    pub(crate) fn tails(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.data_dir().join("journals")).into_iter().flatten().flatten();
        files.map(|it| it.path()).filter(|it| it.extension() == Some("tail".as_ref())).collect()
    }

    /// `kill -9`. The broker must have been alive until then.
    #[track_caller]
    pub(crate) fn kill_process(&mut self) {
        self.signal(Signal::KILL);
        assert_eq!(self.exit().signal(), Some(Signal::KILL.as_raw()), "the broker had ended");
    }

    /// `kill -9` after a power cut of the broker's disk. The broker may have exited already.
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

    /// Waits until the broker exits with status 1, and returns its log.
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

    /// SIGSTOP. Returns once every thread has stopped.
    #[track_caller]
    pub(crate) fn pause(&mut self) {
        self.process().pause().expect("the broker had ended");
        self.is_paused = true;
    }

    pub(crate) fn resume(&mut self) {
        self.signal(Signal::CONT);
        self.is_paused = false;
    }

    /// Whether the broker has been started, and neither killed nor stopped since.
    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Whether the broker is running and not paused.
    pub(crate) fn is_live(&self) -> bool {
        self.is_running() && !self.is_paused
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.process().signal(signal).unwrap();
    }

    #[track_caller]
    fn exit(&mut self) -> ExitStatus {
        let mut process = self.process.take().expect("a running broker");
        let status = wait_for("the broker to exit", || process.try_wait().unwrap());
        assert!(!self.log().contains("panicked"), "the broker panicked");
        status
    }

    #[track_caller]
    fn process(&self) -> &Process {
        self.process.as_ref().expect("a running broker")
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process().id()
    }

    /// The peak of the broker's resident memory.
    pub(crate) fn peak_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// `host:port` of the Kafka listener.
    pub(crate) fn address(&self) -> String {
        self.port.to_string()
    }

    /// Another port on the broker's host.
    pub(crate) fn reserve_port(&self) -> ReservedPort {
        reserve_port(self.namespace.as_deref(), self.port.address().ip())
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

    /// Whether the broker has printed its whole start message since the latest start.
    pub(crate) fn has_been_ready(&self) -> bool {
        StartMessage::parse(self.start_message()).is_some()
    }

    /// Standard output since the latest start.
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
        self.listener_address("metrics", "http")
    }

    /// `host:port` of the listener that the start message labels `label`. It must use `scheme`.
    #[track_caller]
    pub(crate) fn listener_address(&self, label: &str, scheme: &str) -> String {
        let message = StartMessage::parse(self.start_message()).expect("a broker that is ready");
        assert_eq!(message.url(label).and_then(|url| url.split("://").next()), Some(scheme));
        message.address(label).unwrap().into()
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

fn reserve_port(namespace: Option<&Namespace>, host: IpAddr) -> ReservedPort {
    let _guard = namespace.map(Namespace::enter);
    ReservedPort::on(host).unwrap()
}

/// The status and body of the response to `GET path`.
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
