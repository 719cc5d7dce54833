//! Access ends when a credential is deleted or a node's metadata is too old, also on open
//! connections.

use super::*;

fn is_served(client: &Client) -> bool {
    block_on(client.connection.send(&metadata_request("t"))).is_ok()
}

#[test]
fn deleted_users_connections_close() {
    let secured = SecuredBroker::new(Broker::new());
    let login =
        |mechanism| connect(&secured.broker, &secured.authority.login(mechanism, ALICE)).unwrap();
    let [plain, weak, strong] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(login);
    let admin = secured.broker.client();
    // A connection that has moved to another core is still tied to its credential.
    admin.create_topic("two", 2, &[]);
    secured.admin("acls --add --allow-principal User:alice --topic two");
    for write in 0..140 {
        weak.produce("two", write / 70, batch(&["x"])).unwrap();
    }
    assert_eq!(secured.broker.metric("connections_moved_total"), 1.0);
    secured.admin("configs --alter --user alice --delete-config SCRAM-SHA-256");
    assert_eq!([&plain, &weak, &strong].map(is_served), [true, false, true]);

    secured.admin("configs --alter --user alice --delete-config SCRAM-SHA-512");
    wait_until("the idle connections to close", || {
        plain.connection.is_closed() && strong.connection.is_closed()
    });
    assert!(is_served(&admin));
}

#[test]
fn password_of_an_account_in_the_settings_cannot_be_changed_by_a_call() {
    let secured = SecuredBroker::new(Broker::new());
    let admin = secured.authority.login("PLAIN", ADMIN);
    let error = command(&secured.broker, &admin, &set_password(("admin", "hush-new"))).unwrap_err();
    assert_mentions(&error, &["sasl.jaas.config"]);
    assert!(!secured.admin("configs --describe --entity-type users").contains("admin"));
}

#[test]
fn node_that_stays_cut_off_stops_honouring_its_users_and_acls_until_it_is_back() {
    let authority = CertificateAuthority::new();
    let nodes = [1; 3].map(|cores| authority.secure(Broker::new().with("num.cores", cores)));
    let mut cluster = Cluster::of(nodes).with("security.metadata.max.age.ms", 5000).started();
    cluster.create_topic_on("t", &[&[1]], &[]);
    let admin = authority.login("PLAIN", ADMIN);
    command(&cluster[1], &admin, &set_password(ALICE)).unwrap();
    command(&cluster[1], &admin, "acls --add --allow-principal User:alice --topic t").unwrap();
    let as_alice = authority.login("PLAIN", ALICE);
    let serves = |node: &Broker, login: &Path| connect(node, login).is_ok_and(|it| is_served(&it));
    let lists = |node: &Broker| {
        https(node, &authority.dialer(ADMIN), Some(ALICE), "GET /topics").ok().map(|it| it.0)
    };
    wait_until("alice to be served", || {
        serves(&cluster[1], &as_alice) && lists(&cluster[1]) == Some(200)
    });

    for id in [2, 3] {
        cluster[id].kill();
    }
    wait_until("the limit", || lists(&cluster[1]) == Some(503));
    assert!(!serves(&cluster[1], &as_alice));
    wait_until("the account in the settings to be served", || serves(&cluster[1], &admin));

    for id in [2, 3] {
        cluster[id].spawn();
    }
    wait_until("alice to be served again", || serves(&cluster[1], &as_alice));
}
