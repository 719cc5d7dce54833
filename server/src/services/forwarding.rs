//! Forwards work to the leaders of partitions, for clients that cannot go there themselves (HTTP).
//!
//! The forwarding node authorizes the client. The leader authorizes only the forwarding node.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::Aborted;
use flushline_records::{Offset, PartitionId, TopicId};
use futures::future::{join, join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::authorizer::Authorizer;
use super::common::Common;
use super::fetch::{FetchLimits, FetchPartition, FetchService};
use super::metadata_cache::MetadataCache;
use super::offsets::OffsetService;
use super::partitions::TopicPartition;
use super::produce::{ProduceService, ProduceTarget};
use super::request::Request;
use crate::api_error::ApiError;
use crate::cluster::controller::LEADER_CHECK_TIME_MAX;
use crate::cluster::metadata::{Action, NodeId, Topic};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::quota::memory::{Memory, Permit, Pool};
use crate::replica::{Acks, Core, FetchedBatches, IsolationLevel, OffsetSpec, Router};

const CALL_BYTES_MAX: usize = 4 << 20;
const CALL_TIME_MAX: Duration = Duration::from_secs(40);

/// Nodes exchange this as postcard, so the order of its variants and fields is fixed.
#[derive(Serialize, Deserialize)]
enum Call {
    /// The message carries one batch for each of `indexes`.
    Produce {
        topic: String,
        indexes: Vec<i32>,
    },
    OffsetRanges {
        topic: String,
        indexes: Vec<i32>,
    },
    Read {
        topic: String,
        index: i32,
        from: Offset,
        bytes_max: usize,
        is_committed: bool,
    },
    /// Catch up with the quorum, and sync what the topic's flush window has acknowledged. Since
    /// feature level 2.
    Sync(TopicId),
}

impl Call {
    /// The topic and the partitions that the sender believes the receiver to lead.
    fn partitions(&self) -> Option<(&str, &[i32])> {
        match self {
            Self::Produce { topic, indexes } | Self::OffsetRanges { topic, indexes } => {
                Some((topic, indexes))
            }
            Self::Read { topic, index, .. } => Some((topic, std::slice::from_ref(index))),
            Self::Sync(_) => None,
        }
    }
}

/// An [`ApiError`] as it travels between nodes. The order of its fields is fixed.
#[derive(Serialize, Deserialize)]
struct RemoteError {
    message: String,
    is_retriable: bool,
}

type RemoteResult<T> = Result<T, RemoteError>;

/// The forwarding node has validated what it could. So a storage error or an unknown partition at
/// the leader is not the client's fault, and is worth a retry.
impl From<ApiError> for RemoteError {
    fn from(error: ApiError) -> Self {
        let is_retriable =
            error.is_retriable() || matches!(error, ApiError::Log(_) | ApiError::UnknownPartition);
        Self { message: error.to_string(), is_retriable }
    }
}

impl From<RemoteError> for ApiError {
    fn from(RemoteError { message, is_retriable }: RemoteError) -> Self {
        Self::Forwarded { message: message.into(), is_retriable }
    }
}

/// A partition's log start offset and high watermark. It travels between nodes, so the order of
/// its fields is fixed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OffsetRange {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
}

pub(crate) struct ReadResult {
    pub(crate) batches: FetchedBatches,
    /// The high watermark, or the last stable offset under `read_committed`.
    pub(crate) end: Offset,
    /// Pays for `batches`. Keep it for as long as them.
    pub(crate) memory: Option<Permit>,
}

pub(crate) struct ForwardingService {
    node: NodeId,
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    response_pool: Arc<Pool>,
    produce: Rc<ProduceService>,
    fetch: Rc<FetchService>,
    offsets: Rc<OffsetService>,
}

/// The side that forwards.
impl ForwardingService {
    pub(super) fn new(
        common: &Common,
        memory: &Memory,
        produce: &Rc<ProduceService>,
        fetch: &Rc<FetchService>,
        offsets: &Rc<OffsetService>,
    ) -> Self {
        Self {
            node: common.settings.node_id,
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            response_pool: memory.responses.clone(),
            produce: produce.clone(),
            fetch: fetch.clone(),
            offsets: offsets.clone(),
        }
    }

    /// Appends each batch with `acks=all` at its partition's leader. Returns their base offsets,
    /// in order.
    pub(super) async fn produce(
        &self,
        request: &Request<'_>,
        target: &ProduceTarget,
        batches: Vec<(i32, Bytes)>,
    ) -> Vec<Result<Offset, ApiError>> {
        let bytes_max = CALL_BYTES_MAX.min(self.response_pool.capacity() / 2);
        let produce = async |leader: Option<NodeId>, mut batches: Vec<(i32, Bytes)>| {
            let Some(leader) = leader else {
                return self.produce_locally(request, target, batches).await;
            };
            let mut outcomes = Vec::new();
            while !batches.is_empty() {
                let mut bytes = 0;
                let fitting = batches.iter().take_while(|(_, batch)| {
                    bytes += batch.len() + 16;
                    bytes <= bytes_max
                });
                let count = fitting.count().max(1);
                let (indexes, records) = batches.drain(..count).unzip();
                let call = Call::Produce { topic: target.topic().name.to_string(), indexes };
                outcomes.extend(self.call_for_each(leader, &call, records, count).await);
            }
            outcomes
        };
        self.by_leader(target.topic(), batches, produce).await
    }

    /// The offset range of each of these partitions, in order.
    pub(crate) async fn offset_ranges(
        &self,
        request: &Request<'_>,
        topic: &Topic,
        indexes: impl Iterator<Item = i32>,
    ) -> Vec<Result<OffsetRange, ApiError>> {
        if let Err(error) = self.authorizer.topic(request, Action::Describe, &topic.name) {
            return indexes.map(|_| Err(error.clone())).collect();
        }
        let find = async |leader: Option<NodeId>, items: Vec<(i32, ())>| {
            let indexes: Vec<_> = items.into_iter().map(|(index, ())| index).collect();
            let Some(leader) = leader else {
                return self.local_offset_ranges(request, &topic.name, &indexes).await;
            };
            let count = indexes.len();
            let call = Call::OffsetRanges { topic: topic.name.to_string(), indexes };
            self.call_for_each(leader, &call, Vec::new(), count).await
        };
        self.by_leader(topic, indexes.map(|index| (index, ())).collect(), find).await
    }

    /// One read at the partition's leader, which does not wait for records.
    pub(crate) async fn read(
        &self,
        request: &Request<'_>,
        wanted: FetchPartition<'_>,
        isolation: IsolationLevel,
    ) -> Result<ReadResult, ApiError> {
        let FetchPartition { partition: TopicPartition { topic, index, .. }, from, bytes_max } =
            wanted;
        let leader =
            self.remote_leader(&*self.authorizer.topic(request, Action::Read, topic)?, index);
        let Some(leader) = leader else {
            return self.read_locally(request, wanted, isolation).await;
        };
        let memory = self.response_pool.reserve(bytes_max).await;
        let is_committed = isolation == IsolationLevel::Committed;
        let call = Call::Read { topic: topic.into(), index, from, bytes_max, is_committed };
        let (result, mut records) =
            self.call::<RemoteResult<(Offset, Vec<_>)>>(leader, &call, Vec::new()).await?;
        let (end, aborted) = result?;
        let aborted = aborted.into_iter().map(|(producer, first)| Aborted::new(producer, first));
        let batches =
            FetchedBatches { bytes: records.pop().unwrap_or_default(), aborted: aborted.collect() };
        Ok(ReadResult { batches, end, memory: Some(memory) })
    }

    /// Has every running replica of the topic take up the topic's newest settings, and sync all
    /// that it has acknowledged.
    pub(super) async fn sync_all_replicas(&self, id: TopicId) -> Result<(), ApiError> {
        let (local, remote) = join(self.sync_locally(id), self.sync_remote_replicas(id)).await;
        local.and(remote)
    }

    /// Below feature level 2 there is no such call, and each replica syncs when it sees the change.
    async fn sync_remote_replicas(&self, id: TopicId) -> Result<(), ApiError> {
        let metadata = self.metadata.current();
        let Some(topic) = metadata.topic_by_id(id).filter(|_| metadata.level() >= 2) else {
            return Ok(());
        };
        let mut nodes: BTreeSet<_> = topic.partitions.iter().flat_map(|it| &it.replicas).collect();
        nodes.retain(|&&node| node != self.node && metadata.brokers().is_active(node));
        let call = Call::Sync(id);
        let sync = |&node: &NodeId| self.call::<RemoteResult<()>>(node, &call, Vec::new());
        let answers = join_all(nodes.into_iter().map(sync)).await;
        if answers.iter().all(|answer| matches!(answer, Ok((Ok(()), _)))) {
            Ok(())
        } else {
            Err(ApiError::ReplicationTimedOut)
        }
    }

    /// Groups `items` by their partition's remote leader, and runs `work` for all groups at once.
    /// The group `None` has the partitions that this node leads, or that have no leader. Returns
    /// the results in the order of `items`.
    async fn by_leader<I, T>(
        &self,
        topic: &Topic,
        items: Vec<(i32, I)>,
        work: impl AsyncFn(Option<NodeId>, Vec<(i32, I)>) -> Vec<T>,
    ) -> Vec<T> {
        // Leaders may have changed while the request's body arrived.
        let metadata = self.metadata.current();
        let topic = metadata.topic_by_id(topic.id).map_or(topic, AsRef::as_ref);
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (position, item) in items.into_iter().enumerate() {
            let (positions, items) = groups.entry(self.remote_leader(topic, item.0)).or_default();
            positions.push(position);
            items.push(item);
        }
        let groups = groups.into_iter().map(async |(leader, (positions, items))| {
            positions.into_iter().zip(work(leader, items).await)
        });
        let in_order: BTreeMap<_, _> = join_all(groups).await.into_iter().flatten().collect();
        in_order.into_values().collect()
    }

    fn remote_leader(&self, topic: &Topic, index: i32) -> Option<NodeId> {
        let leader = topic.partitions.get(usize::try_from(index).ok()?)?.leader;
        leader.filter(|&node| node != self.node)
    }

    /// The decoded head of the answer, and the answer's records.
    async fn call<T: DeserializeOwned>(
        &self,
        leader: NodeId,
        call: &Call,
        records: Vec<Bytes>,
    ) -> Result<(T, Vec<Bytes>), ApiError> {
        let id =
            call.partitions().and_then(|(name, _)| Some(self.metadata.current().topic(name)?.id));
        let message = Message::encode(&(call, id)).with_records(records);
        let answer =
            self.router.local().call(leader, Service::Broker, message, CALL_TIME_MAX).await;
        let answer = answer.and_then(|answer| Ok((answer.decode()?, answer.records)));
        answer.map_err(|why| ApiError::Forwarded {
            message: format!("cannot reach its leader, broker {leader}: {why}").into(),
            is_retriable: true,
        })
    }

    /// For a call whose answer has one outcome for each of `count` partitions.
    async fn call_for_each<T: DeserializeOwned + Clone>(
        &self,
        leader: NodeId,
        call: &Call,
        records: Vec<Bytes>,
        count: usize,
    ) -> Vec<Result<T, ApiError>> {
        match self.call::<Vec<RemoteResult<T>>>(leader, call, records).await {
            Ok((outcomes, _)) if outcomes.len() == count => {
                outcomes.into_iter().map(|outcome| outcome.map_err(ApiError::from)).collect()
            }
            Ok(_) => vec![Err(ApiError::NotLeader); count],
            Err(error) => vec![Err(error); count],
        }
    }
}

/// The side that leads.
impl ForwardingService {
    /// Answers a call that another node has forwarded.
    pub(super) async fn answer(
        &self,
        request: &Request<'_>,
        message: Message,
    ) -> Result<Message, Unreachable> {
        // A node of the first release sends no topic id after the call.
        let (call, id) = message.decode().or_else(|_| message.decode().map(|call| (call, None)))?;
        if self.may_lag_behind_sender(&call, id) {
            // If catching up fails, the call is answered from the metadata that this node has.
            let _ = self.metadata.catch_up(LEADER_CHECK_TIME_MAX).await;
        }
        Ok(match call {
            Call::Sync(topic) => {
                let synced = async {
                    self.metadata.catch_up(LEADER_CHECK_TIME_MAX).await?;
                    self.sync_locally(topic).await
                };
                Message::encode(&synced.await.map_err(RemoteError::from))
            }
            Call::Produce { topic, indexes } => {
                encode_each(match self.produce.target(request, &topic) {
                    Ok(target) => {
                        let batches = indexes.into_iter().zip(message.records).collect();
                        self.produce_locally(request, &target, batches).await
                    }
                    Err(error) => vec![Err(error); indexes.len()],
                })
            }
            Call::OffsetRanges { topic, indexes } => {
                encode_each(self.local_offset_ranges(request, &topic, &indexes).await)
            }
            Call::Read { topic, index, from, bytes_max, is_committed } => {
                let partition = TopicPartition::new(&topic, index);
                let wanted = FetchPartition { partition, from, bytes_max };
                let isolation = if is_committed {
                    IsolationLevel::Committed
                } else {
                    IsolationLevel::Uncommitted
                };
                let read = self.read_locally(request, wanted, isolation).await;
                let records = read.iter().map(|it| it.batches.bytes.clone()).collect();
                let result = read.map(|ReadResult { batches, end, .. }| {
                    let aborted = batches.aborted.iter();
                    (end, Vec::from_iter(aborted.map(|it| (it.producer(), it.first_offset()))))
                });
                Message::encode(&result.map_err(RemoteError::from)).with_records(records)
            }
        })
    }

    /// Whether the sender may have heard of a new topic or leader before this node has.
    fn may_lag_behind_sender(&self, call: &Call, id: Option<TopicId>) -> bool {
        let Some((name, indexes)) = call.partitions() else { return false };
        let metadata = self.metadata.current();
        let Some(topic) = metadata.topic(name) else { return true };
        let is_led_here = |&index: &i32| {
            let partition = usize::try_from(index).ok().and_then(|at| topic.partitions.get(at));
            partition.is_some_and(|it| it.leader == Some(self.node))
        };
        id.is_some_and(|id| id != topic.id) || !indexes.iter().all(is_led_here)
    }

    async fn produce_locally(
        &self,
        request: &Request<'_>,
        target: &ProduceTarget,
        batches: Vec<(i32, Bytes)>,
    ) -> Vec<Result<Offset, ApiError>> {
        let mut produce = self.produce.begin(request, batches.len(), Acks::ALL);
        for (index, batch) in batches {
            produce.add(target, index, batch).await;
        }
        let outcomes = self.produce.acknowledge(produce.submit()).await;
        outcomes.into_iter().map(|outcome| Ok(outcome?.base_offset)).collect()
    }

    async fn local_offset_ranges(
        &self,
        request: &Request<'_>,
        topic: &str,
        indexes: &[i32],
    ) -> Vec<Result<OffsetRange, ApiError>> {
        let queries = indexes.iter().flat_map(|&index| {
            [OffsetSpec::Earliest, OffsetSpec::Latest]
                .map(|query| (TopicPartition::new(topic, index), query))
        });
        let found = self.offsets.find(request, queries, IsolationLevel::Uncommitted).await;
        let offset =
            |at: usize| Ok::<_, ApiError>(found[at].clone()?.ok_or(ApiError::Stopping)?.offset);
        let range = |at| Ok(OffsetRange { start: offset(2 * at)?, end: offset(2 * at + 1)? });
        (0..indexes.len()).map(range).collect()
    }

    async fn read_locally(
        &self,
        request: &Request<'_>,
        wanted: FetchPartition<'_>,
        isolation: IsolationLevel,
    ) -> Result<ReadResult, ApiError> {
        let (bytes_max, wait_max) = (wanted.bytes_max, Duration::ZERO);
        let limits = FetchLimits { bytes_min: 0, bytes_max, wait_max, isolation };
        let mut fetched = self.fetch.fetch(request, [wanted].into_iter(), limits).await;
        let (extent, batches) = fetched.partitions.pop().unwrap_or(Err(ApiError::Stopping))?;
        Ok(ReadResult { batches, end: extent.end(isolation), memory: fetched.memory })
    }

    async fn sync_locally(&self, id: TopicId) -> Result<(), ApiError> {
        // The topic may have gained partitions since the caller looked.
        let metadata = self.metadata.current();
        let topic = metadata.topic_by_id(id).ok_or(ApiError::UnknownPartition)?;
        let mut shares = self.router.shares();
        for partition in topic.partition_ids() {
            shares.push(partition, 0, partition);
        }
        let sync = |core: Rc<Core>, partitions: Vec<PartitionId>| async move {
            join_all(
                partitions
                    .into_iter()
                    .map(|partition| core.replicas().sync_acknowledged(partition)),
            )
            .await
        };
        let mut outcome = Ok(());
        self.router.gather(shares, sync, |_, synced| outcome = outcome.clone().and(synced)).await;
        outcome
    }
}

fn encode_each<T: Serialize>(outcomes: Vec<Result<T, ApiError>>) -> Message {
    let outcomes = outcomes.into_iter().map(|outcome| outcome.map_err(RemoteError::from));
    Message::encode(&Vec::from_iter(outcomes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_and_answers_keep_the_bytes_that_other_releases_read() {
        let (topic, indexes) = (|| "t".to_owned(), || vec![3]);
        let produce = Call::Produce { topic: topic(), indexes: indexes() };
        assert_eq!(Message::encode(&produce).head, Message::encode(&(0_u8, "t", indexes())).head);
        let ranges = Call::OffsetRanges { topic: topic(), indexes: indexes() };
        assert_eq!(Message::encode(&ranges).head, Message::encode(&(1_u8, "t", indexes())).head);

        let (start, end) = (Offset::new(4), Offset::new(9));
        let answer = encode_each(vec![Ok(OffsetRange { start, end }), Err(ApiError::NotLeader)]);
        let expected = vec![Ok((start, end)), Err((ApiError::NotLeader.to_string(), true))];
        assert_eq!(answer.head, Message::encode(&expected).head);
    }
}
