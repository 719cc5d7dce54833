//! The recipe "Keeping history" of the manual, followed step by step.

use flushline_records::batch::{BatchBuilder, Codec};

use super::*;
use crate::admin::calls::now_ms;

const PARTITIONS: i32 = 3;

/// The arguments of the recipe's command, which sets the group's offsets.
fn placing_command() -> String {
    let page = include_str!("../../../docs/moving-from-kafka.md");
    let recipe = page.split_once("## Keeping history").unwrap().1;
    let line = recipe.split_once("```sh").unwrap().1.split_once("```").unwrap().0;
    line.trim().strip_prefix("flushline ").unwrap().into()
}

/// Writes 200 records to each partition, with timestamps 300 ms apart.
fn write(cluster: &Cluster, value: &str, first_ms: i64) {
    for partition in 0..PARTITIONS {
        let mut builder = BatchBuilder::new(Codec::None);
        for number in 0..200 {
            builder.push(first_ms + number * 300, None, Some(value.as_bytes()), &[]);
        }
        let client = cluster.leader_client("events", partition);
        client.produce("events", partition, builder.finish().bytes().clone()).unwrap();
    }
}

#[test]
fn group_reads_every_new_record_and_no_copied_one_though_timestamps_lag() {
    let cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic("events", PARTITIONS, -1, &[]);
    let stopped_ms = now_ms();
    write(&cluster, "copied", stopped_ms - 60_000);
    command(&cluster[1], &placing_command()).unwrap();
    write(&cluster, "new", stopped_ms - 30_000);

    for partition in 0..PARTITIONS {
        let start = with_group(&cluster, "billing", |group| group.offset("events", partition));
        let values = cluster.leader_client("events", partition).values("events", partition);
        assert_eq!(values[start as usize..], ["new"; 200]);
    }
}
