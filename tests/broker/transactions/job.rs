//! A consume-transform-produce job on three nodes, while its workers and its brokers are killed,
//! paused, or lose their power. `FLUSHLINE_TEST_RECORDS` sets the length of its input.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::harness::*;

/// The exit code of a worker that has been fenced.
const FENCED: i32 = 3;

const WORKERS: usize = 2;
/// The input comes in up to this many slices, so that each fault finds the job at work.
const SLICES_MAX: usize = 40;
const SLICE_MIN: usize = 1000;

fn script(arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command.arg(python_program("transactional_job.py")).args(arguments);
    command
}

struct Reader {
    process: Process,
    lines: Receiver<String>,
    values: Vec<String>,
    has_reached_end: bool,
}

impl Reader {
    fn new(cluster: &Cluster, isolation: &str) -> Self {
        let mut command = script(&["read", &cluster.bootstrap(), isolation]);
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

struct Job {
    bootstrap: String,
    feeder: Process,
    fed: usize,
    slice: usize,
    workers: Vec<Process>,
    /// Workers that have been replaced, and left running.
    zombies: Vec<Process>,
    /// A `read_committed` consumer that runs through all the faults.
    reader: Reader,
    random: SmallRng,
}

impl Job {
    fn new(cluster: &Cluster, records: usize, seed: u64) -> Self {
        let bootstrap = cluster.bootstrap();
        let mut job = Self {
            feeder: Process::spawn(script(&["feed", &bootstrap]).stdin(Stdio::piped())),
            fed: 0,
            slice: SLICE_MIN.max(records / SLICES_MAX),
            workers: Vec::new(),
            zombies: Vec::new(),
            reader: Reader::new(cluster, "read_committed"),
            random: SmallRng::seed_from_u64(seed),
            bootstrap,
        };
        job.workers = (0..WORKERS).map(|index| job.spawn(index)).collect();
        job
    }

    fn spawn(&mut self, index: usize) -> Process {
        let (name, seed) = (format!("worker-{index}"), self.random.random::<u32>().to_string());
        Process::spawn(&mut script(&["work", &self.bootstrap, &name, &seed]))
    }

    /// Feeds the job another slice, and returns while the job is in the middle of that slice.
    fn advance(&mut self) {
        self.fed += self.slice;
        writeln!(self.feeder.0.stdin.as_ref().unwrap(), "{}", self.fed).unwrap();
        let left = self.random.random_range(self.slice / 2..self.slice);
        self.await_output(self.fed - left);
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

    fn replace_worker(&mut self, kills: bool) {
        let index = self.random.random_range(0..WORKERS);
        println!("worker {index} is {}", if kills { "killed" } else { "doubled" });
        let new = self.spawn(index);
        let old = std::mem::replace(&mut self.workers[index], new);
        if !kills {
            self.zombies.push(old);
        }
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
#[ignore = "needs root, FUSE and the Python clients"]
fn job_yields_each_input_exactly_once_through_kills_and_power_cuts() {
    let cluster = Cluster::new(3).on_volatile_disks(&[]).with("offsets.topic.num.partitions", 3);
    let cluster = cluster.with("transaction.state.log.num.partitions", 3);
    let mut cluster = cluster.with("group.initial.rebalance.delay.ms", 0).started();
    cluster.create_topic("input", 4, 3, &[]);
    cluster.create_topic("strict", 3, 3, &[]);
    cluster.create_topic("windowed", 3, 3, &[("flush.ms", FOREVER_MS)]);

    let (seed, records) = (seed(), env_number("FLUSHLINE_TEST_RECORDS", 10_000) as usize);
    let mut faults = Faults::new(seed, &[Fault::Kill, Fault::PowerCut, Fault::Pause]);
    let mut job = Job::new(&cluster, records, seed);
    job.advance();
    while job.fed < records {
        job.replace_worker(faults.rounds() % 3 != 1);
        // A round counts on any two nodes to serve.
        for topic in ["input", "strict", "windowed", "__consumer_offsets", "__transaction_state"] {
            cluster.await_replicated(topic);
        }
        job.advance();
        faults.round(&mut cluster, |_| job.advance());
    }
    job.await_output(job.fed);
    (job.workers, job.zombies) = Default::default();
    wait_until("all transactions to end", || cluster.metric("open_transactions") == 0.0);

    assert_each_once(&Reader::read_all(&cluster, "read_committed"), job.fed);
    let written = Reader::read_all(&cluster, "read_uncommitted").len();
    assert_each_once(&job.reader.listen().values, job.fed);
    println!("{} records are committed, of {written} written: {:?}", job.fed, faults.counts);
    assert!(written > job.fed, "nothing was aborted");
}
