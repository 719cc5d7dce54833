//! Other projects' transactional producers and their consumers, run by
//! `tests/programs/python/stock_transactions.py`.

use std::process::Command;

use super::calls::started;
use crate::harness::*;

fn hides_aborted_and_open_transactions_and_fences(library: &str) {
    let broker = started(Broker::new());
    broker.client().create_topic("source", 1, &[]);
    let script = python_program("stock_transactions.py");
    run(Command::new("python3").arg(script).args([library, &broker.address()]));
}

#[test]
#[ignore = "needs the Python clients"]
fn confluent_kafka_sees_only_commits_and_is_fenced_by_a_successor_or_a_timeout() {
    hides_aborted_and_open_transactions_and_fences("confluent-kafka");
}

#[test]
#[ignore = "needs the Python clients"]
fn kafka_python_sees_only_commits_and_is_fenced_by_a_successor_or_a_timeout() {
    hides_aborted_and_open_transactions_and_fences("kafka-python");
}

#[test]
#[ignore = "needs the Python clients"]
fn aiokafka_sees_only_commits_and_is_fenced_by_a_successor_or_a_timeout() {
    hides_aborted_and_open_transactions_and_fences("aiokafka");
}
