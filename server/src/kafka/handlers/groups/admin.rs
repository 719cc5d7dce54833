//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::BTreeSet;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::code;
use crate::api_error::Resource;
use crate::cluster::metadata::Action;
use crate::coordinator::groups::{GroupDescription, GroupError, Outcome, State};
use crate::kafka::dispatch::Deferred;
use crate::kafka::handlers::fields::{authorized_operations, text};
use crate::services::{Request, Services};

const GROUP_TYPE: &str = "classic";
const NOT_FOUND_VERSION: i16 = 6;

fn state_name(state: State) -> &'static str {
    match state {
        State::Empty => "Empty",
        State::PreparingRebalance => "PreparingRebalance",
        State::CompletingRebalance => "CompletingRebalance",
        State::Stable => "Stable",
    }
}

pub(in crate::kafka) async fn list(
    services: &Services,
    request: &Request<'_>,
    body: ListGroupsRequest,
) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], word: &str| {
        filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(word))
    };
    let mut states =
        vec![State::Empty, State::PreparingRebalance, State::CompletingRebalance, State::Stable];
    states.retain(|&state| {
        passes(&body.states_filter, state_name(state)) && passes(&body.types_filter, GROUP_TYPE)
    });
    let (groups, outcome) = services.groups.list(request).await;
    let groups = groups.into_iter().filter(|it| states.contains(&it.state)).map(|it| {
        ListedGroup::default()
            .with_group_id(text(it.group).into())
            .with_protocol_type(text(it.protocol_type))
            .with_group_state(state_name(it.state).into())
            .with_group_type(GROUP_TYPE.into())
    });
    let response = ListGroupsResponse::default().with_error_code(code(&outcome));
    response.with_groups(groups.collect())
}

pub(in crate::kafka) async fn describe<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: DescribeGroupsRequest,
) -> Deferred<impl Future<Output = DescribeGroupsResponse> + use<'c>> {
    let mut answers = Vec::new();
    for group in distinct(body.groups) {
        answers.push((
            services.groups.group(request, Action::Describe, &group).await.describe(),
            group,
        ));
    }

    let request = request.clone();
    Deferred::Response(async move {
        let mut groups = Vec::new();
        for (answer, id) in answers {
            let mut group = described(answer.await, request.version).with_group_id(id);
            if body.include_authorized_operations {
                group.authorized_operations =
                    authorized_operations(services, &request, Resource::Group, &group.group_id);
            }
            groups.push(group);
        }
        DescribeGroupsResponse::default().with_groups(groups)
    })
}

fn described(outcome: Outcome<GroupDescription>, version: i16) -> DescribedGroup {
    let response = DescribedGroup::default().with_error_code(code(&outcome));
    let group = match outcome {
        Ok(group) => group,
        Err(GroupError::UnknownGroup) if version < NOT_FOUND_VERSION => {
            return response.with_error_code(0).with_group_state("Dead".into());
        }
        Err(error) => {
            let message = (version >= NOT_FOUND_VERSION).then(|| text(error));
            return response.with_error_message(message).with_group_state("Dead".into());
        }
    };
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(member.id))
            .with_group_instance_id(member.instance.map(text))
            .with_client_id(text(member.client_id))
            .with_client_host(text(member.host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    response
        .with_group_state(state_name(group.state).into())
        .with_protocol_type(text(group.protocol_type))
        .with_protocol_data(text(group.protocol))
        .with_members(members.collect())
}

pub(in crate::kafka) async fn delete<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: DeleteGroupsRequest,
) -> Deferred<impl Future<Output = DeleteGroupsResponse> + use<'c>> {
    let ids = Vec::from_iter(distinct(body.groups_names));
    let groups = services
        .groups
        .groups_to_delete(request, &Vec::from_iter(ids.iter().map(|id| id.as_str())))
        .await;
    let answers = Vec::from_iter(groups.into_iter().map(|group| group.delete()).zip(ids));
    Deferred::Response(async move {
        let mut results = Vec::new();
        for (answer, group) in answers {
            let result = DeletableGroupResult::default().with_group_id(group);
            results.push(result.with_error_code(code(&answer.await)));
        }
        DeleteGroupsResponse::default().with_results(results)
    })
}

/// Each group once, so that repeats cannot multiply the answer.
fn distinct(groups: Vec<GroupId>) -> impl Iterator<Item = GroupId> {
    let mut seen = BTreeSet::new();
    groups.into_iter().filter(move |group| seen.insert(group.clone()))
}
