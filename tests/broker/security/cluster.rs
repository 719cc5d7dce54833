//! Three nodes with nothing left open.

use flushline_wire::peer::PeerRequest;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;

use super::*;

#[test]
fn secured_cluster_replicates_fails_over_and_shares_its_users() {
    let authority = CertificateAuthority::new();
    let mut cluster =
        Cluster::of([1; 3].map(|cores| authority.secure(Broker::new().with("num.cores", cores))))
            .started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let admin = authority.login("SCRAM-SHA-256", ADMIN);
    command(&cluster[2], &admin, &set_password(ALICE)).unwrap();
    command(
        &cluster[3],
        &admin,
        "acls --add --allow-principal User:alice --operation Write --topic t",
    )
    .unwrap();
    let post = |node: &Broker| {
        https(node, &authority.dialer(ADMIN), Some(ALICE), "POST /topics/t").unwrap().0
    };
    assert_eq!(post(&cluster[3]), 200);

    cluster[1].kill();
    let leader = cluster.leader("t", 0);
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["posted"]);
    let alice = Client::dial(&cluster[leader].address(), &authority.dialer(ALICE));
    assert_eq!(alice.produce("t", 0, batch(&["produced"])), Ok(1));
    assert_eq!(alice.fetch("t", 0, 0), Err(TopicAuthorizationFailed));
    cluster.start(&[1]);
    cluster.await_replicated("t");
    assert_eq!(post(&cluster[1]), 200);

    let without_login = Dialer::from_file(authority.properties("security.protocol=SSL")).unwrap();
    for address in [cluster[1].address(), cluster.quorum_address(1)] {
        let call = PeerRequest { service: 0, head: vec![1].into(), records: Vec::new() };
        assert!(
            block_on(Client::dial(&address, &without_login).connection.send_version(0, &call))
                .is_err()
        );
        assert!(block_on(Connection::open(&Dialer::default(), &address, WAIT_TIMEOUT)).is_err());
    }
}

#[test]
fn nodes_can_know_each_other_by_their_certificates() {
    let authority = CertificateAuthority::new();
    let node = |name: &str| {
        let (broker, keystore) =
            (Broker::new().with("num.cores", 1), authority.keystore(name, "127.0.0.1"));
        let properties = authority
            .properties(&format!("security.protocol=SSL\nssl.keystore.location={keystore}"));
        let listeners = format!("SSL://{}", broker.address());
        let broker = broker.with("listeners", listeners).with("ssl.keystore.location", keystore);
        broker.dialled_by(Dialer::from_file(properties).unwrap())
    };
    let cluster = Cluster::of(["one", "two"].map(node))
        .with("ssl.truststore.location", authority.truststore())
        .with("ssl.client.auth", "required")
        .with("authorizer.class.name", "StandardAuthorizer")
        .with("super.users", "User:O=Tests,CN=one;User:O=Tests,CN=two")
        .started();
    cluster.create_topic("t", 1, 2, &[("min.insync.replicas", "2")]);
    assert_eq!(cluster.leader_client("t", 0).produce("t", 0, batch(&["v"])), Ok(0));
}
