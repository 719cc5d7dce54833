//! Hosts with a network namespace each, on a switch that can lose their packets. It needs root.
//!
//! The switch has a namespace too, so nothing here touches the machine's own network.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Process, run};

const SWITCH: i32 = 254;
/// No host has this hardware address, so what is sent to it vanishes without an error.
const BLACKHOLE_MAC: &str = "02:00:00:00:00:ff";

/// The thread that creates a `Network` is in the switch's namespace until the value is dropped. So
/// are the threads and processes that this thread starts.
pub(crate) struct Network {
    _guard: NamespaceGuard,
    switch: Namespace,
    hosts: Vec<Arc<Namespace>>,
}

impl Network {
    /// Hosts are numbered from 1.
    pub(crate) fn new(hosts: usize) -> Self {
        let switch = Namespace::new();
        let mut network = Self { _guard: switch.enter(), switch, hosts: Vec::new() };
        network.switch.ip("link add name switch address 02:00:00:00:00:fe type bridge");
        network.switch.bring_up("switch", SWITCH);
        for id in 1..=hosts as i32 {
            network.add_host(id);
        }
        network
    }

    fn add_host(&mut self, id: i32) {
        let host = Namespace::new();
        let pid = host.holder.0.id();
        self.switch.ip(&format!("link add name port{id} type veth peer name wire netns {pid}"));
        self.switch.ip(&format!("link set dev port{id} master switch up"));
        host.bring_up("wire", id);
        self.hosts.push(Arc::new(host));
    }

    pub(crate) fn host(&self, id: i32) -> (Arc<Namespace>, IpAddr) {
        (self.hosts[id as usize - 1].clone(), address(id))
    }

    /// Drops all packets between these two hosts. Clients still reach both.
    pub(crate) fn sever(&self, one: i32, other: i32) {
        for (from, to) in [(one, other), (other, one)] {
            let to = address(to);
            let entry = format!("{to} lladdr {BLACKHOLE_MAC} nud permanent dev wire");
            self.host(from).0.ip(&format!("neighbour replace {entry}"));
        }
    }

    pub(crate) fn heal(&self) {
        for host in &self.hosts {
            host.ip("neighbour flush dev wire nud permanent");
        }
    }
}

fn address(id: i32) -> IpAddr {
    [10, 0, 0, id as u8].into()
}

/// A network namespace. It is anonymous and held open by a child process, so it leaves nothing
/// behind, however its test ends.
pub(crate) struct Namespace {
    holder: Process,
}

impl Namespace {
    fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo inside && exec cat"]);
        let mut holder = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let first_line = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
        assert!(first_line.is_some(), "cannot make a network namespace; this test needs root");
        Self { holder }
    }

    /// Moves this thread into the namespace until the guard is dropped. Sockets and processes that
    /// the thread creates meanwhile stay inside.
    pub(crate) fn enter(&self) -> NamespaceGuard {
        let previous = File::open("/proc/thread-self/ns/net").unwrap();
        move_to(&File::open(format!("/proc/{}/ns/net", self.holder.0.id())).unwrap());
        NamespaceGuard { previous }
    }

    fn bring_up(&self, device: &str, id: i32) {
        self.ip(&format!("address add {}/24 dev {device}", address(id)));
        self.ip(&format!("link set dev {device} up"));
        self.ip("link set dev lo up");
    }

    fn ip(&self, arguments: &str) {
        let _guard = self.enter();
        run(Command::new("ip").args(arguments.split(' ')));
    }
}

pub(crate) struct NamespaceGuard {
    previous: File,
}

impl Drop for NamespaceGuard {
    fn drop(&mut self) {
        move_to(&self.previous);
    }
}

fn move_to(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}
