//! The one table of APIs. It drives what is advertised, what a frame may be, and dispatch.

use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
use flushline_wire::WireError;
use flushline_wire::request::{self, Preamble};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{
    Call, CloseReason, Pending, acls, cluster, configs, coordinator, fetch, groups, login, logs,
    metadata, offsets, peer, produce, quotas, topics, transactions, users,
};
use crate::cluster::metadata::Registration;
use crate::services::Session;

/// The name under which [`Registration::LEVEL`] is shown as a feature of KIP-584.
const FEATURE: &str = "flushline.version";

type Start = fn(Rc<Session>, Bytes) -> LocalBoxFuture<'static, Result<Pending, CloseReason>>;

pub(super) struct Api {
    key: i16,
    pub(super) audience: Audience,
    name: &'static str,
    versions: RangeInclusive<i16>,
    pub(super) start: Start,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Anyone,
    Clients,
    Peers,
}

/// It is not advertised.
const PEER: Api = Api {
    key: flushline_wire::peer::KEY,
    audience: Audience::Peers,
    name: "Peer",
    versions: 0..=0,
    start: |session, frame| peer::start(session, frame).boxed_local(),
};

macro_rules! apis {
    ($($key:ident $versions:expr => $start:path,)+) => {
        &[$(Api {
            key: ApiKey::$key as i16,
            audience: if matches!(ApiKey::$key, ApiKey::ApiVersions) { Audience::Anyone } else { Audience::Clients },
            name: stringify!($key),
            versions: $versions,
            start: |session, frame| $start(session, frame).boxed_local(),
        },)+]
    };
}

const APIS: &[Api] = apis! {
    Produce 3..=9 => produce::start,
    Fetch 4..=12 => fetch::start,
    ListOffsets 1..=10 => offsets::list,
    Metadata 0..=12 => metadata::start,
    FindCoordinator 0..=4 => coordinator::find,
    OffsetCommit 2..=9 => groups::offsets::commit,
    OffsetFetch 1..=9 => groups::offsets::fetch,
    JoinGroup 0..=9 => groups::membership::join,
    Heartbeat 0..=4 => groups::membership::heartbeat,
    LeaveGroup 0..=5 => groups::membership::leave,
    SyncGroup 0..=5 => groups::membership::sync,
    DescribeGroups 0..=6 => groups::admin::describe,
    ListGroups 0..=5 => groups::admin::list,
    DeleteGroups 0..=2 => groups::admin::delete,
    OffsetDelete 0..=0 => groups::offsets::delete,
    ApiVersions 0..=4 => versions,
    SaslHandshake 0..=1 => login::late_handshake,
    SaslAuthenticate 0..=2 => login::late_token,
    DescribeAcls 1..=3 => acls::describe,
    CreateAcls 1..=3 => acls::create,
    DeleteAcls 1..=3 => acls::delete,
    DescribeUserScramCredentials 0..=0 => users::describe,
    AlterUserScramCredentials 0..=0 => users::alter,
    CreateTopics 2..=7 => topics::create,
    DeleteTopics 1..=6 => topics::delete,
    CreatePartitions 0..=3 => topics::grow,
    DeleteRecords 0..=2 => logs::delete_records,
    DescribeLogDirs 1..=4 => logs::describe_dirs,
    DescribeConfigs 1..=4 => configs::describe,
    AlterConfigs 0..=2 => configs::alter,
    IncrementalAlterConfigs 0..=1 => configs::edit,
    DescribeClientQuotas 0..=1 => quotas::describe,
    DescribeCluster 0..=2 => metadata::describe_cluster,
    ElectLeaders 0..=2 => cluster::elections::start,
    AlterPartitionReassignments 0..=1 => cluster::reassignments::alter,
    ListPartitionReassignments 0..=0 => cluster::reassignments::list,
    DescribeQuorum 0..=2 => cluster::nodes::describe_quorum,
    UnregisterBroker 0..=0 => cluster::nodes::unregister,
    InitProducerId 0..=4 => transactions::producer::init,
    AddPartitionsToTxn 0..=3 => transactions::producer::add_partitions,
    AddOffsetsToTxn 0..=3 => transactions::producer::add_offsets,
    TxnOffsetCommit 0..=3 => groups::offsets::commit_in_transaction,
    EndTxn 0..=3 => transactions::producer::end,
    WriteTxnMarkers 1..=1 => transactions::markers::write,
    DescribeProducers 0..=0 => transactions::admin::describe_producers,
    DescribeTransactions 0..=0 => transactions::admin::describe,
    ListTransactions 0..=1 => transactions::admin::list,
    OffsetForLeaderEpoch 2..=4 => offsets::for_leader_epoch,
};

impl Api {
    /// The API that serves a request with this start.
    pub(super) fn of(
        Preamble { api_key, version, .. }: Preamble,
    ) -> Result<&'static Self, WireError> {
        let api = APIS.iter().chain([&PEER]).find(|api| api.key == api_key);
        let api = api.ok_or(WireError::UnsupportedApi(api_key))?;
        if api.versions.contains(&version) || api.key == ApiKey::ApiVersions as i16 {
            Ok(api)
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

async fn versions(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, response) = versions_for(&session, frame)?;
    Ok(call.later(async move { call.reply(&response) }))
}

/// A client that is too new learns our ranges from an answer in version 0.
pub(super) fn versions_for(
    session: &Session,
    frame: Bytes,
) -> Result<(Call, ApiVersionsResponse), CloseReason> {
    let preamble = request::peek(&frame)?;
    let (call, error_code) = if Api::of(preamble)?.versions.contains(&preamble.version) {
        (Call::decode::<ApiVersionsRequest>(frame)?.0, 0)
    } else {
        let call = Call { correlation_id: preamble.correlation_id, version: 0, frame_bytes: 0 };
        (call, ResponseError::UnsupportedVersion.code())
    };
    let response = ApiVersionsResponse::default()
        .with_error_code(error_code)
        .with_api_keys(APIS.iter().map(Api::advertised).collect());
    Ok((call, with_features(response, session.metadata().level())))
}

/// `level` is the one that every broker has, or 0 before this node has joined its cluster.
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
    // An epoch has to rise with each change of the features, and the only feature does so itself.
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
