//! The broker that a scenario runs against: Flushline or Kafka, behind the same few calls.

use std::time::{Duration, Instant};

use flushline_client::{Client, ClientError, admin};
use futures::future::LocalBoxFuture;
use indicatif::ProgressBar;

use super::apache_kafka::{Kafka, KafkaMode};
use super::page_cache::PageCacheFiller;
use crate::cpu_time::CpuTicks;
use crate::node::{self, Node};
use crate::{Broker, Peer, Plan, Target, Timing, Workload};

const IDLE_SPAN: Duration = Duration::from_millis(150);
/// One clock tick in [`IDLE_SPAN`].
const IDLE_CPU_SECONDS_MAX: f64 = 0.011;
const SETTLING_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) enum Server<'a> {
    /// Started for this run.
    Flushline(Broker),
    Kafka(&'a Kafka, KafkaMode),
}

/// A broker, and the options of a run against it.
pub(super) struct BrokerUnderTest<'a> {
    pub(super) server: Server<'a>,
    pub(super) cache_filler: Option<&'a PageCacheFiller>,
    pub(super) timing: Timing,
    pub(super) progress: &'a ProgressBar,
}

impl BrokerUnderTest<'_> {
    /// A topic for `workload`, with these topic settings. Kafka keeps one that has a name in
    /// `kept_as` for later runs; on Flushline it is new.
    pub(super) fn topic<'a>(
        &'a self,
        kept_as: Option<&'a str>,
        workload: &'a Workload,
        configs: &'a [(&'static str, &'static str)],
    ) -> LocalBoxFuture<'a, anyhow::Result<Target>> {
        Box::pin(async move {
            match &self.server {
                Server::Kafka(kafka, mode) => kafka.topic(kept_as, workload, *mode, configs).await,
                Server::Flushline(broker) => {
                    let (address, name) = (broker.address(), kept_as.unwrap_or("flushline-bench"));
                    let mut client = Client::new(&address, broker.dialer.clone());
                    let factor = Some(workload.nodes().try_into()?);
                    client
                        .create_topic(name, workload.partitions.try_into()?, factor, configs)
                        .await?;
                    Target::open(&address, broker.dialer.clone(), name, workload).await
                }
            }
        })
    }

    pub(super) fn plan<'b>(&'b self, workload: &'b Workload) -> Plan<'b> {
        let plan = Plan::new(workload, self.timing, self.progress);
        match &self.server {
            Server::Flushline(broker) => Plan { broker: Some(broker), ..plan },
            Server::Kafka(kafka, _) => Plan { peer: Peer(&kafka.nodes), ..plan },
        }
    }

    /// Writes `mib` to `target`, or `--max-mib` if that is less, however long it takes.
    pub(super) async fn fill(
        &self,
        target: &mut Target,
        workload: &Workload,
        mib: u32,
    ) -> anyhow::Result<()> {
        let max_mib = mib.min(self.timing.max_mib);
        let timing =
            Timing { duration: Duration::from_secs(3600), warm_up: Duration::ZERO, max_mib };
        target.produce(Plan { timing, ..self.plan(workload) }).await.map(drop)
    }

    /// The last step before measuring: waits for an idle broker, syncs, and fills the page cache.
    pub(super) fn settle(&self) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            become_idle(self.nodes()).await?;
            rustix::fs::syncfs(std::fs::File::open(self.nodes()[0].scratch.path())?)?;
            match self.cache_filler {
                Some(cache_filler) => cache_filler.fill(self.timing).await,
                None => Ok(()),
            }
        })
    }

    pub(super) fn nodes(&self) -> &[Node] {
        match &self.server {
            Server::Flushline(broker) => &broker.nodes,
            Server::Kafka(kafka, _) => &kafka.nodes,
        }
    }
}

pub(super) async fn set_topic_configs(
    client: &mut Client,
    topic: &str,
    configs: &[(&'static str, &'static str)],
) -> Result<(), ClientError> {
    let changes = configs.iter().map(|&(name, value)| admin::set_config(name.into(), value.into()));
    let (connection, names) = (client.any_connection().await?, vec![topic.to_owned().into()]);
    let subject = |topic: &str| format!("to configure topic {topic:?}");
    admin::alter_configs(&connection, admin::TOPIC_RESOURCE, names, changes.collect(), &subject)
        .await
}

/// Waits, for a few seconds at most, until `nodes` use next to no CPU.
pub(super) async fn become_idle(nodes: &[Node]) -> anyhow::Result<()> {
    let (watched, started) = (node::watch(nodes)?, Instant::now());
    while started.elapsed() < SETTLING_TIME_MAX {
        let before = CpuTicks::take(&watched)?;
        tokio::time::sleep(IDLE_SPAN).await;
        let used = CpuTicks::take(&watched)?.since(&before).broker_seconds;
        if used <= IDLE_CPU_SECONDS_MAX * nodes.len() as f64 {
            break;
        }
    }
    Ok(())
}
