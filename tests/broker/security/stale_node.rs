//! A node that has yet to hear that a permission was revoked.

use kafka_protocol::ResponseError::*;

use super::table::cases;
use super::*;

/// Every call that changes something, apart from those of producers and consumers.
const CHANGES: [ApiKey; 14] = [
    ApiKey::CreateAcls,
    ApiKey::DeleteAcls,
    ApiKey::AlterUserScramCredentials,
    ApiKey::ElectLeaders,
    ApiKey::AlterPartitionReassignments,
    ApiKey::UnregisterBroker,
    ApiKey::CreateTopics,
    ApiKey::CreatePartitions,
    ApiKey::DeleteTopics,
    ApiKey::AlterConfigs,
    ApiKey::IncrementalAlterConfigs,
    ApiKey::DeleteRecords,
    ApiKey::DeleteGroups,
    ApiKey::OffsetDelete,
];

#[test]
fn revoked_admin_changes_nothing_through_a_node_that_missed_the_revocation() {
    let authority = CertificateAuthority::new();
    let nodes = [1; 3].map(|cores| authority.secure(Broker::new().with("num.cores", cores)));
    let mut cluster = Cluster::of(nodes)
        .with("broker.session.timeout.ms", FOREVER_MS)
        .with("offsets.topic.num.partitions", 1)
        .started();
    cluster.create_topic_on("t", &[&[1]], &[]);
    assert_eq!(cluster[1].client().produce("t", 0, batch(&["kept"])), Ok(0));
    cluster[1].client().call(&metadata_request("__consumer_offsets"));
    let admin = authority.login("PLAIN", ADMIN);
    let rights = "--allow-principal User:alice --operation All --cluster --topic * --group *";
    command(&cluster[1], &admin, &set_password(ALICE)).unwrap();
    command(&cluster[1], &admin, &format!("acls --add {rights}")).unwrap();
    let clients = CHANGES.map(|_| Client::dial(&cluster[1].address(), &authority.dialer(ALICE)));

    // The connections that nodes 2 and 3 make after their restart get no further than the handshake.
    for id in [2, 3] {
        cluster[id].kill();
    }
    cluster[1].pause();
    cluster.start(&[2, 3]);
    command(&cluster[2], &admin, &format!("acls --remove --force {rights}")).unwrap();
    for id in [2, 3] {
        cluster[id].kill();
    }
    cluster[1].resume();

    let send = |(key, client): (ApiKey, Client)| {
        std::thread::spawn(move || {
            let case = cases(uuid::Uuid::nil()).into_iter().find(|case| case.key == key).unwrap();
            (key, (case.send)(&client).replace(" }", ","))
        })
    };
    let calls = Vec::from_iter(CHANGES.into_iter().zip(clients).map(send));
    cluster.start(&[2, 3]);

    // The last two mean that the quorum came back too late for the call.
    let errors = [
        ClusterAuthorizationFailed,
        TopicAuthorizationFailed,
        GroupAuthorizationFailed,
        RequestTimedOut,
        CoordinatorNotAvailable,
    ];
    let mut answers = Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap()));
    answers.retain(|(_, answer)| {
        !errors.iter().any(|it| answer.contains(&format!("error_code: {},", it.code())))
    });
    assert!(answers.is_empty(), "these were not refused: {answers:#?}");
    let acls = command(&cluster[1], &admin, "acls --list").unwrap();
    assert!(!acls.contains("User:"), "{acls}");
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["kept"]);
}
