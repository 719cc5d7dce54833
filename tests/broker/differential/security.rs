//! Logins, ACLs and SCRAM credentials.

use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::BrokerPair;
use super::draw::{Draw, named};

const ANY: i8 = 1;
const ALLOW: i8 = 3;
const LITERAL: i8 = 3;
const CLUSTER: i8 = 4;
/// Topic, group, cluster and transactional id.
const RESOURCE_TYPES: [i8; 4] = [2, 3, CLUSTER, 5];
/// From All to IdempotentWrite.
const OPERATIONS: [i8; 11] = [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12];
const NAMES: [&str; 4] = ["*", "a", "ab", "kafka-cluster"];
const PRINCIPALS: [&str; 3] = ["User:bob", "User:carol", "User:*"];

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    for _ in 0..steps {
        match next_step(pair).below(12) {
            0 => log_in(pair),
            1..=3 => drop(pair.change(create_acls)),
            4 => {
                drop(pair.change(|d| message!(d, DeleteAclsRequest { filters: d.several(filter) })))
            }
            5..=7 => drop(pair.ask(describe_acls)),
            8..=9 => drop(pair.change(alter_users)),
            _ => describe_users(pair),
        }
    }
    replace_acls(pair);
    // Last, as only one broker makes this change.
    pair.change(|d| {
        let mut request = alter_users(d);
        let set = |mechanism, bytes| {
            let credential = ScramCredentialUpsertion::default().with_name(named("erin"));
            let credential = credential.with_mechanism(mechanism).with_iterations(4096);
            credential.with_salt("salt".into()).with_salted_password(vec![7; bytes].into())
        };
        request.upsertions.extend([set(1, 32), set(2, 64)]);
        request
    });
}

/// Picks who sends the next request, and now and then changes what `alice` may do.
pub(super) fn next_step(pair: &mut BrokerPair) -> Draw {
    let mut draw = pair.draw();
    if draw.one_in(40) {
        replace_acls(pair);
    }
    pair.user = if draw.one_in(5) { "alice" } else { "admin" };
    draw
}

/// Replaces all ACLs with a few that allow `alice` one operation on every resource of a type.
fn replace_acls(pair: &mut BrokerPair) {
    pair.user = "admin";
    pair.ask(|d| {
        let all = message!(
            d,
            DeleteAclsFilter {
                resource_type_filter: ANY,
                resource_name_filter: None,
                pattern_type_filter: ANY,
                principal_filter: None,
                host_filter: None,
                operation: ANY,
                permission_type: ANY,
            }
        );
        message!(d, DeleteAclsRequest { filters: vec![all] })
    });
    pair.change(|d| {
        let all = RESOURCE_TYPES.into_iter().flat_map(|kind| OPERATIONS.map(|it| (kind, it)));
        let chosen: Vec<_> = all.filter(|_| d.one_in(5)).collect();
        let creations = chosen.into_iter().map(|(resource_type, operation)| {
            message!(
                d,
                AclCreation {
                    resource_type: resource_type,
                    resource_name: named(if resource_type == CLUSTER {
                        "kafka-cluster"
                    } else {
                        "*"
                    }),
                    resource_pattern_type: LITERAL,
                    principal: named("User:alice"),
                    host: named("*"),
                    operation: operation,
                    permission_type: ALLOW,
                }
            )
        });
        message!(d, CreateAclsRequest { creations: creations.collect() })
    });
}

fn log_in(pair: &mut BrokerPair) {
    let handshake = |d: &mut Draw| {
        message!(d, SaslHandshakeRequest { mechanism: d.name(&["PLAIN"], &["GSSAPI", ""]) })
    };
    let token = |d: &mut Draw| {
        let tokens = ["\0alice\0alice", "alice\0alice\0alice", "\0alice\0wrong", "\0nobody\0x"];
        let usual = d.pick(&tokens);
        let token = d.mostly(usual, &["admin\0alice\0alice", "alice", "\0alice\0"]);
        message!(d, SaslAuthenticateRequest { auth_bytes: token.into() })
    };
    let clients = pair.connect(None);
    // After version 0, the tokens come without a request around them.
    let version = i16::from(!pair.draw().one_in(4));
    let sent = pair.send(&clients, version..=version, handshake);
    if pair.receive(sent).is_some_and(|it| it[0].error_code == 0) && version == 1 {
        let sent = pair.send(&clients, 0..=2, token);
        pair.receive(sent);
    }
    if pair.draw().one_in(4) {
        pair.ask(handshake);
        pair.ask(token);
    }
}

/// A code that only filters may have comes alone, as Kafka then drops the whole request.
fn create_acls(d: &mut Draw) -> CreateAclsRequest {
    let creations = match d.below(24) {
        0 => vec![creation(d).with_resource_type(ANY)],
        1 => vec![creation(d).with_resource_pattern_type(d.pick(&[ANY, 2]))],
        2 => vec![creation(d).with_operation(ANY)],
        3 => vec![creation(d).with_permission_type(ANY)],
        _ => d.distinct(Clone::clone, creation),
    };
    message!(d, CreateAclsRequest { creations: creations })
}

fn creation(d: &mut Draw) -> AclCreation {
    message!(
        d,
        AclCreation {
            resource_type: d.pick(&RESOURCE_TYPES),
            resource_name: d.name(&NAMES, &[""]),
            resource_pattern_type: d.pick(&[LITERAL, 4]),
            principal: d.name(&PRINCIPALS, &["bob"]),
            host: d.name(&["*"], &["127.0.0.1"]),
            operation: d.pick(&OPERATIONS),
            permission_type: d.pick(&[2, ALLOW]),
        }
    )
}

fn filter(d: &mut Draw) -> DeleteAclsFilter {
    let code = |d: &mut Draw, codes: &[i8]| if d.one_in(3) { d.pick(codes) } else { ANY };
    let name = |d: &mut Draw, names: &[&str]| d.one_in(3).then(|| d.name(names, &["other"]));
    message!(
        d,
        DeleteAclsFilter {
            resource_type_filter: code(d, &RESOURCE_TYPES),
            resource_name_filter: name(d, &NAMES),
            pattern_type_filter: d.pick(&[ANY, 2, LITERAL, 4]),
            principal_filter: name(d, &PRINCIPALS),
            host_filter: name(d, &["*", "127.0.0.1"]),
            operation: code(d, &OPERATIONS),
            permission_type: code(d, &[2, ALLOW]),
        }
    )
}

fn describe_acls(d: &mut Draw) -> DescribeAclsRequest {
    let filter = filter(d);
    message!(
        d,
        DescribeAclsRequest {
            resource_type_filter: filter.resource_type_filter,
            resource_name_filter: filter.resource_name_filter,
            pattern_type_filter: filter.pattern_type_filter,
            principal_filter: filter.principal_filter,
            host_filter: filter.host_filter,
            operation: filter.operation,
            permission_type: filter.permission_type,
        }
    )
}

fn user(d: &mut Draw) -> StrBytes {
    d.name(&["bob", "carol", "dave"], &[""])
}

fn describe_users(pair: &mut BrokerPair) {
    // Kafka never answers a null list from a user whom it refuses.
    let may_be_null = pair.user == "admin";
    pair.ask(|d| {
        let users = d.several(|d| message!(d, UserName { name: user(d) }));
        let users = (!may_be_null || d.one_in(2)).then_some(users);
        message!(d, DescribeUserScramCredentialsRequest { users: users })
    });
}

fn alter_users(d: &mut Draw) -> AlterUserScramCredentialsRequest {
    let mechanism = |d: &mut Draw| {
        let usual = d.pick(&[1, 2]);
        d.mostly(usual, &[0, 7])
    };
    let mut deletions = d.distinct(
        |it: &ScramCredentialDeletion| it.name.clone(),
        |d| message!(d, ScramCredentialDeletion { name: user(d), mechanism: mechanism(d) }),
    );
    let upsertions = d.distinct(
        |it: &ScramCredentialUpsertion| it.name.clone(),
        |d| {
            let mechanism = mechanism(d);
            message!(
                d,
                ScramCredentialUpsertion {
                    name: user(d),
                    mechanism: mechanism,
                    iterations: d.mostly(4096, &[0, 4095, 8192, 16_384, 16_385]),
                    salt: Bytes::from("salt"),
                    salted_password: vec![7; if mechanism == 1 { 32 } else { 64 }].into(),
                }
            )
        },
    );
    deletions.retain(|gone| upsertions.iter().all(|it| it.name != gone.name));
    message!(
        d,
        AlterUserScramCredentialsRequest {
            deletions: if d.one_in(3) { deletions } else { Vec::new() },
            upsertions: if d.one_in(4) { Vec::new() } else { upsertions },
        }
    )
}
