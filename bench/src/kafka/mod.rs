//! Load for a Kafka-protocol broker: writing to a topic, and checking what it then holds.

pub(crate) mod admin;
mod consumer;
mod group;
mod ledger;
mod producer;
mod resumption;

use std::cell::RefCell;

use anyhow::{Context, ensure};
use consumer::Consumer;
pub use consumer::Consumers;
use flushline_client::{Client, ClientError, Dialer, Edge, Fetched, Reader, Topic};
use flushline_records::batch::{self, Header};
use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use ledger::{Account, Ledger};
use producer::Producer;
use serde::Serialize;

use crate::load::{self, Lane, Meter};
use crate::{Broker, Measurement, Plan, Workload};

/// Empty answers in a row, of half a second each, after which acknowledged records count as missing.
const EMPTY_FETCHES_MAX: u32 = 20;

/// The partitions that a run writes to, and what has been acknowledged for them.
pub struct Target {
    bootstrap: String,
    dialer: Dialer,
    client: Client,
    topic: Topic,
    ledger: RefCell<Ledger>,
}

/// Acknowledged records that a broker no longer has.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Loss {
    pub records: u64,
    pub records_of_one_partition_max: u64,
}

impl Target {
    /// The partitions of topic `name` that `workload` writes to. It is created if it is missing.
    pub(crate) async fn open(
        bootstrap: &str,
        dialer: Dialer,
        name: &str,
        workload: &Workload,
    ) -> anyhow::Result<Self> {
        let mut client = Client::new(bootstrap, dialer.clone());
        let factor = workload.replication_factor.map(i16::try_from).transpose()?;
        match client.create_topic(name, workload.partitions.try_into()?, factor, &[]).await {
            Err(error) if error.refusal() == Some(ResponseError::TopicAlreadyExists) => {}
            created => created?,
        }
        let topic = client.topic(name, true).await?;
        let (found, partitions) = (topic.leaders.len(), workload.partitions as usize);
        ensure!(
            found >= partitions,
            "topic {name:?} exists with {found} partition(s); lower --partitions or name another --topic"
        );
        let ledger = Ledger::new(&vec![0; partitions]).into();
        let mut target = Self { bootstrap: bootstrap.into(), dialer, client, topic, ledger };
        target.topic.leaders.truncate(partitions);
        if let Some(factor) = workload.replication_factor {
            target.check_factor(factor).await?;
        }
        target.ledger = Ledger::new(&target.ends().await?).into();
        Ok(target)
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
    pub async fn follow(&mut self) -> Result<(), ClientError> {
        self.client = self.new_client();
        self.look_up().await
    }

    async fn look_up(&mut self) -> Result<(), ClientError> {
        self.topic = self.client.topic(&self.topic.name, false).await?;
        self.topic.leaders.truncate(self.ledger.get_mut().accounts.len());
        Ok(())
    }

    /// A topic that was there before must not pass for one with other replicas.
    async fn check_factor(&mut self, factor: u16) -> anyhow::Result<()> {
        let asked = MetadataRequestTopic::default().with_name(Some(self.topic.name.clone()));
        let request = MetadataRequest::default().with_topics(Some(vec![asked]));
        let metadata = self.client.any_connection().await?.send(&request).await?;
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

    /// Waits for leaders that are new, and have yet to serve.
    async fn ends(&mut self) -> Result<Vec<i64>, ClientError> {
        let mut patience = self.client.patience();
        loop {
            match self.client.offsets(&self.topic, Edge::Latest).await {
                Ok(ends) => return Ok(ends),
                Err(error) => patience.after(error).await?,
            }
            self.look_up().await?;
        }
    }

    /// Makes every batch from now on tell apart from the others, for [`Self::verify`]. This costs
    /// a CRC of all that is sent.
    pub(crate) fn stamp_batches(&mut self) {
        self.ledger.get_mut().stamps_batches = true;
    }

    /// Runs the load.
    ///
    /// # Errors
    /// Any request fails. Nothing is retried: a retry would hide in the latencies.
    pub async fn produce(&mut self, plan: Plan<'_>) -> anyhow::Result<Measurement> {
        let meter = Meter::default();
        let assignments = plan.consumers.assignments(self.topic.leaders.len());
        self.ledger.get_mut().time_deliveries(assignments);
        let consumers = Consumer::all(self, plan.consumers).await?;
        let following = try_join_all(consumers.into_iter().map(|one| one.follow(&meter)));
        let mut client = self.new_client();
        let producers =
            Producer::all(&mut client, &self.topic, plan.workload, &self.ledger, &meter).await?;
        tokio::select! {
            biased;
            measured = load::measure(producers, plan, &meter) => measured,
            Err(error) = following => Err(error),
        }
    }

    /// Sends one request of `workload`, and waits for its acknowledgement.
    pub(crate) async fn produce_once(&mut self, workload: &Workload) -> anyhow::Result<()> {
        let (meter, workload) =
            (Meter::default(), Workload { in_flight: 1, connections: 1, ..*workload });
        let producers =
            Producer::all(&mut self.client, &self.topic, &workload, &self.ledger, &meter).await?;
        for mut producer in producers {
            producer.send();
            producer.acknowledged(std::time::Instant::now()).await?;
        }
        Ok(())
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

    /// Of each partition in turn: after its last acknowledgement, or where it was found.
    pub(crate) fn acknowledged_ends(&self) -> Vec<i64> {
        self.ledger.borrow().accounts.iter().map(|account| account.end).collect()
    }

    pub(crate) fn topic_name(&self) -> String {
        self.topic.name.to_string()
    }

    /// The records that the partitions have gained since they were opened, from anyone.
    pub(crate) async fn growth(&mut self) -> anyhow::Result<u64> {
        let ends = self.ends().await?;
        let accounts = self.ledger.get_mut().accounts.iter();
        Ok(accounts.zip(ends).map(|(account, end)| (end - account.start).max(0) as u64).sum())
    }

    /// Whether every partition has had a record acknowledged.
    pub(crate) fn is_all_written(&self) -> bool {
        self.ledger.borrow().accounts.iter().all(|account| account.end > account.start)
    }

    /// How far each partition now ends before its last acknowledged record.
    ///
    /// # Errors
    /// The broker cannot be reached or refuses.
    pub async fn loss(&mut self) -> anyhow::Result<Loss> {
        let ends = self.ends().await?;
        let accounts = self.ledger.get_mut().accounts.iter();
        let lost = accounts.zip(ends).map(|(account, end)| (account.end - end).max(0) as u64);
        Ok(Loss {
            records: lost.clone().sum(),
            records_of_one_partition_max: lost.max().unwrap_or(0),
        })
    }

    /// Reads back all that was acknowledged, and returns the count of records. Each batch must be
    /// whole, and at the offset that was acknowledged for it.
    pub(crate) async fn verify(&self) -> anyhow::Result<u64> {
        let sent = self.ledger.borrow().accounts.clone();
        let mut found: Vec<_> = sent.iter().map(|account| Account::at(account.start)).collect();
        self.read(0..sent.len(), |partition, header, bytes| {
            let (account, offset) = (&mut found[partition], header.base_offset().get());
            batch::verify_crc(bytes).with_context(|| format!("at offset {offset}"))?;
            ensure!(offset == account.end, "offset {offset} came where {} was due", account.end);
            account.enter(offset, header);
            Ok(())
        })
        .await?;
        let differing = (0..).zip(sent.iter().zip(&found)).find(|(_, (sent, found))| sent != found);
        if let Some((partition, _)) = differing {
            anyhow::bail!(
                "{} holds other batches than were acknowledged; is something else writing to it?",
                self.topic.describe(partition)
            );
        }
        Ok(found.iter().map(|account| (account.end - account.start) as u64).sum())
    }

    /// Shows `visit` each batch of `partitions` from where the run began to its last acknowledgement.
    pub(crate) async fn read(
        &self,
        partitions: std::ops::Range<usize>,
        mut visit: impl FnMut(usize, Header<'_>, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let accounts = self.ledger.borrow().accounts.clone();
        let mut reader = Reader::new(self.new_client(), self.topic.clone());
        for index in partitions.filter(|&index| accounts[index].end > accounts[index].start) {
            reader.seek(index as i32, accounts[index].start);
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
                    if next >= accounts[partition as usize].end {
                        reader.leave(partition);
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
