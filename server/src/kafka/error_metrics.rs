//! Finds the error codes in each type of response, and reports their counts by API as Kafka does.
//!
//! A response type can be sent only if the table here says where its codes are.

use std::collections::BTreeMap;

use heck::ToShoutySnakeCase;
use kafka_protocol::{ResponseError, messages};

use crate::metrics::Page;
use crate::replica::CoreReport;

pub(super) trait ErrorCodes {
    /// The codes in the response, other than that of success.
    fn nonzero_codes(&self) -> Vec<i16>;
}

/// Each bracket is a path through nested lists, to items with an `error_code`.
macro_rules! error_codes {
    ($($response:ident $([$($list:ident).*])+,)+) => {$(
        impl ErrorCodes for messages::$response {
            fn nonzero_codes(&self) -> Vec<i16> {
                let mut codes = Vec::new();
                $(
                    let items = std::iter::once(self)$(.flat_map(|item| &item.$list))*;
                    codes.extend(items.map(|item| item.error_code).filter(|&code| code != 0));
                )+
                codes
            }
        }
    )+};
}

error_codes! {
    ProduceResponse [responses.partition_responses],
    FetchResponse [] [responses.partitions],
    ListOffsetsResponse [topics.partitions],
    MetadataResponse [topics] [topics.partitions],
    FindCoordinatorResponse [] [coordinators],
    OffsetCommitResponse [topics.partitions],
    OffsetFetchResponse [] [topics.partitions] [groups] [groups.topics.partitions],
    JoinGroupResponse [],
    HeartbeatResponse [],
    LeaveGroupResponse [] [members],
    SyncGroupResponse [],
    DescribeGroupsResponse [groups],
    ListGroupsResponse [],
    DeleteGroupsResponse [results],
    OffsetDeleteResponse [] [topics.partitions],
    ApiVersionsResponse [],
    CreateTopicsResponse [topics],
    DeleteTopicsResponse [responses],
    CreatePartitionsResponse [results],
    DeleteRecordsResponse [topics.partitions],
    DescribeLogDirsResponse [] [results],
    DescribeConfigsResponse [results],
    AlterConfigsResponse [responses],
    IncrementalAlterConfigsResponse [responses],
    DescribeClientQuotasResponse [],
    DescribeClusterResponse [],
    ElectLeadersResponse [] [replica_election_results.partition_result],
    AlterPartitionReassignmentsResponse [] [responses.partitions],
    ListPartitionReassignmentsResponse [],
    DescribeQuorumResponse [],
    UnregisterBrokerResponse [],
    SaslHandshakeResponse [],
    SaslAuthenticateResponse [],
    DescribeAclsResponse [],
    CreateAclsResponse [results],
    DeleteAclsResponse [filter_results],
    DescribeUserScramCredentialsResponse [] [results],
    AlterUserScramCredentialsResponse [results],
    InitProducerIdResponse [],
    AddOffsetsToTxnResponse [],
    TxnOffsetCommitResponse [topics.partitions],
    EndTxnResponse [],
    WriteTxnMarkersResponse [markers.topics.partitions],
    DescribeProducersResponse [topics.partitions],
    DescribeTransactionsResponse [transaction_states],
    ListTransactionsResponse [],
    OffsetForLeaderEpochResponse [topics.partitions],
}

/// Its field is not named `error_code`.
impl ErrorCodes for messages::AddPartitionsToTxnResponse {
    fn nonzero_codes(&self) -> Vec<i16> {
        let partitions =
            self.results_by_topic_v3_and_below.iter().flat_map(|it| &it.results_by_partition);
        partitions.map(|it| it.partition_error_code).filter(|&code| code != 0).collect()
    }
}

pub(crate) fn describe_errors(page: &mut Page, reports: &[CoreReport]) {
    let mut counts = BTreeMap::<_, u64>::new();
    for (&key, count) in reports.iter().flat_map(|core| &core.counters.errors) {
        *counts.entry(key).or_default() += count;
    }
    let help = "Error codes in the answers to Kafka requests.";
    let mut family = page.counter("flushline_request_errors_total", help);
    for ((api, code), count) in counts {
        if let Some(error) = ResponseError::try_from_code(code) {
            let error = format!("{error:?}").to_shouty_snake_case();

            family.add(&[("request", &api), ("error", &error)], count);
        }
    }
}
