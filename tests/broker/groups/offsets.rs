//! Committed offsets through crashes, lost windows, damage, compaction and deleted topics.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::calls::{GroupClient, broker};
use crate::harness::*;

/// A flush window so long that only another topic's commit syncs its records.
pub(super) const WINDOW: [(&str, &str); 1] = [("flush.ms", "3000000")];

fn lag(broker: &Broker) -> Vec<String> {
    let text = broker.get("/metrics").1;
    text.lines()
        .filter_map(|it| it.strip_prefix("kafka_consumergroup_lag"))
        .map(Into::into)
        .collect()
}

#[test]
fn commit_is_synced_even_when_every_other_topic_has_a_window() {
    let mut broker = broker().with("log.flush.interval.ms", 3_000_000).started();
    broker.client().create_topic("t", 1, &[("flush.ms", "0")]);
    for offset in 0..5 {
        let client = broker.client();
        let caller = GroupClient::new(&client, "g").loaded();
        assert_eq!(caller.offset("t", 0), Ok(offset - 1));
        caller.commit("t", 0, offset).unwrap();
        broker.crash_and_restart();
    }
}

#[test]
fn bad_commits_are_refused_and_store_nothing() {
    let broker = broker().with("group.max.count", 1).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let caller = GroupClient::new(&client, "g");
    for (topic, partition) in [("absent", 0), ("t", 1), ("t", -1)] {
        assert_eq!(caller.commit(topic, partition, 1), Err(UnknownTopicOrPartition));
    }
    let wordy = caller.commit_request("t", [(0, 1)], &"m".repeat(4097));
    assert_eq!(caller.commit_with(&wordy), Err(OffsetMetadataTooLarge));
    for group in ["", &"g".repeat(1025)] {
        assert_eq!(GroupClient::new(&client, group).commit("t", 0, 1), Err(InvalidGroupId));
    }
    assert_eq!(caller.is_listed(), Ok(false));

    caller.commit("t", 0, 1).unwrap();
    assert_eq!(GroupClient::new(&client, "more").commit("t", 0, 1), Err(InvalidCommitOffsetSize));
    assert_mentions(&broker.log(), &["\"more\"", "group.max.count"]);
}

#[test]
fn offset_in_a_lost_window_is_clamped_however_far_the_log_has_grown() {
    let mut broker = broker().with("offsets.topic.num.partitions", 1).started();
    let client = broker.client();
    client.create_topic("t", 2, &WINDOW);
    for partition in 0..2 {
        client.produce("t", partition, batch(&["kept"; 3])).unwrap();
    }
    broker.stop();
    broker.start();

    // The commit's sync saves the window of the partition that shares its core, and not the other.
    let client = broker.client();
    let caller = GroupClient::new(&client, "g").loaded();
    for partition in 0..2 {
        client.produce("t", partition, batch(&["at risk"; 4])).unwrap();
        caller.commit("t", partition, 7).unwrap();
    }
    broker.crash_and_restart();
    let client = broker.client();
    let ends = [0, 1].map(|partition| client.offset_at("t", partition, LATEST).unwrap());
    let lost = ends.iter().position(|&end| end == 3).expect("a lost window") as i32;

    for _ in 0..2 {
        let client = broker.client();
        client.produce("t", lost, batch(&["new"; 10])).unwrap();
        let caller = GroupClient::new(&client, "g").loaded();
        assert_eq!([0, 1].map(|partition| caller.offset("t", partition).unwrap()), ends);
        let behind = client.offset_at("t", lost, LATEST).unwrap() - 3;
        assert_mentions(&lag(&broker).concat(), &[&format!("partition=\"{lost}\"}} {behind}")]);
        broker.stop();
        broker.start();
        broker.crash_and_restart();
    }
    let client = broker.client();
    let caller = GroupClient::new(&client, "g").loaded();
    assert_eq!((caller.commit("t", lost, 20), caller.offset("t", lost)), (Ok(()), Ok(20)));
}

#[test]
fn damaged_log_never_looks_like_no_offset() {
    let mut broker = broker().with("offsets.topic.num.partitions", 1).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let caller = GroupClient::new(&client, "g");
    caller.commit("t", 0, 1).unwrap();
    caller.commit_with(&caller.commit_request("t", [(0, 2)], "the needle")).unwrap();
    for _ in 0..100 {
        let other = GroupClient::new(&client, "other");
        other.commit_with(&other.commit_request("t", [(0, 1)], &"m".repeat(100))).unwrap();
    }
    broker.stop();
    let mut files = DirSnapshot::of(&broker.data_dir());
    let (path, position) = files.find("journal", b"the needle");
    files.file(&path)[position] ^= 1;
    files.write(&broker.data_dir());

    broker.start();
    let client = broker.client();
    let mut caller = GroupClient::new(&client, "g").loaded();
    assert_eq!(caller.commit("t", 0, 0), Err(CoordinatorNotAvailable));
    assert_eq!(caller.is_listed(), Err(CoordinatorNotAvailable));
    for version in [1, 7, 9] {
        caller.pinned = Some((kafka_protocol::messages::ApiKey::OffsetFetch, version));
        assert_eq!(caller.offset("t", 0), Err(CoordinatorNotAvailable));
    }
    assert_mentions(&broker.log(), &["__consumer_offsets-0", "damaged"]);
    assert_eq!(broker.get("/health/ready").0, 503);
}

#[test]
fn offsets_outlive_compaction_and_are_never_missing_while_they_load() {
    let mut broker = broker()
        .with("offsets.topic.num.partitions", 1)
        .with("offsets.topic.segment.bytes", 1 << 20)
        .with("log.cleaner.backoff.ms", 50)
        .started();
    let client = broker.client();
    client.create_topic("t", 100, &[]);
    let [quiet, gone, busy] =
        ["quiet", "gone", "busy"].map(|group| GroupClient::new(&client, group));
    quiet.commit("t", 0, 42).unwrap();
    gone.commit("t", 0, 1).unwrap();
    gone.delete().unwrap();
    for offset in 1..=60 {
        let offsets = (0..100).map(|partition| (partition, offset));
        busy.commit_with(&busy.commit_request("t", offsets, &"m".repeat(2000))).unwrap();
    }
    wait_until("compaction", || {
        let records = decode(&client.fetch("__consumer_offsets", 0, 4).unwrap());
        records.iter().find(|record| record.offset >= 4).is_none_or(|record| record.offset > 4)
    });

    broker.crash_and_restart();
    let client = broker.client();
    for (group, offset) in [("busy", 60), ("quiet", 42), ("gone", -1)] {
        let caller = GroupClient::new(&client, group);
        let first =
            || Some(caller.offset("t", 0)).filter(|it| *it != Err(CoordinatorLoadInProgress));
        assert_eq!(wait_for("the load", first), Ok(offset));
    }
}

#[test]
fn heartbeat_and_sync_never_get_coordinator_load_in_progress() {
    let mut broker = broker().with("offsets.topic.num.partitions", 1).started();
    let client = broker.client();
    client.create_topic("t", 100, &[]);
    let mut caller = GroupClient::new(&client, "g");
    caller.join();
    let member = caller.member.clone();

    // The log grows until its load outlasts both calls.
    wait_until("calls during a load", || {
        let client = broker.client();
        let other = GroupClient::new(&client, "other").loaded();
        let commit = other.commit_request("t", (0..100).map(|at| (at, 1)), &"m".repeat(2000));
        for _ in 0..50 {
            other.commit_with(&commit).unwrap();
        }
        broker.crash_and_restart();

        let client = broker.client();
        let mut caller = GroupClient::new(&client, "g");
        caller.member = member.clone();
        let answers = (caller.heartbeat(), caller.sync().map(drop));
        let was_loading = caller.offset("t", 0) == Err(CoordinatorLoadInProgress);
        assert!(!was_loading || answers == (Ok(()), Err(RebalanceInProgress)), "{answers:?}");
        was_loading
    });
}

#[test]
fn committed_offsets_are_deleted_with_their_topic() {
    let broker = broker().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let caller = GroupClient::new(&client, "g");
    caller.commit("t", 0, 9).unwrap();
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![text("t").into()]);
    assert_eq!(client.call_version(5, &delete).responses[0].error_code, 0);
    client.create_topic("t", 1, &[]);
    assert_eq!((caller.offset("t", 0), lag(&broker)), (Ok(-1), vec![]));
    wait_until("the group to go", || caller.is_listed() == Ok(false));
}

#[test]
fn offset_expires_after_the_retention_that_an_old_client_asks_for() {
    let broker = broker().with("offsets.retention.check.interval.ms", 20).started();
    let client = broker.client();
    client.create_topic("t", 2, &[]);
    let caller = GroupClient::new(&client, "g");
    caller.commit("t", 1, 1).unwrap();
    let brief = caller.commit_request("t", [(0, 1)], "").with_retention_time_ms(50);
    assert_eq!(client.call_version(2, &brief).topics[0].partitions[0].error_code, 0);
    wait_until("the expiry", || caller.offset("t", 0) == Ok(-1));
    assert_eq!(caller.offset("t", 1), Ok(1));
}

#[test]
fn lag_is_exported_for_a_group_with_no_members_and_any_name() {
    let broker = broker().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["v"; 5])).unwrap();
    GroupClient::new(&client, "a\"} 1\n\\\\é").commit("t", 0, 2).unwrap();
    assert_eq!(lag(&broker), [r#"{consumergroup="a\"} 1\n\\\\é",topic="t",partition="0"} 3"#]);
}
