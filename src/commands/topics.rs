//! `flushline topics`, with the flags and output of Kafka's `kafka-topics.sh`.

use std::fmt::Write;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use clap::{ArgGroup, value_parser};
use flushline_client::{ClientError, Connection, DEFAULT_TIMEOUT_MS, admin};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, TopicName};

use super::Connect;
use super::configs::{self, Entity, NAMES_PER_REQUEST, Source};
use super::output::{comma_separated, print};
use super::reassign::{self, Partition, Reassignments};

/// Create, list, describe, grow or delete topics
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)))]
pub(crate) struct Command {
    #[command(flatten)]
    connect: Connect,
    /// Create a topic
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    /// Print the names of topics
    #[arg(long, group = "action")]
    list: bool,
    /// Print the settings and partitions of topics
    #[arg(long, group = "action")]
    describe: bool,
    /// Give topics more partitions
    #[arg(long, group = "action", requires = "topic")]
    alter: bool,
    /// Delete topics and their records
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// A topic's name or, except with --create, a regular expression
    #[arg(long)]
    topic: Option<String>,
    /// A topic's id, as --describe prints it
    #[arg(long, allow_hyphen_values = true, conflicts_with_all = ["topic", "list"])]
    topic_id: Option<String>,
    /// The number of partitions [default: the broker's num.partitions]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// The number of copies of each partition [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    #[arg(conflicts_with_all = ["alter", "replica_assignment"])]
    replication_factor: Option<i16>,
    /// Each partition's brokers: 1:2,2:1 for two partitions with two replicas
    #[arg(long, value_name = "BROKERS", value_delimiter = ',', value_parser = replicas)]
    replica_assignment: Vec<Replicas>,
    /// A setting of the new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<String>,
    /// Succeed if no topic matches
    #[arg(long)]
    if_exists: bool,
    /// Succeed if the topic exists already
    #[arg(long)]
    if_not_exists: bool,
    /// Leave out the broker's own topics
    #[arg(long)]
    exclude_internal: bool,
    #[command(flatten)]
    only: Filters,
}

#[derive(clap::Args)]
#[group(multiple = false, conflicts_with_all = ["create", "list", "alter", "delete"])]
#[command(next_help_heading = "What --describe is limited to")]
struct Filters {
    /// Topics with settings of their own, without their partitions
    #[arg(long)]
    topics_with_overrides: bool,
    /// Partitions without a leader
    #[arg(long)]
    unavailable_partitions: bool,
    /// Partitions with a replica that is not in sync
    #[arg(long)]
    under_replicated_partitions: bool,
    /// Partitions with fewer replicas in sync than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,
    /// Partitions with just min.insync.replicas in sync
    #[arg(long)]
    at_min_isr_partitions: bool,
}

#[derive(Clone)]
struct Replicas(Vec<BrokerId>);

fn replicas(text: &str) -> Result<Replicas, &'static str> {
    let ids = text.split(':').map(|id| id.trim().parse().map(BrokerId));
    ids.collect::<Result<_, _>>().map(Replicas).or(Err("expected brokers' ids with : between"))
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        ensure!(
            self.create || self.config.is_empty(),
            "--config goes with --create; change a topic's settings with `flushline configs`"
        );
        let connection = self.connect.connection().await?;
        if self.create {
            return self.create(&connection).await;
        }
        for topics in self.select(&connection).await?.chunks(NAMES_PER_REQUEST) {
            if self.list {
                print(&String::from_iter(topics.iter().map(|t| format!("{}\n", *name(t)))))?;
            } else if self.describe {
                self.describe(&connection, topics).await?;
            } else if self.alter {
                self.grow(&connection, topics).await?;
            } else {
                admin::delete_topics(&connection, topics.iter().map(name).collect()).await?;
            }
        }
        Ok(())
    }

    async fn create(&self, connection: &Connection) -> anyhow::Result<()> {
        let name = self.topic.clone().unwrap_or_default();
        let configs = self.config.iter().map(|setting| {
            let (name, value) = configs::assignment(setting)?;
            anyhow::Ok(CreatableTopicConfig::default().with_name(name).with_value(Some(value)))
        });
        let assignments = (0..).zip(&self.replica_assignment).map(|(index, Replicas(brokers))| {
            let assignment = CreatableReplicaAssignment::default().with_partition_index(index);
            assignment.with_broker_ids(brokers.clone())
        });
        let topic = CreatableTopic::default()
            .with_name(TopicName(name.clone().into()))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect::<Result<_, _>>()?);
        let exists =
            |error: &ClientError| error.broker_error() == Some(ResponseError::TopicAlreadyExists);
        match admin::create_topic(connection, topic, DEFAULT_TIMEOUT_MS).await {
            Ok(()) => print(&format!("Created topic {name}.\n")),
            Err(error) if self.if_not_exists && exists(&error) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// The topics that the command is about, sorted by name.
    async fn select(&self, connection: &Connection) -> anyhow::Result<Vec<MetadataResponseTopic>> {
        let mut topics = admin::all_metadata(connection).await?.topics;
        topics.retain(|topic| !(self.exclude_internal && topic.is_internal));
        topics.sort_unstable_by_key(name);
        let wanted = match (&self.topic, &self.topic_id) {
            // An exact name wins: read as a pattern, a dot in it would match other topics too.
            (Some(exact), _) if topics.iter().any(|topic| name(topic).as_str() == exact) => {
                topics.retain(|topic| name(topic).as_str() == exact);
                exact
            }
            (Some(pattern), _) => {
                let choices = pattern.replace(' ', "").replace(',', "|");
                let regex =
                    regex_lite::Regex::new(&format!("^(?:{choices})$")).with_context(|| {
                        format!("--topic {pattern} is neither a topic nor a regular expression")
                    })?;
                topics.retain(|topic| regex.is_match(&name(topic)));
                pattern
            }
            (None, Some(wanted)) => {
                topics.retain(|topic| id(topic) == *wanted);
                wanted
            }
            (None, None) => return Ok(topics),
        };
        if topics.is_empty() && !self.if_exists && !self.list {
            bail!("topic {wanted:?} does not exist; `flushline topics --list` shows those that do");
        }
        Ok(topics)
    }

    async fn describe(
        &self,
        connection: &Connection,
        topics: &[MetadataResponseTopic],
    ) -> anyhow::Result<()> {
        let names: Vec<_> = topics.iter().map(|topic| name(topic).0).collect();
        let settings = configs::describe(connection, Entity::Topics, &names).await?;
        let reassignments = match reassign::reassignments(connection).await {
            // As with Kafka's script, whoever may not see reassignments still sees the topics.
            Err(ClientError::Unsupported { .. } | ClientError::Refused { .. }) => {
                Reassignments::new()
            }
            reassignments => reassignments?,
        };
        let mut text = String::new();
        for (topic, settings) in topics.iter().zip(settings) {
            self.only.write(&mut text, topic, &settings, &reassignments)?;
        }
        print(&text)
    }

    async fn grow(
        &self,
        connection: &Connection,
        topics: &[MetadataResponseTopic],
    ) -> anyhow::Result<()> {
        let count = self.partitions.context("--alter needs --partitions")?;
        let growths = topics.iter().map(|topic| {
            let new = self.replica_assignment.iter().skip(topic.partitions.len());
            let new = new.map(|Replicas(brokers)| {
                CreatePartitionsAssignment::default().with_broker_ids(brokers.clone())
            });
            let growth = CreatePartitionsTopic::default().with_name(name(topic)).with_count(count);
            growth.with_assignments((!self.replica_assignment.is_empty()).then(|| new.collect()))
        });
        let subject = |name: &str| format!("to grow topic {name:?}");
        Ok(admin::create_partitions(connection, growths.collect(), &subject).await?)
    }
}

impl Filters {
    fn write(
        &self,
        text: &mut String,
        topic: &MetadataResponseTopic,
        settings: &[DescribeConfigsResourceResult],
        reassignments: &Reassignments,
    ) -> std::fmt::Result {
        let value =
            |setting: &DescribeConfigsResourceResult| setting.value.clone().unwrap_or_default();
        let min_isr =
            settings.iter().find(|setting| setting.name.as_str() == "min.insync.replicas");
        let min_isr = min_isr.and_then(|setting| value(setting).parse().ok()).unwrap_or(1);
        let has_own = settings.iter().any(|setting| Source::of(setting) == Source::Topic);
        let name = name(topic).0;
        let moving = |it: &MetadataResponsePartition| {
            reassignments.get(&Partition::new(&name, it.partition_index))
        };
        // A replica that is still being added does not count towards the replication factor.
        let factor = |it: &MetadataResponsePartition| {
            let adding = moving(it).map_or(0, |moving| moving.adding_replicas.len());
            it.replica_nodes.len().saturating_sub(adding)
        };

        if !self.limits_partitions() && (has_own || !self.topics_with_overrides) {
            let set = settings.iter().filter(|setting| Source::of(setting) != Source::Default);
            let set: Vec<_> = set.map(|one| format!("{}={}", one.name, value(one))).collect();
            writeln!(
                text,
                "Topic: {name}\tTopicId: {}\tPartitionCount: {}\tReplicationFactor: {}\tConfigs: {}",
                id(topic),
                topic.partitions.len(),
                topic.partitions.first().map_or(0, factor),
                set.join(","),
            )?;
        }
        let mut partitions: Vec<_> = topic.partitions.iter().collect();
        partitions.retain(|one| self.shows(one, factor(one), min_isr));
        partitions.sort_unstable_by_key(|partition| partition.partition_index);
        for partition in partitions {
            let changes = moving(partition).map(|it| {
                let [adding, removing] =
                    [&it.adding_replicas, &it.removing_replicas].map(|it| ids(it));
                format!("\tAdding Replicas: {adding}\tRemoving Replicas: {removing}")
            });
            writeln!(
                text,
                "\tTopic: {name}\tPartition: {}\tLeader: {}\tReplicas: {}\tIsr: {}{}\t\
                 Elr: N/A\tLastKnownElr: N/A",
                partition.partition_index,
                if partition.leader_id.0 < 0 { "none".into() } else { ids(&[partition.leader_id]) },
                ids(&partition.replica_nodes),
                ids(&partition.isr_nodes),
                changes.unwrap_or_default(),
            )?;
        }
        Ok(())
    }

    fn limits_partitions(&self) -> bool {
        self.unavailable_partitions
            || self.under_replicated_partitions
            || self.under_min_isr_partitions
            || self.at_min_isr_partitions
    }

    /// At most one filter is set.
    fn shows(&self, partition: &MetadataResponsePartition, factor: usize, min_isr: usize) -> bool {
        let in_sync = partition.isr_nodes.len();
        if self.unavailable_partitions {
            partition.leader_id.0 < 0
        } else if self.under_replicated_partitions {
            in_sync < factor
        } else if self.under_min_isr_partitions {
            in_sync < min_isr
        } else if self.at_min_isr_partitions {
            in_sync == min_isr
        } else {
            !self.topics_with_overrides
        }
    }
}

fn name(topic: &MetadataResponseTopic) -> TopicName {
    topic.name.clone().unwrap_or_default()
}

fn id(topic: &MetadataResponseTopic) -> String {
    URL_SAFE_NO_PAD.encode(topic.topic_id)
}

fn ids(brokers: &[BrokerId]) -> String {
    comma_separated(brokers.iter().map(|id| id.0))
}
