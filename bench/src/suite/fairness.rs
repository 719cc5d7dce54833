//! The trials of how long a small write waits while the broker is busy for somebody else.
//!
//! The writes span the whole of the other work, and the last one is timed too. The longest of more
//! writes is longer, so a baseline lasts as long as the run that it is compared with.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_client::{Client, DEFAULT_TIMEOUT_MS, admin};
use futures::future::try_join;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::{BrokerId, TopicName};

use super::figures::{Figures, Quantity};
use super::flushline_only::Flushline;
use super::low_priority;
use super::subject::become_idle;
use super::workloads::{BACKLOG, SMALL, workload};
use crate::kafka::SmallWriter;
use crate::load::Latencies;
use crate::summary::MIB;
use crate::{Broker, Target, Workload, http};

const WRITE_PAUSE: Duration = Duration::from_millis(1);
/// Each connection posts one body of 1 MB.
const UPLOADS: Workload = Workload { record_size: 1000, ..workload(4, 1_000_000, 300, 1) };
const UPLOAD_BYTES_PER_SECOND: u32 = 320_000;
const UNDER_REPLICATED: &str = "flushline_under_replicated_partitions";

impl Flushline<'_> {
    /// Small writes to one of `nodes`, which have nothing else to do, for `span`.
    pub(super) async fn undisturbed(&self, nodes: u16, span: Duration) -> anyhow::Result<Figures> {
        let broker = Broker::start(self.options, nodes).await?;
        let writer = self.warm_writer(&broker).await?;
        time_writes(&writer, pause(span)).await
    }

    pub(super) async fn beside_slow_uploads(&self) -> anyhow::Result<Figures> {
        let broker = Broker::start(self.options, 1).await?;
        let load =
            Workload { connections: UPLOADS.connections.min(self.timing.max_mib), ..UPLOADS };
        let mut uploads = topic_on_first_nodes(&broker, "uploads", &load, 1).await?;
        let writer = self.warm_writer(&broker).await?;

        let records = u64::from(load.connections * load.records_per_batch());
        let mib = f64::from(load.connections * load.batch_size) / MIB;
        let (address, topic) = (broker.http_address()?, uploads.topic_name());
        let uploading = low_priority::run("uploads", async move || {
            http::post_slowly(&address, &topic, &load, UPLOAD_BYTES_PER_SECOND).await
        });
        let mut refusals = 0;
        let counting = async { uploading.await.map(|count| refusals = count) };
        let mut figures = time_writes(&writer, counting).await?;
        let stored = uploads.growth().await?;
        ensure!(stored == records, "{records} records got a 200, and the topic grew by {stored}");
        figures.extend([(Quantity::Refusals, refusals.into()), (Quantity::OtherWorkMib, mib)]);
        Ok(figures)
    }

    /// The second of three nodes returns `mib` behind the first in one topic. The small writes go to
    /// another topic with the same leader, until the node is in every ISR again.
    pub(super) async fn beside_catch_up(&self, mib: u32) -> anyhow::Result<Figures> {
        let mut cluster = Broker::start(self.options, 3).await?;
        let mut backlog = topic_on_first_nodes(&cluster, "backlog", &BACKLOG, 2).await?;
        let writer = self.warm_writer(&cluster).await?;
        let [leader, follower, _] = &mut cluster.nodes[..] else {
            unreachable!("three nodes were started")
        };
        follower.end();
        leader.await_metric(UNDER_REPLICATED, BACKLOG.partitions + SMALL.partitions).await?;
        let behind_bytes = backlog.produce(self.filling(&BACKLOG, mib)).await?.bytes as f64;
        become_idle(std::slice::from_ref(leader)).await?;

        let catching_up = async {
            follower.spawn()?;
            follower.ready().await?;
            leader.await_metric(UNDER_REPLICATED, 0).await
        };
        let mut figures = time_writes(&writer, catching_up).await?;
        let fetched = follower.metrics().await?.sum("flushline_replicated_bytes_total")?;
        ensure!(fetched >= behind_bytes, "the node fetched {fetched} of {behind_bytes} bytes");
        figures.insert(Quantity::OtherWorkMib, behind_bytes / MIB);
        Ok(figures)
    }

    /// A writer to a partition with a replica on each node, after the warm-up.
    async fn warm_writer(&self, broker: &Broker) -> anyhow::Result<SmallWriter> {
        let target = topic_on_first_nodes(broker, "small", &SMALL, broker.nodes.len()).await?;
        let writer = SmallWriter::connect(&target).await?;
        time_writes(&writer, pause(self.timing.warm_up)).await?;
        Ok(writer)
    }
}

/// Writes one record after another until `other_work` is done.
async fn time_writes(
    writer: &SmallWriter,
    other_work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Figures> {
    let (is_done, latencies, started) = (Cell::new(false), Latencies::default(), Instant::now());
    let writing = async {
        loop {
            let sent = Instant::now();
            writer.write().await?;
            latencies.record(sent.elapsed());
            if is_done.get() {
                return Ok(());
            }
            tokio::time::sleep(WRITE_PAUSE).await;
        }
    };
    // The other work is polled first, so that starting a process is not charged to a write.
    try_join(async { other_work.await.map(|()| is_done.set(true)) }, writing).await?;
    let latency = latencies.summary().context("no write was timed")?;
    Ok(Figures::from([
        (Quantity::LongestMs, latency.max_ms),
        (Quantity::P99Ms, latency.p99_ms),
        (Quantity::Seconds, started.elapsed().as_secs_f64()),
    ]))
}

async fn pause(span: Duration) -> anyhow::Result<()> {
    tokio::time::sleep(span).await;
    Ok(())
}

/// A topic for `load`, with a replica on each of the first `replicas` nodes. The first leads.
async fn topic_on_first_nodes(
    broker: &Broker,
    name: &str,
    load: &Workload,
    replicas: usize,
) -> anyhow::Result<Target> {
    let address = broker.nodes[0].address();
    let mut client = Client::new(&address, broker.dialer.clone());
    // Node ids ascend in the order of the nodes.
    let ids: Vec<_> =
        client.brokers_by_id().await?.into_keys().take(replicas).map(BrokerId).collect();
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(ids);
    let assignments = (0..load.partitions.try_into()?)
        .map(|partition| assignment.clone().with_partition_index(partition));
    let topic = CreatableTopic::default()
        .with_name(TopicName(name.to_owned().into()))
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(assignments.collect());
    admin::create_topic(&client.any_connection().await?, topic, DEFAULT_TIMEOUT_MS).await?;
    Target::open(&address, broker.dialer.clone(), name, load).await
}
