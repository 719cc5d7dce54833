//! Tests of the group coordinator with a simulated clock and log.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::Decision;
use flushline_records::{LeaderEpoch, Offset, TopicId};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::GroupError::*;
use super::context::Usage;
use super::coordinator::GroupReplay;
use super::*;
use crate::cluster::metadata::Command;
use crate::config::{GroupSettings, Overrides};
use crate::coordinator::runtime::{
    CoordinatorError, CoordinatorLog, DeferredReplies, LogEntry, Record, Replay,
};

const SESSION: u64 = 10;
const REBALANCE: u64 = 60;
const RETENTION: u64 = 1000;
const TOPIC: TopicId = TopicId::new(Uuid::from_u128(1));

type Wait<T> = oneshot::Receiver<Outcome<T>>;

enum Written {
    Record(Record, Option<i64>),
    Marker(Marker),
}

#[derive(Default)]
struct MemoryLog {
    written: Vec<Written>,
    is_full: bool,
}

impl CoordinatorLog for MemoryLog {
    fn write(&mut self, entry: LogEntry) -> Result<bool, CoordinatorError> {
        match entry {
            LogEntry::Records([], _) => {}
            _ if self.is_full => return Err(CoordinatorError::Unavailable),
            LogEntry::Records(records, transaction) => {
                let producer = transaction.map(Transaction::producer);
                self.written.extend(records.iter().map(|it| Written::Record(it.clone(), producer)));
            }
            LogEntry::Marker(marker) => {
                if self
                    .written
                    .iter()
                    .any(|it| matches!(it, Written::Marker(known) if *known == marker))
                {
                    return Ok(false);
                }
                self.written.push(Written::Marker(marker));
            }
        }
        Ok(true)
    }
}

/// One group, and one topic `t`.
struct World {
    coordinator: GroupCoordinator,
    log: MemoryLog,
    usage: Usage,
    settings: GroupSettings,
    metadata: Metadata,
    group: Name,
    now: Duration,
    nonce: u128,
}

impl World {
    fn new() -> Self {
        let mut metadata = Metadata::of_brokers(1);
        let (name, overrides) = ("t".into(), Overrides::new());
        let create = Command::CreateTopic {
            id: TOPIC,
            name,
            assignments: vec![vec![1]],
            overrides,
            windowed: false,
        };
        metadata.apply(create).unwrap();
        let settings = GroupSettings {
            session_min: Duration::from_secs(1),
            session_max: Duration::from_secs(100),
            initial_delay: Duration::ZERO,
            members_max: 10,
            groups_max: 2,
            bytes_max: 1 << 20,
            metadata_bytes_max: 0,
            retention_ms: RETENTION as i64 * 1000,
            retention_check_interval: Duration::ZERO,
            partitions: 1,
            segment_bytes: 0,
        };
        let (coordinator, log, usage, now) = Default::default();
        Self { coordinator, log, usage, settings, metadata, group: "g".into(), now, nonce: 0 }
    }

    fn call<T>(&mut self, work: impl FnOnce(&mut GroupCoordinator, &Name, &mut Context) -> T) -> T {
        let mut ctx = Context {
            now: self.now,
            wall_ms: self.now.as_millis() as i64,
            expiry_ms: self.now.as_millis() as i64,
            settings: self.settings,
            record_bytes_max: 100_000,
            usage: &self.usage,
            log: &mut self.log,
            deferred: DeferredReplies::default(),
        };
        let result = work(&mut self.coordinator, &self.group, &mut ctx);
        ctx.deferred.send();
        result
    }

    /// Advances the clock, and handles each timeout when it is due, as the shard does.
    fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(next_timeout) =
            self.coordinator.next_timeout().filter(|&next_timeout| next_timeout <= end)
        {
            self.now = self.now.max(next_timeout);
            self.call(|it, _, ctx| it.handle_timeouts(ctx));
            assert!(self.coordinator.next_timeout().is_none_or(|next| next > self.now), "it spins");
        }
        self.now = end;
    }

    fn restart(&mut self) {
        let mut replay = GroupReplay::default();
        for written in &self.log.written {
            match written {
                Written::Record(it, producer) => {
                    replay.record(*producer, &it.key, it.value.as_deref()).unwrap()
                }
                Written::Marker(marker) => replay.marker(*marker),
            }
        }
        self.usage = Usage::default();
        self.call(|it, _, ctx| *it = replay.finish(ctx));
    }

    fn join_with(
        &mut self,
        member: &str,
        edit: impl FnOnce(&mut JoinRequest),
    ) -> Wait<JoinResponse> {
        self.nonce += 1;
        let mut join = JoinRequest {
            member: member.into(),
            protocol_type: "consumer".into(),
            profile: MemberMetadata {
                instance: None,
                client_id: "client".into(),
                host: "host".into(),
                session_timeout: Duration::from_secs(SESSION),
                rebalance_timeout: Duration::from_secs(REBALANCE),
                protocols: protocols(&["range"], b't'),
            },
            nonce: Uuid::from_u128(self.nonce),
            supports_member_id_required: false,
            can_skip_assignment: true,
        };
        edit(&mut join);
        let (reply, wait) = oneshot::channel();
        self.call(|it, id, ctx| it.join(id, join, reply, ctx));
        wait
    }

    fn join(&mut self, member: &str) -> Wait<JoinResponse> {
        self.join_with(member, |_| {})
    }

    fn join_static(&mut self, instance: &str) -> Wait<JoinResponse> {
        self.join_with("", |join| join.profile.instance = Some(instance.into()))
    }

    /// A leader assigns each member its own id.
    fn sync(&mut self, joined: &JoinResponse) -> Wait<SyncResponse> {
        let ids = joined.members.iter().map(|member| member.id.clone());
        let assignments = ids.map(|id| (id.clone(), id.to_string().into())).collect();
        let sync =
            SyncRequest { claim: claim(joined), protocol_type: None, protocol: None, assignments };
        let (reply, wait) = oneshot::channel();
        self.call(|it, id, ctx| it.sync(id, sync, reply, ctx));
        wait
    }

    /// Brings a new group of a leader and a follower to its stable state.
    fn pair(&mut self, join: fn(&mut Self, &str) -> Wait<JoinResponse>) -> [JoinResponse; 2] {
        self.settings.initial_delay = Duration::from_secs(1);
        let waits = [join(self, "a"), join(self, "b")];
        self.pass(1);
        let pair = waits.map(ok);
        assert_eq!(pair[0].leader, pair[0].member);
        for joined in &pair {
            ok(self.sync(joined));
        }
        pair
    }

    fn dynamic_pair(&mut self) -> [JoinResponse; 2] {
        self.pair(|world, _| world.join(""))
    }

    fn heartbeat(&mut self, joined: &JoinResponse) -> Outcome<()> {
        self.call(|it, id, ctx| it.heartbeat(id, &claim(joined), ctx))
    }

    fn leave(&mut self, claim: MemberIdentity) -> Outcome<()> {
        self.call(|it, id, ctx| it.leave(id, &claim, ctx))
    }

    fn commit(&mut self, claim: MemberIdentity, offset: i64) -> Outcome<()> {
        self.commit_in(None, claim, offset)
    }

    fn commit_in(
        &mut self,
        transaction: Option<Transaction>,
        claim: MemberIdentity,
        offset: i64,
    ) -> Outcome<()> {
        let committed = OffsetAndMetadata {
            offset: Offset::new(offset),
            stated_epoch: None,
            metadata: String::new(),
            epoch: LeaderEpoch::default(),
            committed_ms: self.now.as_millis() as i64,
            retention_ms: None,
        };
        let offsets = [(PartitionId::new(TOPIC, 0), committed)].into();
        self.call(|it, id, ctx| it.commit(id, &claim, offsets, transaction, ctx))
    }

    fn committed(&self) -> Option<i64> {
        self.coordinator
            .offsets(&self.group, None, false)
            .pop_last()
            .map(|(_, it)| it.unwrap().offset.get())
    }

    fn expire(&mut self) {
        let metadata = self.metadata.clone();
        self.call(|it, _, ctx| it.expire(&metadata, ctx));
    }

    fn state(&self) -> Outcome<(State, usize)> {
        self.coordinator.describe(&self.group).map(|group| (group.state, group.members.len()))
    }
}

fn protocols(names: &[&str], topic: u8) -> Vec<(Name, Bytes)> {
    names.iter().map(|&name| (name.into(), vec![0, 0, 0, 0, 0, 1, 0, 1, topic].into())).collect()
}

fn claim(joined: &JoinResponse) -> MemberIdentity {
    MemberIdentity { member: joined.member.clone(), instance: None, generation: joined.generation }
}

fn non_member() -> MemberIdentity {
    MemberIdentity { member: Name::default(), instance: None, generation: -1 }
}

#[track_caller]
fn now<T>(mut wait: Wait<T>) -> Outcome<T> {
    wait.try_recv().expect("an answer by now")
}

#[track_caller]
fn ok<T>(wait: Wait<T>) -> T {
    now(wait).unwrap()
}

#[test]
fn new_member_gets_its_id_first_and_an_unused_id_expires() {
    let mut world = World::new();
    let [used, unused] = [(); 2].map(|()| {
        match now(world.join_with("", |join| join.supports_member_id_required = true)) {
            Err(MemberIdRequired(id)) => id,
            other => panic!("{other:?}"),
        }
    });
    let joined = world.join(&used);
    assert!(joined.is_empty(), "it waits for the other newcomer");
    world.pass(SESSION);
    assert_eq!(ok(joined).members.len(), 1);
    assert_eq!(now(world.join(&unused)), Err(UnknownMember));
}

#[test]
fn initial_rebalance_delay_restarts_with_each_new_member() {
    let mut world = World::new();
    world.settings.initial_delay = Duration::from_secs(3);
    let first = world.join("");
    world.pass(2);
    let _second = world.join("");
    world.pass(2);
    assert!(first.is_empty());
    world.pass(1);
    assert_eq!(ok(first).members.len(), 2);
}

#[test]
fn generations_fence_heartbeats_and_commits() {
    let mut world = World::new();
    let [a, b] = world.dynamic_pair();
    assert_eq!(world.commit(non_member(), 1), Err(UnknownMember));
    let c = world.join("");
    assert_eq!(world.heartbeat(&a), Err(Rebalancing));
    assert_eq!(world.commit(claim(&a), 2), Ok(()), "a member commits before it gives up");

    let [new_a, new_b, c] = [world.join(&a.member), world.join(&b.member), c].map(ok);
    assert_eq!((new_a.generation, new_a.members.len(), c.members.len()), (2, 3, 0));
    assert_eq!(world.commit(claim(&new_a), 3), Err(Rebalancing));
    let early = world.sync(&new_b);
    assert!(early.is_empty());
    ok(world.sync(&new_a));
    assert_eq!(ok(early).assignment, b.member.as_bytes());
    assert_eq!(world.commit(claim(&b), 4), Err(IllegalGeneration));
    assert_eq!(world.heartbeat(&b), Err(IllegalGeneration));
    assert_eq!(world.committed(), Some(2));
}

#[test]
fn only_the_leader_or_a_changed_member_starts_a_rebalance_by_joining_again() {
    let mut world = World::new();
    let [_, b] = world.dynamic_pair();
    assert_eq!(ok(world.join(&b.member)), b);
    // A cooperative member does this once it has given partitions up.
    drop(world.join_with(&b.member, |join| join.profile.protocols = protocols(&["range"], b'u')));
    assert_eq!(world.state(), Ok((State::PreparingRebalance, 2)));

    let mut world = World::new();
    let [a, _] = world.dynamic_pair();
    assert!(world.join(&a.member).is_empty());
}

#[test]
fn silent_member_is_removed_at_its_session_timeout() {
    let mut world = World::new();
    let [a, b] = world.dynamic_pair();
    world.pass(SESSION - 1);
    assert_eq!(world.heartbeat(&b), Ok(()));
    world.pass(1);
    assert_eq!(world.heartbeat(&a), Err(UnknownMember));
    assert_eq!(ok(world.join(&b.member)).leader, b.member);
}

#[test]
fn member_that_only_heartbeats_is_removed_at_the_rebalance_timeout() {
    for owes_a_sync in [false, true] {
        let mut world = World::new();
        let [mut a, b] = world.dynamic_pair();
        let (mut join, mut sync) = (Some(world.join("")), None);
        let b = world.join(&b.member);
        if owes_a_sync {
            a = ok(world.join(&a.member));
            sync = Some(world.sync(&ok(b)));
            drop(world.sync(&ok(join.take().unwrap())));
        }
        for _ in 0..REBALANCE {
            assert_ne!(world.heartbeat(&a), Err(UnknownMember));
            world.pass(1);
        }
        assert_eq!(world.heartbeat(&a), Err(UnknownMember));
        assert_eq!(world.state().unwrap().1, 2, "those who waited outlive their sessions");
        assert_eq!(sync.map(now), owes_a_sync.then_some(Err(Rebalancing)));
        assert!(join.is_none_or(|join| now(join).is_ok()));
    }
}

#[test]
fn members_vote_among_the_protocols_that_all_support() {
    let mut world = World::new();
    world.settings.initial_delay = Duration::from_secs(1);
    let lists: [&[&str]; 4] = [&["x", "z", "y"], &["y", "z"], &["x", "y", "z", "y"], &["x"]];
    let [first, _, _, odd] = lists
        .map(|names| world.join_with("", |join| join.profile.protocols = protocols(names, b't')));
    assert_eq!(now(odd), Err(InconsistentProtocol));
    world.pass(1);
    assert_eq!(&*ok(first).protocol, "y");
}

#[test]
fn static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let mut world = World::new();
    let [a, b] = world.pair(World::join_static);
    let new_a = ok(world.join_static("a"));
    assert!(new_a.skip_assignment && new_a.leader == new_a.member);
    world.restart();
    assert_eq!(ok(world.sync(&new_a)).assignment, a.member.as_bytes());
    assert_eq!(world.heartbeat(&b), Ok(()));
    assert_eq!(
        world.commit(MemberIdentity { instance: Some("a".into()), ..claim(&a) }, 1),
        Err(FencedInstance)
    );

    let old_client = ok(world.join_with("", |join| {
        (join.profile.instance, join.can_skip_assignment) = (Some("a".into()), false);
    }));
    assert_ne!(old_client.leader, old_client.member);
    assert_eq!(world.leave(MemberIdentity { instance: Some("a".into()), ..non_member() }), Ok(()));
    assert_eq!(world.state(), Ok((State::PreparingRebalance, 1)));
}

#[test]
fn static_member_that_returned_during_a_rebalance_is_not_fenced_by_a_crash() {
    let mut world = World::new();
    let [a, _] = world.pair(World::join_static);
    let waits = [world.join(&a.member), world.join_static("b")];
    let [_, b] = waits.map(ok);
    world.restart();
    let again = world.join_with(&b.member, |join| join.profile.instance = Some("b".into()));
    ok(world.join(&a.member));
    assert_eq!(ok(again).member, b.member);
}

#[test]
fn members_and_offsets_outlive_a_restart() {
    let mut world = World::new();
    let [a, b] = world.dynamic_pair();
    world.commit(claim(&a), 7).unwrap();
    world.now += Duration::from_secs(3600);
    world.restart();
    world.pass(SESSION - 1);
    assert_eq!((world.heartbeat(&b), world.committed()), (Ok(()), Some(7)));
    world.pass(1);
    assert_eq!(world.state(), Ok((State::PreparingRebalance, 1)));
}

#[test]
fn full_disk_changes_no_offset_and_hands_out_no_assignment() {
    let mut world = World::new();
    world.commit(non_member(), 1).unwrap();
    world.log.is_full = true;
    assert_eq!((world.commit(non_member(), 2), world.committed()), (Err(Unavailable), Some(1)));
    let joined = ok(world.join(""));
    assert_eq!(now(world.sync(&joined)), Err(Unavailable));
    world.log.is_full = false;
    let joined = ok(world.join(&joined.member));
    ok(world.sync(&joined));
}

#[test]
fn retention_runs_from_when_the_last_member_left() {
    let mut world = World::new();
    let [a, b] = world.dynamic_pair();
    world.commit(claim(&a), 1).unwrap();
    world.now += Duration::from_secs(2 * RETENTION);
    world.expire();
    for member in [a, b] {
        world.leave(claim(&member)).unwrap();
    }
    world.restart();
    world.pass(RETENTION - 1);
    world.expire();
    assert_eq!(world.committed(), Some(1));
    world.pass(1);
    world.expire();
    world.restart();
    assert_eq!(world.state(), Err(UnknownGroup));
}

#[test]
fn offset_of_a_topic_that_no_member_wants_expires() {
    let mut world = World::new();
    world.commit(non_member(), 1).unwrap();
    ok(world.join_with("", |join| join.profile.protocols = protocols(&["range"], b'u')));
    world.now += Duration::from_secs(RETENTION);
    world.expire();
    assert_eq!((world.committed(), world.state()), (None, Ok((State::CompletingRebalance, 1))));
}

#[test]
fn limits_refuse_growth_and_nothing_else() {
    let mut world = World::new();
    world.settings.members_max = 2;
    let huge = |join: &mut JoinRequest| join.profile.protocols[0].1 = vec![0; 100_000].into();
    assert!(matches!(now(world.join_with("", huge)), Err(Full(_))));
    let brief = |join: &mut JoinRequest| join.profile.session_timeout = Duration::ZERO;
    assert_eq!(now(world.join_with("", brief)), Err(InvalidSessionTimeout));
    assert_eq!(world.state(), Err(UnknownGroup), "a refusal leaves no group behind");

    let [a, _] = world.dynamic_pair();
    assert_eq!(now(world.join("")), Err(Full("group.max.size")));
    world.commit(claim(&a), 1).unwrap();
    world.settings.bytes_max = 0;
    assert_eq!(world.commit(claim(&a), 2), Ok(()));
    world.group = "second".into();
    assert_eq!(world.commit(non_member(), 1), Err(Full("group.memory.max.bytes")));
    world.settings.bytes_max = 1 << 20;
    world.commit(non_member(), 1).unwrap();
    world.group = "third".into();
    assert_eq!(world.commit(non_member(), 1), Err(Full("group.max.count")));
}

#[test]
fn offset_does_not_expire_under_a_transaction_and_a_repeated_marker_ends_no_later_one() {
    let mut world = World::new();
    world.commit(non_member(), 1).unwrap();
    let [first, second] = [1, 2].map(|number| Transaction::new(7, 0, number));
    let end = |world: &mut World, transaction, decision| {
        world
            .call(|it, _, ctx| it.end_transaction(Marker::new(transaction, decision), ctx))
            .unwrap();
    };
    world.commit_in(Some(first), non_member(), 2).unwrap();
    world.pass(2 * RETENTION);
    let metadata = world.metadata.clone();
    world.call(|it, _, ctx| it.expire(&metadata, ctx));
    assert_eq!(world.committed(), Some(1));
    end(&mut world, first, Decision::Commit);

    world.commit_in(Some(second), non_member(), 3).unwrap();
    end(&mut world, first, Decision::Commit);
    assert_eq!(world.committed(), Some(2));
    world.restart();
    end(&mut world, second, Decision::Abort);
    assert_eq!(world.committed(), Some(2));
    world.call(|it, id, ctx| it.delete(id, ctx)).unwrap();
    assert_eq!(world.usage.bytes.load(Relaxed), 0);
}

/// Random calls, timeouts, full disks and crashes. No commit is accepted from a generation older
/// than the latest that received assignments, no accepted commit is lost, every request is
/// answered, and all memory is released.
#[test]
fn any_schedule_keeps_the_fence_and_leaves_nothing_behind() {
    for seed in 0..300 {
        println!("seed {seed}");
        let (mut random, mut world) = (SmallRng::seed_from_u64(seed), World::new());
        world.settings.initial_delay = Duration::from_secs(seed % 2);
        let (mut joins, mut syncs) = (Vec::<Wait<JoinResponse>>::new(), Vec::new());
        let (mut known, mut assigned, mut committed) = (Vec::<JoinResponse>::new(), 0, None);
        for step in 0..200 {
            let recent = known[known.len().saturating_sub(4)..].choose(&mut random);
            match (random.random_range(0..20), recent) {
                (0, _) => joins
                    .push(world.join_with("", |it| it.supports_member_id_required = step % 3 == 0)),
                (1, _) => joins.push(world.join_static(["a", "b"][step as usize % 2])),
                (2, _) => world.pass(random.random_range(0..2 * SESSION)),
                (3, _) => world.log.is_full = random.random_ratio(1, 4),
                (4, _) if step % 4 == 0 => {
                    (joins, syncs) = Default::default();
                    world.restart();
                }
                (5, Some(member)) => drop(world.leave(claim(member))),
                (6..=10, Some(member)) => joins.push(world.join(&member.member)),
                (11..=15, Some(member)) => syncs.push((member.generation, world.sync(member))),
                (_, Some(member)) if world.commit(claim(member), step).is_ok() => {
                    assert!(member.generation >= assigned);
                    committed = Some(step);
                }
                _ => {}
            }
            known.extend(joins.extract_if(.., |wait| !wait.is_empty()).flat_map(now));
            for (generation, wait) in syncs.extract_if(.., |(_, wait)| !wait.is_empty()) {
                assigned = now(wait).map_or(assigned, |_| generation.max(assigned));
            }
            assert_eq!(world.committed(), committed);
        }

        world.log.is_full = false;
        world.pass(3 * REBALANCE + RETENTION);
        assert!(joins.iter().all(|wait| !wait.is_empty()));
        assert!(syncs.iter().all(|(_, wait)| !wait.is_empty()));
        world.expire();
        assert_eq!((world.usage.groups.load(Relaxed), world.usage.bytes.load(Relaxed)), (0, 0));
        assert_eq!(world.coordinator.next_timeout(), None);
    }
}
