//! Kafka's wire protocol: API versions, Produce, Fetch, ListOffsets, and malformed requests.

mod bad_input;
mod fetch_fairness;
mod fetch_memory;
mod fetch_sessions;
mod idempotence;
mod moving;
mod requests;
mod versions;

use crate::harness::{Broker, Client};

/// A broker with the empty topic `t`.
fn with_topic(partitions: i32) -> (Broker, Client) {
    let broker = Broker::new().with("group.initial.rebalance.delay.ms", 0).started();
    let client = broker.client();
    client.create_topic("t", partitions, &[]);
    (broker, client)
}
