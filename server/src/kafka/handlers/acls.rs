//! DescribeAcls, CreateAcls and DeleteAcls.

use std::net::IpAddr;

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

use super::fields::text;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Acl, Action, Pattern, Permission, Rule};
use crate::kafka::error_codes;
use crate::services::{Request, Services};

const ANY: i8 = 1;
/// Asks for every ACL that applies to a name.
const MATCH: i8 = 2;

pub(in crate::kafka) async fn describe(
    services: &Services,
    request: &Request<'_>,
    body: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let wanted = DeleteAclsFilter::default()
        .with_resource_type_filter(body.resource_type_filter)
        .with_resource_name_filter(body.resource_name_filter)
        .with_pattern_type_filter(body.pattern_type_filter)
        .with_principal_filter(body.principal_filter)
        .with_host_filter(body.host_filter)
        .with_operation(body.operation)
        .with_permission_type(body.permission_type);
    let found = services.acls.list(request, filter(wanted));
    let (code, message) = error_codes::of_outcome(&found);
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
    response.with_error_code(code).with_error_message(message)
}

pub(in crate::kafka) async fn create(
    services: &Services,
    request: &Request<'_>,
    body: CreateAclsRequest,
) -> CreateAclsResponse {
    let outcomes = services.acls.create(request, body.creations.iter().map(acl).collect()).await;
    let results = outcomes.iter().map(error_codes::of_outcome).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(in crate::kafka) async fn delete(
    services: &Services,
    request: &Request<'_>,
    body: DeleteAclsRequest,
) -> DeleteAclsResponse {
    let outcomes =
        services.acls.delete(request, body.filters.into_iter().map(filter).collect()).await;
    let results = outcomes.into_iter().map(|outcome| {
        let (code, message) = error_codes::of_outcome(&outcome);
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
    DeleteAclsResponse::default().with_filter_results(results.collect())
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

/// `None` is any host. Kafka also accepts a host name and then never matches it, which makes a
/// denial that denies nothing.
fn address(host: &str) -> Result<Option<IpAddr>, ApiError> {
    let parsed =
        (host != "*").then(|| host.parse().map(|it: IpAddr| it.to_canonical())).transpose();
    parsed.or(Err(ApiError::InvalidRequest("a host is an IP address, or *")))
}

fn host(rule: &Rule) -> StrBytes {
    rule.host.map_or("*".into(), text)
}
