//! Apache Kafka as the peer: started from its jars, on the CPUs that Flushline's nodes get.
//!
//! One Kafka serves many runs, because a JVM takes long to reach its speed. A run's topic is
//! deleted after it, unless it is slow to make: then it is kept for the rest of its group.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::ensure;
use flushline_client::{Backoff, Client, ClientError, Dialer, OffsetSpec, admin};
use flushline_launcher::{NodeSettings, cpus};
use futures::future::{LocalBoxFuture, try_join_all};
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;

use super::java::Jars;
use super::kafka_files;
use super::subject::set_topic_configs;
use crate::node::{self, Node, Ports};
use crate::process::{Process, ScratchDir};
use crate::{BrokerOptions, Target, Workload};

const SETTINGS_FILE: &str = "server.properties";
/// Any 16 bytes, in base64.
const CLUSTER_ID: &str = "Zmx1c2hsaW5lLWJlbmNoLg";
/// Kafka refuses a change of more than 10,000 records, and answers late while it applies a large
/// one.
const PARTITIONS_PER_STEP: u32 = 2500;
const CHANGE_TIME_MAX: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KafkaMode {
    /// It acknowledges from the page cache.
    Defaults,
    /// `flush.messages=1`: it syncs before it acknowledges.
    Synced,
}

impl KafkaMode {
    fn config(self) -> (&'static str, &'static str) {
        ("flush.messages", if self == Self::Synced { "1" } else { "9223372036854775807" })
    }
}

/// Running nodes. Dropping this kills them and removes their data.
pub(super) struct Kafka {
    pub(super) nodes: Vec<Node>,
    pub(super) settings: &'static [&'static str],
    /// Each topic, and whether it is kept for the next run.
    topics: RefCell<Vec<(String, bool)>>,
    topics_made: Cell<u32>,
}

impl Kafka {
    /// Each node is a broker and a controller, as Flushline's are.
    pub(super) fn start<'a>(
        jars: &'a Jars,
        options: &'a BrokerOptions,
        count: u16,
        settings: &'static [&'static str],
    ) -> LocalBoxFuture<'a, anyhow::Result<Self>> {
        Box::pin(async move {
            let (ports, voters) = Ports::reserve(count)?;
            let mut nodes = Vec::new();
            for (index, ports) in ports.into_iter().enumerate() {
                let scratch = ScratchDir::new(&options.dir)?;
                let node = NodeSettings {
                    protocol: "PLAINTEXT",
                    client_address: ports.client.address(),
                    data_dir: "data",
                    voter: Some(ports.voter(index, &voters)),
                };
                let mut lines: String =
                    node.pairs().iter().map(|(name, value)| format!("{name}={value}\n")).collect();
                // The two delays free a deleted topic's space at once, from the first second on.
                lines += &format!(
                    "process.roles=broker,controller\n\
                 offsets.topic.replication.factor={count}\nauto.create.topics.enable=false\n{}\n\
                 log.segment.delete.delay.ms=100\nlog.initial.task.delay.ms=100\n",
                    settings.join("\n")
                );
                std::fs::write(scratch.path().join(SETTINGS_FILE), lines)?;
                let cpus = Some(options.cpus(index, count));
                nodes.push(Node::new(jars.broker(SETTINGS_FILE), cpus, scratch, ports));
            }

            let format =
                format!("kafka.tools.StorageTool format -t {CLUSTER_ID} -c {SETTINGS_FILE}");
            let formatting = nodes.iter().map(async |node| {
                Process::spawn_on(0..cpus::count(), &mut jars.tool(&format), &node.scratch)?
                    .finish()
                    .await
            });
            try_join_all(formatting).await?;
            for node in &mut nodes {
                node.spawn()?;
            }
            try_join_all(nodes.iter_mut().map(Node::listening)).await?;
            node::await_discovery(&nodes, &Dialer::default()).await?;
            Ok(Self { nodes, settings, topics: RefCell::default(), topics_made: Cell::new(0) })
        })
    }

    /// A topic for `workload`: a new one, or with `kept_as` the one that an earlier run left.
    pub(super) fn topic<'a>(
        &'a self,
        kept_as: Option<&'a str>,
        workload: &'a Workload,
        mode: KafkaMode,
        configs: &'a [(&'static str, &'static str)],
    ) -> LocalBoxFuture<'a, anyhow::Result<Target>> {
        Box::pin(async move {
            let serial = self.topics_made.replace(self.topics_made.get() + 1);
            let name = kept_as.map_or_else(|| format!("run{serial}"), str::to_owned);
            let (mut client, configs) = (self.client(), [configs, &[mode.config()]].concat());
            if self.topics.borrow().iter().any(|(known, _)| *known == name) {
                set_topic_configs(&mut client, &name, &configs).await?;
            } else {
                self.topics.borrow_mut().push((name.clone(), kept_as.is_some()));
                let mut partitions = workload.partitions.min(PARTITIONS_PER_STEP);
                let factor = Some(workload.nodes().try_into()?);
                client.create_topic(&name, partitions.try_into()?, factor, &configs).await?;
                await_serving(&mut client, &name, partitions).await?;
                while partitions < workload.partitions {
                    partitions = workload.partitions.min(partitions + PARTITIONS_PER_STEP);
                    grow(&mut client, &name, partitions.try_into()?).await?;
                    await_serving(&mut client, &name, partitions).await?;
                }
            }
            Target::open(&node::addresses(&self.nodes), Dialer::default(), &name, workload).await
        })
    }

    /// Deletes the topics that are not kept, and the kept ones too unless they hold less than
    /// `kept_bytes_max`. Returns when their files are gone.
    pub(super) fn delete_topics(
        &self,
        kept_bytes_max: u64,
    ) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            let mut kept_bytes = 0;
            for (name, is_kept) in self.topics.take() {
                if is_kept {
                    kept_bytes += self.stored_bytes(&name)?;
                    if kept_bytes < kept_bytes_max {
                        self.topics.borrow_mut().push((name, true));
                        continue;
                    }
                }
                let names = vec![TopicName(name.clone().into())];
                admin::delete_topics(&self.client().any_connection().await?, names).await?;
                let started = Instant::now();
                for data in self.data_directories() {
                    while !kafka_files::partitions(&data, &name)?.is_empty() {
                        ensure!(
                            started.elapsed() < CHANGE_TIME_MAX,
                            "Kafka does not delete its files"
                        );
                        tokio::time::sleep(POLL_PERIOD).await;
                    }
                }
            }
            Ok(())
        })
    }

    /// Drops a topic from the page cache.
    pub(super) fn evict(&self, topic: &str) -> std::io::Result<()> {
        for data in self.data_directories() {
            kafka_files::evict(&data, topic)?;
        }
        Ok(())
    }

    fn stored_bytes(&self, topic: &str) -> std::io::Result<u64> {
        let mut bytes = 0;
        for data in self.data_directories() {
            for segment in kafka_files::segments(&data, topic)? {
                bytes += segment.metadata()?.len();
            }
        }
        Ok(bytes)
    }

    fn data_directories(&self) -> impl Iterator<Item = PathBuf> {
        self.nodes.iter().map(|node| node.scratch.path().join("data"))
    }

    fn client(&self) -> Client {
        Client::new(&node::addresses(&self.nodes), Dialer::default())
    }
}

/// Adds partitions until there are `count`.
async fn grow(client: &mut Client, name: &str, count: i32) -> Result<(), ClientError> {
    let topic = CreatePartitionsTopic::default()
        .with_name(TopicName(name.to_owned().into()))
        .with_count(count)
        .with_assignments(None);
    let subject = |name: &str| format!("more partitions for topic {name:?}");
    admin::create_partitions(&client.any_connection().await?, vec![topic], &subject).await
}

/// Waits until a topic has this many partitions, and each partition's leader serves it.
async fn await_serving(client: &mut Client, name: &str, partitions: u32) -> anyhow::Result<()> {
    let mut backoff = Backoff::new(CHANGE_TIME_MAX);
    let started = Instant::now();
    loop {
        let answered = async {
            let topic = client.topic(name, false).await?;
            client.offsets(&topic, OffsetSpec::Latest).await
        };
        let answered: Result<_, ClientError> = answered.await;
        match answered {
            Ok(ends) if ends.len() >= partitions as usize => return Ok(()),
            Ok(_) => ensure!(started.elapsed() < CHANGE_TIME_MAX, "Kafka adds no partitions"),
            Err(error) => backoff.wait(error).await?,
        }
        // Asking takes the CPU that Kafka needs to make the partitions.
        tokio::time::sleep(POLL_PERIOD * (partitions / 500)).await;
    }
}
