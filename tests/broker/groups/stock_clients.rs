//! Other projects' consumers in groups: `python/group_member.py` and `go/groupmember` in
//! `tests/programs`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use kafka_protocol::ResponseError::CoordinatorLoadInProgress;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::calls::{GroupClient, broker};
use super::offsets::WINDOW;
use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PARTITIONS: i32 = 12;

/// What a consumer has printed so far.
#[derive(Default)]
struct Reported {
    assignment: Vec<i32>,
    records: Vec<(i32, String)>,
    has_no_offset: bool,
}

struct Member {
    process: Process,
    reported: Arc<Mutex<Reported>>,
}

impl Member {
    fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let reported = Arc::<Mutex<Reported>>::default();
        let shared = reported.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let mut reported = shared.lock().unwrap();
                match line.split(' ').collect::<Vec<_>>()[..] {
                    ["holds", ref all @ ..] => {
                        reported.assignment = all.iter().flat_map(|it| it.parse()).collect()
                    }
                    ["record", at, value] => {
                        reported.records.push((at.parse().unwrap(), value.into()))
                    }
                    ["no", "offset"] => reported.has_no_offset = true,
                    _ => eprintln!("{line}"),
                }
            }
        });
        Self { process, reported }
    }

    fn python(library: &str, broker: &Broker, settings: &Value) -> Self {
        let mut command = Command::new("python3");
        command.arg(python_program("group_member.py"));
        Self::spawn(command.args([library, &broker.address(), &settings.to_string()]))
    }

    fn reported(&self) -> MutexGuard<'_, Reported> {
        self.reported.lock().unwrap()
    }

    fn values(&self) -> Vec<String> {
        self.reported().records.iter().map(|(_, value)| value.clone()).collect()
    }

    fn await_value(&self, value: &str) {
        wait_until(value, || self.values().iter().any(|seen| seen == value));
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    fn leave(&mut self) {
        drop(self.process.0.stdin.take());
        assert!(self.process.exit().success());
    }
}

fn quick_broker() -> Broker {
    broker().with("group.min.session.timeout.ms", 1000)
}

/// Group `g` under a steady flow of records, each of which holds its offset.
struct GroupLoad {
    broker: Broker,
    client: Client,
    members: Vec<Member>,
    produced: i64,
    committed: [i64; PARTITIONS as usize],
}

impl GroupLoad {
    /// Waits until the members at `indexes` share all partitions evenly and each partition has
    /// had a commit since. Records flow meanwhile.
    fn await_balanced(&mut self, what: &str, indexes: &[usize]) {
        let mut settled_at = None;
        wait_until(what, || {
            let value = [self.produced.to_string()];
            let request = produce_request("t", (0..PARTITIONS).map(|at| (at, batch(&value))));
            assert!(
                produced(&self.client.call(&request)).iter().all(|it| *it == Ok(self.produced))
            );
            self.produced += 1;

            let assignments =
                indexes.iter().map(|&index| self.members[index].reported().assignment.clone());
            let assignments: Vec<_> = assignments.collect();
            let is_shared =
                assignments.iter().all(|it| it.len() * indexes.len() == PARTITIONS as usize)
                    && assignments.iter().flatten().collect::<BTreeSet<_>>().len()
                        == PARTITIONS as usize;
            settled_at = settled_at.or(Some(self.produced)).filter(|_| is_shared);
            let least = self.least_committed();
            settled_at.is_some_and(|settled_at| least >= settled_at)
        });
    }

    /// Also checks that no offset has gone back since the last look.
    fn least_committed(&mut self) -> i64 {
        let caller = GroupClient::new(&self.client, "g");
        for (partition, known) in (0..).zip(&mut self.committed) {
            match caller.offset("t", partition) {
                Err(CoordinatorLoadInProgress) => {}
                offset => {
                    assert!(offset.unwrap() >= *known, "t-{partition}: {offset:?} after {known}");
                    *known = offset.unwrap();
                }
            }
        }
        self.committed.into_iter().min().unwrap()
    }

    fn restart(&mut self, end: fn(&mut Broker)) {
        end(&mut self.broker);
        self.broker.start();
        self.client = self.broker.client();
    }
}

/// `start` is told whether its member is to commit by hand.
fn share_twelve_partitions(start: impl Fn(&Broker, bool) -> Member) {
    let broker = quick_broker().started();
    let client = broker.client();
    client.create_topic("t", PARTITIONS, &[]);
    let members = vec![start(&broker, false), start(&broker, true)];
    let mut load = GroupLoad { broker, client, members, produced: 0, committed: [-1; _] };
    load.await_balanced("two members", &[0, 1]);
    load.members.push(start(&load.broker, false));
    load.await_balanced("a third to join", &[0, 1, 2]);
    load.restart(Broker::kill);
    load.await_balanced("the broker's crash", &[0, 1, 2]);
    load.members[0].leave();
    load.await_balanced("one to leave", &[1, 2]);
    load.members[1].signal(Signal::KILL);
    load.members.extend([start(&load.broker, true), start(&load.broker, false)]);
    load.await_balanced("one to be killed and two to join", &[2, 3, 4]);
    load.restart(Broker::stop);
    load.await_balanced("the broker's restart", &[2, 3, 4]);

    wait_until("the last commits", || load.least_committed() == load.produced);
    let all = (0..PARTITIONS).flat_map(|at| (0..load.produced).map(move |it| (at, it.to_string())));
    let all: BTreeSet<_> = all.collect();
    wait_until("every record to have been seen", || {
        all == load.members.iter().flat_map(|member| member.reported().records.clone()).collect()
    });
}

fn share_with_python(library: &str, extra: &Value) {
    share_twelve_partitions(|broker, by_hand| {
        // Across a restart, librdkafka can retry an automatic commit after it has sent a newer one,
        // which moves the offset back on any broker.
        let commit = if by_hand || library == "confluent-kafka" { "manual" } else { "auto" };
        let settings = json!({"group": "g", "commit": commit, "reset": "earliest", "extra": extra});
        Member::python(library, broker, &settings)
    });
}

#[test]
#[ignore = "needs the Python clients"]
fn confluent_kafka_consumers_share_partitions_eagerly() {
    share_with_python("confluent-kafka", &json!({}));
}

#[test]
#[ignore = "needs the Python clients"]
fn confluent_kafka_consumers_share_partitions_cooperatively() {
    let extra = json!({"partition.assignment.strategy": "cooperative-sticky"});
    share_with_python("confluent-kafka", &extra);
}

#[test]
#[ignore = "needs the Python clients"]
fn kafka_python_consumers_share_partitions() {
    share_with_python("kafka-python", &json!({}));
}

#[test]
#[ignore = "needs the Python clients"]
fn aiokafka_consumers_share_partitions() {
    share_with_python("aiokafka", &json!({}));
}

#[test]
#[ignore = "needs tests/programs/build"]
fn sarama_consumers_share_partitions() {
    let program = crate::clients::built("groupmember");
    share_twelve_partitions(|broker, _| {
        Member::spawn(Command::new(&program).args([&broker.address(), "g"]))
    });
}

#[test]
#[ignore = "needs the Python clients"]
fn group_with_no_offset_or_one_out_of_range_follows_auto_offset_reset() {
    let broker = quick_broker().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["first", "second"])).unwrap();
    for library in ["confluent-kafka", "kafka-python", "aiokafka"] {
        let start = |name: &str, reset: &str, committed: Option<i64>| {
            let group = format!("{library}-{name}");
            if let Some(at) = committed {
                GroupClient::new(&client, &group).commit("t", 0, at).unwrap();
            }
            let settings = json!({"group": group, "commit": "never", "reset": reset});
            Member::python(library, &broker, &settings)
        };
        let [earliest, latest, none] = ["earliest", "latest", "none"].map(|it| start(it, it, None));
        let resumed = start("resumed", "latest", Some(1));
        let beyond = start("beyond", "earliest", Some(1_000_000));

        wait_until("the error", || none.reported().has_no_offset);
        wait_until("a new record", || {
            client.produce("t", 0, batch(&[library])).unwrap();
            !latest.values().is_empty()
        });
        let all = [earliest, latest, resumed, beyond];
        for member in &all {
            member.await_value(library);
        }
        let firsts = all.map(|member| member.values().remove(0));
        assert_eq!(firsts, ["first", library, "second", "first"], "{library}");
    }
}

#[test]
#[ignore = "needs the Python clients"]
fn static_member_restarts_without_a_rebalance() {
    let broker = quick_broker().with("group.initial.rebalance.delay.ms", 1000).started();
    let client = broker.client();
    client.create_topic("t", 2, &[]);
    let start = |instance: &str| {
        let extra = json!({"group.instance.id": instance, "session.timeout.ms": 200_000});
        let settings = json!({"group": "g", "commit": "auto", "reset": "latest", "extra": extra});
        Member::python("confluent-kafka", &broker, &settings)
    };
    let mut members = ["a", "b"].map(start);
    wait_until("a share each", || members.iter().all(|it| it.reported().assignment.len() == 1));
    let generations = || broker.log().matches(": generation ").count();
    let before = generations();
    assert!(before > 0);

    for (member, instance) in members.iter_mut().zip(["a", "b"]) {
        let held = member.reported().assignment.clone();
        member.signal(Signal::KILL);
        *member = start(instance);
        wait_until("its old share", || member.reported().assignment == held);
    }
    assert_eq!(generations(), before);
}

#[test]
#[ignore = "needs the Python clients"]
fn consumer_that_read_into_a_lost_window_skips_nothing_written_after_it() {
    for library in ["confluent-kafka", "kafka-python"] {
        let mut broker = quick_broker().started();
        broker.client().create_topic("t", 1, &WINDOW);
        broker.client().produce("t", 0, batch(&["kept"])).unwrap();
        broker.stop();
        broker.start();
        let settings = json!({"group": "g", "commit": "never", "reset": "earliest"});
        let member = Member::python(library, &broker, &settings);
        member.await_value("kept");
        broker.client().produce("t", 0, batch(&["lost", "gone"])).unwrap();
        member.await_value("gone");

        // By the consumer's next fetch, the log has grown past its position.
        member.signal(Signal::STOP);
        broker.crash_and_restart();
        assert_eq!(broker.client().produce("t", 0, batch(&["a", "b", "c"])), Ok(1));
        member.signal(Signal::CONT);
        member.await_value("c");
        assert_eq!(member.values(), ["kept", "lost", "gone", "a", "b", "c"], "{library}");
    }
}

#[test]
#[ignore = "needs the Python clients"]
fn delivery_examples_show_what_they_say() {
    for example in ["at_most_once", "at_least_once", "idempotent", "exactly_once"] {
        let mut command = Command::new("python3");
        command.arg(format!("{ROOT}/examples/{example}.py"));
        run(command.env("FLUSHLINE", flushline().get_program()));
    }
}
