//! A transactional producer made of single requests. It retries only on the errors that
//! [`with_retries`] lists.

use std::collections::BTreeMap;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::{self, Aborted, AbortedTxnFilter, BatchBuilder, Codec, Header};
use flushline_wire::Checked;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::harness::*;

pub(crate) const GROUP: &str = "g";

/// A broker with the empty topic `t`, of two partitions.
pub(crate) fn started(broker: Broker) -> Broker {
    let broker = broker.with("offsets.topic.num.partitions", 3);
    let broker = broker.with("transaction.state.log.num.partitions", 3).started();
    broker.client().create_topic("t", 2, &[]);
    broker
}

/// Retries `ask` while the coordinator is loading, unavailable, or ending an earlier transaction,
/// or the ISR is too small.
#[track_caller]
pub(crate) fn with_retries<T>(mut ask: impl FnMut() -> ApiResult<T>) -> ApiResult<T> {
    wait_for("the coordinator", || match ask() {
        Err(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator) => None,
        Err(ConcurrentTransactions | NotEnoughReplicas) => None,
        answer => Some(answer),
    })
}

pub(crate) struct Producer {
    pub(crate) client: Client,
    pub(crate) name: TransactionalId,
    pub(crate) id: i64,
    pub(crate) epoch: i16,
    pub(crate) timeout_ms: i32,
    /// One API that is held to a version.
    pub(crate) pinned: Option<(ApiKey, i16)>,
    sequences: BTreeMap<(String, i32), i32>,
}

impl Producer {
    /// A producer that has yet to call [`Self::init`].
    pub(crate) fn uninitialized(client: Client, name: &str) -> Self {
        let (name, sequences) = (text(name).into(), BTreeMap::new());
        Self { client, name, id: -1, epoch: -1, timeout_ms: 600_000, pinned: None, sequences }
    }

    #[track_caller]
    pub(crate) fn new(broker: &Broker, name: &str) -> Self {
        let mut producer = Self::uninitialized(broker.client(), name);
        producer.init().unwrap();
        producer
    }

    pub(crate) fn call<R: Request<Response: Checked> + Checked>(&self, request: &R) -> R::Response {
        match self.pinned {
            Some((key, version)) if key as i16 == R::KEY => {
                self.client.call_version(version, request)
            }
            _ => self.client.call(request),
        }
    }

    /// InitProducerId. The request names the producer's id and epoch, if it has them.
    pub(crate) fn init(&mut self) -> ApiResult<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch);
        (self.id, self.epoch) = with_retries(|| {
            let response = self.call(&request);
            to_result(response.error_code, (response.producer_id.0, response.producer_epoch))
        })?;
        self.sequences.clear();
        Ok(())
    }

    pub(crate) fn add_request(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(text(topic).into())
            .with_partitions(partitions.into());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    pub(crate) fn add(&self, topic: &str, partition: i32) -> ApiResult<()> {
        with_retries(|| {
            let topics =
                self.call(&self.add_request(topic, &[partition])).results_by_topic_v3_and_below;
            to_result(topics[0].results_by_partition[0].partition_error_code, ())
        })
    }

    pub(crate) fn send_request(&self, topic: &str, partition: i32, value: &str) -> ProduceRequest {
        let sequence = self.sequences.get(&(topic.into(), partition)).copied().unwrap_or(0);
        let builder = BatchBuilder::new(Codec::None).producer(self.id, self.epoch, sequence);
        produce_request(topic, [(partition, batch_of(builder.transactional(), &[value]))])
            .with_transactional_id(Some(self.name.clone()))
    }

    /// Sends a record without adding its partition first.
    pub(crate) fn send(&mut self, topic: &str, partition: i32, value: &str) -> ApiResult<i64> {
        let request = self.send_request(topic, partition, value);
        let offset = with_retries(|| produced(&self.call(&request))[0])?;
        *self.sequences.entry((topic.into(), partition)).or_default() += 1;
        Ok(offset)
    }

    #[track_caller]
    pub(crate) fn write(&mut self, topic: &str, partition: i32, value: &str) {
        self.add(topic, partition).unwrap();
        self.send(topic, partition, value).unwrap();
    }

    pub(crate) fn add_group(&self) -> ApiResult<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(GROUP).into());
        with_retries(|| to_result(self.call(&request).error_code, ()))
    }

    /// For partition 0 of `t`.
    pub(crate) fn offset_request(&self, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text("t").into());
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(GROUP).into())
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub(crate) fn send_offset(&self, request: &TxnOffsetCommitRequest) -> ApiResult<()> {
        with_retries(|| to_result(self.call(request).topics[0].partitions[0].error_code, ()))
    }

    #[track_caller]
    pub(crate) fn write_offset(&self, offset: i64) {
        self.add_group().unwrap();
        self.send_offset(&self.offset_request(offset)).unwrap();
    }

    pub(crate) fn end_request(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    pub(crate) fn end(&self, commits: bool) -> ApiResult<()> {
        with_retries(|| to_result(self.call(&self.end_request(commits)).error_code, ()))
    }

    /// Ends the transaction and waits for its markers. A repeated EndTxn succeeds only once they
    /// are written.
    #[track_caller]
    pub(crate) fn finish(&self, commits: bool) {
        self.end(commits).and_then(|()| self.end(commits)).unwrap();
    }

    pub(crate) fn describe(&self) -> ApiResult<TransactionState> {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()]);
        with_retries(|| {
            let state = self.call(&request).transaction_states.remove(0);
            to_result(state.error_code, state)
        })
    }
}

/// The group's offset in partition 0 of `t`.
pub(crate) fn group_offset(client: &Client, must_be_stable: bool) -> ApiResult<i64> {
    with_retries(|| found_offset(&client.call_version(7, &group_offset_request(must_be_stable))))
}

pub(crate) fn group_offset_request(must_be_stable: bool) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(text("t").into());
    OffsetFetchRequest::default()
        .with_group_id(text(GROUP).into())
        .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
        .with_require_stable(must_be_stable)
}

pub(crate) fn found_offset(response: &OffsetFetchResponse) -> ApiResult<i64> {
    let found = &response.topics[0].partitions[0];
    to_result(found.error_code, found.committed_offset)
}

pub(crate) fn stable_offset(client: &Client, topic: &str, partition: i32) -> i64 {
    let request = offsets_request(topic, partition, LATEST).with_isolation_level(1);
    client.call(&request).topics[0].partitions[0].offset
}

/// The values that a consumer of committed records takes from the answer.
pub(crate) fn committed_in(mut response: FetchResponse) -> Vec<Bytes> {
    let data = response.responses.remove(0).partitions.remove(0);
    assert_eq!(data.error_code, 0);
    let aborted = data.aborted_transactions.into_iter().flatten();
    let aborted = aborted.map(|it| Aborted::new(it.producer_id.0, Offset::new(it.first_offset)));
    let (mut filter, batches) = (AbortedTxnFilter::new(aborted.collect()), data.records.unwrap());
    let passed = batch::split(&batches).filter(|it| filter.passes(Header::new(it).unwrap()));
    passed.flat_map(decode).map(|record| record.value.unwrap()).collect()
}

pub(crate) fn committed(client: &Client, topic: &str, partition: i32) -> Vec<Bytes> {
    let (mut values, mut from) = (Vec::new(), 0);
    // One fetch reads one segment.
    loop {
        let response = client.call(&fetch_request(topic, partition, from).with_isolation_level(1));
        let batches = response.responses[0].partitions[0].records.clone().unwrap_or_default();
        values.extend(committed_in(response));
        let Some(last) = batch::split(&batches).last() else { return values };
        from = Header::new(last).unwrap().next_offset().get();
    }
}
