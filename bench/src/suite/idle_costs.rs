//! The trials of what partitions and topics cost while nobody uses them. Each gives the broker's CPU
//! time for the same work at a given size, so that two sizes can be compared.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_client::{
    Client, ClientError, Connection, DEFAULT_TIMEOUT, DEFAULT_TIMEOUT_MS, admin,
};
use flushline_records::batch::{self, Header};
use futures::future::try_join;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use super::cpu_clock::Stopwatch;
use super::figures::{Figures, Quantity};
use super::flushline_only::Flushline;
use super::subject::become_idle;
use super::workloads::workload;
use crate::kafka::{Fetcher, SmallWriter};
use crate::node::Node;
use crate::{Broker, Target};

const TOPICS_PER_REQUEST: usize = 500;
const CLUSTER_TOPICS: u32 = 10;
/// Long enough to hold the periodic work that a node does every few seconds.
const IDLE_SPAN_MIN: Duration = Duration::from_secs(5);
/// A node looks once at each new partition, to save its watermark and to plan its retention. With
/// this setting both are over in [`SETTLING_TIME`], and any sweep for retention is measured.
const QUICK_RETENTION: &str = "log.retention.check.interval.ms=1000";
const SETTLING_TIME: Duration = Duration::from_secs(6);

impl Flushline<'_> {
    /// One consumer follows all of `partitions`. The first gets a record whenever the consumer has
    /// the last one, so that no fetch carries two.
    pub(super) async fn fetch_beside(&self, partitions: u32) -> anyhow::Result<Figures> {
        let broker = Broker::start(self.options, 1).await?;
        let target = Target::on(&broker, &workload(partitions, 0, 1, 1)).await?;
        let writer = SmallWriter::connect(&target).await?;
        let mut fetcher = Fetcher::connect(&target.new_client(), target.topic().clone()).await?;
        for partition in 0..partitions.try_into()? {
            fetcher.seek(partition, 0);
        }
        let pass_record = async || {
            let (fetched, written) = try_join(next_record(&mut fetcher), writer.write()).await?;
            ensure!(fetched == written, "offset {fetched} came where {written} was due");
            Ok(())
        };
        let micros = self.cpu_micros_each(&broker.nodes, pass_record).await?;
        Ok(Figures::from([
            (Quantity::CpuMicrosPerRecord, micros),
            (Quantity::HasFetchSession, u8::from(fetcher.is_incremental()).into()),
        ]))
    }

    /// Creates and deletes a topic again and again, beside `topics` of one partition.
    pub(super) async fn change_beside(&self, topics: u32) -> anyhow::Result<Figures> {
        let broker = Broker::start(self.options, 1).await?;
        let mut client = Client::new(&broker.address(), broker.dialer.clone());
        let connection = client.any_connection().await?;
        let names: Vec<_> = (0..topics).map(|index| name(format!("idle-{index}"))).collect();
        for names in names.chunks(TOPICS_PER_REQUEST) {
            create_topics(&connection, names).await?;
        }
        broker.nodes[0].await_metric("flushline_partitions", topics).await?;

        let mut serial = 0;
        let create_and_delete = async || {
            serial += 1;
            let names = vec![name(format!("changed-{serial}"))];
            create_topics(&connection, &names).await?;
            Ok(admin::delete_topics(&connection, names).await?)
        };
        let micros = self.cpu_micros_each(&broker.nodes, create_and_delete).await?;
        Ok([(Quantity::CpuMicrosPerChange, micros / 2.0)].into())
    }

    /// Three nodes hold `partitions` with three replicas each, and have no client.
    pub(super) async fn idle_cluster(&self, partitions: u32) -> anyhow::Result<Figures> {
        let cluster = Broker::start(&self.options.with([QUICK_RETENTION]), 3).await?;
        let mut client = Client::new(&cluster.address(), cluster.dialer.clone());
        let each = partitions / CLUSTER_TOPICS;
        for count in 1..=CLUSTER_TOPICS {
            create_replicated(&mut client, &format!("idle-{count}"), each.try_into()?).await?;
            for node in &cluster.nodes {
                node.await_metric("flushline_partitions", count * each).await?;
            }
        }
        drop(client);
        for node in &cluster.nodes {
            node.await_metric("flushline_under_replicated_partitions", 0).await?;
        }
        become_idle(&cluster.nodes).await?;
        tokio::time::sleep(self.timing.warm_up.max(SETTLING_TIME)).await;

        let stopwatch = Stopwatch::start(&cluster.nodes)?;
        tokio::time::sleep(self.timing.duration.max(IDLE_SPAN_MIN)).await;
        let cpu = stopwatch.stop()?;

        let mut healthy = 0.0;
        for node in &cluster.nodes {
            let metrics = node.metrics().await?;
            healthy += metrics.sum("flushline_leader_partitions")?
                - metrics.sum("flushline_under_replicated_partitions")?;
        }
        ensure!(
            healthy == f64::from(partitions),
            "{healthy} of {partitions} partitions have a leader and all replicas in sync"
        );
        Ok([(Quantity::CpuPercent, 100.0 * cpu.broker_seconds / cpu.wall_seconds)].into())
    }

    /// Repeats `step` through a warm-up and a run, and returns the CPU time of `nodes` for each step
    /// of the run. That includes the work that they go on with after the last step.
    async fn cpu_micros_each(
        &self,
        nodes: &[Node],
        mut step: impl AsyncFnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<f64> {
        let mut repeat_for = async |span: Duration| {
            let (started, mut steps) = (Instant::now(), 0_u32);
            while steps == 0 || started.elapsed() < span {
                step().await?;
                steps += 1;
            }
            become_idle(nodes).await.map(|()| steps)
        };
        repeat_for(self.timing.warm_up).await?;
        let stopwatch = Stopwatch::start(nodes)?;
        let steps = repeat_for(self.timing.duration).await?;
        Ok(1e6 * stopwatch.stop()?.broker_seconds / f64::from(steps))
    }
}

/// Fetches until a record comes, and returns its offset.
async fn next_record(fetcher: &mut Fetcher) -> anyhow::Result<i64> {
    let started = Instant::now();
    loop {
        if let Some((partition, batches)) = fetcher.fetch().await?.pop() {
            let header =
                Header::new(batch::split(&batches).next().context("a batch is cut short")?)?;
            fetcher.seek(partition, header.next_offset().get());
            return Ok(header.base_offset().get());
        }
        ensure!(started.elapsed() < DEFAULT_TIMEOUT, "a record never reached the consumer");
    }
}

/// Retries, since nodes that share a CPU may lose their quorum's leader over so large a change.
async fn create_replicated(
    client: &mut Client,
    name: &str,
    partitions: i32,
) -> Result<(), ClientError> {
    let mut backoff = client.backoff();
    loop {
        match client.create_topic(name, partitions, Some(3), &[]).await {
            Err(error) if error.broker_error() != Some(ResponseError::TopicAlreadyExists) => {
                backoff.wait(error).await?;
            }
            _ => return Ok(()),
        }
    }
}

fn name(text: String) -> TopicName {
    TopicName(text.into())
}

/// Each has one partition and one replica.
async fn create_topics(connection: &Connection, names: &[TopicName]) -> anyhow::Result<()> {
    let topic = CreatableTopic::default().with_num_partitions(1).with_replication_factor(1);
    let topics = names.iter().map(|name| topic.clone().with_name(name.clone()));
    let request = CreateTopicsRequest::default().with_topics(topics.collect());
    let results = connection.send(&request.with_timeout_ms(DEFAULT_TIMEOUT_MS)).await?.topics;
    ensure!(results.len() == names.len(), "the broker's answer leaves out topics");
    for result in results {
        let subject = || format!("to create topic {:?}", result.name.as_str());
        ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
    }
    Ok(())
}
