//! DescribeAcls, CreateAcls and DeleteAcls.

use std::net::IpAddr;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Call, CloseReason, Pending, codes, text};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Acl, Action, Pattern, Permission, Rule};
use crate::services::Session;

const ANY: i8 = 1;
/// Asks for every ACL that applies to a name.
const MATCH: i8 = 2;

/// What the caller may do with a resource, as bits of Kafka's operation codes.
pub(super) fn operations(session: &Session, resource: Resource, name: &str) -> i32 {
    use Action::*;
    let actions: &[Action] = match resource {
        Resource::Cluster if !session.may(Describe, resource, name) => &[],
        Resource::Topic => {
            &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
        }
        Resource::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        Resource::Cluster => {
            &[Create, Alter, Describe, ActAsNode, DescribeConfigs, AlterConfigs, IdempotentWrite]
        }
        Resource::TransactionalId => &[Write, Describe],
    };
    let allowed = actions.iter().filter(|&&action| session.may(action, resource, name));
    allowed.map(|&action| 1 << action as i32).sum()
}

pub(super) async fn describe(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<DescribeAclsRequest>(frame)?;
    let wanted = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    Ok(call.later(async move {
        let found = session.acls(filter(wanted));
        let (code, message) = codes::of_outcome(&found);
        let found = found.unwrap_or_default();
        let alike =
            |a: &Acl, b: &Acl| (a.resource, a.pattern, &a.name) == (b.resource, b.pattern, &b.name);
        let resources = found.chunk_by(alike).map(|acls| {
            let rules = acls.iter().map(|Acl { rule, .. }| {
                AclDescription::default()
                    .with_principal(text(&rule.principal))
                    .with_host(host(rule))
                    .with_operation(rule.action as i8)
                    .with_permission_type(rule.permission as i8)
            });
            DescribeAclsResource::default()
                .with_resource_type(acls[0].resource as i8)
                .with_resource_name(text(&acls[0].name))
                .with_pattern_type(acls[0].pattern as i8)
                .with_acls(rules.collect())
        });
        let response = DescribeAclsResponse::default().with_resources(resources.collect());
        call.reply(&response.with_error_code(code).with_error_message(message))
    }))
}

pub(super) async fn create(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<CreateAclsRequest>(frame)?;
    let outcomes = session.add_acls(request.creations.iter().map(acl).collect()).await;
    let results = outcomes.iter().map(codes::of_outcome).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    let response = CreateAclsResponse::default().with_results(results.collect());
    Ok(call.later(async move { call.reply(&response) }))
}

pub(super) async fn delete(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<DeleteAclsRequest>(frame)?;
    let outcomes = session.remove_acls(request.filters.into_iter().map(filter).collect()).await;
    let results = outcomes.into_iter().map(|outcome| {
        let (code, message) = codes::of_outcome(&outcome);
        let removed = outcome.into_iter().flatten().map(|Acl { resource, pattern, name, rule }| {
            DeleteAclsMatchingAcl::default()
                .with_error_message(None)
                .with_resource_type(resource as i8)
                .with_resource_name(text(name))
                .with_pattern_type(pattern as i8)
                .with_principal(text(&rule.principal))
                .with_host(host(&rule))
                .with_operation(rule.action as i8)
                .with_permission_type(rule.permission as i8)
        });
        let result = DeleteAclsFilterResult::default().with_matching_acls(removed.collect());
        result.with_error_code(code).with_error_message(message)
    });
    let response = DeleteAclsResponse::default().with_filter_results(results.collect());
    Ok(call.later(async move { call.reply(&response) }))
}

fn acl(asked: &AclCreation) -> Result<Acl, ApiError> {
    let invalid = ApiError::InvalidRequest;
    let rule = Rule {
        principal: asked.principal.as_str().into(),
        host: address(&asked.host)?,
        action: Action::from_code(asked.operation).ok_or(invalid("there is no such operation"))?,
        permission: Permission::from_code(asked.permission_type)
            .ok_or(invalid("an ACL allows or denies"))?,
    };
    Ok(Acl {
        resource: Resource::from_code(asked.resource_type)
            .ok_or(invalid("an ACL is for a topic, a group, a transactional id or the cluster"))?,
        pattern: Pattern::from_code(asked.resource_pattern_type)
            .ok_or(invalid("a pattern is literal or prefixed"))?,
        name: asked.resource_name.as_str().into(),
        rule,
    })
}

fn filter(wanted: DeleteAclsFilter) -> impl Fn(&Acl) -> bool {
    let wanted_host = wanted.host_filter.as_deref().map(|host| address(host).ok());
    let fits = |wanted: i8, code: i8| wanted == ANY || wanted == code;
    move |acl: &Acl| {
        let name = wanted.resource_name_filter.as_deref();
        let is_named = match wanted.pattern_type_filter {
            MATCH => name.is_none_or(|name| acl.applies_to(name)),
            pattern => {
                fits(pattern, acl.pattern as i8) && name.is_none_or(|name| *name == *acl.name)
            }
        };
        is_named
            && fits(wanted.resource_type_filter, acl.resource as i8)
            && fits(wanted.operation, acl.rule.action as i8)
            && fits(wanted.permission_type, acl.rule.permission as i8)
            && wanted.principal_filter.as_deref().is_none_or(|it| *it == *acl.rule.principal)
            && wanted_host.is_none_or(|host| host == Some(acl.rule.host))
    }
}

/// Kafka takes a host's name too, and then never matches it: a denial that denies nothing.
fn address(host: &str) -> Result<Option<IpAddr>, ApiError> {
    let parsed =
        (host != "*").then(|| host.parse().map(|it: IpAddr| it.to_canonical())).transpose();
    parsed.or(Err(ApiError::InvalidRequest("a host is an IP address, or *")))
}

fn host(rule: &Rule) -> StrBytes {
    rule.host.map_or("*".into(), text)
}
