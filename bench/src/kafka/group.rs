//! The only member of a consumer group, in the classic protocol. It is assigned a whole topic.

use bytes::{BufMut, Bytes};
use flushline_client::{Client, ClientError, Connection, Topic};
use flushline_wire::consumer::PROTOCOL_TYPE;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

/// The Java consumer's default.
const SESSION_TIMEOUT_MS: i32 = 45_000;
const ASSIGNOR: &str = "range";
/// Later versions name topics by id.
const COMMIT_VERSION: i16 = 8;

pub(super) struct Member {
    coordinator: Connection,
    group: GroupId,
    id: StrBytes,
    generation: i32,
}

impl Member {
    pub(super) async fn join(
        client: &mut Client,
        group: &str,
        topic: &Topic,
    ) -> Result<Self, ClientError> {
        let mut patience = client.patience();
        loop {
            let (_, address) = client.coordinator(group).await?;
            let mut member = Self {
                coordinator: client.new_connection(&address).await?,
                group: GroupId(group.to_owned().into()),
                id: StrBytes::default(),
                generation: -1,
            };
            match member.rebalance(topic).await {
                Ok(()) => return Ok(member),
                Err(error) => patience.after(error).await?,
            }
        }
    }

    async fn rebalance(&mut self, topic: &Topic) -> Result<(), ClientError> {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR.into())
            .with_metadata(consumer_message(topic, false));
        let mut request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol]);
        let mut joined = self.coordinator.send(&request).await?;
        if joined.error_code == ResponseError::MemberIdRequired.code() {
            request.member_id = joined.member_id;
            joined = self.coordinator.send(&request).await?;
        }
        self.check(joined.error_code)?;
        (self.id, self.generation) = (joined.member_id, joined.generation_id);

        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(self.id.clone())
            .with_assignment(consumer_message(topic, true));
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(ASSIGNOR.into()))
            .with_assignments(vec![assignment]);
        self.check(self.coordinator.send(&request).await?.error_code)
    }

    /// Sends a heartbeat, and commits the offset of each partition in turn.
    pub(super) async fn commit(&self, topic: &Topic, offsets: &[i64]) -> Result<(), ClientError> {
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone());
        self.check(self.coordinator.send(&heartbeat).await?.error_code)?;

        let partitions = (0..).zip(offsets).map(|(index, &offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let committed = OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![committed]);
        let answer = self.coordinator.send_version(COMMIT_VERSION, &request).await?;
        let mut results = answer.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| self.check(result.error_code))
    }

    fn check(&self, code: i16) -> Result<(), ClientError> {
        ClientError::check(code, None, || format!("a member of group {:?}", self.group.as_str()))
    }
}

/// Version 0 of a subscription to `topic`, or of an assignment of all its partitions.
fn consumer_message(topic: &Topic, is_assignment: bool) -> Bytes {
    let mut message = Vec::new();
    message.put_i16(0);
    message.put_i32(1);
    message.put_i16(topic.name.len() as i16);
    message.put_slice(topic.name.as_bytes());
    if is_assignment {
        let partitions = topic.leaders.len() as i32;
        message.put_i32(partitions);
        (0..partitions).for_each(|partition| message.put_i32(partition));
    }
    // No user data.
    message.put_i32(-1);
    message.into()
}
