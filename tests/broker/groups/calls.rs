//! A group's requests, in any version.

use bytes::Bytes;
use kafka_protocol::ResponseError::{CoordinatorLoadInProgress, MemberIdRequired};
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

use crate::harness::*;

/// A consumer's subscription to topic `t`.
pub(super) const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\0");
/// An assignment of partition 0 of topic `t`.
pub(super) const ASSIGNMENT: Bytes =
    Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\0\0\0\0");

/// A broker whose groups form at once.
pub(super) fn broker() -> Broker {
    Broker::new().with("group.initial.rebalance.delay.ms", 0)
}

/// Sends the requests of one group. It is not a member until it joins.
pub(crate) struct GroupClient<'a> {
    client: &'a Client,
    group: GroupId,
    pub(crate) member: (StrBytes, i32),
    /// One API that is called at this version. The others use the newest.
    pub(super) pinned: Option<(ApiKey, i16)>,
}

impl<'a> GroupClient<'a> {
    pub(crate) fn new(client: &'a Client, group: &str) -> Self {
        Self { client, group: text(group).into(), member: (text(""), -1), pinned: None }
    }

    /// Waits until the group is no longer being loaded.
    pub(crate) fn loaded(self) -> Self {
        wait_until("the group's load", || self.offset("t", 0) != Err(CoordinatorLoadInProgress));
        self
    }

    fn version<R: Request + flushline_wire::Checked>(&self) -> i16 {
        let pinned = self.pinned.filter(|&(key, _)| key as i16 == R::KEY);
        pinned.map_or(self.client.connection.version::<R>().unwrap(), |(_, version)| version)
    }

    fn call<R>(&self, request: &R) -> R::Response
    where
        R: Request<Response: flushline_wire::Checked> + flushline_wire::Checked,
    {
        self.client.call_version(self.version::<R>(), request)
    }

    pub(super) fn join_request(&self) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("range"))
            .with_metadata(SUBSCRIPTION);
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(300_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol])
    }

    /// Becomes the only member, with [`ASSIGNMENT`].
    pub(crate) fn join(&mut self) {
        let mut joined = self.call(&self.join_request());
        if self.version::<JoinGroupRequest>() >= 4 {
            assert_eq!(joined.error_code, MemberIdRequired.code());
            joined = self.call(&self.join_request().with_member_id(joined.member_id));
        }
        assert_eq!((joined.error_code, &joined.leader), (0, &joined.member_id));
        assert_eq!(joined.members[0].metadata, SUBSCRIPTION);
        self.member = (joined.member_id, joined.generation_id);
        assert_eq!(self.sync(), Ok(ASSIGNMENT));
    }

    pub(super) fn sync(&self) -> ApiResult<Bytes> {
        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(self.member.0.clone())
            .with_assignment(ASSIGNMENT);
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member.0.clone())
            .with_generation_id(self.member.1)
            .with_assignments(vec![assignment]);
        let synced = self.call(&request);
        to_result(synced.error_code, synced.assignment)
    }

    pub(crate) fn heartbeat(&self) -> ApiResult<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member.0.clone())
            .with_generation_id(self.member.1);
        to_result(self.call(&request).error_code, ())
    }

    pub(super) fn leave(&self) -> ApiResult<()> {
        let (request, id) =
            (LeaveGroupRequest::default().with_group_id(self.group.clone()), self.member.0.clone());
        if self.version::<LeaveGroupRequest>() < 3 {
            return to_result(self.call(&request.with_member_id(id)).error_code, ());
        }
        let request = request.with_members(vec![MemberIdentity::default().with_member_id(id)]);
        to_result(self.call(&request).members[0].error_code, ())
    }

    pub(super) fn commit_request(
        &self,
        topic: &str,
        offsets: impl IntoIterator<Item = (i32, i64)>,
        metadata: &str,
    ) -> OffsetCommitRequest {
        let partitions = offsets.into_iter().map(|(partition, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(text(metadata)))
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.member.0.clone())
            .with_generation_id_or_member_epoch(self.member.1)
            .with_topics(vec![topic])
    }

    pub(super) fn commit_with(&self, request: &OffsetCommitRequest) -> ApiResult<()> {
        to_result(self.call(request).topics[0].partitions[0].error_code, ())
    }

    /// The commit has no leader epoch.
    pub(crate) fn commit(&self, topic: &str, partition: i32, offset: i64) -> ApiResult<()> {
        self.commit_with(&self.commit_request(topic, [(partition, offset)], ""))
    }

    /// The committed offset, or -1 if there is none.
    pub(crate) fn offset(&self, topic: &str, partition: i32) -> ApiResult<i64> {
        let (request, name) = (OffsetFetchRequest::default(), TopicName(text(topic)));
        if self.version::<OffsetFetchRequest>() < 8 {
            let topic = OffsetFetchRequestTopic::default().with_name(name);
            let topics = vec![topic.with_partition_indexes(vec![partition])];
            let request = request.with_group_id(self.group.clone()).with_topics(Some(topics));
            let found = &self.call(&request).topics[0].partitions[0];
            return to_result(found.error_code, found.committed_offset);
        }
        let topic = OffsetFetchRequestTopics::default().with_name(name);
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(vec![topic.with_partition_indexes(vec![partition])]));
        let group = &self.call(&request.with_groups(vec![group])).groups[0];
        to_result(group.error_code, group.topics[0].partitions[0].committed_offset)
    }

    pub(super) fn delete_offset(&self, topic: &str) -> ApiResult<()> {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default().with_group_id(self.group.clone());
        let response = self.call(&request.with_topics(vec![topic]));
        to_result(response.error_code, ())?;
        to_result(response.topics[0].partitions[0].error_code, ())
    }

    pub(crate) fn describe(&self) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.group.clone()]);
        self.call(&request).groups.remove(0)
    }

    pub(super) fn is_listed(&self) -> ApiResult<bool> {
        let listed = self.call(&ListGroupsRequest::default());
        to_result(listed.error_code, listed.groups.iter().any(|it| it.group_id == self.group))
    }

    pub(super) fn delete(&self) -> ApiResult<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]);
        to_result(self.call(&request).results[0].error_code, ())
    }
}
