//! Offsets that are committed in a transaction.

use kafka_protocol::ResponseError::*;

use super::calls::*;
use crate::groups::calls::GroupClient;
use crate::harness::*;

#[test]
fn offset_is_unstable_until_its_transaction_ends_even_across_a_crash() {
    let mut broker = started(Broker::new());
    let mut producer = Producer::new(&broker, "p");
    for (offset, commits, before, after) in [(5, false, -1, -1), (6, true, -1, 6), (7, false, 6, 6)]
    {
        producer.write_offset(offset);
        for _ in 0..2 {
            assert_eq!(group_offset(&producer.client, true), Err(UnstableOffsetCommit));
            assert_eq!(group_offset(&producer.client, false), Ok(before));
            broker.crash_and_restart();
            producer.client = broker.client();
        }
        producer.finish(commits);
        assert_eq!(group_offset(&producer.client, true), Ok(after));
    }
    broker.crash_and_restart();
    assert_eq!(group_offset(&broker.client(), true), Ok(6));
}

#[test]
fn offset_that_was_written_last_stands_whichever_commits_last() {
    let mut broker = started(Broker::new());
    let (first, second) = (Producer::new(&broker, "first"), Producer::new(&broker, "second"));
    first.write_offset(1);
    second.write_offset(2);
    second.finish(true);
    first.finish(true);
    assert_eq!(group_offset(&first.client, true), Ok(2));

    first.write_offset(3);
    GroupClient::new(&first.client, GROUP).commit("t", 0, 4).unwrap();
    first.finish(true);
    assert_eq!(group_offset(&first.client, true), Ok(4));
    broker.crash_and_restart();
    assert_eq!(group_offset(&broker.client(), true), Ok(4));
}

#[test]
fn member_of_an_old_generation_cannot_commit_offsets_in_a_transaction() {
    let broker = started(Broker::new().with("group.initial.rebalance.delay.ms", 0));
    let producer = Producer::new(&broker, "p");
    producer.add_group().unwrap();
    let mut member = GroupClient::new(&producer.client, GROUP);
    member.join();
    let claim = |id, generation| {
        let request = producer.offset_request(1).with_member_id(id).with_generation_id(generation);
        producer.send_offset(&request)
    };
    assert_eq!(claim(member.member.0.clone(), member.member.1 + 1), Err(IllegalGeneration));
    assert_eq!(claim(text("stranger"), member.member.1), Err(UnknownMemberId));
    assert_eq!(claim(member.member.0.clone(), member.member.1), Ok(()));
    // Producers from before Kafka 2.5 name no member.
    assert_eq!(claim(text(""), -1), Ok(()));
}

#[test]
fn static_consumer_that_picks_its_own_partitions_commits_in_a_transaction() {
    let broker = started(Broker::new());
    let producer = Producer::new(&broker, "p");
    producer.add_group().unwrap();
    let request = producer.offset_request(4).with_group_instance_id(Some(text("static")));
    assert_eq!(producer.send_offset(&request), Ok(()));
    producer.finish(true);
    assert_eq!(group_offset(&producer.client, true), Ok(4));
}
