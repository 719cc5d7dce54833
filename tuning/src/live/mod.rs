//! `flushline tune --bootstrap-server`: advice for the topics of a running broker.
//!
//! That broker gets only Metadata, DescribeConfigs and `GET /metrics`. A replay sends its records to
//! brokers of its own.

mod describe;
mod diagnosis;
mod findings;
mod metrics;
mod prediction;
mod scrape;
mod traffic;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use describe::TopicConfig;
use diagnosis::Limit;
use findings::{Findings, Replay, TopicFindings};
use flushline_client::{Client, Dialer};
use metrics::Interval;
pub(crate) use scrape::WatchedTopic;
use traffic::Traffic;

use crate::advice::{Advice, Subject, bench_flags};
use crate::change::{Change, Producer};
use crate::conditions::{self, Conditions};
use crate::decision::Judge;
use crate::setting::Setting;
use crate::sweep::Sweep;
use crate::synthetic::BATCH_BYTES_MAX_USUAL;
use crate::{Command, Report};

const TOPICS_MAX: usize = 20;
/// The options that describe a workload, which is watched instead.
const WORKLOAD: [&str; 12] = [
    "acks",
    "batch_size",
    "batches_per_request",
    "compression",
    "connections",
    "idempotent",
    "in_flight",
    "keyed",
    "partitions",
    "rate",
    "record_size",
    "replication_factor",
];

#[derive(clap::Args)]
#[command(next_help_heading = "A running broker")]
pub(crate) struct Options {
    /// Watch this broker's topics, without changing it or writing to it
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = WORKLOAD)]
    pub(crate) bootstrap_server: Option<String>,
    /// A file of Kafka client properties, for TLS and SASL
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    command_config: Option<PathBuf>,
    /// A node's metrics listener; repeat it for each node [default: the port of each node's
    /// metrics.listener, on its advertised host]
    #[arg(long, value_name = "HOST:PORT", requires = "bootstrap_server")]
    metrics: Vec<String>,
    /// Only this topic [default: each busy one]
    #[arg(long, requires = "bootstrap_server")]
    topic: Option<String>,
    /// Seconds to watch for
    #[arg(long, default_value = "10", value_name = "SECONDS", value_parser = flushline_bench::seconds, requires = "bootstrap_server")]
    watch: Duration,
    /// Measure each change on a scratch broker under --dir, for the busiest topic, and predict the
    /// gain. This loads the CPUs and the disk of this machine, in runs of 1 s unless --duration
    /// is given
    #[arg(long, requires = "bootstrap_server")]
    replay: bool,
}

/// One topic, as it was watched.
struct Observation {
    name: String,
    config: TopicConfig,
    traffic: Traffic,
}

struct Tuner<'a> {
    command: &'a Command,
    listeners: Vec<String>,
    /// The flags that lead another command to the watched broker.
    connection: Vec<(&'static str, String)>,
}

pub(crate) async fn run(command: &Command, bootstrap: &str) -> anyhow::Result<Report> {
    let options = &command.live;
    ensure!(options.replay || command.goals.is_empty(), "goals need a measurement; add --replay");
    ensure!(!options.watch.is_zero(), "--watch needs more than 0 seconds");
    let directory = &command.broker.dir;
    ensure!(!options.replay || directory.is_dir(), "--dir {directory:?} is not a directory");
    let dialer = Dialer::from_command_config(options.command_config.as_deref());
    let mut client = Client::new(bootstrap, dialer.map_err(anyhow::Error::msg)?);
    let mut notes = Vec::new();
    let listeners = options.listeners(&mut client, &mut notes).await?;
    if let Some(name) = &options.topic {
        // A misspelt name fails now, and not after the wait.
        describe::topic(&client.any_connection().await?, name).await?;
    }
    eprintln!("watching for {} s", options.watch.as_secs_f64());
    let nodes = scrape::watch(&listeners, options.watch).await?;
    let observations = options.observe(&mut client, &nodes, &mut notes).await?;

    let mut connection = vec![("--bootstrap-server", bootstrap.to_owned())];
    if let Some(path) = &options.command_config {
        connection.push(("--command-config", path.display().to_string()));
    }
    let (tuner, mut topics) = (Tuner { command, listeners, connection }, Vec::new());
    for (index, observation) in observations.into_iter().enumerate() {
        topics.push(tuner.advise(observation, options.replay && index == 0).await?);
    }
    let findings = Findings {
        date: conditions::date(),
        bootstrap_server: bootstrap,
        nodes: nodes.len(),
        cores: traffic::cores(&nodes),
        disk_bytes: nodes.iter().map(|it| it.after.value("flushline_disk_size_bytes", "")).sum(),
        watched_seconds: options.watch.as_secs_f64(),
        goals: command.goals,
        topics,
        notes,
    };
    Ok(Report {
        json: serde_json::to_string_pretty(&findings)?,
        document: findings.document(),
        has_recommendation: findings.topics[0].advice.recommended.is_some(),
    })
}

impl Options {
    /// The metrics listener of each node.
    async fn listeners(
        &self,
        client: &mut Client,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Vec<String>> {
        let brokers = client.brokers_by_id().await?;
        let mut listeners = self.metrics.clone();
        if listeners.is_empty() {
            for (&id, address) in &brokers {
                listeners.push(describe::metrics_listener(client, id, address).await?);
            }
        }
        listeners.sort_unstable();
        listeners.dedup();
        ensure!(
            listeners.len() <= brokers.len(),
            "--metrics names {} listeners for {} node(s); give it once for each node",
            listeners.len(),
            brokers.len()
        );
        if listeners.len() < brokers.len() {
            notes.push(format!(
                "Only {} of {} nodes were watched, so rates leave out the partitions that the \
                 others lead. Give --metrics once for each node.",
                listeners.len(),
                brokers.len()
            ));
        }
        Ok(listeners)
    }

    /// At least one topic, and the busiest first.
    async fn observe(
        &self,
        client: &mut Client,
        nodes: &[Interval],
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Vec<Observation>> {
        let names = match &self.topic {
            Some(name) => vec![name.as_str()],
            None => traffic::busy_topics(nodes),
        };
        if names.len() > TOPICS_MAX {
            let more = names.len() - TOPICS_MAX;
            notes.push(format!("{more} less busy topic(s) are left out. Name one with --topic."));
        }
        let connection = client.any_connection().await?;
        let mut observations = Vec::new();
        for name in names.into_iter().take(TOPICS_MAX) {
            let Some(traffic) = Traffic::of(nodes, name) else {
                notes.push(format!("No record was appended to topic {name}."));
                continue;
            };
            match describe::topic(&connection, name).await {
                Ok(config) => observations.push(Observation { name: name.into(), config, traffic }),
                Err(error) => notes.push(format!("Topic {name} is left out: {error:#}.")),
            }
        }
        ensure!(
            !observations.is_empty(),
            "found no busy topic to advise on; run tune while the producers run, or raise --watch{}",
            notes.iter().flat_map(|note| [". ", note.trim_end_matches('.')]).collect::<String>()
        );
        Ok(observations)
    }
}

impl Tuner<'_> {
    async fn advise(&self, topic: Observation, replays: bool) -> anyhow::Result<TopicFindings> {
        let Observation { name, config, traffic } = topic;
        let Command { goals, timing, repeats, .. } = *self.command;
        let (workload, current) = (traffic.workload(&config), config.setting);
        let limit = Limit::of(&traffic, &config);
        let producers = Producer::candidates(&workload, traffic.constraints(&config));

        let mut replay = None;
        if replays {
            workload
                .check()
                .with_context(|| format!("cannot replay topic {name} as {workload}"))?;
            let batch_bytes_max = config.max_message_bytes.max(BATCH_BYTES_MAX_USUAL);
            let broker = self.command.broker.with([format!("message.max.bytes={batch_bytes_max}")]);
            let watched = Some(WatchedTopic { listeners: &self.listeners, name: &name });
            let sweep = Sweep { workload: &workload, timing, broker: &broker, repeats, watched };
            let changes =
                Change::candidates(current, &producers, Setting::replayed(&goals), &goals);
            let mut outcomes = sweep.run(&changes).await?;
            prediction::predict(&mut outcomes, traffic.records_per_second, limit);
            replay = Some(Replay { conditions: Conditions::of(&broker.dir), repeats, outcomes });
        }
        let outcomes = replay.as_ref().map_or(&[][..], |replay| replay.outcomes.as_slice());
        let decision = if replays {
            Judge { outcomes, goals }.decide()
        } else {
            limit.suggest(&traffic, current, &producers, &goals)
        };
        let subject =
            Subject { workload: &workload, current, topic: &name, connection: &self.connection };
        let advice = Advice::new(&decision, outcomes, &subject);
        Ok(TopicFindings {
            name,
            config,
            observed: traffic,
            bench_flags: bench_flags(&workload),
            bench: workload,
            limit,
            decision,
            advice,
            replay,
        })
    }
}
