//! Consumer groups from outside.

pub(crate) mod calls;
mod command;
mod offsets;
mod stock_clients;

use calls::{ASSIGNMENT, GroupClient, broker};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiKey;

use crate::harness::*;

pub(crate) const APIS: [ApiKey; 10] = [
    ApiKey::JoinGroup,
    ApiKey::SyncGroup,
    ApiKey::Heartbeat,
    ApiKey::LeaveGroup,
    ApiKey::OffsetCommit,
    ApiKey::OffsetFetch,
    ApiKey::OffsetDelete,
    ApiKey::ListGroups,
    ApiKey::DescribeGroups,
    ApiKey::DeleteGroups,
];

/// The whole life of a group that reads topic `t`, with one API held to `version`.
pub(crate) fn exercise(client: &Client, key: ApiKey, version: i16) {
    let mut caller = GroupClient::new(client, &format!("{key:?}-{version}"));
    caller.pinned = Some((key, version));
    assert_eq!((caller.offset("t", 0), caller.is_listed()), (Ok(-1), Ok(false)));
    let refused = caller.join_request().with_session_timeout_ms(1);
    let version = if key == ApiKey::JoinGroup { version } else { 0 };
    assert_eq!(client.call_version(version, &refused).error_code, InvalidSessionTimeout.code());

    caller.join();
    assert_eq!((caller.heartbeat(), caller.is_listed()), (Ok(()), Ok(true)));
    assert_eq!((caller.commit("t", 0, 1), caller.offset("t", 0)), (Ok(()), Ok(1)));
    let group = caller.describe();
    assert_eq!((&*group.group_state, &*group.protocol_data), ("Stable", "range"));
    assert_eq!(group.members[0].member_assignment, ASSIGNMENT);
    assert_eq!(&*group.members[0].client_host, "/127.0.0.1");
    assert_eq!(caller.delete(), Err(NonEmptyGroup));
    assert_eq!(caller.delete_offset("t"), Err(GroupSubscribedToTopic));

    assert_eq!((caller.leave(), caller.leave()), (Ok(()), Err(UnknownMemberId)));
    assert_eq!(caller.heartbeat(), Err(UnknownMemberId));
    assert_eq!(caller.commit("t", 0, 0), Err(UnknownMemberId));
    assert_eq!((caller.delete_offset("t"), caller.offset("t", 0)), (Ok(()), Ok(-1)));
    assert_eq!((caller.delete(), caller.delete()), (Ok(()), Err(GroupIdNotFound)));
    assert_eq!(&*caller.describe().group_state, "Dead");
}

#[test]
fn member_outlives_a_crash_and_a_change_of_cores_without_a_rebalance() {
    let mut broker = broker().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let mut caller = GroupClient::new(&client, "g");
    caller.join();
    caller.commit("t", 0, 5).unwrap();

    for cores in [2, 3, 1] {
        broker.set("num.cores", cores);
        broker.crash_and_restart();
        let client = broker.client();
        let mut again = GroupClient::new(&client, "g").loaded();
        again.member = caller.member.clone();
        assert_eq!((again.heartbeat(), again.offset("t", 0)), (Ok(()), Ok(5)));
    }
}

#[test]
fn waiting_join_is_answered_when_the_broker_stops() {
    let mut broker = broker().started();
    let (first, second) = (broker.client(), broker.client());
    let mut member = GroupClient::new(&first, "g");
    member.join();
    let waiting = second.connection.send_version(3, &member.join_request());
    wait_until("the rebalance", || member.heartbeat() == Err(RebalanceInProgress));
    broker.stop();
    assert_eq!(block_on(waiting).unwrap().error_code, CoordinatorNotAvailable.code());
}

#[test]
fn offsets_topic_belongs_to_the_broker() {
    const TOPIC: &str = "__consumer_offsets";
    let broker = broker().started();
    let client = broker.client();
    let created = client.call(&create_request(TOPIC, 1, &[]));
    assert_eq!(created.topics[0].error_code, InvalidTopicException.code());
    assert!(client.topics().is_empty());

    let topic = client.call(&metadata_request(TOPIC)).topics.remove(0);
    assert!(topic.is_internal && topic.partitions.len() == 50);
    assert_eq!(client.produce(TOPIC, 0, batch(&["v"])), Err(InvalidTopicException));
}
