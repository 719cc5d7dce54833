//! The broker that a scenario runs against: Flushline or Kafka, behind the same few calls.

use std::time::{Duration, Instant};

use flushline_client::Client;
use indicatif::ProgressBar;

use super::apache_kafka::{Form, Kafka};
use super::page_cache::Ballast;
use crate::cpu_time::Ticks;
use crate::node::{self, Node};
use crate::{Broker, Peer, Plan, Target, Timing, Workload};

const IDLE_SPAN: Duration = Duration::from_millis(150);
/// One clock tick in [`IDLE_SPAN`].
const IDLE_CPU_SECONDS_MAX: f64 = 0.011;
const SETTLING_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) enum Server<'a> {
    /// Started for this run.
    Flushline(Broker),
    Kafka(&'a Kafka, Form),
}

/// A broker, and the terms of a run against it.
pub(super) struct Subject<'a> {
    pub(super) server: Server<'a>,
    pub(super) ballast: Option<&'a Ballast>,
    pub(super) timing: Timing,
    pub(super) progress: &'a ProgressBar,
}

impl Subject<'_> {
    /// A topic for `workload`, with these topic settings. Kafka keeps one that has a name in
    /// `kept_as` for later runs; on Flushline it is new.
    pub(super) async fn topic(
        &self,
        kept_as: Option<&str>,
        workload: &Workload,
        configs: &[(&'static str, &'static str)],
    ) -> anyhow::Result<Target> {
        match &self.server {
            Server::Kafka(kafka, form) => kafka.topic(kept_as, workload, *form, configs).await,
            Server::Flushline(broker) => {
                let (address, name) = (broker.address(), kept_as.unwrap_or("flushline-bench"));
                let mut client = Client::new(&address, broker.dialer.clone());
                let factor = Some(workload.nodes().try_into()?);
                client.create_topic(name, workload.partitions.try_into()?, factor, configs).await?;
                Target::open(&address, broker.dialer.clone(), name, workload).await
            }
        }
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

    /// The last step before measuring: the broker ends what it was doing, and the page cache fills.
    pub(super) async fn settle(&self) -> anyhow::Result<()> {
        become_idle(self.nodes()).await?;
        rustix::fs::syncfs(std::fs::File::open(self.nodes()[0].scratch.path())?)?;
        match self.ballast {
            Some(ballast) => ballast.fill(self.timing).await,
            None => Ok(()),
        }
    }

    pub(super) fn nodes(&self) -> &[Node] {
        match &self.server {
            Server::Flushline(broker) => &broker.nodes,
            Server::Kafka(kafka, _) => &kafka.nodes,
        }
    }
}

/// Waits, for a few seconds at most, until `nodes` use next to no CPU.
pub(super) async fn become_idle(nodes: &[Node]) -> anyhow::Result<()> {
    let (watched, started) = (node::watch(nodes)?, Instant::now());
    while started.elapsed() < SETTLING_TIME_MAX {
        let before = Ticks::take(&watched)?;
        tokio::time::sleep(IDLE_SPAN).await;
        let used = Ticks::take(&watched)?.since(&before).broker_seconds;
        if used <= IDLE_CPU_SECONDS_MAX * nodes.len() as f64 {
            break;
        }
    }
    Ok(())
}
