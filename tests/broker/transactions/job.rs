//! A consume-transform-produce job on three nodes, while its workers are killed, its brokers are
//! killed and their power is cut. `FLUSHLINE_TEST_RECORDS` sets the length of its input.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use flushline_engine::batch::{BatchBuilder, Codec};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transactional_job.py");
/// How the script ends a worker that has been shut out.
const FENCED: i32 = 3;

const PARTITIONS: usize = 4;
const WORKERS: usize = 2;
/// The input grows by this much before each fault, so that each finds the job at work.
const SLICE: usize = 2000;

#[derive(Clone, Copy, Debug)]
enum Blow {
    KillWorker,
    /// A second worker starts under the name of one that goes on running.
    DoubleWorker,
    KillBroker,
    CutOneNode,
    CutAllNodes,
}

struct Reader {
    process: Process,
    lines: Receiver<String>,
    values: Vec<String>,
    has_reached_end: bool,
}

impl Reader {
    fn new(cluster: &Cluster, isolation: &str) -> Self {
        let mut command = Command::new("python3");
        command.args([SCRIPT, "read", &cluster.bootstrap(), isolation]);
        let mut process = Process::spawn(command.stdout(Stdio::piped()));
        let (output, (sender, lines)) = (process.0.stdout.take().unwrap(), channel());
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        std::thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Self { process, lines, values: Vec::new(), has_reached_end: false }
    }

    fn listen(&mut self) -> &Self {
        assert_eq!(self.process.0.try_wait().unwrap(), None, "a reader has ended");
        for line in self.lines.try_iter() {
            match line.as_str() {
                "end" => self.has_reached_end = true,
                _ => self.values.push(line),
            }
        }
        self
    }

    fn read_all(cluster: &Cluster, isolation: &str) -> Vec<String> {
        let mut reader = Self::new(cluster, isolation);
        wait_until("the end of the output", || reader.listen().has_reached_end);
        reader.values
    }
}

/// The processes come first, so that they end before their cluster.
struct Job {
    workers: Vec<Process>,
    zombies: Vec<Process>,
    /// It runs through all the faults.
    reader: Reader,
    cluster: Cluster,
    random: SmallRng,
    feeder: i64,
    fed: usize,
}

impl Job {
    fn new() -> Self {
        let cluster = Cluster::new(3).on_volatile_disks(&[]);
        let cluster = cluster.with("offsets.topic.num.partitions", 3);
        let cluster = cluster.with("transaction.state.log.num.partitions", 3);
        let cluster = cluster.with("group.initial.rebalance.delay.ms", 0).started();
        cluster.create_topic("input", PARTITIONS as i32, 3, &[]);
        cluster.create_topic("strict", 3, 3, &[]);
        cluster.create_topic("windowed", 3, 3, &[("flush.ms", FOREVER_MS)]);
        let mut job = Self {
            workers: Vec::new(),
            zombies: Vec::new(),
            reader: Reader::new(&cluster, "read_committed"),
            random: SmallRng::seed_from_u64(seed()),
            feeder: cluster.client().new_producer_id(),
            fed: 0,
            cluster,
        };
        job.workers = (0..WORKERS).map(|index| job.spawn(index)).collect();
        job
    }

    fn spawn(&mut self, index: usize) -> Process {
        let (name, seed) = (format!("worker-{index}"), self.random.random::<u32>().to_string());
        let arguments = [SCRIPT, "work", &self.cluster.bootstrap(), &name, &seed];
        Process::spawn(Command::new("python3").args(arguments))
    }

    /// Input N goes to partition N mod [`PARTITIONS`].
    fn feed(&mut self) {
        for partition in 0..PARTITIONS {
            let numbers = (self.fed + partition..self.fed + SLICE).step_by(PARTITIONS);
            let values: Vec<_> = numbers.map(|number| number.to_string()).collect();
            let (partition, sequence) = (partition as i32, (self.fed / PARTITIONS) as i32);
            let builder = BatchBuilder::new(Codec::None).producer(self.feeder, 0, sequence);
            let batch = batch_of(builder, &values);
            wait_for("the input to be taken", || {
                let client = self.cluster.leader_client("input", partition);
                client.produce("input", partition, batch.clone()).ok()
            });
        }
        self.fed += SLICE;
    }

    fn await_output(&mut self, count: usize) {
        wait_until("the job's output", || {
            for index in 0..WORKERS {
                if let Some(status) = self.workers[index].0.try_wait().unwrap() {
                    assert_eq!(status.code(), Some(FENCED), "worker {index} has failed");
                    self.workers[index] = self.spawn(index);
                }
            }
            self.reader.listen().values.len() >= count
        });
    }

    fn is_replicated(&self) -> bool {
        let node = self.cluster.awake()[0];
        let topics = ["input", "strict", "windowed", "__consumer_offsets", "__transaction_state"];
        let mut all = topics.iter().flat_map(|topic| self.cluster.placements_at(node, topic));
        self.down().is_empty() && all.all(|it| it.in_sync.len() == 3)
    }

    /// A node that the others can do without stays down until the next fault, half of the time.
    fn strike(&mut self, fault: Blow) {
        let worker = self.random.random_range(0..WORKERS);
        let node = *self.cluster.awake().choose(&mut self.random).unwrap();
        let keep = if self.random.random() { Keep::None } else { Keep::Some(self.random.random()) };
        let stays_down = self.random.random() && self.is_replicated();
        match fault {
            Blow::KillWorker | Blow::DoubleWorker => {
                let new = self.spawn(worker);
                let old = std::mem::replace(&mut self.workers[worker], new);
                self.zombies.extend(matches!(fault, Blow::DoubleWorker).then_some(old));
            }
            Blow::KillBroker => self.cluster[node].kill(),
            Blow::CutOneNode => self.cluster.cut_power(&[node], keep),
            Blow::CutAllNodes => self.cluster.cut_power(&self.cluster.awake(), keep),
        }
        let down = self.down();
        if !stays_down || down != [node] {
            self.cluster.start(&down);
        }
    }

    fn down(&self) -> Vec<i32> {
        self.cluster.ids().into_iter().filter(|&id| !self.cluster[id].is_running()).collect()
    }
}

#[track_caller]
fn assert_each_once(values: &[String], count: usize) {
    let mut times = vec![0; count];
    for value in values {
        times[value.parse::<usize>().expect("an aborted record is shown")] += 1;
    }
    let wrong: Vec<_> = times.iter().enumerate().filter(|(_, times)| **times != 1).collect();
    assert!(wrong.is_empty(), "{} inputs are shown, so many times: {wrong:?}", wrong.len());
}

#[test]
#[ignore = "needs root, FUSE and the Python packages of tests/requirements.txt"]
fn job_yields_each_input_exactly_once_through_kills_and_power_cuts() {
    use Blow::*;
    let (mut job, mut faults) = (Job::new(), Vec::new());
    while job.fed < knob("FLUSHLINE_TEST_RECORDS", 10_000) as usize {
        if faults.is_empty() {
            faults = vec![KillWorker, DoubleWorker, KillBroker, CutOneNode, CutAllNodes];
            faults.shuffle(&mut job.random);
        }
        job.feed();
        let (fault, left) = (faults.remove(0), job.random.random_range(SLICE / 2..SLICE));
        job.await_output(job.fed - left);
        println!("{fault:?} with {} of {} shown", job.reader.values.len(), job.fed);
        job.strike(fault);
    }
    job.await_output(job.fed);
    job.cluster.start(&job.down());
    (job.workers, job.zombies) = Default::default();
    wait_until("all transactions to end", || job.cluster.metric("open_transactions") == 0.0);

    assert_each_once(&Reader::read_all(&job.cluster, "read_committed"), job.fed);
    let written = Reader::read_all(&job.cluster, "read_uncommitted").len();
    assert_each_once(&job.reader.listen().values, job.fed);
    println!("{} records are committed, of {written} written", job.fed);
    assert!(written > job.fed, "nothing was aborted");
}
