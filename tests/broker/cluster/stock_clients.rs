//! A stock client with its default timeouts and retries.

use std::io::read_to_string;
use std::process::{Command, Stdio};

use serde_json::json;

use super::traffic::Traffic;
use super::*;

#[test]
#[ignore = "needs the Python clients"]
fn rolling_restart_fails_no_send() {
    let mut cluster = three_nodes().started();
    let traffic = Traffic::start(&cluster, &json!({}), &json!({ "heartbeat.interval.ms": 300 }));
    for id in cluster.ids() {
        cluster[id].stop();
        traffic.await_progress();
        cluster.start(&[id]);
        cluster.await_replicated("t");
    }
    assert!(traffic.finish(&cluster) > 0);
}

#[test]
#[ignore = "needs the Python clients"]
fn two_instances_of_an_application_declare_their_topics_send_and_listen() {
    let cluster = without_timeouts(three_nodes()).started();
    let instances = ["first", "second"].map(|name| {
        let mut command = Command::new("python3");
        command.arg(python_program("application_start.py"));
        Process::spawn(command.args([&cluster.bootstrap(), name]).stdout(Stdio::piped()))
    });
    let mut created = Vec::new();
    for mut instance in instances {
        assert!(instance.exit().success());
        let said = read_to_string(instance.0.stdout.take().unwrap()).unwrap();
        created.extend(said.split_whitespace().map(String::from));
    }
    created.sort();
    assert_eq!(created, ["compacted-topic", "durable-topic"]);
    for topic in created {
        let infos = cluster.await_replicated(&topic);
        assert_eq!(Vec::from_iter(infos.iter().map(|it| it.replicas.len())), [3; 3]);
        let stored = (0..3).map(|at| cluster.leader_client(&topic, at).read(&topic, at).len());
        assert_eq!(stored.sum::<usize>(), 20);
    }
    assert_eq!(cluster.client().dynamic_configs("compacted-topic"), ["cleanup.policy=compact"]);
}
