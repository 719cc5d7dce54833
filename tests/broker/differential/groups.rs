//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and the APIs that describe groups.

use bytes::Bytes;
use kafka_protocol::ResponseError::MemberIdRequired;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::draw::{Both, Draw, named};
use super::security::next_step;
use super::{BrokerPair, offsets};
use crate::harness::wait_until;

pub(super) const GROUPS: [&str; 3] = ["g1", "g2", "g3"];
pub(super) const TOPICS: [&str; 2] = ["subscribed", "other"];
/// A topic whose offsets no request deletes.
pub(super) const NEVER_DELETED: &str = "kept";
/// Longer than the test, so that no timer decides an answer.
const TIMEOUT_MS: i32 = 1_800_000;
/// Version 0 of a consumer's subscription to the first of [`TOPICS`].
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x0asubscribed\xff\xff\xff\xff";

#[derive(Clone, Default)]
pub(super) struct Member {
    ids: Both<StrBytes>,
    instance: Option<StrBytes>,
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) name: &'static str,
    generation: i32,
    /// The leader comes first.
    members: Vec<Member>,
}

/// The group, generation and member that a request names.
pub(super) struct Sender {
    pub(super) group: GroupId,
    pub(super) generation: i32,
    pub(super) member: StrBytes,
    pub(super) instance: Option<StrBytes>,
}

impl Group {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Picks a sender: mostly a member of the group, in the current generation.
    pub(super) fn sender(&self, d: &mut Draw) -> Sender {
        let member =
            if self.members.is_empty() { Member::default() } else { d.pick(&self.members) };
        let generation = if self.members.is_empty() { -1 } else { self.generation };
        Sender {
            group: d.name(&[self.name], &["absent"]),
            generation: d.mostly(generation, &[-1, generation - 1, generation + 1]),
            member: d.mostly(member.ids[d.side].clone(), &[named(""), named("stranger")]),
            instance: d.mostly(member.instance, &[None, Some(named("i1"))]),
        }
    }
}

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    for topic in TOPICS.iter().chain([&NEVER_DELETED]) {
        pair.create_topic(topic, &[]);
    }
    for admin in pair.admins() {
        for group in GROUPS.iter().chain(&["absent"]) {
            wait_until("a group coordinator", || {
                let find = FindCoordinatorRequest::default().with_key(named(group));
                let fetch = OffsetFetchRequest::default().with_group_id(named(group));
                admin.call_version(1, &find).error_code == 0
                    && admin.call_version(2, &fetch).error_code == 0
            });
        }
    }
    let mut groups = GROUPS.map(|name| Group { name, ..Group::default() });
    for _ in 0..steps {
        let mut draw = next_step(pair);
        let group = &mut groups[draw.below(GROUPS.len())];
        match draw.below(24) {
            0..=1 if group.members.len() < 3 => rebalance(pair, group, true),
            0..=3 => leave(pair, group),
            4 => drop(pair.ask(|d| refused_join(d, group))),
            5..=6 => drop(pair.ask(|d| {
                let sender = group.sender(d);
                sync(d, group, sender)
            })),
            7..=9 => drop(pair.ask(|d| heartbeat(d, group))),
            10..=11 => drop(pair.ask(describe)),
            12 => drop(pair.ask(list)),
            13 => drop(pair.ask(|d| {
                message!(
                    d,
                    DeleteGroupsRequest { groups_names: d.distinct(Clone::clone, group_id) }
                )
            })),
            14 => drop(pair.ask(|d| find_coordinator(d, 0))),
            15..=18 => drop(pair.ask(|d| offsets::commit(d, group))),
            19..=22 => drop(pair.ask(offsets::fetch)),
            _ => drop(pair.ask(offsets::delete)),
        }
    }
    pair.user = "admin";
    pair.ask(|_| offsets::refused_commit("refused"));
    pair.ask(|_| DeleteGroupsRequest::default().with_groups_names(vec![named("refused")]));
}

pub(super) fn group_id(d: &mut Draw) -> GroupId {
    d.name(&GROUPS, &["absent"])
}

pub(super) fn find_coordinator(d: &mut Draw, key_type: i8) -> FindCoordinatorRequest {
    message!(
        d,
        FindCoordinatorRequest {
            #[v(..=3)]
            key: d.name(&GROUPS, &[""]),
            #[v(1..)]
            key_type: key_type,
            #[v(4..)]
            coordinator_keys: d.several(|d| d.name(&GROUPS, &[""])),
        }
    )
}

fn join(d: &mut Draw, group: &Group, member: &Member) -> JoinGroupRequest {
    let protocol = |name| {
        JoinGroupRequestProtocol::default()
            .with_name(named(name))
            .with_metadata(SUBSCRIPTION.into())
    };
    message!(
        d,
        JoinGroupRequest {
            group_id: named(group.name),
            session_timeout_ms: TIMEOUT_MS,
            #[v(1..)]
            rebalance_timeout_ms: TIMEOUT_MS,
            member_id: member.ids[d.side].clone(),
            #[v(5..)]
            group_instance_id: member.instance.clone(),
            protocol_type: named("consumer"),
            protocols: vec![protocol("range"), protocol("sticky")],
        }
    )
}

fn refused_join(d: &mut Draw, group: &Group) -> JoinGroupRequest {
    let mut request = join(d, group, &Member::default());
    match d.below(if group.members.is_empty() { 5 } else { 7 }) {
        0 => request.group_id = named(""),
        1 => request.session_timeout_ms = d.pick(&[-1, 5999, TIMEOUT_MS + 1]),
        2 => request.member_id = named("stranger"),
        3 => request.protocols.clear(),
        4 => request.protocol_type = named(""),
        5 => request.protocol_type = named("connect"),
        _ => {
            for it in &mut request.protocols {
                it.name = named("unshared");
            }
        }
    }
    request
}

/// Takes the group to its next generation, with a `newcomer` or after a member has left.
fn rebalance(pair: &mut BrokerPair, group: &mut Group, newcomer: bool) {
    pair.user = "admin";
    let mut joins = Vec::new();
    if newcomer {
        let mut draw = pair.draw();
        let is_free =
            |name: &StrBytes| group.members.iter().all(|it| it.instance.as_ref() != Some(name));
        let instance =
            Some(draw.name(&["i1", "i2"], &["i3"])).filter(|it| is_free(it) && draw.one_in(3));
        let mut member = Member { instance, ..Member::default() };
        let mut versions = if member.instance.is_some() { 5..=9 } else { 0..=3 };
        if member.instance.is_none() && draw.one_in(2) {
            versions = 4..=9;
            let answers = pair.ask_at(versions.clone(), |d| join(d, group, &member)).unwrap();
            assert_eq!(answers[0].error_code, MemberIdRequired.code());
            member.ids = answers.map(|it| it.member_id);
        }
        let clients = pair.connect(Some("admin"));
        joins.push(pair.send(&clients, versions, |d| join(d, group, &member)));
        group.members.push(member);
        let look = DescribeGroupsRequest::default().with_groups(vec![named(group.name)]);
        for admin in pair.admins() {
            wait_until("the newcomer to arrive", || {
                admin.call(&look).groups[0].members.len() == group.members.len()
            });
        }
    }
    for member in group.members.iter().rev().skip(joins.len()) {
        let (clients, oldest) =
            (pair.connect(Some("admin")), 5 * i16::from(member.instance.is_some()));
        joins.push(pair.send(&clients, oldest..=9, |d| join(d, group, member)));
    }
    for (member, sent) in group.members.iter_mut().rev().zip(joins) {
        let answers = pair.receive(sent).unwrap();
        group.generation = answers[0].generation_id;
        member.ids = answers.map(|it| it.member_id);
    }
    if pair.draw().one_in(3) {
        pair.ask(describe);
        pair.ask(|d| heartbeat(d, group));
        pair.ask(|d| offsets::commit(d, group));
    }
    for member in &group.members {
        pair.ask(|d| {
            let (generation, instance) = (group.generation, member.instance.clone());
            let member = member.ids[d.side].clone();
            let sender = Sender { group: named(group.name), generation, member, instance };
            let request = sync(d, group, sender);
            match d.version {
                5.. => request.with_protocol_name(Some(named("range"))),
                _ => request,
            }
        });
    }
}

fn sync(d: &mut Draw, group: &Group, sender: Sender) -> SyncGroupRequest {
    let assignments = group.members.iter().zip(0u8..).map(|(member, index)| {
        let assignment = Bytes::from(vec![index]);
        message!(
            d,
            SyncGroupRequestAssignment {
                member_id: member.ids[d.side].clone(),
                assignment: assignment
            }
        )
    });
    message!(
        d,
        SyncGroupRequest {
            assignments: assignments.collect(),
            group_id: sender.group,
            generation_id: sender.generation,
            member_id: sender.member,
            #[v(3..)]
            group_instance_id: sender.instance,
            #[v(5..)]
            protocol_type: Some(named("consumer")),
            #[v(5..)]
            protocol_name: Some(d.name(&["range"], &["sticky"])),
        }
    )
}

fn heartbeat(d: &mut Draw, group: &Group) -> HeartbeatRequest {
    let sender = group.sender(d);
    message!(
        d,
        HeartbeatRequest {
            group_id: d.mostly(sender.group, &[named("")]),
            generation_id: sender.generation,
            member_id: sender.member,
            #[v(3..)]
            group_instance_id: sender.instance,
        }
    )
}

/// The newest member leaves, so that the leader stays the same. Or a stranger tries to.
fn leave(pair: &mut BrokerPair, group: &mut Group) {
    let stranger = Member { ids: [named("stranger"), named("stranger")], instance: None };
    let member = group.members.last().filter(|_| !pair.draw().one_in(4)).unwrap_or(&stranger);
    let answers = pair.ask(|d| {
        let id = member.ids[d.side].clone();
        let identity = message!(
            d,
            MemberIdentity {
                member_id: if member.instance.is_some() && d.one_in(2) {
                    named("")
                } else {
                    id.clone()
                },
                group_instance_id: member.instance.clone(),
            }
        );
        message!(
            d,
            LeaveGroupRequest {
                group_id: d.name(&[group.name], &["absent", ""]),
                #[v(..=2)]
                member_id: id,
                #[v(3..)]
                members: vec![identity],
            }
        )
    });
    let has_left = |it: &LeaveGroupResponse| {
        it.error_code == 0 && it.members.iter().all(|it| it.error_code == 0)
    };
    if answers.is_some_and(|it| has_left(&it[0])) {
        group.members.pop();
        if !group.members.is_empty() {
            pair.ask(|d| heartbeat(d, group));
            pair.ask(|d| offsets::commit(d, group));
            rebalance(pair, group, false);
        }
    }
}

fn describe(d: &mut Draw) -> DescribeGroupsRequest {
    message!(
        d,
        DescribeGroupsRequest {
            groups: d.distinct(Clone::clone, group_id),
            #[v(3..)]
            include_authorized_operations: d.one_in(2),
        }
    )
}

fn list(d: &mut Draw) -> ListGroupsRequest {
    let filter = |d: &mut Draw, words: &[&str]| match d.one_in(2) {
        true => d.several(|d| d.name(words, &["unheard-of"])),
        false => Vec::new(),
    };
    message!(
        d,
        ListGroupsRequest {
            #[v(4..)]
            states_filter: filter(d, &["Stable", "empty", "Dead"]),
            #[v(5..)]
            types_filter: filter(d, &["classic", "Classic", "consumer"]),
        }
    )
}
