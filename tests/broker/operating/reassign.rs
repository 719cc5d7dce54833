//! `flushline reassign`.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::{command, roles, three_nodes};
use crate::harness::*;

const THROTTLE: &str = "reassignment.throttle.bytes.per.second";

fn with_plan(node: &Broker, flags: &str) -> Result<String, String> {
    command(node, &format!("reassign --reassignment-json-file plan.json {flags}"))
}

fn write_plan(node: &Broker, replicas: &str) {
    let plan =
        format!(r#"{{"partitions":[{{"topic":"t","partition":0,"replicas":[{replicas}]}}]}}"#);
    // As an editor on Windows saves it.
    fs::write(node.scratch().join("plan.json"), format!("\u{feff}{plan}\r\n")).unwrap();
}

fn await_completion(node: &Broker) {
    wait_until("the reassignment", || {
        let report = with_plan(node, "--verify").unwrap();
        assert!(!report.contains("rather than"), "{report}");
        !report.contains("in progress")
    });
}

fn move_everything_to(node: &Broker, brokers: &str) {
    let proposal = command(node, &format!("reassign --generate --broker-list {brokers}")).unwrap();
    fs::write(node.scratch().join("plan.json"), proposal.lines().last().unwrap()).unwrap();
    assert_mentions(&with_plan(node, "--execute").unwrap(), &["Successfully started"]);
    await_completion(node);
}

/// Has `flushline produce` write numbered lines to `t` while `work` runs, and returns their count.
fn under_load(bootstrap: &str, work: impl FnOnce()) -> usize {
    let mut producer = flushline();
    producer.args(["produce", "--topic", "t", "--bootstrap-server", bootstrap]);
    let mut producer = Process::spawn(producer.stdin(Stdio::piped()));
    let (mut input, (going_on, ended)) = (producer.0.stdin.take().unwrap(), channel::<()>());
    let feeder = std::thread::spawn(move || {
        let is_going_on =
            |_: &_| ended.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout);
        (0..).take_while(is_going_on).map(|number| writeln!(input, "{number}").unwrap()).count()
    });
    work();
    drop(going_on);
    let count = feeder.join().unwrap();
    assert!(producer.exit().success());
    count
}

#[test]
fn broker_is_added_and_another_retired_under_load_with_every_record_kept_once() {
    let mut cluster = three_nodes().with("offsets.topic.num.partitions", 4).started();
    cluster.create_topic("t", 4, 3, &[]);
    command(&cluster[1], "groups --reset-offsets --group g --topic t --to-earliest --execute")
        .unwrap();

    let held = |cluster: &Cluster, id| {
        let infos = ["t", "__consumer_offsets"].map(|topic| cluster.await_replicated(topic));
        infos.map(|all| all.iter().filter(|it| it.replicas.contains(&id)).count())
    };
    let count = under_load(&cluster.bootstrap(), || {
        let added = cluster.add_broker();
        cluster.start(&[added]);
        wait_until("node 1 to hear of it", || cluster.brokers_at(1).contains(&added));
        move_everything_to(&cluster[1], "1,2,3,4");
        assert_eq!(held(&cluster, added), [3, 3]);

        move_everything_to(&cluster[1], "1,2,4");
        assert_eq!(held(&cluster, 3), [0, 0]);
        cluster[3].stop();
        wait_until("it to be forgotten", || {
            command(&cluster[1], "cluster unregister --id 3").is_ok()
        });
        assert_eq!([3, 4].map(|id| roles(&cluster[1], id)), [vec![], vec!["observer"]]);
    });

    let mut numbers = Vec::new();
    for partition in 0..4 {
        let values = cluster.leader_client("t", partition).values("t", partition);
        let of_one = values.iter().map(|it| str::from_utf8(it).unwrap().parse::<usize>().unwrap());
        assert!(of_one.clone().is_sorted());
        numbers.extend(of_one);
    }
    numbers.sort_unstable();
    assert!(count > 0 && numbers.into_iter().eq(0..count));
    let group = command(&cluster[4], "groups --describe --group g").unwrap();
    assert!(
        group.lines().any(|line| line.split_whitespace().take(4).eq(["g", "t", "0", "0"])),
        "{group}"
    );
}

#[test]
fn throttled_move_can_be_watched_cancelled_and_sped_up() {
    let cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    let (node, sent) = (&cluster[1], Vec::from_iter((0..8).map(|tag| noise(tag, 100_000))));
    for value in &sent {
        node.client().produce("t", 0, batch(&[value])).unwrap();
    }
    let run = |line| command(node, line).unwrap();
    let is_throttled = || run("configs --describe --topic t").contains(THROTTLE);

    write_plan(node, "3,2");
    let started = with_plan(node, "--execute --throttle 100").unwrap();
    assert_mentions(
        &started,
        &[r#""replicas":[1,2],"log_dirs":["any","any"]"#, "100 B/s", "for t-0"],
    );
    wait_until("its first batch", || cluster[3].metric("replicated_bytes_total") > 0.0);
    assert_mentions(&run("reassign --list"), &["t-0: replicas: 3,2,1. adding: 3. removing: 1."]);
    assert_mentions(
        &run("topics --describe"),
        &["ReplicationFactor: 2", "\tAdding Replicas: 3\tRemoving Replicas: 1\t"],
    );
    assert_eq!(run("topics --describe --under-replicated-partitions"), "");
    assert_eq!(cluster.metric("under_replicated_partitions"), 0.0);
    assert_mentions(&with_plan(node, "--verify").unwrap(), &["t-0 is still in progress"]);
    assert!(is_throttled());
    assert_mentions(&with_plan(node, "--execute").unwrap_err(), &["--additional"]);

    assert_mentions(&with_plan(node, "--cancel").unwrap(), &["Successfully cancelled"]);
    assert_eq!(run("reassign --list"), "No partition reassignments found.\n");
    assert_mentions(&with_plan(node, "--verify").unwrap(), &["is 1,2 rather than 3,2"]);
    assert!(!is_throttled());

    with_plan(node, "--execute --throttle 100").unwrap();
    with_plan(node, "--execute --additional --throttle 100000000").unwrap();
    await_completion(node);
    assert!(!is_throttled());
    assert_eq!(cluster.await_isr("t", 0, &[2, 3]).leader, Some(3));
    assert!(cluster.leader_client("t", 0).values("t", 0) == sent);

    write_plan(node, "3");
    let fixed = with_plan(node, "--execute --disallow-replication-factor-change");
    assert_mentions(&fixed.unwrap_err(), &["forbids a change to 1"]);
    run("configs --alter --topic t --add-config min.insync.replicas=2");
    assert_mentions(&with_plan(node, "--execute").unwrap_err(), &["min.insync.replicas=2"]);
}

#[test]
fn mistakes_in_a_plan_are_named_before_anything_changes() {
    let broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[]);
    let entry = |fields: &str| format!(r#"{{"version":1,"partitions":[{{{fields}}}]}}"#);
    let valid = r#""topic":"t","partition":0,"replicas":[1]"#;
    for (plan, cause) in [
        (
            format!("Proposed partition reassignment configuration\n{}", entry(valid)),
            "only JSON such as",
        ),
        (r#"{"partitions":[]}"#.into(), "names no partition"),
        (entry(&format!("{valid}}},{{{valid}")), "names t-0 twice"),
        (entry(&format!(r#"{valid},"log_dirs":["/mnt"]"#)), "a broker has only one"),
        (entry(&valid.replace("[1]", "[1,1]")), "each once"),
        (entry(&valid.replace("[1]", "[7]")), "broker 7 is not running"),
        (entry(&valid.replace(":0", ":1")), "no partition t-1"),
        (entry(&valid.replace(r#""t""#, r#""u""#)), "\"u\" does not exist"),
    ] {
        fs::write(broker.scratch().join("plan.json"), plan).unwrap();
        assert_mentions(&with_plan(&broker, "--execute --throttle 5").unwrap_err(), &[cause]);
    }
    assert!(!command(&broker, "configs --describe --topic t").unwrap().contains(THROTTLE));

    fs::write(broker.scratch().join("topics.json"), r#"{"topics":[{"topic":"t"}]}"#).unwrap();
    let generate = "reassign --generate --topics-to-move-json-file topics.json --broker-list";
    assert_mentions(&command(&broker, &format!("{generate} 1")).unwrap(), &[valid]);
    assert_mentions(&command(&broker, &format!("{generate} 1,1")).unwrap_err(), &["twice"]);
}
