//! `flushline cluster --nodes N`.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::net::TcpSocket;

use super::{outcome, rows};
use crate::harness::*;

const SMALL: &str = "--override journal.bytes=5242880 --override num.cores=1 \
                     --override http.listener=127.0.0.1:0 --override metrics.listener=127.0.0.1:0";

/// A value for `--port`, and sockets that keep others from being given the three nodes' ports.
fn reserve_ports() -> (u16, Vec<TcpSocket>) {
    let reserve = |port: u16| {
        let socket = TcpSocket::new_v4().unwrap();
        // Reuse is allowed only after binding, so a port that another test holds is passed over.
        socket.bind(([127, 0, 0, 1], port).into()).ok()?;
        socket.set_reuseaddr(true).ok().map(|()| socket)
    };
    wait_for("free ports", || {
        let first = reserve(0)?;
        let port = first.local_addr().ok().map(|it| it.port()).filter(|&port| port <= 64000)?;
        let others = [1, 2, 100, 101, 102].map(|step| reserve(port + step));
        Some((port, others.into_iter().chain([Some(first)]).collect::<Option<_>>()?))
    })
}

fn command(dir: &Path, words: &str) -> Command {
    let mut command = flushline();
    command.current_dir(dir).args(words.split_whitespace());
    command
}

/// The command as a shell runs it, in a process group of its own.
struct Terminal<'a> {
    process: Process,
    dir: &'a Path,
}

impl<'a> Terminal<'a> {
    fn start(dir: &'a Path, words: &str) -> Self {
        let output = File::create(dir.join("output")).unwrap();
        let mut command = command(dir, words);
        // A node that inherited this variable would have the same id as the others.
        command.env("KAFKA_NODE_ID", "9").process_group(0).stdout(output);
        let mut terminal = Self { process: Process::spawn(&mut command), dir };
        wait_until("the start", || {
            assert_eq!(terminal.process.0.try_wait().unwrap(), None);
            terminal.output().contains("\nready")
        });
        terminal
    }

    fn output(&self) -> String {
        fs::read_to_string(self.dir.join("output")).unwrap()
    }

    fn interrupt(&mut self) -> bool {
        kill_process_group(Pid::from_child(&self.process.0), Signal::INT).unwrap();
        self.process.exit().success()
    }
}

impl Drop for Terminal<'_> {
    /// SIGKILL would leave the nodes running.
    fn drop(&mut self) {
        if self.process.0.try_wait().unwrap().is_none() {
            self.interrupt();
        }
    }
}

#[test]
fn local_cluster_outlives_a_node_stops_cleanly_and_starts_again() {
    let (scratch, (port, _ports)) = (scratch(), reserve_ports());
    let dir = scratch.path().join(r"it's a \ dir");
    fs::create_dir(&dir).unwrap();
    let start = format!("cluster --nodes 3 --port {port}");
    let mut terminal = Terminal::start(&dir, &format!("{start} {SMALL}"));
    let run = |words: &str| {
        outcome(&mut command(&dir, &format!("{words} --bootstrap-server localhost:{port}")))
    };
    let created = run("topics --create --topic my_topic --replication-factor 3 --partitions 3");
    assert_eq!(created.unwrap(), "Created topic my_topic.\n");
    assert_mentions(&outcome(&mut command(&dir, &start)).unwrap_err(), &["a cluster is running"]);

    let second = rows(&terminal.output(), 2)[0][1].parse().unwrap();
    kill_process(Pid::from_raw(second).unwrap(), Signal::KILL).unwrap();
    let remedy = wait_for("the remedy", || {
        Some(
            terminal.output().split_once("in another terminal: ")?.1.strip_suffix('\n')?.to_owned(),
        )
    });
    let under_replicated = || run("topics --describe --under-replicated-partitions").unwrap();
    wait_until("it to be missed", || under_replicated().lines().count() == 3);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {remedy}")]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut again = Process::spawn(&mut shell);
    wait_until("it to catch up", || under_replicated().is_empty());
    kill_process(Pid::from_child(&again.0), Signal::TERM).unwrap();
    assert!(again.exit().success());

    assert!(terminal.interrupt());
    for id in [1, 3] {
        let log = fs::read_to_string(dir.join(format!("flushline-cluster/node-{id}/server.log")));
        assert_mentions(&log.unwrap(), &["stopped cleanly"]);
    }
    let resized = outcome(&mut command(&dir, &start.replace("--nodes 3", "--nodes 2")));
    assert_mentions(&resized.unwrap_err(), &["another controller.quorum.voters"]);
    let mut terminal = Terminal::start(&dir, &start);
    assert_eq!(run("topics --list").unwrap(), "my_topic\n");
    assert!(terminal.interrupt());
}

#[test]
fn local_cluster_stops_its_nodes_on_sigquit() {
    let (scratch, (port, _ports)) = (scratch(), reserve_ports());
    let start = format!("cluster --nodes 1 --port {port} {SMALL}");
    let mut terminal = Terminal::start(scratch.path(), &start);
    let node = Pid::from_raw(rows(&terminal.output(), 1)[0][1].parse().unwrap()).unwrap();
    kill_process_group(Pid::from_child(&terminal.process.0), Signal::QUIT).unwrap();
    if !terminal.process.exit().success() {
        kill_process(node, Signal::KILL).unwrap();
        panic!("the command has left its node running");
    }
    assert_mentions(&terminal.output(), &["node 1 has stopped"]);
}

#[test]
fn local_cluster_that_cannot_start_says_why_and_leaves_no_node() {
    let (dir, (port, _ports)) = (scratch(), reserve_ports());
    let start = |more: &str| {
        let words = format!("cluster --port {port} {SMALL} {more}");
        outcome(&mut command(dir.path(), &words)).unwrap_err()
    };
    assert_mentions(&start("--override log.dirs=real"), &["cannot override log.dirs"]);
    assert_mentions(&start("--override log.segment.bytes=x"), &["log.segment.bytes=x"]);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);

    let _taken = TcpListener::bind(("127.0.0.1", port + 1)).unwrap();
    assert_mentions(&start(""), &["node 2 did not start", &format!(":{}", port + 1), "--port"]);
    assert!(TcpListener::bind(("127.0.0.1", port)).is_ok(), "node 1 still listens");
}
