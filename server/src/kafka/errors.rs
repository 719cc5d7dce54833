//! Counts the error codes that responses carry, by request and code, as Kafka does.
//!
//! A response can be sent only if the table here says where its codes are.

use std::collections::BTreeMap;

use heck::ToShoutySnakeCase;
use kafka_protocol::{ResponseError, messages};

use crate::metrics::Page;
use crate::replica::manager::Report;
use crate::services::Session;

/// The codes of one response, other than that of success.
pub(super) struct Errors {
    response: &'static str,
    codes: Vec<i16>,
}

impl Errors {
    pub(super) fn count(&self, session: &Session) {
        for &code in &self.codes {
            *session.tally().errors.entry((self.response, code)).or_default() += 1;
        }
    }
}

pub(super) trait Coded {
    fn errors(&self) -> Errors;
}

/// Each bracket is a path through nested lists, to items with an `error_code`.
macro_rules! coded {
    ($($response:ident $([$($list:ident).*])+,)+) => {$(
        impl Coded for messages::$response {
            fn errors(&self) -> Errors {
                let mut codes = Vec::new();
                $(
                    let items = std::iter::once(self)$(.flat_map(|item| &item.$list))*;
                    codes.extend(items.map(|item| item.error_code).filter(|&code| code != 0));
                )+
                Errors { response: stringify!($response), codes }
            }
        }
    )+};
}

coded! {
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

/// Its codes have another name.
impl Coded for messages::AddPartitionsToTxnResponse {
    fn errors(&self) -> Errors {
        let partitions =
            self.results_by_topic_v3_and_below.iter().flat_map(|it| &it.results_by_partition);
        let codes = partitions.map(|it| it.partition_error_code).filter(|&code| code != 0);
        Errors { response: "AddPartitionsToTxnResponse", codes: codes.collect() }
    }
}

pub(crate) fn describe_errors(page: &mut Page, reports: &[Report]) {
    let mut counts = BTreeMap::<_, u64>::new();
    for (&key, count) in reports.iter().flat_map(|core| &core.tally.errors) {
        *counts.entry(key).or_default() += count;
    }
    let help = "Error codes in the answers to Kafka requests.";
    let mut family = page.counter("flushline_request_errors_total", help);
    for ((response, code), count) in counts {
        if let Some(error) = ResponseError::try_from_code(code) {
            let error = format!("{error:?}").to_shouty_snake_case();
            let request = response.trim_end_matches("Response");
            family.add(&[("request", &request), ("error", &error)], count);
        }
    }
}
