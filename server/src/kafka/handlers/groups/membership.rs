//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{claim, code, name};
use crate::cluster::metadata::Action;
use crate::coordinator::groups::{
    GroupError, JoinRequest, JoinResponse, MemberIdentity, MemberMetadata, SyncRequest,
};
use crate::kafka::dispatch::Deferred;
use crate::kafka::handlers::fields::text;
use crate::services::{Request, Services};

const REBALANCE_TIMEOUT_VERSION: i16 = 1;
const MEMBER_ID_REQUIRED_VERSION: i16 = 4;
const NULL_PROTOCOL_VERSION: i16 = 7;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;
const BATCHED_LEAVE_VERSION: i16 = 3;

pub(in crate::kafka) async fn join<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: JoinGroupRequest,
) -> Deferred<impl Future<Output = JoinGroupResponse> + use<'c>> {
    let duration = |ms: i32| Duration::from_millis(ms.try_into().unwrap_or(0));
    let has_own_timeout =
        request.version >= REBALANCE_TIMEOUT_VERSION && body.rebalance_timeout_ms >= 0;
    let rebalance_ms =
        if has_own_timeout { body.rebalance_timeout_ms } else { body.session_timeout_ms };
    let protocols = body.protocols.iter();
    let profile = MemberMetadata {
        instance: body.group_instance_id.as_ref().map(name),
        client_id: name(&request.client_id),
        host: format!("/{}", request.client_address().ip()).into(),
        session_timeout: duration(body.session_timeout_ms),
        rebalance_timeout: duration(rebalance_ms),
        protocols: protocols.map(|it| (name(&it.name), it.metadata.to_vec().into())).collect(),
    };
    let member = name(&body.member_id);
    let joined =
        services.groups.group(request, Action::Read, &body.group_id).await.join(JoinRequest {
            member: member.clone(),
            protocol_type: name(&body.protocol_type),
            profile,
            nonce: services.groups.member_nonce(),
            supports_member_id_required: request.version >= MEMBER_ID_REQUIRED_VERSION,
            can_skip_assignment: request.version >= SKIP_ASSIGNMENT_VERSION,
        });

    let version = request.version;
    Deferred::Response(async move {
        let joined = joined.await;
        let response = JoinGroupResponse::default()
            .with_error_code(code(&joined))
            .with_protocol_name((version < NULL_PROTOCOL_VERSION).then(Default::default));
        match joined {
            Ok(joined) => joined_response(joined),
            Err(GroupError::MemberIdRequired(id)) => response.with_member_id(text(id)),
            Err(_) => response.with_member_id(text(member)),
        }
    })
}

fn joined_response(joined: JoinResponse) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(member.id))
            .with_group_instance_id(member.instance.map(text))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(joined.protocol_type)))
        .with_protocol_name(Some(text(joined.protocol)))
        .with_leader(text(joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(text(joined.member))
        .with_members(members.collect())
}

pub(in crate::kafka) async fn sync<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: SyncGroupRequest,
) -> Deferred<impl Future<Output = SyncGroupResponse> + use<'c>> {
    let assignments = body.assignments.iter();
    let assignments = assignments.map(|it| (name(&it.member_id), it.assignment.to_vec().into()));
    let assigned =
        services.groups.group(request, Action::Read, &body.group_id).await.sync(SyncRequest {
            claim: claim(&body.member_id, body.group_instance_id.as_ref(), body.generation_id),
            protocol_type: body.protocol_type.as_ref().map(name),
            protocol: body.protocol_name.as_ref().map(name),
            assignments: assignments.collect(),
        });
    Deferred::Response(async move {
        // Clients do not expect `COORDINATOR_LOAD_IN_PROGRESS` from SyncGroup. They rejoin, and
        // get it from JoinGroup.
        let assigned = assigned.await.map_err(|error| match error {
            GroupError::Loading => GroupError::Rebalancing,
            error => error,
        });
        let response = SyncGroupResponse::default().with_error_code(code(&assigned));
        match assigned {
            Ok(assigned) => response
                .with_protocol_type(Some(text(assigned.protocol_type)))
                .with_protocol_name(Some(text(assigned.protocol)))
                .with_assignment(assigned.assignment),
            Err(_) => response,
        }
    })
}

pub(in crate::kafka) async fn heartbeat<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: HeartbeatRequest,
) -> Deferred<impl Future<Output = HeartbeatResponse> + use<'c>> {
    let claim = claim(&body.member_id, body.group_instance_id.as_ref(), body.generation_id);
    let heard = services.groups.group(request, Action::Read, &body.group_id).await.heartbeat(claim);
    Deferred::Response(async move {
        // Some clients treat `COORDINATOR_LOAD_IN_PROGRESS` in a heartbeat as fatal. Success is
        // safe, because every session timer restarts after the load.
        let heard = match heard.await {
            Err(GroupError::Loading) => Ok(()),
            heard => heard,
        };
        HeartbeatResponse::default().with_error_code(code(&heard))
    })
}

pub(in crate::kafka) async fn leave<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: LeaveGroupRequest,
) -> Deferred<impl Future<Output = LeaveGroupResponse> + use<'c>> {
    let is_batched = request.version >= BATCHED_LEAVE_VERSION;
    let batch = body.members.iter();
    let members: Vec<MemberIdentity> = if is_batched {
        batch.map(|it| claim(&it.member_id, it.group_instance_id.as_ref(), -1)).collect()
    } else {
        vec![claim(&body.member_id, None, -1)]
    };
    let left = services.groups.group(request, Action::Read, &body.group_id).await.leave(members);
    Deferred::Response(async move {
        let left = left.await;
        let response = LeaveGroupResponse::default().with_error_code(code(&left));
        let mut codes = left.iter().flatten().map(code);
        if !is_batched {
            let error_code = codes.next().unwrap_or(response.error_code);
            return response.with_error_code(error_code);
        }
        let members = body.members.into_iter().zip(codes).map(|(member, code)| {
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(code)
        });
        response.with_members(members.collect())
    })
}
