//! Describing and changing settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};
use kafka_protocol::protocol::StrBytes;

use super::BrokerPair;
use super::draw::{Draw, named};
use super::security::next_step;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;
const TOPICS: [&str; 2] = ["tuned", "retuned"];

/// Settings with values at, inside and outside the edges of their ranges.
const SETTINGS: &[(&str, &[&str])] = &[
    ("cleanup.policy", &["compact", "delete", "delete,compact", "compact, delete", "shred"]),
    ("compression.type", &["producer", "uncompressed", "zstd", "none"]),
    ("compression.gzip.level", &["-1", "0", "9", "10"]),
    ("delete.retention.ms", &["0", "-1", "1000"]),
    ("file.delete.delay.ms", &["0", "-1"]),
    ("flush.messages", &["1", "0", "1000"]),
    ("flush.ms", &["0", "-1", "1000"]),
    ("index.interval.bytes", &["0", "-1"]),
    ("leader.replication.throttled.replicas", &["*", "0:1,1:1", ""]),
    ("local.retention.ms", &["-2", "-3"]),
    ("max.compaction.lag.ms", &["0", "1000"]),
    ("max.message.bytes", &["0", "-1", "100000", "1e6"]),
    ("message.timestamp.after.max.ms", &["0", "-1"]),
    ("message.timestamp.type", &["CreateTime", "LogAppendTime", "Never"]),
    ("min.cleanable.dirty.ratio", &["0", "0.25", "1", "1.5", "half"]),
    ("min.compaction.lag.ms", &["0", "-1", "2000"]),
    ("min.insync.replicas", &["1", "0"]),
    ("no.such.setting", &["1"]),
    ("preallocate", &["true", "TRUE", "yes"]),
    ("retention.bytes", &["-1", "-2", "0", " 1000 ", "much"]),
    ("retention.ms", &["-1", "-2", "0", "+86400000", "9223372036854775808", ""]),
    ("segment.bytes", &["1048576", "1048575", "2147483648"]),
    ("segment.index.bytes", &["4", "3"]),
    ("segment.ms", &["1", "0"]),
    ("unclean.leader.election.enable", &["true", "False", "1"]),
];

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    for topic in TOPICS {
        pair.create_topic(topic, &[]);
    }
    for _ in 0..steps {
        match next_step(pair).below(6) {
            0 => drop(pair.change(replace)),
            1..=3 => drop(pair.change(edit)),
            _ => drop(pair.ask(describe)),
        }
    }
    pair.user = "admin";
    pair.ask(|_| edit_one(TOPIC, TOPICS[0], SUBTRACT, ("cleanup.policy", "shred")));
    for operation in [DELETE, SET] {
        let throttle = ("leader.replication.throttled.rate", "1000000");
        pair.change(|_| edit_one(BROKER, "1", operation, throttle));
    }
}

fn edit_one(
    kind: i8,
    resource: &str,
    operation: i8,
    (name, value): (&str, &str),
) -> IncrementalAlterConfigsRequest {
    let setting = incremental::AlterableConfig::default().with_config_operation(operation);
    let setting = setting.with_name(named(name)).with_value(Some(named(value)));
    let change = incremental::AlterConfigsResource::default().with_resource_type(kind);
    let change = change.with_resource_name(named(resource)).with_configs(vec![setting]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![change])
}

pub(super) fn setting(d: &mut Draw) -> (StrBytes, Option<StrBytes>) {
    let (name, values) = d.pick(SETTINGS);
    let value = d.pick(values);
    (named(name), (!d.one_in(30)).then(|| named(value)))
}

fn topic(d: &mut Draw) -> StrBytes {
    d.name(&TOPICS, &["absent", "not/legal"])
}

fn replace(d: &mut Draw) -> AlterConfigsRequest {
    // Kafka never answers a request that has a topic twice.
    let resources = d.distinct(
        |it: &whole::AlterConfigsResource| it.resource_name.clone(),
        |d| {
            let configs = d.several(|d| {
                let (name, value) = setting(d);
                message!(d, whole::AlterableConfig { name: name, value: value })
            });
            message!(
                d,
                whole::AlterConfigsResource {
                    resource_type: TOPIC,
                    resource_name: topic(d),
                    configs: configs
                }
            )
        },
    );
    // Only one broker would make this change.
    let has_null = resources.iter().flat_map(|it| &it.configs).any(|it| it.value.is_none());
    message!(
        d,
        AlterConfigsRequest { resources: resources, validate_only: d.one_in(6) || has_null }
    )
}

fn edit(d: &mut Draw) -> IncrementalAlterConfigsRequest {
    let name = |it: &incremental::AlterConfigsResource| it.resource_name.clone();
    let resources = d.distinct(name, |d| {
        let configs = d.several(|d| {
            let (mut name, mut value) = setting(d);
            let operation = d.pick(&[SET, SET, SET, SET, DELETE, DELETE, APPEND, SUBTRACT]);
            if operation >= APPEND && !d.one_in(4) {
                (name, value) =
                    (named("cleanup.policy"), Some(d.name(&["compact", "delete"], &["shred"])));
            }
            message!(
                d,
                incremental::AlterableConfig {
                    name: name,
                    config_operation: operation,
                    value: value
                }
            )
        });
        message!(
            d,
            incremental::AlterConfigsResource {
                resource_type: TOPIC,
                resource_name: topic(d),
                configs: configs
            }
        )
    });
    // Only one broker would subtract a word that means nothing.
    let mut values = resources.iter().flat_map(|it| &it.configs).map(|it| it.value.as_deref());
    let only_check = d.one_in(6) || values.any(|it| it == Some("shred"));
    message!(d, IncrementalAlterConfigsRequest { resources: resources, validate_only: only_check })
}

fn describe(d: &mut Draw) -> DescribeConfigsRequest {
    let resource = |d: &mut Draw| match d.one_in(6) {
        true => {
            let keys = ["node.id", "num.partitions", "log.retention.hours", "message.max.bytes"];
            message!(
                d,
                DescribeConfigsResource {
                    resource_type: BROKER,
                    resource_name: d.name(&["1"], &["2", "one"]),
                    configuration_keys: Some(vec![d.name(&keys, &["no.such.setting"])]),
                }
            )
        }
        false => message!(
            d,
            DescribeConfigsResource {
                resource_type: TOPIC,
                resource_name: topic(d),
                configuration_keys: d.one_in(3).then(|| d.several(|d| setting(d).0)),
            }
        ),
    };
    message!(
        d,
        DescribeConfigsRequest {
            resources: d
                .distinct(|it: &DescribeConfigsResource| it.resource_name.clone(), resource),
            include_synonyms: d.one_in(2),
            #[v(3..)]
            include_documentation: d.one_in(4),
        }
    )
}
