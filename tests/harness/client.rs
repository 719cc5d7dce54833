//! The project's Kafka client behind blocking calls. The calls never retry, so a test sees every
//! error code.

use std::sync::LazyLock;

use bytes::Bytes;
use flushline_client::{Connection, Dialer};
use flushline_wire::Checked;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, FetchResponse, InitProducerIdRequest, ListOffsetsRequest,
    MetadataRequest, ProduceRequest, ProduceResponse, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::runtime::{Builder, Handle};
use uuid::Uuid;

use super::{Record, WAIT_TIMEOUT, batch, decode};

pub(crate) const LATEST: i64 = -1;
pub(crate) const EARLIEST: i64 = -2;

pub(crate) type ApiResult<T> = Result<T, ResponseError>;

/// Drives every connection on a background thread, so that a request is sent while its test does
/// other things.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// Waits for the response to a request that was sent on a [`Client::connection`].
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub(crate) struct Client {
    pub(crate) connection: Connection,
}

impl Client {
    #[track_caller]
    pub(crate) fn dial(address: &str, dialer: &Dialer) -> Self {
        Self { connection: block_on(Connection::open(dialer, address, WAIT_TIMEOUT)).unwrap() }
    }

    #[track_caller]
    pub(crate) fn call<R: Request<Response: Checked> + Checked>(&self, request: &R) -> R::Response {
        block_on(self.connection.send(request)).unwrap()
    }

    #[track_caller]
    pub(crate) fn call_version<R: Request<Response: Checked>>(
        &self,
        version: i16,
        request: &R,
    ) -> R::Response {
        block_on(self.connection.send_version(version, request)).unwrap()
    }

    #[track_caller]
    pub(crate) fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let created = self.call(&create_request(topic, partitions, settings)).topics.remove(0);
        assert_eq!(created.error_code, 0, "creating {topic}: {:?}", created.error_message);
    }

    /// Waits until neither core of a single two-core broker has a group commit pending.
    ///
    /// A new log or leader epoch schedules a commit, which would also sync any records that arrive
    /// in a flush window before the commit starts. Call this before writing records that must stay
    /// unsynced.
    #[track_caller]
    pub(crate) fn await_pending_commits(&self) {
        if !self.topics().contains(&"synced".into()) {
            self.create_topic("synced", 2, &[("flush.messages", "1")]);
        }
        for partition in 0..2 {
            self.produce("synced", partition, batch(&["v"])).unwrap();
        }
    }

    pub(crate) fn topics(&self) -> Vec<String> {
        let topics = self.call(&MetadataRequest::default().with_topics(None)).topics;
        topics.iter().map(|topic| topic.name.as_ref().unwrap().to_string()).collect()
    }

    pub(crate) fn topic_id(&self, topic: &str) -> Uuid {
        self.call(&metadata_request(topic).with_allow_auto_topic_creation(false)).topics[0].topic_id
    }

    pub(crate) fn new_producer_id(&self) -> i64 {
        let response = self.call(&InitProducerIdRequest::default().with_transactional_id(None));
        to_result(response.error_code, response.producer_id.0).unwrap()
    }

    /// The offset at which `batch` was acknowledged.
    #[track_caller]
    pub(crate) fn produce(&self, topic: &str, partition: i32, batch: Bytes) -> ApiResult<i64> {
        produced(&self.call(&produce_request(topic, [(partition, batch)])))[0]
    }

    /// Whole batches from the one that holds `offset` on.
    #[track_caller]
    pub(crate) fn fetch(&self, topic: &str, partition: i32, offset: i64) -> ApiResult<Bytes> {
        fetched(self.call(&fetch_request(topic, partition, offset)))
    }

    /// The first offset at or after `timestamp`, which may be [`EARLIEST`] or [`LATEST`].
    pub(crate) fn offset_at(&self, topic: &str, partition: i32, timestamp: i64) -> ApiResult<i64> {
        let response = self.call(&offsets_request(topic, partition, timestamp));
        let found = &response.topics[0].partitions[0];
        to_result(found.error_code, found.offset)
    }

    /// Reads a whole partition. Its offsets must run from 0 to the end offset, with no gap or
    /// repeat.
    #[track_caller]
    pub(crate) fn read(&self, topic: &str, partition: i32) -> Vec<Record> {
        let end = self.offset_at(topic, partition, LATEST).unwrap();
        let mut records = Vec::new();
        while (records.len() as i64) < end {
            let next = records.len() as i64;
            let batches = self.fetch(topic, partition, next);
            let batches = batches.unwrap_or_else(|e| panic!("{topic}-{partition} at {next}: {e}"));
            assert!(!batches.is_empty(), "{topic}-{partition} ends at {next}, before {end}");
            for record in decode(&batches) {
                assert_eq!(record.offset, records.len() as i64, "in {topic}-{partition}");
                records.push(record);
            }
        }
        assert_eq!(records.len() as i64, end, "the end of {topic}-{partition}");
        records
    }

    /// The values of [`Self::read`].
    #[track_caller]
    pub(crate) fn values(&self, topic: &str, partition: i32) -> Vec<Bytes> {
        self.read(topic, partition).into_iter().map(|record| record.value.unwrap()).collect()
    }
}

/// `value` if `code` is 0, and otherwise the error with that code.
pub(crate) fn to_result<T>(code: i16, value: T) -> ApiResult<T> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

fn name(topic: &str) -> TopicName {
    text(topic).into()
}

pub(crate) fn create_request(
    topic: &str,
    partitions: i32,
    settings: &[(&str, &str)],
) -> CreateTopicsRequest {
    let settings = settings.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.collect());
    CreateTopicsRequest::default().with_topics(vec![topic])
}

/// The request allows automatic creation of the topic.
pub(crate) fn metadata_request(topic: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

/// With `acks=all`.
pub(crate) fn produce_request(
    topic: &str,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let batches = batches.into_iter().map(|(partition, batch)| {
        PartitionProduceData::default().with_index(partition).with_records(Some(batch))
    });
    let topic =
        TopicProduceData::default().with_name(name(topic)).with_partition_data(batches.collect());
    let timeout_ms = WAIT_TIMEOUT.as_millis() as i32;
    ProduceRequest::default().with_acks(-1).with_timeout_ms(timeout_ms).with_topic_data(vec![topic])
}

/// The offset of each batch of a [`produce_request`].
pub(crate) fn produced(response: &ProduceResponse) -> Vec<ApiResult<i64>> {
    let partitions = response.responses[0].partition_responses.iter();
    partitions.map(|partition| to_result(partition.error_code, partition.base_offset)).collect()
}

/// The request does not wait for records.
pub(crate) fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(4 << 20);
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

/// The batches of a [`fetch_request`].
pub(crate) fn fetched(mut response: FetchResponse) -> ApiResult<Bytes> {
    to_result(response.error_code, ())?;
    let partition = response.responses.remove(0).partitions.remove(0);
    to_result(partition.error_code, partition.records.unwrap_or_default())
}

pub(crate) fn offsets_request(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}
