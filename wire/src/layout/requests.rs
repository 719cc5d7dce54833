//! The layout of each request that the broker reads.

use bytes::Bytes;
use kafka_protocol::protocol::Request;

use super::{Checked, Field, Kind, Layout, fields, kind, layout, messages};
use crate::{WireError, request};

macro_rules! requests {
    ($($request:ident $fields:tt $(=> $newest_version:ident)?)*) => {
        $(layout!(messages::$request, stringify!($request), $fields $(, $newest_version)?);)*

        /// Checks and decodes a request of any kind that has a layout, and drops it. For fuzzing.
        ///
        /// # Errors
        /// Those of [`decode`](request::decode).
        // Inline, so that only the fuzz target compiles this second copy of every decoder.
        #[inline]
        pub fn decode_any(frame: Bytes) -> Result<(), WireError> {
            match request::peek(&frame)?.api_key {
                $(messages::$request::KEY => request::decode::<messages::$request>(frame).map(drop),)*
                unknown => Err(WireError::UnsupportedApi(unknown)),
            }
        }

        #[test]
        fn each_layout_agrees_with_the_decoder() {
            $(super::tests::try_request::<messages::$request>();)*
        }
    };
}

/// From version 13 on, a fetch has topics' ids and not their names (KIP-516).
fn newest_fetch(request: &messages::FetchRequest) -> i16 {
    let lacks_ids = request.topics.iter().any(|topic| topic.topic_id.is_nil());
    if lacks_ids { 12 } else { messages::FetchRequest::LAYOUT.versions.max }
}

requests! {
    ApiVersionsRequest { client_software_name: string (3..), client_software_version: string (3..) }
    MetadataRequest {
        topics: [{ topic_id: uuid (10..), name: string }],
        allow_auto_topic_creation: bool (4..),
        include_cluster_authorized_operations: bool (8..=10),
        include_topic_authorized_operations: bool (8..),
    }
    DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 (1..),
        include_fenced_brokers: bool (2..),
    }

    // Records

    ProduceRequest {
        transactional_id: string, acks: i16, timeout_ms: i32,
        topic_data: [{
            name: string (0..=12), topic_id: uuid (13..),
            partition_data: [{ index: i32, records: bytes }],
        }],
    }
    InitProducerIdRequest {
        transactional_id: string, transaction_timeout_ms: i32,
        producer_id: i64 (3..), producer_epoch: i16 (3..),
    }
    FetchRequest {
        replica_id: i32 (0..=14), max_wait_ms: i32, min_bytes: i32, max_bytes: i32,
        isolation_level: i8, session_id: i32 (7..), session_epoch: i32 (7..),
        topics: [{
            topic: string (0..=12), topic_id: uuid (13..),
            partitions: [{
                partition: i32, current_leader_epoch: i32 (9..), fetch_offset: i64,
                last_fetched_epoch: i32 (12..), log_start_offset: i64 (5..),
                partition_max_bytes: i32,
                replica_directory_id: uuid (17..) = 0,
                high_watermark: i64 (18..) = 1,
            }],
        }],
        forgotten_topics_data: [{
            topic: string (0..=12), topic_id: uuid (13..), partitions: [i32],
        }] (7..),
        rack_id: string (11..),
        cluster_id: string = 0,
        replica_state: { replica_id: i32, replica_epoch: i64 } (15..) = 1,
    } => newest_fetch
    ListOffsetsRequest {
        replica_id: i32, isolation_level: i8 (2..),
        topics: [{
            name: string,
            partitions: [{ partition_index: i32, current_leader_epoch: i32 (4..), timestamp: i64 }],
        }],
        timeout_ms: i32 (10..),
    }
    OffsetForLeaderEpochRequest {
        replica_id: i32 (3..),
        topics: [{
            topic: string,
            partitions: [{ partition: i32, current_leader_epoch: i32, leader_epoch: i32 }],
        }],
    }

    // Groups

    FindCoordinatorRequest {
        key: string (0..=3), key_type: i8 (1..), coordinator_keys: [string] (4..),
    }
    JoinGroupRequest {
        group_id: string, session_timeout_ms: i32, rebalance_timeout_ms: i32 (1..),
        member_id: string, group_instance_id: string (5..), protocol_type: string,
        protocols: [{ name: string, metadata: bytes }],
        reason: string (8..),
    }
    SyncGroupRequest {
        group_id: string, generation_id: i32, member_id: string, group_instance_id: string (3..),
        protocol_type: string (5..), protocol_name: string (5..),
        assignments: [{ member_id: string, assignment: bytes }],
    }
    HeartbeatRequest {
        group_id: string, generation_id: i32, member_id: string, group_instance_id: string (3..),
    }
    LeaveGroupRequest {
        group_id: string, member_id: string (0..=2),
        members: [{ member_id: string, group_instance_id: string, reason: string (5..) }] (3..),
    }
    OffsetCommitRequest {
        group_id: string, generation_id_or_member_epoch: i32, member_id: string,
        group_instance_id: string (7..), retention_time_ms: i64 (0..=4),
        topics: [{
            name: string,
            partitions: [{
                partition_index: i32, committed_offset: i64, committed_leader_epoch: i32 (6..),
                committed_metadata: string,
            }],
        }],
    }
    OffsetFetchRequest {
        group_id: string (0..=7),
        topics: [{ name: string, partition_indexes: [i32] }] (0..=7),
        groups: [{
            group_id: string, member_id: string (9..), member_epoch: i32 (9..),
            topics: [{ name: string, partition_indexes: [i32] }],
        }] (8..),
        require_stable: bool (7..),
    }
    OffsetDeleteRequest {
        group_id: string, topics: [{ name: string, partitions: [{ partition_index: i32 }] }],
    }
    ListGroupsRequest { states_filter: [string] (4..), types_filter: [string] (5..) }
    DescribeGroupsRequest { groups: [string], include_authorized_operations: bool (3..) }
    DeleteGroupsRequest { groups_names: [string] }

    // Transactions

    AddPartitionsToTxnRequest {
        transactions: [{
            transactional_id: string, producer_id: i64, producer_epoch: i16, verify_only: bool,
            topics: [{ name: string, partitions: [i32] }],
        }] (4..),
        v3_and_below_transactional_id: string (0..=3), v3_and_below_producer_id: i64 (0..=3),
        v3_and_below_producer_epoch: i16 (0..=3),
        v3_and_below_topics: [{ name: string, partitions: [i32] }] (0..=3),
    }
    AddOffsetsToTxnRequest {
        transactional_id: string, producer_id: i64, producer_epoch: i16, group_id: string,
    }
    TxnOffsetCommitRequest {
        transactional_id: string, group_id: string, producer_id: i64, producer_epoch: i16,
        generation_id: i32 (3..), member_id: string (3..), group_instance_id: string (3..),
        topics: [{
            name: string,
            partitions: [{
                partition_index: i32, committed_offset: i64, committed_leader_epoch: i32 (2..),
                committed_metadata: string,
            }],
        }],
    }
    EndTxnRequest {
        transactional_id: string, producer_id: i64, producer_epoch: i16, committed: bool,
    }
    WriteTxnMarkersRequest {
        markers: [{
            producer_id: i64, producer_epoch: i16, transaction_result: bool,
            topics: [{ name: string, partition_indexes: [i32] }], coordinator_epoch: i32,
        }],
    }
    DescribeProducersRequest { topics: [{ name: string, partition_indexes: [i32] }] }
    DescribeTransactionsRequest { transactional_ids: [string] }
    ListTransactionsRequest {
        state_filters: [string], producer_id_filters: [i64], duration_filter: i64 (1..),
        transactional_id_pattern: string (2..),
    }

    // Topics and settings

    CreateTopicsRequest {
        topics: [{
            name: string, num_partitions: i32, replication_factor: i16,
            assignments: [{ partition_index: i32, broker_ids: [i32] }],
            configs: [{ name: string, value: string }],
        }],
        timeout_ms: i32, validate_only: bool,
    }
    CreatePartitionsRequest {
        topics: [{ name: string, count: i32, assignments: [{ broker_ids: [i32] }] }],
        timeout_ms: i32, validate_only: bool,
    }
    DeleteTopicsRequest {
        topics: [{ name: string, topic_id: uuid }] (6..), topic_names: [string] (0..=5),
        timeout_ms: i32,
    }
    DeleteRecordsRequest {
        topics: [{ name: string, partitions: [{ partition_index: i32, offset: i64 }] }],
        timeout_ms: i32,
    }
    DescribeConfigsRequest {
        resources: [{ resource_type: i8, resource_name: string, configuration_keys: [string] }],
        include_synonyms: bool, include_documentation: bool (3..),
    }
    AlterConfigsRequest {
        resources: [{
            resource_type: i8, resource_name: string, configs: [{ name: string, value: string }],
        }],
        validate_only: bool,
    }
    IncrementalAlterConfigsRequest {
        resources: [{
            resource_type: i8, resource_name: string,
            configs: [{ name: string, config_operation: i8, value: string }],
        }],
        validate_only: bool,
    }
    DescribeClientQuotasRequest {
        components: [{ entity_type: string, match_type: i8, entity_name: string }], strict: bool,
    }
    DescribeLogDirsRequest { topics: [{ topic: string, partitions: [i32] }] }

    // The cluster

    ElectLeadersRequest {
        election_type: i8 (1..), topic_partitions: [{ topic: string, partitions: [i32] }],
        timeout_ms: i32,
    }
    AlterPartitionReassignmentsRequest {
        timeout_ms: i32, allow_replication_factor_change: bool (1..),
        topics: [{ name: string, partitions: [{ partition_index: i32, replicas: [i32] }] }],
    }
    ListPartitionReassignmentsRequest {
        timeout_ms: i32, topics: [{ name: string, partition_indexes: [i32] }],
    }
    DescribeQuorumRequest {
        topics: [{ topic_name: string, partitions: [{ partition_index: i32 }] }],
    }
    UnregisterBrokerRequest { broker_id: i32 }

    // Security

    SaslHandshakeRequest { mechanism: string }
    SaslAuthenticateRequest { auth_bytes: bytes }
    DescribeAclsRequest {
        resource_type: i8, resource_name: string, pattern_type: i8, principal: string,
        host: string, operation: i8, permission_type: i8,
    }
    CreateAclsRequest {
        creations: [{
            resource_type: i8, resource_name: string, pattern_type: i8, principal: string,
            host: string, operation: i8, permission_type: i8,
        }],
    }
    DeleteAclsRequest {
        filters: [{
            resource_type: i8, resource_name: string, pattern_type: i8, principal: string,
            host: string, operation: i8, permission_type: i8,
        }],
    }
    DescribeUserScramCredentialsRequest { users: [{ name: string }] }
    AlterUserScramCredentialsRequest {
        deletions: [{ name: string, mechanism: i8 }],
        upsertions: [{
            name: string, mechanism: i8, iterations: i32, salt: bytes, salted_password: bytes,
        }],
    }

    // Between nodes

    PeerRequest { service: i8, head: bytes, records: [bytes] }
}
