//! Consumers that ask for far more than the broker has memory for.

use crate::harness::*;

#[test]
fn two_hundred_consumers_that_each_ask_for_2_gib_all_progress_within_the_budget() {
    const BUDGET_KIB: u64 = 64 << 10;
    let broker = Broker::new().with("memory.budget.bytes", BUDGET_KIB << 10).started();
    broker.client().create_topic("t", 1, &[]);
    for tag in 0..32 {
        broker.client().produce("t", 0, batch(&[noise(tag, 500_000)])).unwrap();
    }
    let before_kib = broker.peak_kib();

    let consumers = Vec::from_iter((0..200).map(|_| broker.client()));
    let fetch = |(index, consumer): (i64, &Client)| {
        let mut request = fetch_request("t", 0, index % 8).with_max_bytes(i32::MAX);
        request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
        consumer.connection.send(&request)
    };
    for (index, response) in (0..).zip(Vec::from_iter((0..).zip(&consumers).map(fetch))) {
        let records = decode(&fetched(block_on(response).unwrap()).unwrap());
        assert!(records[0].value == Some(noise(index % 8, 500_000)));
    }
    // Answered in full and at once, they would take 2.5 GiB.
    assert!(
        broker.peak_kib() - before_kib < BUDGET_KIB,
        "from {before_kib} to {} KiB",
        broker.peak_kib()
    );
}
