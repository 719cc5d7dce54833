//! The one table of APIs. It decides what ApiVersions advertises, which frames are accepted, and
//! which handler runs in which step.

use std::ops::RangeInclusive;

use flushline_wire::WireError;
use flushline_wire::request::Preamble;
use futures::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::close_reason::CloseReason;
use super::dispatch::{self, Incoming, Pending};
use super::handlers::{
    acls, cluster, configs, coordinator, fetch, groups, logs, metadata, offsets, peer, produce,
    quotas, sasl, topics, transactions, users,
};
use crate::cluster::metadata::Registration;
use crate::services::{Request, Services};

/// The name under which [`Registration::LEVEL`] is shown as a feature of KIP-584.
const FEATURE: &str = "flushline.version";

/// A request's first step.
type Start = for<'c> fn(Incoming<'c>) -> LocalBoxFuture<'c, Result<Pending<'c>, CloseReason>>;

pub(super) struct Api {
    key: i16,
    pub(super) audience: Audience,
    pub(super) name: &'static str,
    versions: RangeInclusive<i16>,
    pub(super) start: Start,
}

/// Who may call an API.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Anyone,
    Clients,
    Peers,
}

/// The API in which nodes call each other. It is not advertised.
const PEER: Api = Api {
    key: flushline_wire::peer::KEY,
    audience: Audience::Peers,
    name: "Peer",
    versions: 0..=0,
    start: |incoming| Box::pin(dispatch::two_steps(incoming, peer::call)),
};

/// The login answers ApiVersions too, without the table.
pub(super) const API_VERSIONS_SERVED: RangeInclusive<i16> = 0..=4;

/// Stands for every other version of ApiVersions.
const UNKNOWN_API_VERSIONS: Api = Api {
    key: ApiKey::ApiVersions as i16,
    audience: Audience::Anyone,
    name: "ApiVersions",
    versions: i16::MIN..=i16::MAX,
    start: |incoming| {
        let response = unsupported_versions(incoming.services);
        Box::pin(std::future::ready(dispatch::undecoded(incoming, response)))
    },
};

macro_rules! apis {
    ($($key:ident $versions:expr => $step:ident($handler:path),)+) => {
        &[$(Api {
            key: ApiKey::$key as i16,
            audience: if matches!(ApiKey::$key, ApiKey::ApiVersions) { Audience::Anyone } else { Audience::Clients },
            name: stringify!($key),
            versions: $versions,
            start: |incoming| Box::pin(dispatch::$step(incoming, $handler)),
        },)+]
    };
}

/// See [`dispatch`] for `on_arrival`, `in_turn` and `two_steps`.
const APIS: &[Api] = apis! {
    Produce 3..=9 => two_steps(produce::produce),
    Fetch 4..=18 => in_turn(fetch::fetch),
    ListOffsets 1..=10 => in_turn(offsets::list),
    Metadata 0..=12 => two_steps(metadata::metadata),
    FindCoordinator 0..=4 => in_turn(coordinator::find),
    OffsetCommit 2..=9 => two_steps(groups::offsets::commit),
    OffsetFetch 1..=9 => two_steps(groups::offsets::fetch),
    JoinGroup 0..=9 => two_steps(groups::membership::join),
    Heartbeat 0..=4 => two_steps(groups::membership::heartbeat),
    LeaveGroup 0..=5 => two_steps(groups::membership::leave),
    SyncGroup 0..=5 => two_steps(groups::membership::sync),
    DescribeGroups 0..=6 => two_steps(groups::admin::describe),
    ListGroups 0..=5 => in_turn(groups::admin::list),
    DeleteGroups 0..=2 => two_steps(groups::admin::delete),
    OffsetDelete 0..=0 => two_steps(groups::offsets::delete),
    ApiVersions API_VERSIONS_SERVED => on_arrival(api_versions),
    SaslHandshake 0..=1 => on_arrival(sasl::handshake),
    SaslAuthenticate 0..=2 => on_arrival(sasl::authenticate),
    DescribeAcls 1..=3 => in_turn(acls::describe),
    CreateAcls 1..=3 => on_arrival(acls::create),
    DeleteAcls 1..=3 => on_arrival(acls::delete),
    DescribeUserScramCredentials 0..=0 => in_turn(users::describe),
    AlterUserScramCredentials 0..=0 => on_arrival(users::alter),
    CreateTopics 2..=7 => two_steps(topics::create),
    DeleteTopics 1..=6 => on_arrival(topics::delete),
    CreatePartitions 0..=3 => on_arrival(topics::create_partitions),
    DeleteRecords 0..=2 => in_turn(logs::delete_records),
    DescribeLogDirs 1..=4 => in_turn(logs::describe_dirs),
    DescribeConfigs 1..=4 => in_turn(configs::describe),
    AlterConfigs 0..=2 => on_arrival(configs::alter),
    IncrementalAlterConfigs 0..=1 => on_arrival(configs::alter_incrementally),
    DescribeClientQuotas 0..=1 => in_turn(quotas::describe),
    DescribeCluster 0..=2 => on_arrival(metadata::describe_cluster),
    ElectLeaders 0..=2 => in_turn(cluster::elections::elect_leaders),
    AlterPartitionReassignments 0..=1 => in_turn(cluster::reassignments::alter),
    ListPartitionReassignments 0..=0 => in_turn(cluster::reassignments::list),
    DescribeQuorum 0..=2 => in_turn(cluster::nodes::describe_quorum),
    UnregisterBroker 0..=0 => in_turn(cluster::nodes::unregister),
    InitProducerId 0..=4 => in_turn(transactions::producer::init),
    AddPartitionsToTxn 0..=3 => in_turn(transactions::producer::add_partitions),
    AddOffsetsToTxn 0..=3 => in_turn(transactions::producer::add_offsets),
    TxnOffsetCommit 0..=3 => in_turn(groups::offsets::commit_in_transaction),
    EndTxn 0..=3 => in_turn(transactions::producer::end),
    WriteTxnMarkers 1..=1 => on_arrival(transactions::markers::write),
    DescribeProducers 0..=0 => in_turn(transactions::admin::describe_producers),
    DescribeTransactions 0..=0 => in_turn(transactions::admin::describe),
    ListTransactions 0..=1 => in_turn(transactions::admin::list),
    OffsetForLeaderEpoch 2..=4 => in_turn(offsets::for_leader_epoch),
};

impl Api {
    /// The API that serves a request with this preamble.
    pub(super) fn of(
        Preamble { api_key, version, .. }: Preamble,
    ) -> Result<&'static Self, WireError> {
        let api = APIS.iter().chain([&PEER]).find(|api| api.key == api_key);
        let api = api.ok_or(WireError::UnsupportedApi(api_key))?;
        if api.versions.contains(&version) {
            Ok(api)
        } else if api.key == UNKNOWN_API_VERSIONS.key {
            Ok(&UNKNOWN_API_VERSIONS)
        } else {
            Err(WireError::UnsupportedVersion { message: api.name, version })
        }
    }

    pub(super) fn carries_records(&self) -> bool {
        self.key == ApiKey::Produce as i16
    }

    fn advertised(&self) -> ApiVersion {
        // As Kafka 4 does: unless it sees Produce 0, librdkafka silently stops compressing.
        let min = if self.carries_records() { 0 } else { *self.versions.start() };
        ApiVersion::default()
            .with_api_key(self.key)
            .with_min_version(min)
            .with_max_version(*self.versions.end())
    }
}

async fn api_versions(
    services: &Services,
    _: &Request<'_>,
    _: ApiVersionsRequest,
) -> ApiVersionsResponse {
    supported_versions(services)
}

pub(super) fn supported_versions(services: &Services) -> ApiVersionsResponse {
    let response =
        ApiVersionsResponse::default().with_api_keys(APIS.iter().map(Api::advertised).collect());
    with_features(response, services.metadata.current().level())
}

/// For a client that is too new. Sent in version 0, it tells the client which version to use
/// (KIP-511).
pub(super) fn unsupported_versions(services: &Services) -> ApiVersionsResponse {
    supported_versions(services).with_error_code(ResponseError::UnsupportedVersion.code())
}

/// `level` is the feature level that every broker supports, or 0 before this node has joined its
/// cluster.
fn with_features(response: ApiVersionsResponse, level: u32) -> ApiVersionsResponse {
    let supported = SupportedFeatureKey::default()
        .with_name(FEATURE.into())
        .with_min_version(1)
        .with_max_version(Registration::LEVEL as i16);
    let response = response.with_supported_features(vec![supported]);
    if level == 0 {
        return response;
    }
    let finalized = FinalizedFeatureKey::default()
        .with_name(FEATURE.into())
        .with_min_version_level(level as i16)
        .with_max_version_level(level as i16);
    // The epoch must rise with each change of a feature. The level only rises, so it can serve.
    response.with_finalized_features(vec![finalized]).with_finalized_features_epoch(level.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manual_gives_the_versions_that_are_served() {
        let manual = include_str!("../../../docs/kafka-compatibility.md");
        for Api { name, versions, .. } in APIS {
            let row = format!("| {name} | {}-{} |", versions.start(), versions.end());
            assert!(manual.contains(&row), "the manual lacks the row {row}");
        }
    }
}
