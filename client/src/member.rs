//! The only member of a consumer group, in the classic protocol. It is assigned a whole topic.

use bytes::{BufMut, Bytes};
use flushline_wire::consumer::PROTOCOL_TYPE;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::groups::commit_topic;
use crate::{Call, Client, ClientError, Connection, Topic};

/// The Java consumer's default.
const SESSION_TIMEOUT_MS: i32 = 45_000;
const ASSIGNOR: &str = "range";
/// Later versions name topics by id.
const COMMIT_VERSION: i16 = 8;
const NO_USER_DATA: i32 = -1;

/// It does not rejoin: a rebalance makes [`Self::commit`] fail.
pub struct GroupMember {
    coordinator: Connection,
    group: GroupId,
    id: StrBytes,
    generation: i32,
}

impl GroupMember {
    /// Joins `group`, on a connection of its own, and assigns itself all of `topic`.
    pub fn join<'a>(client: &'a mut Client, group: &'a str, topic: &'a Topic) -> Call<'a, Self> {
        Box::pin(async move {
            let mut backoff = client.backoff();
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
                    Err(error) => backoff.wait(error).await?,
                }
            }
        })
    }

    async fn rebalance(&mut self, topic: &Topic) -> Result<(), ClientError> {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR.into())
            .with_metadata(subscription(topic));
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
            .with_assignment(assignment(topic));
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(ASSIGNOR.into()))
            .with_assignments(vec![assignment]);
        self.check(self.coordinator.send(&request).await?.error_code)
    }

    /// Sends a heartbeat, and commits `offsets`, which are indexed by partition.
    pub fn commit<'a>(&'a self, topic: &'a Topic, offsets: &'a [i64]) -> Call<'a, ()> {
        Box::pin(async move {
            let heartbeat = HeartbeatRequest::default()
                .with_group_id(self.group.clone())
                .with_generation_id(self.generation)
                .with_member_id(self.id.clone());
            self.check(self.coordinator.send(&heartbeat).await?.error_code)?;

            let committed =
                commit_topic(topic.name.clone(), (0..).zip(offsets.iter().copied()).collect());
            let request = OffsetCommitRequest::default()
                .with_group_id(self.group.clone())
                .with_generation_id_or_member_epoch(self.generation)
                .with_member_id(self.id.clone())
                .with_topics(vec![committed]);
            let answer = self.coordinator.send_version(COMMIT_VERSION, &request).await?;
            for result in answer.topics.iter().flat_map(|topic| &topic.partitions) {
                self.check(result.error_code)?;
            }
            Ok(())
        })
    }

    fn check(&self, code: i16) -> Result<(), ClientError> {
        ClientError::check(code, None, || format!("a member of group {:?}", self.group.as_str()))
    }
}

/// Version 0 of a subscription to `topic`.
fn subscription(topic: &Topic) -> Bytes {
    let mut message = start_message(topic);
    message.put_i32(NO_USER_DATA);
    message.into()
}

/// Version 0 of an assignment of all partitions of `topic`.
fn assignment(topic: &Topic) -> Bytes {
    let (mut message, partitions) = (start_message(topic), topic.leaders.len() as i32);
    message.put_i32(partitions);
    for partition in 0..partitions {
        message.put_i32(partition);
    }
    message.put_i32(NO_USER_DATA);
    message.into()
}

/// The version, a count of one topic, and that topic's name.
fn start_message(topic: &Topic) -> Vec<u8> {
    let mut message = Vec::new();
    message.put_i16(0);
    message.put_i32(1);
    message.put_i16(topic.name.len() as i16);
    message.put_slice(topic.name.as_bytes());
    message
}
