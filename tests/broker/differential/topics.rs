//! Creating, growing, describing and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::draw::{Both, Draw, named};
use super::security::next_step;
use super::{BrokerPair, configs};
use crate::harness::{create_request, wait_until};

const TOPICS: [&str; 6] = ["a", "b", "c", "d", "e-1", "F.2"];
const TIMEOUT_MS: i32 = 30_000;

/// The latest id of each topic, which may be gone by now.
type Ids = BTreeMap<TopicName, Both<Uuid>>;

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    let mut ids = Ids::new();
    for _ in 0..steps {
        match next_step(pair).below(10) {
            0..=3 => {
                let Some([kafka, ours]) = pair.change(create) else { continue };
                for topic in kafka.topics.into_iter().filter(|it| !it.topic_id.is_nil()) {
                    let twin = ours.topics.iter().find(|it| it.name == topic.name);
                    ids.extend(twin.map(|twin| (topic.name, [topic.topic_id, twin.topic_id])));
                }
            }
            4..=5 => {
                pair.change(|d| delete(d, &ids));
                delete_what_kafka_lacks(pair);
            }
            6 => drop(pair.change(grow)),
            _ => {
                let Some([kafka, ours]) = pair.ask(|d| metadata(d, &ids)) else { continue };
                let found = |it: MetadataResponse| {
                    it.topics.into_iter().filter(|it| it.error_code == 0).count()
                };
                if found(kafka) < found(ours) {
                    await_creations(pair);
                }
            }
        }
    }
    pair.user = "admin";
    let spelled = create_request("spelled", 1, &[("preallocate", "False")]);
    pair.ask_at(5..=7, |_| spelled.clone().with_timeout_ms(TIMEOUT_MS));
}

/// Kafka answers Metadata before it has created the topics that the request named.
fn await_creations(pair: &mut BrokerPair) {
    let [kafka, ours] = pair.admins();
    let expected = ours.topics();
    wait_until("Kafka to create topics", || {
        let present = kafka.topics();
        expected.iter().all(|topic| present.contains(topic))
    });
    pair.await_metadata();
    pair.forget_ids();
}

/// Kafka lets more users delete a topic.
fn delete_what_kafka_lacks(pair: &mut BrokerPair) {
    let [kafka, ours] = pair.admins();
    let present = kafka.topics();
    let extra = ours.topics().into_iter().filter(|topic| !present.contains(topic));
    let names = extra.map(|topic| named(&topic)).collect();
    ours.call_version(5, &DeleteTopicsRequest::default().with_topic_names(names));
}

fn name(d: &mut Draw) -> TopicName {
    d.name(&TOPICS, &["", ".", "..", "not/legal", "é", &"n".repeat(250)])
}

fn id(d: &mut Draw, ids: &Ids) -> Uuid {
    ids.get(&name(d)).map_or(Uuid::from_u128(77), |both| both[d.side])
}

fn brokers(d: &mut Draw) -> Vec<BrokerId> {
    d.mostly(&[1][..], &[&[], &[1, 1], &[9], &[1, 9]]).iter().copied().map(BrokerId).collect()
}

fn create(d: &mut Draw) -> CreateTopicsRequest {
    let topic = |d: &mut Draw| {
        let setting = |d: &mut Draw| {
            let (name, value) = configs::setting(d);
            message!(d, CreatableTopicConfig { name: name, value: value })
        };
        let (partitions, factor) = (d.pick(&[-1, 1, 3]), d.pick(&[-1, 1]));
        let mut topic = message!(
            d,
            CreatableTopic {
                name: name(d),
                num_partitions: d.mostly(partitions, &[0, -2]),
                replication_factor: d.mostly(factor, &[0, -2, 3, 3]),
            }
        );
        if d.one_in(3) {
            topic.configs = d.distinct(|it: &CreatableTopicConfig| it.name.clone(), setting);
        }
        if d.one_in(5) {
            let indexes = d.mostly(&[1, 0][..], &[&[1], &[0, 0], &[0, 2]]).iter();
            let assign = |&index| {
                message!(
                    d,
                    CreatableReplicaAssignment { partition_index: index, broker_ids: brokers(d) }
                )
            };
            topic.assignments = indexes.map(assign).collect();
            (topic.num_partitions, topic.replication_factor) =
                d.mostly((-1, -1), &[(2, -1), (-1, 1)]);
        }
        topic
    };
    message!(
        d,
        CreateTopicsRequest {
            topics: d.several(topic),
            timeout_ms: TIMEOUT_MS,
            validate_only: d.one_in(6)
        }
    )
}

fn delete(d: &mut Draw, ids: &Ids) -> DeleteTopicsRequest {
    let target = |d: &mut Draw| match d.one_in(2) {
        true => message!(d, DeleteTopicState { name: Some(name(d)) }),
        false => message!(d, DeleteTopicState { name: None, topic_id: id(d, ids) }),
    };
    message!(
        d,
        DeleteTopicsRequest {
            #[v(6..)]
            topics: vec![target(d)],
            #[v(..=5)]
            topic_names: d.several(name),
            timeout_ms: TIMEOUT_MS,
        }
    )
}

fn grow(d: &mut Draw) -> CreatePartitionsRequest {
    let topic = |d: &mut Draw| {
        let assign =
            |d: &mut Draw| message!(d, CreatePartitionsAssignment { broker_ids: brokers(d) });
        message!(
            d,
            CreatePartitionsTopic {
                name: name(d),
                count: d.pick(&[-1, 1, 2, 3, 4, 5]),
                assignments: d.one_in(3).then(|| (0..=d.below(2)).map(|_| assign(d)).collect()),
            }
        )
    };
    message!(
        d,
        CreatePartitionsRequest {
            topics: d.several(topic),
            timeout_ms: TIMEOUT_MS,
            validate_only: d.one_in(6)
        }
    )
}

fn metadata(d: &mut Draw, ids: &Ids) -> MetadataRequest {
    let topics = match d.version >= 12 && d.one_in(2) {
        true => vec![message!(d, MetadataRequestTopic { name: None, topic_id: id(d, ids) })],
        false => d.several(|d| message!(d, MetadataRequestTopic { name: Some(name(d)) })),
    };
    message!(
        d,
        MetadataRequest {
            topics: (d.version == 0 || !d.one_in(5)).then_some(topics),
            #[v(4..)]
            allow_auto_topic_creation: d.one_in(4),
            #[v(8..=10)]
            include_cluster_authorized_operations: d.one_in(2),
            #[v(8..)]
            include_topic_authorized_operations: d.one_in(2),
        }
    )
}
