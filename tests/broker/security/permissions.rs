//! What ACLs let a user do.

use std::collections::BTreeSet;

use flushline_wire::frame;
use flushline_wire::peer::PeerRequest;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

use super::table::{Case, cases};
use super::*;
use crate::groups::calls::GroupClient;
use crate::transactions::calls::Producer;

/// What may be sent before a login.
const PART_OF_A_LOGIN: [ApiKey; 3] =
    [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

impl SecuredBroker {
    /// Leaves Alice with just these permissions, each `OPERATION RESOURCE`.
    fn grant(&self, admin: &Client, needs: &[&str], version: i16) {
        let hers = DeleteAclsFilter::default()
            .with_principal_filter(Some(text("User:alice")))
            .with_resource_name_filter(None)
            .with_host_filter(None);
        let hers = hers.with_resource_type_filter(1).with_pattern_type_filter(1).with_operation(1);
        let request = DeleteAclsRequest::default().with_filters(vec![hers.with_permission_type(1)]);
        assert_eq!(admin.call_version(version, &request).filter_results[0].error_code, 0);

        let operations = "Read Write Create Delete Alter Describe - DescribeConfigs AlterConfigs IdempotentWrite";
        let creations = needs.iter().map(|need| {
            let (operation, resource) = need.split_once(' ').unwrap();
            let (kind, name) = match resource {
                "topic" => (2, "t"),
                "any-topic" => (2, "*"),
                "group" => (3, "g"),
                "cluster" => (4, "kafka-cluster"),
                _ => (5, "x"),
            };
            AclCreation::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_resource_pattern_type(3)
                .with_principal(text("User:alice"))
                .with_host(text("127.0.0.1"))
                .with_operation(
                    3 + operations.split(' ').position(|it| it == operation).unwrap() as i8,
                )
                .with_permission_type(3)
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        assert!(admin.call_version(version, &request).results.iter().all(|it| it.error_code == 0));
    }

    /// All that a request could change, as a super user sees it.
    fn state(&self) -> Vec<String> {
        let lines = ["topics --describe", "acls --list", "configs --describe --entity-type users"];
        let lines = lines.into_iter().chain(["groups --describe --all-groups"]);
        let mut state: Vec<_> = lines.map(|line| self.admin(line)).collect();
        let client = self.broker.client();
        state.push(format!("{:?}", [EARLIEST, LATEST].map(|edge| client.offset_at("t", 0, edge))));
        state.push(format!("{:?}", Producer::uninitialized(client, "x").describe()));
        state
    }

    /// Whether a connection that has not logged in is closed at `frame`, with no answer.
    fn closes_connection_at(&self, frame: &[u8]) -> bool {
        block_on(async {
            let mut stream =
                self.authority.dialer(ADMIN).dial(&self.broker.address()).await.unwrap();
            stream.write_all(frame).await.unwrap();
            !matches!(frame::read(&mut stream, 1 << 20).await, Ok(Some(_)))
        })
    }
}

fn is_refused(case: &Case, client: &Client) -> bool {
    let answer = (case.send)(client).replace(" }", ",").replace("topic_config_error_code", "");
    let denials = [
        TopicAuthorizationFailed,
        GroupAuthorizationFailed,
        ClusterAuthorizationFailed,
        TransactionalIdAuthorizationFailed,
    ];
    match case.hides {
        Some(name) => !answer.contains(name),
        None => denials.iter().any(|it| answer.contains(&format!("error_code: {},", it.code()))),
    }
}

/// Each route of the OpenAPI file, which another test holds to those that are served.
fn routes() -> Vec<String> {
    let (mut path, mut routes) = ("", Vec::new());
    for line in
        include_str!("../../../docs/openapi.yaml").lines().take_while(|it| *it != "components:")
    {
        let key = line.trim_end_matches(':');
        path = key.strip_prefix("  /").unwrap_or(path);
        if let Some(method) =
            key.strip_prefix("    ").filter(|it| !it.starts_with(' ') && !path.is_empty())
        {
            let path = path.replace("{topic}", "t").replace("{partition}", "0");
            routes.push(format!("{} /{path}", method.to_uppercase()));
        }
    }
    routes
}

#[test]
fn every_api_and_route_needs_a_login_and_then_its_permissions() {
    let few = Broker::new().with("offsets.topic.num.partitions", 1);
    let secured = SecuredBroker::new(few.with("transaction.state.log.num.partitions", 1));
    let (admin, alice) = (secured.broker.client(), secured.client(ALICE));
    let cases = cases(admin.topic_id("t"));
    let advertised = admin.call(&ApiVersionsRequest::default()).api_keys;
    let listed = cases.iter().map(|it| it.key).chain(PART_OF_A_LOGIN).map(|key| key as i16);
    let advertised = advertised.iter().map(|it| it.api_key);
    assert_eq!(
        BTreeSet::from_iter(listed),
        advertised.collect(),
        "each API needs a case in table.rs"
    );

    // A denied request does not even create an internal topic.
    assert!(cases.iter().all(|case| case.needs.is_empty() || is_refused(case, &alice)));
    assert_eq!(admin.topics(), ["t"]);
    admin.produce("t", 0, batch(&["first"])).unwrap();
    GroupClient::new(&admin, "g").loaded().commit("t", 0, 1).unwrap();
    Producer::new(&secured.broker, "x");
    secured.admin("acls --add --allow-principal User:carol --topic other");

    let before = secured.state();
    assert!(!secured.closes_connection_at(
        &flushline_wire::request::encode(1, 0, &ApiVersionsRequest::default()).unwrap()
    ));
    for case in &cases {
        assert!(secured.closes_connection_at(&case.frame), "{:?} without a login", case.key);
        assert!(case.needs.is_empty() || is_refused(case, &alice), "{:?} without ACLs", case.key);
    }
    for route in routes() {
        assert_eq!(secured.https(None, &route).0, 401, "{route}");
        assert_eq!(secured.https(Some(("alice", "wrong")), &route).0, 401, "{route}");
        match secured.https(Some(ALICE), &route) {
            (200, listing) => {
                assert_eq!((&*route, listing), ("GET /topics", Value::Array(Vec::new())))
            }
            (status, _) => assert_eq!(status, 403, "{route}"),
        }
    }
    assert_eq!(secured.state(), before);

    secured.grant(&admin, &["Read topic", "Write topic"], 1);
    assert_eq!(
        routes().iter().map(|it| secured.https(Some(ALICE), it).0).collect::<Vec<_>>(),
        [200; 5]
    );
    assert_eq!(secured.https(Some(ALICE), "POST /topics/automatic").0, 403);
    for (version, case) in (1..=3).cycle().zip(&cases) {
        for missing in case.needs.iter().filter(|_| case.needs.len() > 1) {
            secured.grant(
                &admin,
                &Vec::from_iter(case.needs.iter().copied().filter(|it| it != missing)),
                version,
            );
            assert!(is_refused(case, &alice), "{:?} without {missing}", case.key);
        }
        secured.grant(&admin, case.needs, version);
        assert!(!is_refused(case, &alice), "{:?} with {:?}", case.key, case.needs);
    }
    assert_eq!(admin.topics(), ["__consumer_offsets", "__transaction_state", "automatic", "new"]);
}

#[test]
fn denial_wins_over_prefixes_and_wildcards_and_acls_survive_a_crash() {
    let mut secured = SecuredBroker::new(Broker::new());
    for topic in ["logs-app", "logs-secret"] {
        secured.broker.client().create_topic(topic, 1, &[]);
    }
    secured.admin("acls --add --allow-principal User:* --producer --topic logs- --resource-pattern-type PREFIXED");
    secured.admin("acls --add --deny-principal User:alice --topic logs-secret");
    secured.admin("acls --add --allow-principal User:alice --allow-host 192.0.2.1 --topic *");
    secured.broker.crash_and_restart();

    let alice = secured.client(ALICE);
    let write = |topic| alice.produce(topic, 0, batch(&["v"])).map(drop);
    assert_eq!(alice.topics(), ["logs-app"]);
    assert_eq!(write("logs-app"), Ok(()));
    assert_eq!(["logs-secret", "t", "absent"].map(write), [Err(TopicAuthorizationFailed); 3]);
    assert_eq!(alice.fetch("logs-app", 0, 0), Err(TopicAuthorizationFailed));
    let asked = metadata_request("logs-app").with_include_topic_authorized_operations(true);
    assert_eq!(alice.call(&asked).topics[0].topic_authorized_operations, 1 << 4 | 1 << 5 | 1 << 8);
    assert_mentions(&secured.broker.log(), &[r#""User:alice" may not Read the Topic "logs-app""#]);
    assert_eq!(secured.broker.metric("denials_total"), 4.0);

    let denial = "Current ACLs for resource `ResourcePattern(resourceType=TOPIC, name=logs-secret, \
                  patternType=LITERAL)`:\n\t(principal=User:alice, host=*, operation=ALL, permissionType=DENY)\n\n";
    assert_eq!(secured.admin("acls --list --topic logs-secret"), denial);
    assert_eq!(
        secured
            .admin("acls --list --topic logs-secret --resource-pattern-type match")
            .matches("Current")
            .count(),
        3
    );
    let as_admin = |line| command(&secured.broker, &secured.authority.login("PLAIN", ADMIN), line);
    for (line, cause) in [
        ("acls --remove --topic logs-secret", "add --force"),
        ("acls --remove --force --topic absent", "no ACL matches"),
        ("acls --add --allow-principal alice --topic t", "User:NAME"),
        ("acls --add --deny-principal User:a --deny-host example.org --topic t", "an IP address"),
    ] {
        assert_mentions(&as_admin(line).unwrap_err(), &[cause]);
    }
    assert_eq!(secured.admin("acls --remove --force --topic logs-secret"), "");
    assert_eq!(write("logs-secret"), Ok(()));
}

#[test]
fn what_no_acl_mentions_can_be_open_but_never_the_calls_of_nodes() {
    let authority = CertificateAuthority::new();
    let open = authority.secure(Broker::new()).with("allow.everyone.if.no.acl.found", true);
    let cluster = Cluster::of([open]).started();
    let as_admin =
        |line: &str| command(&cluster[1], &authority.login("PLAIN", ADMIN), line).unwrap();
    as_admin(&set_password(ALICE));
    as_admin("acls --add --allow-principal User:bob --topic closed");
    let alice = Client::dial(&cluster[1].address(), &authority.dialer(ALICE));
    alice.create_topic("open", 1, &[]);
    cluster[1].client().create_topic("closed", 1, &[]);
    assert_eq!(alice.topics(), ["open"]);

    let call = PeerRequest { service: 0, head: vec![1].into(), records: Vec::new() };
    for address in [cluster[1].address(), cluster.quorum_address(1)] {
        let send = |account| {
            block_on(
                Client::dial(&address, &authority.dialer(account))
                    .connection
                    .send_version(0, &call),
            )
        };
        assert!(send(ADMIN).is_ok() && send(ALICE).is_err());
    }
    assert_mentions(&cluster[1].log(), &["calls as a node, and is not in super.users"]);
}

#[test]
fn acls_are_refused_where_they_would_not_be_enforced() {
    let broker = Broker::new().started();
    let line = "acls --add --deny-principal User:* --topic t";
    let error = command(&broker, "/dev/null".as_ref(), line).unwrap_err();
    assert_mentions(&error, &["SecurityDisabled", "authorizer.class.name"]);
    for version in 1..=3 {
        let described = broker
            .client()
            .call_version(version, &DescribeAclsRequest::default().with_host_filter(None));
        assert_eq!(described.error_code, SecurityDisabled.code());
    }
}
