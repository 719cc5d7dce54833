//! Every version of every API that ApiVersions advertises works. A new API needs a case here.

use std::io::{Read, Write};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use super::with_topic;
use crate::harness::*;

#[test]
fn every_advertised_version_of_every_api_works() {
    let (broker, client) = with_topic(1);
    client.produce("t", 0, batch(&["only"])).unwrap();
    for api in client.call(&ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        // Like Kafka, it advertises Produce 0 to 2 for librdkafka's sake, and refuses them.
        let first = if key == ApiKey::Produce { 3 } else { api.min_version };
        for version in first..=api.max_version {
            println!("{key:?} {version}");
            exercise(&broker, key, version);
        }
    }
}

fn exercise(broker: &Broker, key: ApiKey, version: i16) {
    let (client, topic) = (broker.client(), format!("{key:?}-{version}"));
    let assert_is_broker =
        |host: &str, port| assert_eq!(format!("{host}:{port}"), broker.address());
    match key {
        ApiKey::Produce => {
            client.create_topic(&topic, 1, &[]);
            let request = produce_request(&topic, [(0, batch(&["v"]))]);
            assert_eq!(produced(&client.call_version(version, &request)), [Ok(0)]);
            assert_eq!(client.values(&topic, 0), ["v"]);
        }
        ApiKey::Fetch => {
            let mut request = fetch_request("t", 0, 0);
            request.topics[0].topic_id = client.topic_id("t");
            let batches = fetched(client.call_version(version, &request));
            assert_eq!(decode(&batches.unwrap())[0].value.as_ref().unwrap(), "only");
            if version >= 7 {
                let mut session = FetchSession::open(client, version, "t", 0..1);
                assert_eq!(session.fetch(&[(0, 1)], &[]), Ok(vec![]));
            }
        }
        ApiKey::ListOffsets => {
            let response = client.call_version(version, &offsets_request("t", 0, LATEST));
            assert_eq!(response.topics[0].partitions[0].offset, 1);
        }
        ApiKey::Metadata => {
            let response = client.call_version(version, &metadata_request(&topic));
            assert_is_broker(&response.brokers[0].host, response.brokers[0].port);
            assert_eq!(response.topics[0].partitions[0].leader_id, response.brokers[0].node_id);
        }
        ApiKey::FindCoordinator if version < 4 => {
            let request = FindCoordinatorRequest::default().with_key(text("g"));
            let found = client.call_version(version, &request);
            assert_is_broker(&found.host, found.port);
        }
        ApiKey::FindCoordinator => {
            let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")]);
            let found = client.call_version(version, &request).coordinators.remove(0);
            assert_is_broker(&found.host, found.port);
        }
        ApiKey::ApiVersions => {
            let response = client.call_version(version, &ApiVersionsRequest::default());
            assert!(response.error_code == 0 && !response.api_keys.is_empty());
            let features = response.finalized_features.iter();
            let levels = Vec::from_iter(features.map(|it| (&*it.name, it.max_version_level)));
            assert_eq!(levels, if version < 3 { vec![] } else { vec![("flushline.version", 2)] });
        }
        ApiKey::CreateTopics => {
            let request = create_request(&topic, 3, &[]);
            for code in [0, TopicAlreadyExists.code()] {
                assert_eq!(client.call_version(version, &request).topics[0].error_code, code);
            }
            assert_eq!(client.produce(&topic, 2, batch(&["v"])), Ok(0));
        }
        ApiKey::DeleteTopics
        | ApiKey::CreatePartitions
        | ApiKey::DeleteRecords
        | ApiKey::DescribeLogDirs
        | ApiKey::DescribeConfigs
        | ApiKey::AlterConfigs
        | ApiKey::IncrementalAlterConfigs
        | ApiKey::DescribeCluster => crate::admin::topics::exercise(broker, key, version, &topic),
        ApiKey::DescribeClientQuotas => {
            crate::admin::broker_configs::exercise_quotas(&client, version)
        }
        ApiKey::WriteTxnMarkers => crate::transactions::aborts::exercise(client, version),
        ApiKey::OffsetForLeaderEpoch => {
            let epoch = client.call(&metadata_request("t")).topics[0].partitions[0].leader_epoch;
            let topic =
                OffsetForLeaderTopic::default().with_topic(text("t").into()).with_partitions(vec![
                    OffsetForLeaderPartition::default().with_leader_epoch(epoch),
                ]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
            assert_eq!(
                client.call_version(version, &request).topics[0].partitions[0].end_offset,
                1
            );
        }
        _ if crate::admin::cluster::APIS.contains(&key) => {
            crate::admin::cluster::exercise(&client, key, version)
        }
        _ if crate::security::APIS.contains(&key) => {}
        _ if crate::groups::APIS.contains(&key) => crate::groups::exercise(&client, key, version),
        _ if crate::transactions::APIS.contains(&key) => {
            crate::transactions::exercise(client, key, version)
        }
        _ => panic!("{key:?} is advertised, and needs a case here"),
    }
}

#[test]
fn client_that_is_too_new_learns_our_versions() {
    let broker = Broker::new().started();
    let mut stream = std::net::TcpStream::connect(broker.address()).unwrap();
    stream.write_all(b"\0\0\0\x0b\0\x12\0\x63\0\0\0\x07\xff\xff\0").unwrap();
    let mut head = [0; 14];
    stream.read_exact(&mut head).unwrap();
    assert_eq!(head[4..10], [0, 0, 0, 7, 0, UnsupportedVersion.code() as u8]);
    assert_eq!(
        usize::from(head[13]),
        broker.client().call(&ApiVersionsRequest::default()).api_keys.len()
    );
}
