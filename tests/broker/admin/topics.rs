//! Deleting and growing topics, deleting records, and describing the broker.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;
use kafka_protocol::messages::*;

use crate::admin::calls::*;
use crate::harness::*;

/// Calls one version of an admin API on a new topic, and checks the effect.
pub(crate) fn exercise(broker: &Broker, key: ApiKey, version: i16, topic: &str) {
    let client = broker.client();
    client.create_topic(topic, 1, &[("segment.ms", "9000000")]);
    let sent = batch(&["a", "b"]);
    client.produce(topic, 0, sent.clone()).unwrap();
    match key {
        ApiKey::DeleteTopics => {
            let request = match version {
                6.. => delete_topics_request(topic),
                _ => DeleteTopicsRequest::default().with_topic_names(vec![text(topic).into()]),
            };
            for code in [0, UnknownTopicOrPartition.code()] {
                assert_eq!(client.call_version(version, &request).responses[0].error_code, code);
            }
        }
        ApiKey::CreatePartitions => {
            client.call_version(version, &create_partitions_request(topic, 3));
            assert_eq!(client.produce(topic, 2, sent), Ok(0));
        }
        ApiKey::DeleteRecords => {
            let response = client.call_version(version, &delete_records_request(topic, 1));
            assert_eq!(response.topics[0].partitions[0].low_watermark, 1);
        }
        ApiKey::DescribeLogDirs => {
            let request = DescribeLogDirsRequest::default().with_topics(None);
            let directory = client.call_version(version, &request).results.remove(0);
            assert_eq!(directory.log_dir.as_str(), broker.data_dir().to_str().unwrap());
            assert_eq!(directory.usable_bytes > 0, version >= 4);
            let found = directory.topics.iter().find(|found| found.name.as_str() == topic);
            assert!(found.unwrap().partitions[0].partition_size >= sent.len() as i64);
        }
        ApiKey::DescribeConfigs => {
            let request = describe_configs_request(TOPIC, topic).with_include_synonyms(true);
            let configs = client.call_version(version, &request).results.remove(0).configs;
            let found = configs.iter().find(|config| config.name.as_str() == "segment.ms").unwrap();
            assert_eq!((found.value.as_deref(), found.synonyms.len()), (Some("9000000"), 2));
        }
        ApiKey::AlterConfigs => {
            use alter_configs_request::{AlterConfigsResource, AlterableConfig};
            let config = AlterableConfig::default().with_name(text("retention.ms"));
            let resource = AlterConfigsResource::default()
                .with_resource_type(TOPIC)
                .with_resource_name(text(topic))
                .with_configs(vec![config.with_value(Some(text("-1")))]);
            let request = AlterConfigsRequest::default().with_resources(vec![resource]);
            client.call_version(version, &request);
            assert_eq!(client.dynamic_configs(topic), ["retention.ms=-1"]);
        }
        ApiKey::IncrementalAlterConfigs => {
            client.call_version(
                version,
                &incremental_alter_configs_request(topic, &[("retention.ms", "-1")]),
            );
            assert_eq!(client.dynamic_configs(topic), ["retention.ms=-1", "segment.ms=9000000"]);
        }
        ApiKey::DescribeCluster => {
            let cluster = client.call_version(version, &DescribeClusterRequest::default());
            let (node, metadata) = (&cluster.brokers[0], client.call(&metadata_request(topic)));
            assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
            assert_eq!(Some(cluster.cluster_id), metadata.cluster_id);
        }
        _ => unreachable!("{key:?} is not administrative"),
    }
}

fn fill(client: &Client, topic: &str, partitions: i32) {
    client.create_topic(topic, partitions, &[]);
    for partition in 0..partitions {
        client.produce(topic, partition, batch(&[noise(1, 300_000)])).unwrap();
    }
}

#[test]
fn deleted_topic_leaves_the_disk_and_its_name_starts_empty() {
    let mut broker = Broker::new().started();
    for crashes in [false, true] {
        fill(&broker.client(), "t", 8);
        assert!(log_bytes(&broker) > 2_000_000);
        assert_eq!(broker.client().delete_topic("t"), Ok(()));
        if crashes {
            broker.crash_and_restart();
        }
        let client = broker.client();
        assert!(client.topics().is_empty());
        assert_eq!(client.produce("t", 0, batch(&["v"])), Err(UnknownTopicOrPartition));
        wait_until("the logs to go", || log_bytes(&broker) == 0);
    }
    broker.client().create_topic("t", 8, &[]);
    assert_eq!(broker.client().produce("t", 3, batch(&["new"])), Ok(0));
    broker.crash_and_restart();
    assert_eq!(broker.client().values("t", 3), ["new"]);
}

#[test]
fn start_finishes_a_deletion_that_only_the_metadata_records() {
    let mut broker = Broker::new().started();
    fill(&broker.client(), "t", 4);
    fill(&broker.client(), "kept", 1);
    broker.stop();
    let before = DirSnapshot::of(&broker.data_dir());
    broker.start();
    broker.client().delete_topic("t").unwrap();
    broker.kill();

    let path = broker.data_dir().join("metadata");
    let metadata = std::fs::read(&path).unwrap();
    before.write(&broker.data_dir());
    std::fs::write(path, metadata).unwrap();
    broker.set("num.cores", 3);
    broker.start();
    wait_until("the logs to go", || log_bytes(&broker) < 600_000);
    assert_eq!(broker.client().values("kept", 0).len(), 1);
}

#[test]
fn fetch_that_waits_on_a_deleted_topic_fails_at_once() {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let poll = fetch_request("t", 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let poll = client.connection.send(&poll);
    broker.await_metric("memory_used_bytes{pool=\"small_queries\"}", |bytes| bytes > 0.0);
    broker.client().delete_topic("t").unwrap();
    assert_eq!(fetched(block_on(poll).unwrap()), Err(UnknownTopicOrPartition));
}

#[test]
fn every_produce_that_races_a_deletion_is_answered() {
    let broker = Broker::new().started();
    let (producer, admin) = (broker.client(), broker.client());
    for _ in 0..10 {
        admin.create_topic("t", 4, &[]);
        let request = produce_request("t", (0..4).map(|index| (index, batch(&["v"]))));
        let mut sent: Vec<_> = (0..100).map(|_| producer.connection.send(&request)).collect();
        block_on(sent.remove(0)).unwrap();
        admin.delete_topic("t").unwrap();
        for answer in sent.into_iter().flat_map(|sent| produced(&block_on(sent).unwrap())) {
            assert!(matches!(answer, Ok(_) | Err(NotLeaderOrFollower | UnknownTopicOrPartition)));
        }
    }
    wait_until("the logs to go", || log_bytes(&broker) == 0);
}

#[test]
fn topic_is_deleted_by_id_and_only_if_the_broker_allows_it() {
    let mut broker = Broker::new().with("delete.topic.enable", false).started();
    let id = broker.client().call(&create_request("t", 1, &[])).topics[0].topic_id;
    assert_eq!(broker.client().delete_topic("t"), Err(TopicDeletionDisabled));
    broker.set("delete.topic.enable", true);
    broker.crash_and_restart();

    let mut request = delete_topics_request("t");
    (request.topics[0].name, request.topics[0].topic_id) = (None, id);
    let [first, second] = [(); 2].map(|()| broker.client().call(&request).responses.remove(0));
    assert_eq!((first.error_code, first.name), (0, Some(text("t").into())));
    assert_eq!(second.error_code, UnknownTopicId.code());
}

#[test]
fn topic_only_gains_partitions_and_keeps_them() {
    let mut broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 2, &[]);
    client.produce("t", 1, batch(&["old"])).unwrap();
    let assigned = |brokers: &[i32]| {
        let mut request = create_partitions_request("t", 4);
        let one =
            |&id: &i32| CreatePartitionsAssignment::default().with_broker_ids(vec![id.into()]);
        request.topics[0].assignments = Some(brokers.iter().map(one).collect());
        request
    };
    for (request, expected) in [
        (create_partitions_request("t", 2), Err(InvalidPartitions)),
        (create_partitions_request("t", i32::MIN), Err(InvalidPartitions)),
        (create_partitions_request("t", i32::MAX), Err(InvalidPartitions)),
        (create_partitions_request("absent", 2), Err(UnknownTopicOrPartition)),
        (assigned(&[1]), Err(InvalidReplicaAssignment)),
        (assigned(&[1, 2]), Err(InvalidReplicaAssignment)),
        (create_partitions_request("t", 9).with_validate_only(true), Ok(())),
        (assigned(&[1, 1]), Ok(())),
    ] {
        assert_eq!(
            to_result(client.call(&request).results[0].error_code, ()),
            expected,
            "{request:?}"
        );
    }
    client.produce("t", 3, batch(&["new"])).unwrap();
    broker.crash_and_restart();
    let client = broker.client();
    assert_eq!(client.call(&metadata_request("t")).topics[0].partitions.len(), 4);
    assert_eq!([client.values("t", 1), client.values("t", 3)], [["old"], ["new"]]);
}

#[test]
fn small_request_cannot_ask_for_endless_work() {
    let broker = Broker::new().started();
    let client = broker.client();
    let huge = |n: i32| create_request(&format!("t{n}"), 90_000, &[("no.such.setting", "1")]);
    let mut request = huge(0);
    request.topics.extend((1..10_000).flat_map(|n| huge(n).topics));
    let codes = Vec::from_iter(client.call(&request).topics.iter().map(|it| it.error_code));
    assert_eq!(codes[0], InvalidConfig.code());
    assert_eq!(codes[1..], [InvalidPartitions.code(); 9999]);

    let mut request = describe_configs_request(BROKER, "1");
    request.resources = vec![request.resources[0].clone(); 10_000];
    assert_eq!(client.call(&request).results.len(), 1);
}

#[test]
fn deleted_records_stay_deleted_and_offsets_go_on() {
    let mut broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[("flush.ms", FOREVER_MS)]);
    client.create_topic("table", 1, &[("cleanup.policy", "compact")]);
    client.produce("t", 0, batch(&["a", "b", "c"])).unwrap();
    for (offset, start) in
        [(4, Err(OffsetOutOfRange)), (-2, Err(OffsetOutOfRange)), (2, Ok(2)), (1, Ok(2))]
    {
        assert_eq!(client.delete_records("t", offset), start, "{offset}");
    }
    assert_eq!(client.delete_records("table", 0), Err(PolicyViolation));
    assert_eq!(client.delete_records("absent", 0), Err(UnknownTopicOrPartition));

    broker.crash_and_restart();
    let client = broker.client();
    assert_eq!(client.fetch("t", 0, 1), Err(OffsetOutOfRange));
    assert_eq!((client.retained_offsets("t"), client.offset_at("t", 0, 0)), (vec![2], Ok(2)));
    assert_eq!(client.delete_records("t", -1), Ok(3));
    assert_eq!(client.produce("t", 0, batch(&["d"])), Ok(3));
}

#[test]
#[ignore = "needs root and FUSE"]
fn deletion_survives_a_power_cut_the_instant_it_is_answered() {
    let disk = VolatileDisk::up(&[]);
    let mut broker = disk.broker().started();
    let client = broker.client();
    fill(&client, "t", 4);
    client.delete_topic("t").unwrap();
    disk.power_cycle(&mut broker, Keep::None);
    assert!(broker.client().topics().is_empty());
    wait_until("the logs to go", || log_bytes(&broker) == 0);
}

#[test]
#[ignore = "needs root and FUSE"]
fn deletion_and_retention_each_free_a_full_disk() {
    let frees: [fn(&Client); 3] = [
        |client| client.delete_topic("full").unwrap(),
        |client| client.configure("full", &[("retention.bytes", "1")]),
        |client| assert!(client.delete_records("full", -1).unwrap() > 0),
    ];
    let disk = VolatileDisk::up(&["--size-mb", "72"]);
    let broker = disk.broker().with("log.retention.check.interval.ms", 20).started();
    let client = broker.client();
    client.create_topic("other", 1, &[]);
    for free in frees {
        let _ = client.delete_topic("full");
        client.create_topic("full", 1, &[("segment.bytes", "1048576")]);
        wait_until("the disk to stay full", || {
            while client.produce("full", 0, batch(&[noise(1, 500_000)])).is_ok() {}
            // Just after a deletion, a write can be refused although the space is on its way back.
            broker.metric("disk_full") == 1.0 && log_bytes(&broker) > 6 << 20
        });
        free(&client);
        wait_until("the space to return", || log_bytes(&broker) < 3 << 20);
        wait_until("writes to resume", || client.produce("other", 0, batch(&["v"])).is_ok());
    }
}

#[test]
#[ignore = "needs the Python clients"]
fn stock_clients_administer_topics() {
    for library in ["confluent-kafka", "kafka-python", "aiokafka"] {
        let broker = Broker::new().started();
        broker.client().create_topic("filled", 1, &[]);
        broker.client().produce("filled", 0, batch(&["a", "b", "c"])).unwrap();
        let script = python_program("stock_admin.py");
        run(std::process::Command::new("python3").arg(script).args([library, &broker.address()]));

        let client = broker.client();
        assert_eq!(client.topics(), ["filled", "made"], "{library}");
        assert_eq!(client.dynamic_configs("made"), ["cleanup.policy=compact", "retention.ms=5000"]);
        assert_eq!(client.call(&metadata_request("made")).topics[0].partitions.len(), 5);
        assert_eq!(client.retained_offsets("filled"), [2], "{library}");
    }
}
