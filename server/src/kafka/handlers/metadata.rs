//! DescribeCluster, and Metadata, which also creates the topics that a client allows it to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flushline_records::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
    TopicName,
};

use super::fields::{authorized_operations, text};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, CLUSTER, Metadata, NodeId, Topic, check_topic_name};
use crate::kafka::dispatch::Deferred;
use crate::kafka::error_codes;
use crate::services::{Request, Services};

const NULL_NAME_VERSION: i16 = 12;
const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

/// The error code of each topic that could not be created.
type Failures = BTreeMap<String, i16>;

pub(in crate::kafka) async fn metadata<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: MetadataRequest,
) -> Deferred<impl Future<Output = MetadataResponse> + use<'c>> {
    let mut asked = body.topics.filter(|topics| request.version > 0 || !topics.is_empty());
    let mut failures = Failures::new();
    if let Some(asked) = &mut asked {
        let mut seen = BTreeSet::new();
        asked.retain(|topic| {
            let name = topic.name.clone().filter(|_| topic.topic_id.is_nil());
            seen.insert((name, topic.topic_id))
        });
        if body.allow_auto_topic_creation && services.settings.auto_create_topics {
            failures = create_missing(services, request, asked).await;
        }
    }

    let request = request.clone();
    Deferred::Response(async move {
        let request = &request;
        let metadata = services.metadata.current();
        let node = BrokerId(services.settings.node_id);
        let brokers: Vec<_> = services.brokers.live(request, &metadata).collect();
        let describe = |topic: &Topic| {
            let mut described = describe(topic, &|id| brokers.iter().any(|it| it.node == id));
            if body.include_topic_authorized_operations {
                described.topic_authorized_operations =
                    authorized_operations(services, request, Resource::Topic, &topic.name);
            }
            described
        };
        let look_up = |asked: &MetadataRequestTopic| {
            let found = find(&metadata, asked);
            let name =
                found.map(|topic| &*topic.name).or(asked.name.as_ref().map(|it| it.as_str()));
            let authorized = name.map(|name| {
                services.authorizer.authorize(request, Action::Describe, Resource::Topic, name)
            });
            match (authorized, found) {
                (Some(Err(denied)), _) => absent(asked, &failures, request.version)
                    .with_error_code(error_codes::of(&denied)),
                (_, Some(topic)) => describe(topic),
                (_, None) => absent(asked, &failures, request.version),
            }
        };
        let is_shown = |topic: &&Arc<Topic>| {
            services.authorizer.allows(request, Action::Describe, Resource::Topic, &topic.name)
        };
        let topics = match &asked {
            Some(asked) => asked.iter().map(look_up).collect(),
            None => metadata.topics().filter(is_shown).map(|topic| describe(topic)).collect(),
        };
        let brokers = brokers.iter().map(|broker| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(broker.node))
                .with_host(text(&broker.endpoint.host))
                .with_port(broker.endpoint.port.into())
                .with_rack(broker.rack.map(text))
        });
        // Every node takes admin requests, so each names itself as the controller.
        let mut response = MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(text(metadata.cluster_id())))
            .with_controller_id(node)
            .with_topics(topics);
        if body.include_cluster_authorized_operations {
            response.cluster_authorized_operations =
                authorized_operations(services, request, Resource::Cluster, CLUSTER);
        }
        response
    })
}

pub(in crate::kafka) async fn describe_cluster(
    services: &Services,
    request: &Request<'_>,
    body: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let mut response = if body.endpoint_type == BROKER_ENDPOINTS {
        let metadata = services.metadata.current();
        let all = services.brokers.all(request, &metadata);
        let brokers = all.filter(|it| body.include_fenced_brokers || !it.is_fenced).map(|broker| {
            DescribeClusterBroker::default()
                .with_is_fenced(broker.is_fenced)
                .with_broker_id(BrokerId(broker.node))
                .with_host(text(&broker.endpoint.host))
                .with_port(broker.endpoint.port.into())
                .with_rack(broker.rack.map(text))
        });
        DescribeClusterResponse::default()
            .with_cluster_id(text(metadata.cluster_id()))
            .with_controller_id(BrokerId(services.settings.node_id))
            .with_brokers(brokers.collect())
    } else {
        let error = match body.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        DescribeClusterResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(text("this is a broker's address; ask for brokers")))
    };
    if body.include_cluster_authorized_operations && response.error_code == 0 {
        response.cluster_authorized_operations =
            authorized_operations(services, request, Resource::Cluster, CLUSTER);
    }
    response
}

async fn create_missing(
    services: &Services,
    request: &Request<'_>,
    asked: &[MetadataRequestTopic],
) -> Failures {
    let names = asked.iter().filter(|topic| topic.topic_id.is_nil());
    let names = names.filter_map(|topic| Some(topic.name.as_ref()?.as_str()));
    let failures = services.topics.create_missing(request, names).await;
    let failures = failures.into_iter().map(|(name, error)| {
        let code = match error {
            ApiError::NoQuorum | ApiError::NoController | ApiError::Stopping => {
                ResponseError::LeaderNotAvailable.code()
            }
            lasting => error_codes::of(&lasting),
        };
        (name.to_owned(), code)
    });
    failures.collect()
}

fn find<'a>(metadata: &'a Metadata, asked: &MetadataRequestTopic) -> Option<&'a Topic> {
    let topic = match &asked.name {
        Some(name) if asked.topic_id.is_nil() => metadata.topic(name),
        _ => metadata.topic_by_id(TopicId::new(asked.topic_id)),
    };
    topic.map(AsRef::as_ref)
}

fn describe(topic: &Topic, is_listed: &dyn Fn(NodeId) -> bool) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let ids = |nodes: &[NodeId]| nodes.iter().copied().map(BrokerId).collect();
        let offline = partition.replicas.iter().filter(|&&node| !is_listed(node));
        let leader = partition.leader.filter(|&node| is_listed(node));
        MetadataResponsePartition::default()
            .with_error_code(leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
            .with_partition_index(index)
            .with_leader_id(BrokerId(leader.unwrap_or(-1)))
            .with_leader_epoch(partition.leader_epoch.get())
            .with_replica_nodes(ids(&partition.replicas))
            .with_isr_nodes(ids(&partition.in_sync))
            .with_offline_replicas(offline.copied().map(BrokerId).collect())
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id.get())
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

fn absent(
    asked: &MetadataRequestTopic,
    failures: &Failures,
    version: i16,
) -> MetadataResponseTopic {
    let code = match &asked.name {
        Some(name) if asked.topic_id.is_nil() => {
            failures.get(name.as_str()).copied().unwrap_or_else(|| {
                error_codes::of(&check_topic_name(name).err().unwrap_or(ApiError::UnknownPartition))
            })
        }
        _ => ResponseError::UnknownTopicId.code(),
    };
    let name =
        asked.name.clone().or_else(|| (version < NULL_NAME_VERSION).then(TopicName::default));
    MetadataResponseTopic::default()
        .with_error_code(code)
        .with_name(name)
        .with_topic_id(asked.topic_id)
}
