//! One request of each API, with the ACLs that it needs. The requests name the topic `t`, the group
//! `g` and the transactional id `x`.

use bytes::Bytes;
use flushline_wire::{Checked, request};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use crate::admin::calls::*;
use crate::harness::*;
use crate::transactions::aborts::abort_request;

pub(super) struct Case {
    pub(super) key: ApiKey,
    /// Each is `OPERATION RESOURCE`, in the terms of `flushline acls`.
    pub(super) needs: &'static [&'static str],
    /// What a listing shows only with those permissions. Other requests get an error code.
    pub(super) hides: Option<&'static str>,
    pub(super) frame: Bytes,
    /// The answer, as text.
    pub(super) send: Box<dyn Fn(&Client) -> String>,
}

fn case<R>(needs: &'static [&'static str], version: i16, request: R) -> Case
where
    R: Request<Response: Checked + std::fmt::Debug> + 'static,
{
    let (key, frame) = (R::KEY.try_into().unwrap(), request::encode(1, version, &request).unwrap());
    let send =
        Box::new(move |client: &Client| format!("{:?}", client.call_version(version, &request)));
    Case { key, needs, hides: None, frame, send }
}

fn listing(name: &'static str, case: Case) -> Case {
    Case { hides: Some(name), ..case }
}

/// `new!(Type { field: value })`, for types whose other fields keep their defaults.
macro_rules! new {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut it = <$type>::default();
        $(it.$field = $value;)*
        it
    }};
}

#[rustfmt::skip]
pub(super) fn cases(id_of_t: Uuid) -> Vec<Case> {
    const READ_GROUP: &[&str] = &["Read group"];
    const ALTER_CLUSTER: &[&str] = &["Alter cluster"];
    const DESCRIBE_CLUSTER: &[&str] = &["Describe cluster"];
    const WRITE_ID: &[&str] = &["Write transactional-id"];
    let (t, g, x) = (|| TopicName(text("t")), || GroupId(text("g")), || TransactionalId(text("x")));
    let acl = new!(create_acls_request::AclCreation {
        resource_type: 2, resource_name: text("other"), resource_pattern_type: 3,
        principal: text("User:bob"), host: text("*"), operation: 3, permission_type: 3,
    });
    let of_carol = new!(delete_acls_request::DeleteAclsFilter {
        resource_type_filter: 1, resource_name_filter: None, pattern_type_filter: 1,
        principal_filter: Some(text("User:carol")), host_filter: None, operation: 1, permission_type: 1,
    });
    let all_acls = new!(DescribeAclsRequest {
        resource_type_filter: 1, resource_name_filter: None, pattern_type_filter: 1,
        principal_filter: None, host_filter: None, operation: 1, permission_type: 1,
    });
    let credential = new!(alter_user_scram_credentials_request::ScramCredentialUpsertion {
        name: text("bob"), mechanism: 1, iterations: 4096, salt: noise(1, 16), salted_password: noise(2, 32),
    });
    let epochs = new!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: t(), partitions: vec![Default::default()] });
    let commit = new!(offset_commit_request::OffsetCommitRequestTopic { name: t(), partitions: vec![Default::default()] });
    let committed = new!(offset_fetch_request::OffsetFetchRequestTopic { name: t(), partition_indexes: vec![0] });
    let uncommit = new!(offset_delete_request::OffsetDeleteRequestTopic { name: t(), partitions: vec![Default::default()] });
    let added = new!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: t(), partitions: vec![0] });
    let producers = new!(describe_producers_request::TopicRequest { name: t(), partition_indexes: vec![0] });
    let in_transaction = new!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: t(), partitions: vec![Default::default()] });
    let replaced = new!(alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: text("t") });
    let edited = new!(incremental_alter_configs_request::AlterConfigsResource {
        resource_type: 2, resource_name: text("t"),
        configs: vec![new!(incremental_alter_configs_request::AlterableConfig { name: text("retention.ms"), value: Some(text("9999999")) })],
    });
    let of_broker = new!(incremental_alter_configs_request::AlterConfigsResource { resource_type: 4, resource_name: text("1") });
    let moved = new!(alter_partition_reassignments_request::ReassignableTopic { name: t(), partitions: vec![Default::default()] });
    let quorum = new!(describe_quorum_request::TopicData { topic_name: text("__cluster_metadata").into(), partitions: vec![Default::default()] });
    let mut by_id = fetch_request("t", 0, 0).with_session_epoch(0);
    by_id.topics[0].topic_id = id_of_t;
    let all_topics = MetadataRequest::default().with_topics(None);
    vec![
        case(&["Write topic"], 9, produce_request("t", [(0, batch(&["v"]))])),
        case(&["Write topic", "Write transactional-id"], 3, produce_request("t", [(0, batch(&["v"]))]).with_transactional_id(Some(x()))),
        case(&["Read topic"], 12, fetch_request("t", 0, 0)),
        case(&["Read topic"], 18, by_id),
        case(&["Describe topic"], 7, offsets_request("t", 0, LATEST)),
        case(&["Describe topic"], 4, new!(OffsetForLeaderEpochRequest { topics: vec![epochs] })),
        case(&["Describe topic"], 12, metadata_request("t")),
        case(&["Describe any-topic", "Create cluster"], 12, metadata_request("automatic")),
        listing("\"t\"", case(&["Describe topic"], 12, all_topics)),
        case(&["IdempotentWrite cluster"], 4, InitProducerIdRequest::default().with_transactional_id(None)),
        case(&["Write topic"], 0, InitProducerIdRequest::default().with_transactional_id(None)),

        case(&["Describe group"], 4, new!(FindCoordinatorRequest { coordinator_keys: vec![text("g")] })),
        case(&["Describe transactional-id"], 3, new!(FindCoordinatorRequest { key: text("x"), key_type: 1 })),
        case(&["Read group", "Read topic"], 9, new!(OffsetCommitRequest { group_id: g(), topics: vec![commit] })),
        case(&["Describe group", "Describe topic"], 7, new!(OffsetFetchRequest { group_id: g(), topics: Some(vec![committed]) })),
        listing("\"t\"", case(&["Describe group", "Describe topic"], 7, new!(OffsetFetchRequest { group_id: g(), topics: None }))),
        case(READ_GROUP, 9, new!(JoinGroupRequest { group_id: g() })),
        case(READ_GROUP, 5, new!(SyncGroupRequest { group_id: g() })),
        case(READ_GROUP, 4, new!(HeartbeatRequest { group_id: g() })),
        case(READ_GROUP, 5, new!(LeaveGroupRequest { group_id: g() })),
        case(&["Describe group"], 6, new!(DescribeGroupsRequest { groups: vec![g()] })),
        listing("\"g\"", case(&["Describe group"], 5, ListGroupsRequest::default())),
        listing("\"g\"", case(DESCRIBE_CLUSTER, 0, ListGroupsRequest::default())),
        case(&["Delete group", "Read topic"], 0, new!(OffsetDeleteRequest { group_id: g(), topics: vec![uncommit] })),
        case(&["Delete group"], 2, new!(DeleteGroupsRequest { groups_names: vec![g()] })),

        case(WRITE_ID, 4, new!(InitProducerIdRequest { transactional_id: Some(x()), transaction_timeout_ms: 60_000 })),
        case(&["Write transactional-id", "Write topic"], 3, new!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: x(), v3_and_below_topics: vec![added] })),
        case(&["Write transactional-id", "Read group"], 3, new!(AddOffsetsToTxnRequest { transactional_id: x(), group_id: g() })),
        case(&["Write transactional-id", "Read group", "Read topic"], 3, new!(TxnOffsetCommitRequest { transactional_id: x(), group_id: g(), topics: vec![in_transaction] })),
        case(WRITE_ID, 3, new!(EndTxnRequest { transactional_id: x() })),
        case(ALTER_CLUSTER, 1, abort_request("t", (0, 0), 0)),
        case(&["Read topic"], 0, new!(DescribeProducersRequest { topics: vec![producers] })),
        case(&["Describe transactional-id"], 0, new!(DescribeTransactionsRequest { transactional_ids: vec![x()] })),
        listing("\"x\"", case(&["Describe transactional-id"], 1, ListTransactionsRequest::default())),

        case(&["Create any-topic"], 7, create_request("new", 1, &[])),
        case(&["Alter topic"], 3, create_partitions_request("t", 2)),
        case(&["Delete topic"], 2, delete_records_request("t", 1)),
        case(&["DescribeConfigs topic"], 4, describe_configs_request(2, "t")),
        case(&["DescribeConfigs cluster"], 4, describe_configs_request(4, "1")),
        case(&["AlterConfigs topic"], 1, new!(IncrementalAlterConfigsRequest { resources: vec![edited] })),
        case(&["AlterConfigs topic"], 2, new!(AlterConfigsRequest { resources: vec![replaced] })),
        case(&["AlterConfigs cluster"], 1, new!(IncrementalAlterConfigsRequest { resources: vec![of_broker] })),
        case(&["DescribeConfigs cluster"], 1, DescribeClientQuotasRequest::default()),
        case(DESCRIBE_CLUSTER, 4, DescribeLogDirsRequest::default().with_topics(None)),

        case(ALTER_CLUSTER, 2, ElectLeadersRequest::default().with_topic_partitions(None)),
        case(ALTER_CLUSTER, 0, new!(AlterPartitionReassignmentsRequest { topics: vec![moved] })),
        case(DESCRIBE_CLUSTER, 0, ListPartitionReassignmentsRequest::default()),
        case(DESCRIBE_CLUSTER, 0, new!(DescribeQuorumRequest { topics: vec![quorum] })),
        case(ALTER_CLUSTER, 0, new!(UnregisterBrokerRequest { broker_id: 1.into() })),

        case(DESCRIBE_CLUSTER, 3, all_acls),
        case(ALTER_CLUSTER, 3, new!(CreateAclsRequest { creations: vec![acl] })),
        case(ALTER_CLUSTER, 3, new!(DeleteAclsRequest { filters: vec![of_carol] })),
        case(DESCRIBE_CLUSTER, 0, DescribeUserScramCredentialsRequest::default()),
        case(ALTER_CLUSTER, 0, new!(AlterUserScramCredentialsRequest { upsertions: vec![credential] })),

        // It tells no more than the brokers' addresses, which Metadata gives every user.
        case(&[], 2, DescribeClusterRequest::default()),
        case(&["Delete topic"], 5, new!(DeleteTopicsRequest { topic_names: vec![t()] })),
    ]
}
