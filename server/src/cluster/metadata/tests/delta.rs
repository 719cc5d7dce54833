//! Deltas and the partition index, against walks over all topics.

use std::collections::BTreeSet;

use flushline_records::{PartitionId, TopicId};
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::create;
use crate::cluster::metadata::delta::TopicDelta;
use crate::cluster::metadata::{BrokerState, Command, Metadata, Partition};

fn change_at_random(metadata: &mut Metadata, random: &mut SmallRng) {
    let some = metadata.topics().choose(random).unwrap();
    let (id, from, node) = (some.id, some.partitions.len(), random.random_range(1..=3));
    let command = match random.random_range(0..100) {
        0..40 => create(random.random(), &random.random::<u64>().to_string(), vec![vec![node]]),
        40..80 => Command::DeleteTopic(id),
        80..88 => Command::CreatePartitions { id, from, assignments: vec![vec![node]] },
        88..96 => Command::Reassign(id, [(0, Some(vec![node]))].into()),
        96..98 => Command::ForgetTopics(node, metadata.deleted(node)),
        _ => {
            let state = if random.random() { BrokerState::Active } else { BrokerState::Fenced };
            Command::SetBrokerState(node, metadata.epoch(node), state)
        }
    };
    metadata.apply(command).unwrap();
}

fn assert_delta_is_complete(old: &Metadata, new: &Metadata) {
    let ids: BTreeSet<TopicId> = old.topics().chain(new.topics()).map(|it| it.id).collect();
    let pairs = ids.into_iter().map(|id| (id, old.topic_by_id(id), new.topic_by_id(id)));
    let expected = pairs.filter(|(_, before, after)| before != after).map(|(id, before, after)| {
        TopicDelta { id, before: before.map(AsRef::as_ref), after: after.map(AsRef::as_ref) }
    });
    assert_eq!(Vec::from_iter(new.changed_since(old)), Vec::from_iter(expected));
    assert_eq!(BTreeSet::from_iter(new.deleted_since(old, 1)), &new.deleted(1) - &old.deleted(1));
}

/// Has enough topics for maps of three levels, and a history of its snapshots.
fn history(seed: u64) -> Vec<Metadata> {
    let (mut metadata, mut random) = (Metadata::of_brokers(3), SmallRng::seed_from_u64(seed));
    for number in 0..600 {
        let replicas = vec![vec![number % 3 + 1]];
        metadata.apply(create(random.random(), &format!("t{number}"), replicas)).unwrap();
    }
    let step = |_| {
        change_at_random(&mut metadata, &mut random);
        metadata.clone()
    };
    (0..400).map(step).collect()
}

#[test]
fn reader_sees_every_difference_however_many_snapshots_it_skips() {
    for (seed, skipped) in (0..).zip([0, 1, 6, 40, 398]) {
        let seen = Vec::from_iter(history(seed).into_iter().step_by(skipped + 1));
        for pair in seen.windows(2) {
            assert_delta_is_complete(&pair[0], &pair[1]);
        }
    }
}

#[test]
fn snapshot_from_the_leader_differs_only_where_its_contents_do() {
    let history = history(7);
    let loaded = serde_json::from_slice(&serde_json::to_vec(&history[99]).unwrap()).unwrap();
    assert_delta_is_complete(&history[0], &loaded);
    assert_eq!(loaded.changed_since(&history[99]).count(), 0);
}

#[test]
fn index_lists_the_partitions_that_a_walk_finds() {
    let mut largest = [0; 3];
    for metadata in history(8).iter().step_by(10) {
        let walk = |belongs: fn(&Partition) -> bool| -> BTreeSet<PartitionId> {
            metadata.partitions().filter(|(_, it)| belongs(it)).map(|(id, _)| id).collect()
        };
        let expected = [
            walk(|it| it.leader.is_none()),
            walk(|it| it.reassignment.is_some()),
            walk(|it| it.displaced().is_some()),
        ];
        let listed: [BTreeSet<_>; 3] = [
            metadata.leaderless().map(|(id, _)| id).collect(),
            metadata.reassigning().map(|(id, _)| id).collect(),
            metadata.displaced().map(|(id, _)| id).collect(),
        ];
        assert_eq!(listed, expected);
        assert_eq!(metadata.led_by(1).partitions, walk(|it| it.leader == Some(1)).len());
        metadata.assert_index_is_complete();
        largest = std::array::from_fn(|at| largest[at].max(listed[at].len()));
    }
    assert!(!largest.contains(&0), "the history never fills some list: {largest:?}");
}
