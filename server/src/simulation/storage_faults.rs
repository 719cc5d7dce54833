//! The faults of disks: lost, rolled back, rotting, stalled, full and failing.

use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Offline;
use tokio::time::{Instant, sleep};

use super::scenario::Scenario;
use super::themes::Theme;
use crate::cluster::metadata::NodeId;

/// Partitions that can do without one replica take writes this soon after its disk has failed.
const FAILOVER_MAX: Duration = Duration::from_secs(15);
/// A batch's header is at least this long, and comes before its first key.
const HEADER_BYTES: usize = 61;

impl Scenario {
    pub(super) fn wipe(&self, node: NodeId) {
        let is_survivable = self.checkers.iter().all(|checker| checker.spec.outlives_a_disk());
        if is_survivable && self.may_lose_a_disk.replace(false) {
            self.note(format_args!("node {node} loses its disk"));
            self.network.machine(node).replace_disk(self.network.pick(0..u64::MAX));
            self.wiped.set(Some(node));
            self.start(node);
        }
    }

    /// The first time, copies a node's directory. The next time, puts the copy back.
    pub(super) async fn copy_or_restore(&self, node: NodeId) {
        if !self.may_lose_a_disk.get() {
            return;
        }
        let Some((node, image)) = self.backup.take() else {
            if self.network.one_in(2) {
                self.stop(node).await;
            }
            self.note(format_args!("the directory of node {node} is copied"));
            self.backup.replace(Some((node, self.network.machine(node).disk().image())));
            self.start(node);
            return sleep(Duration::from_millis(self.network.pick(0..4000))).await;
        };
        // Nothing can tell a restored voter and one that lags from a quorum that is whole. So both
        // other voters first get all that this one has accepted.
        self.settle().await;
        self.may_lose_a_disk.set(false);
        self.crash(node, false);
        for checker in &self.checkers {
            checker.lost_records(node);
        }
        sleep(Duration::from_millis(50)).await;
        self.note(format_args!("the directory of node {node} is put back"));
        self.network.machine(node).disk().restore(image);
        if !self.network.one_in(4) {
            self.crash_all_and_start_most();
        }
        self.start(node);
    }

    /// One replica of a pair stops. The other goes on alone, and then loses its latest records: by
    /// a rollback to a snapshot, or by damage to the end of its journal and a repair.
    pub(super) async fn roll_back_a_lone_replica(self: &Rc<Self>) {
        let Some(checker) = self.checkers.iter().find(|it| it.spec.commits_alone()) else { return };
        if !self.may_lose_a_disk.replace(false) {
            return;
        }
        self.settle().await;
        let Some(metadata) = self.metadata(1).await else { return };
        let replicas = &metadata.topic(checker.named.topic).unwrap().partitions[0].replicas;
        let first = self.network.pick(0..2);
        let (node, other) = (replicas[first], replicas[1 - first]);
        let image = self.network.machine(node).disk().image();
        sleep(Duration::from_millis(self.network.pick(0..1000))).await;
        self.clone().check_replica(other).await;
        self.stop(other).await;
        sleep(Duration::from_millis(1 << self.network.pick(3..9))).await;
        self.crash(node, false);
        for checker in &self.checkers {
            checker.lost_records(node);
        }
        sleep(Duration::from_millis(50)).await;
        self.note(format_args!("node {node} is rolled back, while node {other} is down"));
        let disk = self.network.machine(node).disk();
        if self.theme == Theme::JournalDamage {
            self.expect_storage_errors();
            for back in 0..self.network.pick(1..200) {
                let mut later = 0;
                disk.flip(".journal", |file| {
                    let rounds = round_starts(file);
                    let round = rounds.iter().nth_back(back - later);
                    later += rounds.len();
                    Some(round? + 45)
                });
            }
            self.repair(node).await;
        } else {
            disk.restore(image);
        }
        self.start(node);
        sleep(Duration::from_millis(self.network.pick(2000..8000))).await;
    }

    pub(super) async fn flip_in_records(&self, node: NodeId) {
        self.expect_storage_errors();
        for _ in 0..self.network.pick(1..4) {
            let checker = self.any_checker();
            let mut undamaged = checker.undamaged.borrow_mut();
            if undamaged.is_empty() {
                continue;
            }
            let place = self.network.pick(0..undamaged.len());
            let (record, back) = (undamaged.swap_remove(place), self.network.pick(0..HEADER_BYTES));
            // The length of a short value follows, which tells the record from its tombstone.
            let key = [checker.key(record), vec![20]].concat();
            let find =
                |file: &[u8]| file.windows(key.len()).position(|it| it == key)?.checked_sub(back);
            let disk = self.network.machine(node).disk();
            if [".segment", ".sorted", ".journal"].map(|kind| disk.flip(kind, find)).contains(&true)
            {
                self.note(format_args!("a bit flips near {record:?} of {checker} on node {node}"));
            }
        }
        if self.network.one_in(3) {
            self.stop(node).await;
            self.repair(node).await;
            self.start(node);
        }
    }

    pub(super) async fn damage_journal(self: &Rc<Self>, node: NodeId) {
        if !self.may_lose_a_disk.replace(false) {
            return;
        }
        self.expect_storage_errors();
        let other = self.network.any_node();
        self.clone().check_replica(other).await;
        if self.network.one_in(2) {
            self.stop(other).await;
            sleep(Duration::from_millis(self.network.pick(0..600))).await;
        }
        self.crash(node, false);
        let in_a_round = |file: &[u8]| {
            let rounds = round_starts(file);
            rounds
                .get(self.network.pick(0..rounds.len().max(1)))
                .filter(|_| self.network.one_in(2))
                .map(|it| it + self.network.pick(0..120))
        };
        for _ in 0..self.network.pick(1..8) {
            self.network.machine(node).disk().flip(".journal", in_a_round);
        }
        self.note(format_args!("bits flip in the journal of node {node}"));
        for checker in &self.checkers {
            checker.lost_records(node);
        }
        self.repair(node).await;
        if self.network.one_in(2) {
            self.crash_all_and_start_most();
        }
        self.start(node);
    }

    async fn repair(&self, node: NodeId) {
        let (disk, mut report) = (self.network.machine(node).disk(), Vec::new());
        // A node that has never got far has no manifest, and nothing to repair.
        let Ok(offline) = Offline::open(disk.clone(), disk, self.network.pick(0..u64::MAX)).await
        else {
            return;
        };
        let findings = offline.repair(true, &mut report).await.unwrap();
        self.note(format_args!("node {node} is repaired:\n{}", String::from_utf8_lossy(&report)));
        assert_eq!(findings.beyond_repair(), 0);
    }

    pub(super) async fn degrade_disk(&self, node: NodeId) {
        let is_only_fault = self.network.one_in(3);
        if is_only_fault {
            self.settle().await;
        }
        self.expect_storage_errors();
        let (machine, fault) = (self.network.machine(node), self.network.pick(0..3));
        self.note(format_args!("the disk of node {node} {}", ["stalls", "fills", "fails"][fault]));
        machine.has_bad_disk.set(true);
        match fault {
            0 => machine.disk().set_stalled(true),
            1 => machine.disk().set_capacity(machine.disk().used_bytes()),
            _ => _ = machine.disk().set_fault_rate([0.01, 0.1, 1.0][self.network.pick(0..3)]),
        }
        if is_only_fault {
            let failed = Some(Instant::now() + Duration::from_secs(1));
            let all_write = async || {
                let mut spare = self.checkers.iter().filter(|it| !it.spec.needs_every_replica());
                spare.all(|checker| checker.last_write.get() >= failed)
            };
            self.until(FAILOVER_MAX, "the others take over from a bad disk", all_write).await;
        }
    }

    /// A log that a failed write has taken offline comes back only with a restart.
    pub(super) fn restore_disk_health(&self, node: NodeId) {
        let machine = self.network.machine(node);
        if machine.has_bad_disk.get() {
            machine.disk().set_stalled(false);
            machine.disk().set_capacity(u64::MAX);
            if machine.disk().set_fault_rate(0.0) > 0.0 || !machine.is_serving() {
                self.crash(node, false);
            }
            machine.has_bad_disk.set(false);
        }
    }

    fn expect_storage_errors(&self) {
        for checker in &self.checkers {
            checker.has_storage_faults.set(true);
        }
    }
}

fn round_starts(journal: &[u8]) -> Vec<usize> {
    let blocks = journal.chunks(4096).enumerate();
    let rounds = blocks.filter(|(_, block)| block.starts_with(b"RND1"));
    rounds.map(|(number, _)| number * 4096).collect()
}
