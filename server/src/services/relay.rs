//! For callers that cannot go to a partition's leader themselves: this node takes their records
//! there, and reads for them. It has checked their permissions; the leader checks only the node's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::Aborted;
use flushline_records::{Offset, TopicId};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Destination, FetchLimits, Named, Session, Wanted};
use crate::api_error::ApiError;
use crate::cluster::controller::DOUBT_TIME_MAX;
use crate::cluster::metadata::{Action, NodeId, Topic};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::quota::memory::Permit;
use crate::replica::manager::{Batches, Isolation, Query};
use crate::replica::partition::Acks;

const CALL_BYTES_MAX: usize = 4 << 20;
const CALL_TIME_MAX: Duration = Duration::from_secs(40);

/// The order of these variants is part of what nodes say to each other.
#[derive(Serialize, Deserialize)]
enum Call {
    /// One batch for each of these partitions comes with it.
    Store(String, Vec<i32>),
    Edges(String, Vec<i32>),
    Read {
        topic: String,
        index: i32,
        from: Offset,
        bytes_max: usize,
        is_committed: bool,
    },
    /// Level 2. Catch up with the quorum, and sync what this topic's flush window has acknowledged.
    Sync(TopicId),
}

impl Call {
    /// The partitions that the caller believes the called node to lead.
    fn partitions(&self) -> Option<(&str, &[i32])> {
        match self {
            Self::Store(topic, indexes) | Self::Edges(topic, indexes) => Some((topic, indexes)),
            Self::Read { topic, index, .. } => Some((topic, std::slice::from_ref(index))),
            Self::Sync(_) => None,
        }
    }
}

/// A refusal as it travels: its message, and whether it may pass.
type Told<T> = Result<T, (String, bool)>;

/// Where a partition starts and ends.
pub(crate) type Edges = (Offset, Offset);

pub(crate) struct Excerpt {
    pub(crate) batches: Batches,
    /// Where the caller's view of the partition ends.
    pub(crate) end: Offset,
    /// Keep it for as long as the batches.
    pub(crate) memory: Option<Permit>,
}

impl Session {
    /// Stores each batch with `acks=all` wherever it is led, and gives their offsets in order.
    pub(super) async fn store_anywhere(
        &self,
        to: &Destination,
        batches: Vec<(i32, Bytes)>,
    ) -> Vec<Result<Offset, ApiError>> {
        let bytes_max = CALL_BYTES_MAX.min(self.memory().responses.capacity() / 2);
        let store = async |leader: Option<NodeId>, mut batches: Vec<(i32, Bytes)>| {
            let Some(leader) = leader else { return self.store_here(to, batches).await };
            let mut outcomes = Vec::new();
            while !batches.is_empty() {
                let mut bytes = 0;
                let fitting = batches.iter().take_while(|(_, batch)| {
                    bytes += batch.len() + 16;
                    bytes <= bytes_max
                });
                let (indexes, records) = batches.drain(..fitting.count().max(1)).unzip();
                let (count, call) =
                    (Vec::len(&records), Call::Store(to.topic.name.to_string(), indexes));
                outcomes.extend(self.ask_each(leader, &call, records, count).await);
            }
            outcomes
        };
        self.by_leader(&to.topic, batches, store).await
    }

    /// The edges of these partitions, in order.
    pub(crate) async fn edges_anywhere(
        &self,
        topic: &Topic,
        indexes: impl Iterator<Item = i32>,
    ) -> Vec<Result<Edges, ApiError>> {
        let find = async |leader: Option<NodeId>, items: Vec<(i32, ())>| {
            let indexes: Vec<_> = items.into_iter().map(|(index, ())| index).collect();
            let Some(leader) = leader else { return self.edges_here(&topic.name, &indexes).await };
            let (count, call) = (indexes.len(), Call::Edges(topic.name.to_string(), indexes));
            self.ask_each(leader, &call, Vec::new(), count).await
        };
        match self.topic(Action::Describe, &topic.name) {
            Ok(_) => self.by_leader(topic, indexes.map(|index| (index, ())).collect(), find).await,
            Err(refusal) => indexes.map(|_| Err(refusal.clone())).collect(),
        }
    }

    /// One read that does not wait for records.
    pub(crate) async fn read_anywhere(
        &self,
        wanted: Wanted<'_>,
        isolation: Isolation,
    ) -> Result<Excerpt, ApiError> {
        let Wanted { partition: Named { topic, index, .. }, from, bytes_max } = wanted;
        let Some(leader) = self.other_leader(&*self.topic(Action::Read, topic)?, index) else {
            return self.read_here(wanted, isolation).await;
        };
        let memory = self.memory().responses.reserve(bytes_max).await;
        let is_committed = isolation == Isolation::Committed;
        let call = Call::Read { topic: topic.into(), index, from, bytes_max, is_committed };
        let (told, mut records) =
            self.ask::<Told<(Offset, Vec<_>)>>(leader, &call, Vec::new()).await?;
        let (end, aborted) = told.map_err(heard)?;
        let aborted = aborted.into_iter().map(|(producer, first)| Aborted::new(producer, first));
        let batches =
            Batches { bytes: records.pop().unwrap_or_default(), aborted: aborted.collect() };
        Ok(Excerpt { batches, end, memory: Some(memory) })
    }

    /// Answers a node that relays.
    pub(super) async fn answer_relay(&self, request: Message) -> Result<Message, Unreachable> {
        // The first release sends no topic id after the call.
        let (call, id) = request.decode().or_else(|_| request.decode().map(|call| (call, None)))?;
        if self.disagrees_with(&call, id) {
            // If that fails, the call is judged by what this node knows.
            let _ = self.broker.proposer.catch_up(DOUBT_TIME_MAX).await;
        }
        Ok(match call {
            Call::Sync(topic) => {
                let synced = async {
                    self.broker.proposer.catch_up(DOUBT_TIME_MAX).await?;
                    self.sync_topic(topic).await
                };
                Message::encode(&synced.await.map_err(tell))
            }
            Call::Store(topic, indexes) => {
                Message::encode(&tell_each(match self.destination(&topic) {
                    Ok(to) => {
                        self.store_here(&to, indexes.into_iter().zip(request.records).collect())
                            .await
                    }
                    Err(refusal) => vec![Err(refusal); indexes.len()],
                }))
            }
            Call::Edges(topic, indexes) => {
                Message::encode(&tell_each(self.edges_here(&topic, &indexes).await))
            }
            Call::Read { topic, index, from, bytes_max, is_committed } => {
                let partition = Named { topic: &topic, index, epoch: None };
                let isolation =
                    if is_committed { Isolation::Committed } else { Isolation::Uncommitted };
                let read = self.read_here(Wanted { partition, from, bytes_max }, isolation).await;
                let records = read.iter().map(|it| it.batches.bytes.clone()).collect();
                let told = read.map(|Excerpt { batches, end, .. }| {
                    (
                        end,
                        Vec::from_iter(
                            batches.aborted.iter().map(|it| (it.producer(), it.first_offset())),
                        ),
                    )
                });
                Message::encode(&told.map_err(tell)).with_records(records)
            }
        })
    }

    /// Whether the caller may have heard of a new topic or leader before this node has.
    fn disagrees_with(&self, call: &Call, id: Option<TopicId>) -> bool {
        let Some((name, indexes)) = call.partitions() else { return false };
        let metadata = self.metadata();
        let Some(topic) = metadata.topic(name) else { return true };
        let is_led_here = |&index: &i32| {
            let partition = usize::try_from(index).ok().and_then(|at| topic.partitions.get(at));
            partition.is_some_and(|it| it.leader == Some(self.settings().node_id))
        };
        id.is_some_and(|id| id != topic.id) || !indexes.iter().all(is_led_here)
    }

    /// Has the topic's other running replicas take up its settings, and sync what they have
    /// acknowledged. While a node of the first release remains, each does that as it hears of them.
    pub(super) async fn sync_others(&self, id: TopicId) -> Result<(), ApiError> {
        let metadata = self.metadata();
        let Some(topic) = metadata.topic_by_id(id).filter(|_| metadata.level() >= 2) else {
            return Ok(());
        };
        let mut nodes: BTreeSet<_> = topic.partitions.iter().flat_map(|it| &it.replicas).collect();
        nodes.retain(|&&it| it != self.settings().node_id && metadata.brokers().is_active(it));
        let call = Call::Sync(id);
        let answers = nodes.into_iter().map(|&node| self.ask::<Told<()>>(node, &call, Vec::new()));
        match join_all(answers).await.iter().all(|answer| matches!(answer, Ok((Ok(()), _)))) {
            true => Ok(()),
            false => Err(ApiError::ReplicationTimedOut),
        }
    }

    /// Has `work` do each other leader's items, and with no leader named, all the rest.
    async fn by_leader<I, T>(
        &self,
        topic: &Topic,
        items: Vec<(i32, I)>,
        work: impl AsyncFn(Option<NodeId>, Vec<(i32, I)>) -> Vec<T>,
    ) -> Vec<T> {
        // Leaders may have changed while a body arrived.
        let metadata = self.metadata();
        let topic = metadata.topic_by_id(topic.id).map_or(topic, AsRef::as_ref);
        let mut shares = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (place, item) in items.into_iter().enumerate() {
            shares.entry(self.other_leader(topic, item.0)).or_default().extend([(place, item)]);
        }
        let shares = shares.into_iter().map(async |(leader, (places, items))| {
            places.into_iter().zip(work(leader, items).await)
        });
        let in_order: BTreeMap<_, _> = join_all(shares).await.into_iter().flatten().collect();
        in_order.into_values().collect()
    }

    fn other_leader(&self, topic: &Topic, index: i32) -> Option<NodeId> {
        let leader = topic.partitions.get(usize::try_from(index).ok()?)?.leader;
        leader.filter(|&node| node != self.settings().node_id)
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        leader: NodeId,
        call: &Call,
        records: Vec<Bytes>,
    ) -> Result<(T, Vec<Bytes>), ApiError> {
        let id = call.partitions().and_then(|(name, _)| Some(self.metadata().topic(name)?.id));
        let request = Message::encode(&(call, id)).with_records(records);
        let answer = self.core().call(leader, Service::Broker, request, CALL_TIME_MAX).await;
        let answer = answer.and_then(|answer| Ok((answer.decode()?, answer.records)));
        answer.map_err(|why| {
            heard((format!("cannot reach its leader, broker {leader}: {why}"), true))
        })
    }

    async fn ask_each<T: DeserializeOwned + Clone>(
        &self,
        leader: NodeId,
        call: &Call,
        records: Vec<Bytes>,
        count: usize,
    ) -> Vec<Result<T, ApiError>> {
        match self.ask::<Vec<Told<T>>>(leader, call, records).await {
            Ok((told, _)) if told.len() == count => {
                told.into_iter().map(|it| it.map_err(heard)).collect()
            }
            other => vec![Err(other.err().unwrap_or(ApiError::NotLeader)); count],
        }
    }

    async fn store_here(
        &self,
        to: &Destination,
        batches: Vec<(i32, Bytes)>,
    ) -> Vec<Result<Offset, ApiError>> {
        let mut produce = self.produce(batches.len(), Acks::ALL);
        for (index, batch) in batches {
            produce.add(to, index, batch).await;
        }
        let outcomes = self.acknowledge(produce.submit()).await;
        outcomes.into_iter().map(|outcome| Ok(outcome?.base_offset)).collect()
    }

    async fn edges_here(&self, topic: &str, indexes: &[i32]) -> Vec<Result<Edges, ApiError>> {
        let queries = indexes.iter().flat_map(|&index| {
            [Query::Earliest, Query::Latest].map(|edge| (Named { topic, index, epoch: None }, edge))
        });
        let found = self.find_offsets(queries, Isolation::Uncommitted).await;
        let offset =
            |at: usize| Ok::<_, ApiError>(found[at].clone()?.ok_or(ApiError::Stopping)?.offset);
        (0..indexes.len()).map(|at| Ok((offset(2 * at)?, offset(2 * at + 1)?))).collect()
    }

    async fn read_here(
        &self,
        wanted: Wanted<'_>,
        isolation: Isolation,
    ) -> Result<Excerpt, ApiError> {
        let (bytes_max, wait_max) = (wanted.bytes_max, Duration::ZERO);
        let limits = FetchLimits { bytes_min: 0, bytes_max, wait_max, isolation };
        let mut fetched = self.fetch([wanted].into_iter(), limits).await;
        let (extent, batches) = fetched.partitions.pop().unwrap_or(Err(ApiError::Stopping))?;
        Ok(Excerpt { batches, end: extent.end(isolation), memory: fetched.memory })
    }
}

/// The relaying node has checked what it could, so what the leader refuses is the state of its
/// disk, or of its metadata.
fn tell(refusal: ApiError) -> (String, bool) {
    use ApiError::{Log, UnknownPartition};
    (refusal.to_string(), refusal.is_retriable() || matches!(refusal, Log(_) | UnknownPartition))
}

fn tell_each<T>(outcomes: Vec<Result<T, ApiError>>) -> Vec<Told<T>> {
    outcomes.into_iter().map(|outcome| outcome.map_err(tell)).collect()
}

fn heard((message, is_retriable): (String, bool)) -> ApiError {
    ApiError::Relayed { message: message.into(), is_retriable }
}
