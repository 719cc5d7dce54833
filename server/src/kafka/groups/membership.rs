//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::request;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{claim, code, name};
use crate::cluster::metadata::Action;
use crate::coordinator::groups::{Claim, GroupError, Join, Joined, Profile, SyncUp};
use crate::kafka::{Call, CloseReason, Pending, text};
use crate::services::Session;

const REBALANCE_TIMEOUT_VERSION: i16 = 1;
const INVITATION_VERSION: i16 = 4;
const NULL_PROTOCOL_VERSION: i16 = 7;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;
const BATCHED_LEAVE_VERSION: i16 = 3;

pub(in crate::kafka) async fn join(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (header, request) = request::decode::<JoinGroupRequest>(frame.clone())?;
    let call = Call::of(&header, frame.len());
    let duration = |ms: i32| Duration::from_millis(ms.try_into().unwrap_or(0));
    let has_own_timeout =
        call.version >= REBALANCE_TIMEOUT_VERSION && request.rebalance_timeout_ms >= 0;
    let rebalance_ms =
        if has_own_timeout { request.rebalance_timeout_ms } else { request.session_timeout_ms };
    let protocols = request.protocols.iter();
    let profile = Profile {
        instance: request.group_instance_id.as_ref().map(name),
        client_id: header.client_id.as_ref().map(name).unwrap_or_default(),
        host: format!("/{}", session.caller().peer.ip()).into(),
        session_timeout: duration(request.session_timeout_ms),
        rebalance_timeout: duration(rebalance_ms),
        protocols: protocols.map(|it| (name(&it.name), it.metadata.to_vec().into())).collect(),
    };
    let member = name(&request.member_id);
    let joined = session.group(Action::Read, &request.group_id).await.join(Join {
        member: member.clone(),
        protocol_type: name(&request.protocol_type),
        profile,
        nonce: session.new_uuid(),
        takes_invitation: call.version >= INVITATION_VERSION,
        can_skip_assignment: call.version >= SKIP_ASSIGNMENT_VERSION,
    });

    Ok(call.later(async move {
        let joined = joined.await;
        let refusal = JoinGroupResponse::default()
            .with_error_code(code(&joined))
            .with_protocol_name((call.version < NULL_PROTOCOL_VERSION).then(Default::default));
        call.reply(&match joined {
            Ok(joined) => welcome(joined),
            Err(GroupError::MemberIdRequired(id)) => refusal.with_member_id(text(id)),
            Err(_) => refusal.with_member_id(text(member)),
        })
    }))
}

fn welcome(joined: Joined) -> JoinGroupResponse {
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

pub(in crate::kafka) async fn sync(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<SyncGroupRequest>(frame)?;
    let assignments = request.assignments.iter();
    let assignments = assignments.map(|it| (name(&it.member_id), it.assignment.to_vec().into()));
    let assigned = session.group(Action::Read, &request.group_id).await.sync(SyncUp {
        claim: claim(&request.member_id, request.group_instance_id.as_ref(), request.generation_id),
        protocol_type: request.protocol_type.as_ref().map(name),
        protocol: request.protocol_name.as_ref().map(name),
        assignments: assignments.collect(),
    });
    Ok(call.later(async move {
        // Clients do not expect to hear of a load here. They join again, and are told there.
        let assigned = assigned.await.map_err(|error| match error {
            GroupError::Loading => GroupError::Rebalancing,
            error => error,
        });
        let response = SyncGroupResponse::default().with_error_code(code(&assigned));
        call.reply(&match assigned {
            Ok(assigned) => response
                .with_protocol_type(Some(text(assigned.protocol_type)))
                .with_protocol_name(Some(text(assigned.protocol)))
                .with_assignment(assigned.assignment),
            Err(_) => response,
        })
    }))
}

pub(in crate::kafka) async fn heartbeat(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<HeartbeatRequest>(frame)?;
    let claim =
        claim(&request.member_id, request.group_instance_id.as_ref(), request.generation_id);
    let heard = session.group(Action::Read, &request.group_id).await.heartbeat(claim);
    Ok(call.later(async move {
        // A load is fatal to some clients' heartbeats, and every session starts afresh after it.
        let heard = match heard.await {
            Err(GroupError::Loading) => Ok(()),
            heard => heard,
        };
        call.reply(&HeartbeatResponse::default().with_error_code(code(&heard)))
    }))
}

pub(in crate::kafka) async fn leave(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<LeaveGroupRequest>(frame)?;
    let is_batched = call.version >= BATCHED_LEAVE_VERSION;
    let batch = request.members.iter();
    let members: Vec<Claim> = match is_batched {
        true => batch.map(|it| claim(&it.member_id, it.group_instance_id.as_ref(), -1)).collect(),
        false => vec![claim(&request.member_id, None, -1)],
    };
    let left = session.group(Action::Read, &request.group_id).await.leave(members);
    Ok(call.later(async move {
        let left = left.await;
        let response = LeaveGroupResponse::default().with_error_code(code(&left));
        let mut codes = left.iter().flatten().map(code);
        if !is_batched {
            let error_code = codes.next().unwrap_or(response.error_code);
            return call.reply(&response.with_error_code(error_code));
        }
        let members = request.members.into_iter().zip(codes).map(|(member, code)| {
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(code)
        });
        call.reply(&response.with_members(members.collect()))
    }))
}
