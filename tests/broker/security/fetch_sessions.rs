//! A fetch session serves only the principal that opened it, and only what that may still read.

use kafka_protocol::ResponseError::*;

use super::*;

const READ: &str = "--allow-principal User:alice --operation Read --topic t";

#[test]
fn session_is_out_of_reach_of_other_principals() {
    let secured = SecuredBroker::new(Broker::new());
    secured.admin(&format!("acls --add {READ}"));
    let mut session = FetchSession::open(secured.client(ALICE), 18, "t", 0..1);
    let (admin, next) = (secured.broker.client(), session.request(&[], &[]));
    assert_eq!(admin.call(&next).error_code, FetchSessionIdNotFound.code());
    assert_eq!(admin.call(&next.with_session_epoch(-1)).error_code, 0);
    assert_eq!(session.fetch(&[], &[]), Ok(vec![]));
}

#[test]
fn revoked_permission_stops_idle_and_waiting_sessions() {
    let secured = SecuredBroker::new(Broker::new());
    secured.admin(&format!("acls --add {READ}"));
    let [mut by_name, mut by_id, mut waiter] =
        [12, 13, 18].map(|version| FetchSession::open(secured.client(ALICE), version, "t", 0..1));
    let request = waiter.request(&[], &[]).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let waiting = waiter.client.connection.send(&request);

    secured.admin(&format!("acls --remove --force {READ}"));
    let denied = Ok(vec![(0, Err(TopicAuthorizationFailed))]);
    assert_eq!(by_name.fetch(&[], &[]), denied);
    assert_eq!(by_id.fetch(&[], &[]), denied);
    secured.broker.client().produce("t", 0, batch(&["secret"])).unwrap();
    assert_eq!(waiter.receive(block_on(waiting).unwrap()), denied);

    secured.admin(&format!("acls --add {READ}"));
    assert_eq!(by_id.fetch(&[], &[]), Ok(vec![(0, Ok(vec![0]))]));
}
