//! Load for a Kafka-protocol broker: writing to a topic, and checking what it then holds.

mod acked;
mod consumer;
mod fetch_session;
mod fetcher;
mod producer;
mod resumption;
mod small_writer;

use std::cell::RefCell;

use acked::{AckedLog, PartitionDigest};
use anyhow::{Context, ensure};
use consumer::Consumer;
pub use consumer::Consumers;
pub(crate) use fetcher::Fetcher;
use flushline_client::{Client, ClientError, Dialer, Fetched, OffsetSpec, Reader, Topic, admin};
use flushline_records::batch::{self, Header};
use futures::future::{LocalBoxFuture, try_join_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use producer::Producer;
use serde::Serialize;
pub(crate) use small_writer::SmallWriter;

use crate::load::{self, Meter, Pipeline};
use crate::{Broker, Measurement, Plan, Workload};

/// Empty answers in a row, of half a second each, after which acknowledged records count as
/// missing.
const EMPTY_FETCHES_MAX: u32 = 20;

/// The partitions that a run writes to, and what has been acknowledged for them.
pub struct Target {
    bootstrap: String,
    dialer: Dialer,
    client: Client,
    topic: Topic,
    acked: RefCell<AckedLog>,
}

/// Acknowledged records that a broker no longer has.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Loss {
    pub records: u64,
    pub records_of_one_partition_max: u64,
}

impl Target {
    /// The partitions of topic `name` that `workload` writes to. It is created if it is missing.
    pub(crate) fn open<'a>(
        bootstrap: &'a str,
        dialer: Dialer,
        name: &'a str,
        workload: &'a Workload,
    ) -> LocalBoxFuture<'a, anyhow::Result<Self>> {
        Box::pin(async move {
            let mut client = Client::new(bootstrap, dialer.clone());
            let factor = workload.replication_factor.map(i16::try_from).transpose()?;
            match client.create_topic(name, workload.partitions.try_into()?, factor, &[]).await {
                Err(error) if error.broker_error() == Some(ResponseError::TopicAlreadyExists) => {}
                created => created?,
            }
            let topic = client.topic(name, true).await?;
            let (found, partitions) = (topic.leaders.len(), workload.partitions as usize);
            ensure!(
                found >= partitions,
                "topic {name:?} exists with {found} partition(s); lower --partitions or name another --topic"
            );
            let acked = AckedLog::new(&vec![0; partitions]).into();
            let mut target = Self { bootstrap: bootstrap.into(), dialer, client, topic, acked };
            target.topic.leaders.truncate(partitions);
            if let Some(factor) = workload.replication_factor {
                target.check_factor(factor).await?;
            }
            target.acked = AckedLog::new(&target.ends().await?).into();
            Ok(target)
        })
    }

    /// A new topic for `workload` on a broker that was started here.
    ///
    /// # Errors
    /// The broker cannot be reached, or refuses.
    pub async fn on(broker: &Broker, workload: &Workload) -> anyhow::Result<Self> {
        Self::open(&broker.address(), broker.dialer.clone(), "flushline-bench", workload).await
    }

    /// Finds the partitions' leaders again, on new connections.
    ///
    /// # Errors
    /// The broker cannot be reached, or the topic is gone.
    pub fn reconnect(&mut self) -> LocalBoxFuture<'_, Result<(), ClientError>> {
        Box::pin(async move {
            self.client = self.new_client();
            self.look_up().await
        })
    }

    async fn look_up(&mut self) -> Result<(), ClientError> {
        self.topic = self.client.topic(&self.topic.name, false).await?;
        self.topic.leaders.truncate(self.acked.get_mut().partitions.len());
        Ok(())
    }

    /// Fails if the topic existed already, with another replication factor.
    async fn check_factor(&mut self, factor: u16) -> anyhow::Result<()> {
        let asked = MetadataRequestTopic::default().with_name(Some(self.topic.name.clone()));
        let request = MetadataRequest::default().with_topics(Some(vec![asked]));
        let metadata = admin::metadata(&self.client.any_connection().await?, request).await?;
        for partition in metadata.topics.iter().flat_map(|topic| &topic.partitions) {
            let found = partition.replica_nodes.len();
            ensure!(
                found == usize::from(factor),
                "topic {:?} exists with {found} replica(s); change --replication-factor or name \
                 another --topic",
                self.topic.name.as_str()
            );
        }
        Ok(())
    }

    /// Each partition's end offset. Retries while a new leader does not serve yet.
    fn ends(&mut self) -> LocalBoxFuture<'_, Result<Vec<i64>, ClientError>> {
        Box::pin(async move {
            let ends = self.client.offsets(&self.topic, OffsetSpec::Latest).await?;
            // What follows goes to the leaders, which may have changed.
            self.look_up().await?;
            Ok(ends)
        })
    }

    /// Gives each batch from now on the time of its sending, so that [`Self::verify`] can tell
    /// batches apart. This costs a CRC of all that is sent.
    pub(crate) fn stamp_batches(&mut self) {
        self.acked.get_mut().stamps_batches = true;
    }

    /// Runs the load.
    ///
    /// # Errors
    /// Any request fails. Nothing is retried: a retry would hide in the latencies.
    pub fn produce<'a>(
        &'a mut self,
        plan: Plan<'a>,
    ) -> LocalBoxFuture<'a, anyhow::Result<Measurement>> {
        Box::pin(async move {
            let meter = Meter::default();
            let assignments = plan.consumers.assignments(self.topic.leaders.len());
            self.acked.get_mut().time_deliveries(assignments);
            let consumers = Consumer::all(self, plan.consumers).await?;
            let following = try_join_all(consumers.into_iter().map(|one| one.follow(&meter)));
            let mut client = self.new_client();
            let producers =
                Producer::all(&mut client, &self.topic, plan.workload, &self.acked, &meter).await?;
            // A run that ends with a kill breaks the consumers' connections too.
            let failure = async { following.await.err().filter(|_| !meter.has_crashed()) };
            tokio::select! {
                biased;
                measured = load::measure(producers, plan, &meter) => measured,
                Some(error) = failure => Err(error),
            }
        })
    }

    /// Sends one request of `workload`, and waits for its acknowledgement.
    pub(crate) fn produce_once<'a>(
        &'a mut self,
        workload: &'a Workload,
    ) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let (meter, workload) =
                (Meter::default(), Workload { in_flight: 1, connections: 1, ..*workload });
            let producers =
                Producer::all(&mut self.client, &self.topic, &workload, &self.acked, &meter)
                    .await?;
            for mut producer in producers {
                producer.send();
                producer.acknowledged(std::time::Instant::now()).await?;
            }
            Ok(())
        })
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub(crate) fn new_client(&self) -> Client {
        Client::new(&self.bootstrap, self.dialer.clone())
    }

    pub(crate) fn topic(&self) -> &Topic {
        &self.topic
    }

    /// For each partition, the offset after its last acknowledged record, or else its end offset
    /// when the target was opened.
    pub(crate) fn acknowledged_ends(&self) -> Vec<i64> {
        self.acked.borrow().partitions.iter().map(|digest| digest.end).collect()
    }

    pub(crate) fn topic_name(&self) -> String {
        self.topic.name.to_string()
    }

    /// The records that the partitions have gained since they were opened, from any producer.
    pub(crate) async fn growth(&mut self) -> anyhow::Result<u64> {
        let ends = self.ends().await?;
        let digests = self.acked.get_mut().partitions.iter();
        Ok(digests.zip(ends).map(|(digest, end)| (end - digest.start).max(0) as u64).sum())
    }

    /// Whether every partition has had a record acknowledged.
    pub(crate) fn is_all_written(&self) -> bool {
        self.acked.borrow().partitions.iter().all(|digest| digest.end > digest.start)
    }

    /// How far each partition now ends before its last acknowledged record.
    ///
    /// # Errors
    /// The broker cannot be reached or refuses.
    pub async fn loss(&mut self) -> anyhow::Result<Loss> {
        let ends = self.ends().await?;
        let digests = self.acked.get_mut().partitions.iter();
        let lost = digests.zip(ends).map(|(digest, end)| (digest.end - end).max(0) as u64);
        Ok(Loss {
            records: lost.clone().sum(),
            records_of_one_partition_max: lost.max().unwrap_or(0),
        })
    }

    /// Reads back all that was acknowledged, and returns the count of records. Each batch must be
    /// whole, and at the offset that was acknowledged for it.
    pub(crate) fn verify(&self) -> LocalBoxFuture<'_, anyhow::Result<u64>> {
        Box::pin(async move {
            let sent = self.acked.borrow().partitions.clone();
            let mut found: Vec<_> =
                sent.iter().map(|digest| PartitionDigest::at(digest.start)).collect();
            self.read(0..sent.len(), |partition, header, bytes| {
                let (digest, offset) = (&mut found[partition], header.base_offset().get());
                batch::verify_crc(bytes).with_context(|| format!("at offset {offset}"))?;
                ensure!(offset == digest.end, "offset {offset} came where {} was due", digest.end);
                digest.add_batch(offset, header);
                Ok(())
            })
            .await?;
            let differing =
                (0..).zip(sent.iter().zip(&found)).find(|(_, (sent, found))| sent != found);
            if let Some((partition, _)) = differing {
                anyhow::bail!(
                    "{} holds other batches than were acknowledged; is something else writing to it?",
                    self.topic.describe(partition)
                );
            }
            Ok(found.iter().map(|digest| (digest.end - digest.start) as u64).sum())
        })
    }

    /// Calls `visit` with each batch of `partitions`, from the start of the run to the last
    /// acknowledged.
    pub(crate) async fn read(
        &self,
        partitions: std::ops::Range<usize>,
        mut visit: impl FnMut(usize, Header<'_>, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let digests = self.acked.borrow().partitions.clone();
        let mut reader = Reader::new(self.new_client(), self.topic.clone());
        for index in partitions.filter(|&index| digests[index].end > digests[index].start) {
            reader.seek(index as i32, digests[index].start);
        }
        let mut empty_fetches = 0;
        while !reader.is_finished() {
            empty_fetches += 1;
            ensure!(empty_fetches <= EMPTY_FETCHES_MAX, "the broker lacks acknowledged records");
            for Fetched { partition, position, batches, .. } in reader.fetch().await? {
                for bytes in batch::split(&batches) {
                    let header = Header::new(bytes)?;
                    let next = header.next_offset().get();
                    if next <= position {
                        continue;
                    }
                    visit(partition as usize, header, bytes).with_context(|| {
                        format!("reading back {}", self.topic.describe(partition))
                    })?;
                    empty_fetches = 0;
                    reader.seek(partition, next);
                    if next >= digests[partition as usize].end {
                        reader.unassign(partition);
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
