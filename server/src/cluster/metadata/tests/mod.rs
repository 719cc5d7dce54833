mod delta;
mod format;

use std::collections::{BTreeMap, BTreeSet};

use flushline_records::{LeaderEpoch, Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::*;
use crate::api_error::Resource;
use crate::config::{Overrides, PARTITIONS_MAX};

const TOPIC: TopicId = TopicId::new(Uuid::from_u128(1));
const FIRST: PartitionId = PartitionId::new(TOPIC, 0);

impl Metadata {
    /// With the brokers 1 to `count`.
    pub(crate) fn of_brokers(count: NodeId) -> Self {
        let mut metadata = Self::new("cluster".into());
        (1..=count).for_each(|node| metadata.start(node, None, false));
        metadata
    }

    fn start(&mut self, node: NodeId, rack: Option<&str>, has_crashed: bool) {
        let registration = Registration {
            level: Registration::LEVEL,
            directory: Uuid::nil(),
            incarnation_id: self.last_broker_epoch.0,
            rack: rack.map(String::from),
            cores: 1,
            endpoints: BTreeMap::new(),
            peer_address: String::new(),
        };
        self.apply(Command::Register { node, registration, has_crashed }).unwrap();
    }

    fn epoch(&self, node: NodeId) -> BrokerEpoch {
        self.brokers.get(node).unwrap().epoch
    }

    fn set(&mut self, node: NodeId, state: BrokerState) {
        self.apply(Command::SetBrokerState(node, self.epoch(node), state)).unwrap();
    }

    fn first(&self) -> &Partition {
        self.partition(FIRST).unwrap()
    }

    /// What the first partition's leader would propose.
    fn change(&self, joining: &[NodeId], hands_over: bool) -> Command {
        let joining = joining.iter().map(|&node| (node, self.epoch(node))).collect();
        let (version, lagging) = (self.first().version, Vec::new());
        Command::AlterPartition(vec![InSyncChange {
            partition: FIRST,
            version,
            joining,
            lagging,
            hands_over,
        }])
    }

    fn reassign(&mut self, target: Option<Vec<NodeId>>) {
        self.apply(Command::Reassign(TOPIC, [(0, target)].into())).unwrap();
    }
}

fn create(id: u128, name: &str, assignments: Vec<Vec<NodeId>>) -> Command {
    let (id, overrides) = (TopicId::new(Uuid::from_u128(id)), Overrides::new());
    Command::CreateTopic { id, name: name.into(), assignments, overrides, windowed: false }
}

/// Four brokers, and one partition on the first three.
fn cluster(windowed: bool) -> Metadata {
    let mut metadata = Metadata::of_brokers(4);
    metadata.apply(create(1, "topic", vec![vec![1, 2, 3]])).unwrap();
    if windowed {
        metadata.apply(Command::RecordFlushWindow(TOPIC)).unwrap();
    }
    metadata
}

#[test]
fn refused_topic_changes_nothing() {
    let mut metadata = cluster(false);
    let before = metadata.clone();
    for name in ["", ".", "..", "../up", "a/b", "nul\0", "é", &"x".repeat(250)] {
        assert_eq!(
            metadata.apply(create(2, name, vec![vec![1]])),
            Err(Rejection::InvalidTopicName)
        );
    }
    for count in [0, PARTITIONS_MAX] {
        let outcome = metadata.apply(create(2, "second", vec![vec![1]; count]));
        assert!(matches!(outcome, Err(Rejection::InvalidPartitions(_))), "{count}");
    }
    for assignments in [vec![vec![]], vec![vec![9]], vec![vec![1, 1]], vec![vec![1], vec![1, 2]]] {
        let outcome = metadata.apply(create(2, "second", assignments));
        assert!(matches!(outcome, Err(Rejection::InvalidAssignment(_))));
    }
    assert_eq!(metadata.apply(create(2, "topic", vec![vec![1]])), Err(Rejection::TopicExists));
    assert_eq!(metadata, before);
}

#[test]
fn deleted_topic_frees_its_name_and_is_remembered_until_each_broker_forgets_it() {
    let mut metadata = cluster(false);
    metadata.apply(Command::DeleteTopic(TOPIC)).unwrap();
    metadata.apply(create(2, "topic", vec![vec![1]])).unwrap();
    metadata.apply(Command::ForgetTopics(1, [TOPIC].into())).unwrap();
    assert_eq!((metadata.deleted(1), metadata.deleted(2)), ([].into(), [TOPIC].into()));
}

#[test]
fn stored_snapshot_reads_back_whole() {
    let mut metadata = cluster(true);
    metadata.apply(Command::AllocateProducerIds).unwrap();
    (1..=2).for_each(|node| metadata.start(node, Some("a"), true));
    metadata.reassign(Some(vec![4, 3, 2]));
    let loaded: Metadata = serde_json::from_slice(&serde_json::to_vec(&metadata).unwrap()).unwrap();
    assert_eq!((loaded.partition_count(), &loaded), (1, &metadata));
}

#[test]
fn replicas_spread_over_racks_and_leaders_over_brokers() {
    let mut metadata = Metadata::new(String::new());
    (1..)
        .zip(["a", "a", "a", "b", "b", "c"])
        .for_each(|(node, rack)| metadata.start(node, Some(rack), false));
    let rack = |node: &NodeId| metadata.brokers.get(*node).unwrap().registration.rack.clone();
    let mut leaders = BTreeMap::<_, usize>::new();
    for turn in 0..60 {
        let replicas = metadata.brokers.place(turn, 3, &[]).unwrap();
        assert_eq!(replicas.iter().map(rack).collect::<BTreeSet<_>>().len(), 3, "{replicas:?}");
        *leaders.entry(replicas[0]).or_default() += 1;
    }
    assert_eq!(leaders.into_values().collect::<Vec<_>>(), [10; 6]);
}

#[test]
fn replica_that_left_while_others_could_commit_is_never_elected() {
    let mut metadata = cluster(false);
    metadata.set(3, BrokerState::Fenced);
    metadata.apply(metadata.change(&[], false)).unwrap();
    [2, 1].into_iter().for_each(|node| metadata.set(node, BrokerState::Fenced));
    metadata.set(3, BrokerState::Active);
    assert_eq!(metadata.first().leader, None);
    // Nothing was committed after this one left.
    metadata.set(2, BrokerState::Active);
    assert_eq!(metadata.first().leader, Some(2));
}

#[test]
fn replicas_that_may_have_lost_a_window_are_compared_and_offsets_are_clamped() {
    let mut metadata = cluster(true);
    (1..=3).for_each(|node| metadata.start(node, None, true));
    assert_eq!(
        (metadata.first().leader, &metadata.first().crashed_elr[..]),
        (None, &[1, 2, 3][..])
    );

    let (leader_epoch, broker_epoch) = (metadata.first().leader_epoch, metadata.epoch(2));
    let (partition, end) = (FIRST, Offset::new(70));
    let candidate =
        Candidate { partition, leader_epoch, node: 2, broker_epoch, end, is_unclean: false };
    metadata.apply(Command::ElectDespiteLoss(vec![candidate])).unwrap();
    let elected = metadata.first();
    assert_eq!((elected.leader, &elected.in_sync[..]), (Some(2), &[2][..]));
    assert_eq!(elected.clamp(Offset::new(90), LeaderEpoch::new(0)), end);
    assert_eq!(elected.clamp(Offset::new(90), elected.leader_epoch), Offset::new(90));
}

#[test]
fn follower_that_restarted_after_catching_up_does_not_join() {
    let mut metadata = cluster(false);
    metadata.start(3, None, true);
    let (proposal, version) = (metadata.change(&[3], false), metadata.first().version);
    metadata.start(3, None, true);
    metadata.apply(proposal).unwrap();
    assert_eq!(metadata.first().in_sync, [1, 2]);
    assert_ne!(metadata.first().version, version);
}

#[test]
fn leaving_leader_keeps_its_partition_until_the_successor_has_everything() {
    let mut metadata = cluster(false);
    metadata.set(1, BrokerState::Leaving);
    assert_eq!((metadata.first().leader, metadata.first().successor), (Some(1), Some(2)));
    metadata.apply(metadata.change(&[], true)).unwrap();
    assert_eq!((metadata.first().leader, &metadata.first().in_sync[..]), (Some(2), &[2, 3][..]));
}

#[test]
fn reassignment_ends_once_the_new_replica_is_in_sync_and_can_be_cancelled() {
    let mut metadata = cluster(false);
    metadata.reassign(Some(vec![4, 2, 3]));
    metadata.reassign(None);
    assert_eq!(
        (&metadata.first().replicas[..], &metadata.first().reassignment),
        (&[1, 2, 3][..], &None)
    );

    metadata.reassign(Some(vec![4, 2, 3]));
    assert_eq!(metadata.first().replicas, [4, 2, 3, 1]);
    metadata.apply(metadata.change(&[4], false)).unwrap();
    metadata.apply(metadata.change(&[], true)).unwrap();
    let moved = metadata.first();
    assert_eq!((moved.leader, &moved.replicas[..]), (Some(4), &[4, 2, 3][..]));
}

#[test]
fn wiped_node_is_refused_until_its_old_self_is_forgotten_and_then_leads_nothing() {
    let mut metadata = cluster(false);
    let old = metadata.brokers.get(1).unwrap().registration.clone();
    let registration = Registration { directory: Uuid::max(), incarnation_id: 99, ..old };
    let wiped = Command::Register { node: 1, registration, has_crashed: false };
    [3, 2, 1].into_iter().for_each(|node| metadata.set(node, BrokerState::Fenced));
    assert_eq!(metadata.apply(wiped.clone()), Err(Rejection::OtherDirectory(1)));
    metadata.apply(Command::Unregister(1)).unwrap();
    metadata.apply(wiped).unwrap();
    assert_eq!(metadata.first().leader, None);
}

#[test]
fn removing_a_replica_begins_an_epoch_and_adding_one_does_not() {
    let mut metadata = cluster(false);
    let epoch = |metadata: &Metadata| metadata.first().leader_epoch.get();
    metadata.reassign(Some(vec![1, 2, 3, 4]));
    assert_eq!(epoch(&metadata), 0);
    metadata.reassign(None);
    assert_eq!(epoch(&metadata), 1);
    metadata.reassign(Some(vec![1, 2]));
    assert_eq!(epoch(&metadata), 1);
    metadata.apply(Command::LogVerified(FIRST, metadata.first().leader_epoch)).unwrap();
    assert_eq!((epoch(&metadata), metadata.first().leader), (2, Some(1)));
}

#[test]
fn command_that_is_sent_again_succeeds_and_changes_nothing() {
    let mut metadata = cluster(false);
    let grow = Command::CreatePartitions { id: TOPIC, from: 1, assignments: vec![vec![2, 3, 4]] };
    for command in [create(2, "second", vec![vec![1]]), grow, Command::DeleteTopic(TOPIC)] {
        metadata.apply(command.clone()).unwrap();
        let once = metadata.clone();
        assert_eq!((metadata.apply(command), &metadata), (Ok(Applied::Done), &once));
    }
}

#[test]
fn grant_that_is_sent_again_after_its_revocation_is_refused() {
    let mut metadata = cluster(false);
    let (principal, action, permission) = ("User:eve".into(), Action::Alter, Permission::Allow);
    let rule = Rule { principal, host: None, action, permission };
    let acl =
        Acl { resource: Resource::Cluster, pattern: Pattern::Literal, name: CLUSTER.into(), rule };
    let grant = metadata.in_order(AccessChange::AddAcls(vec![acl.clone()]));
    metadata.apply(grant.clone()).unwrap();
    metadata.apply(metadata.in_order(AccessChange::RemoveAcls(vec![acl]))).unwrap();
    assert_eq!(metadata.apply(grant), Err(Rejection::Outdated));
    assert_eq!(metadata.acls().iter().count(), 0);
}

#[test]
fn rules_of_level_1_hold_until_the_last_broker_of_that_level_is_upgraded() {
    let mut metadata = cluster(false);
    let old = metadata.brokers.get(4).unwrap().registration.clone();
    let registration = Registration { level: 1, incarnation_id: 99, ..old };
    metadata.apply(Command::Register { node: 4, registration, has_crashed: false }).unwrap();
    (1..=3).for_each(|node| metadata.start(node, None, true));
    assert_eq!((metadata.first().leader, &metadata.first().elr[..]), (Some(2), &[3][..]));

    metadata.start(4, None, false);
    (2..=3).for_each(|node| metadata.start(node, None, true));
    assert_eq!((metadata.first().leader, &metadata.first().crashed_elr[..]), (None, &[2, 3][..]));
}

#[test]
fn failing_disk_gives_up_the_lead_unless_every_disk_is_failing() {
    let mut metadata = cluster(false);
    let mut fill = |node| {
        let full = Command::SetDiskHealth(node, metadata.epoch(node), DiskHealth::Full);
        metadata.apply(full).unwrap();
        metadata.apply(Command::PreferLeaders(vec![FIRST])).unwrap();
        let Partition { leader, successor, in_sync, .. } = metadata.first().clone();
        (leader, successor, in_sync)
    };
    assert_eq!(fill(1), (Some(2), None, vec![2, 3]));
    assert_eq!(fill(2), (Some(3), None, vec![2, 3]));
    assert_eq!(fill(3), (Some(3), None, vec![2, 3]));
}
