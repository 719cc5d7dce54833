//! A consumer's side of an incremental fetch session on one topic.

use std::ops::Range;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

use super::{ApiResult, Client, decode, text, to_result};

/// Each partition of a response, in order of their numbers, with the offsets of its records.
pub(crate) type FetchAnswer = ApiResult<Vec<(i32, ApiResult<Vec<i64>>)>>;

pub(crate) struct FetchSession {
    pub(crate) client: Client,
    /// 0 while it has no session. Its next fetch then asks for one.
    pub(crate) id: i32,
    epoch: i32,
    version: i16,
    topic: TopicName,
    topic_id: Uuid,
}

impl FetchSession {
    pub(crate) fn new(client: Client, version: i16, topic: &str) -> Self {
        let topic_id = client.topic_id(topic);
        Self { client, id: 0, epoch: 0, version, topic: text(topic).into(), topic_id }
    }

    /// Has a session with each of the partitions at offset 0.
    #[track_caller]
    pub(crate) fn open(client: Client, version: i16, topic: &str, partitions: Range<i32>) -> Self {
        let mut session = Self::new(client, version, topic);
        let all = Vec::from_iter(partitions.map(|partition| (partition, 0)));
        assert_eq!(session.fetch(&all, &[]).unwrap().len(), all.len());
        assert_ne!(session.id, 0, "the broker gave no session");
        session
    }

    /// The next request, which does not wait. `moved` has partitions with their offsets.
    pub(crate) fn request(&self, moved: &[(i32, i64)], forgotten: &[i32]) -> FetchRequest {
        let partitions = moved.iter().map(|&(partition, offset)| {
            let partition = FetchPartition::default().with_partition(partition);
            partition.with_fetch_offset(offset).with_partition_max_bytes(4 << 20)
        });
        let topic = FetchTopic::default().with_topic(self.topic.clone());
        let topic = topic.with_topic_id(self.topic_id).with_partitions(partitions.collect());
        let left = ForgottenTopic::default().with_topic(self.topic.clone());
        let left = left.with_topic_id(self.topic_id).with_partitions(forgotten.into());
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(vec![topic])
            .with_forgotten_topics_data(vec![left])
    }

    #[track_caller]
    pub(crate) fn fetch(&mut self, moved: &[(i32, i64)], forgotten: &[i32]) -> FetchAnswer {
        self.send(&self.request(moved, forgotten))
    }

    #[track_caller]
    pub(crate) fn send(&mut self, request: &FetchRequest) -> FetchAnswer {
        self.receive(self.client.call_version(self.version, request))
    }

    /// Takes the response to a [`Self::request`].
    pub(crate) fn receive(&mut self, response: FetchResponse) -> FetchAnswer {
        self.id = response.session_id;
        self.epoch = if self.id == 0 { 0 } else { self.epoch + 1 };
        let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
        let mut answers = Vec::from_iter(partitions.map(|partition| {
            let records = decode(&partition.records.unwrap_or_default());
            let offsets = records.iter().map(|record| record.offset).collect();
            (partition.partition_index, to_result(partition.error_code, offsets))
        }));
        answers.sort_by_key(|&(partition, _)| partition);
        to_result(response.error_code, answers)
    }
}
