//! `flushline cluster elect`, with the flags of Kafka's `kafka-leader-election.sh`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::ArgGroup;
use flushline_client::{ClientError, Connection, DEFAULT_TIMEOUT_MS};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;

use crate::commands::output::{comma_separated, print};
use crate::commands::reassign::{Partition, ReplicaLayout, read_partitions};
use crate::commands::{Connect, set_of};

/// Hand partitions to their preferred leaders, or give a leader to those that have none
#[derive(clap::Args)]
#[command(group(ArgGroup::new("scope").required(true)))]
pub(super) struct Command {
    #[command(flatten)]
    connect: Connect,
    #[arg(long, default_value = "preferred", ignore_case = true, value_name = "TYPE")]
    election_type: Election,
    /// Every partition that needs it
    #[arg(long, group = "scope")]
    all_topic_partitions: bool,
    /// The partitions of this topic
    #[arg(long, group = "scope")]
    topic: Option<String>,
    /// Only this one of them
    #[arg(long, value_name = "N", conflicts_with_all = ["all_topic_partitions", "path_to_json_file"])]
    partition: Option<i32>,
    /// The partitions in this file: {"partitions":[{"topic":"foo","partition":1}]}
    #[arg(long, group = "scope", value_name = "FILE")]
    path_to_json_file: Option<PathBuf>,
}

/// The discriminants are Kafka's election types (KIP-460).
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Election {
    /// The first replica, if it is in sync
    Preferred = 0,
    /// The running replica with the most records, even if it lacks acknowledged ones
    Unclean = 1,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let connection = self.connect.connection().await?;
        let asked = self.partitions(&connection).await?.map(|partitions| {
            let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|of_topic| {
                TopicPartitions::default()
                    .with_topic(of_topic[0].topic_name())
                    .with_partitions(of_topic.iter().map(|it| it.partition).collect())
            });
            topics.collect()
        });
        let request = ElectLeadersRequest::default()
            .with_election_type(self.election_type as i8)
            .with_topic_partitions(asked)
            // So that the broker's answer comes before this client gives up.
            .with_timeout_ms(DEFAULT_TIMEOUT_MS / 2);
        let answer = connection.send(&request).await?;
        ClientError::check(answer.error_code, None, || "the election".into())?;

        let (mut elected, mut not_needed, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for topic in &answer.replica_election_results {
            for result in &topic.partition_result {
                let partition = Partition::new(&topic.topic, result.partition_id);
                let subject = || format!("to elect a leader for {partition}");
                match ClientError::check(result.error_code, result.error_message.as_ref(), subject)
                {
                    Ok(()) => elected.push(partition),
                    Err(error)
                        if error.broker_error() == Some(ResponseError::ElectionNotNeeded) =>
                    {
                        not_needed.push(partition);
                    }
                    Err(error) => failures.push(error.to_string()),
                }
            }
        }
        if !elected.is_empty() {
            let (kind, all) =
                (format!("{:?}", self.election_type).to_uppercase(), comma_separated(&elected));
            print(&format!(
                "Successfully completed leader election ({kind}) for partitions {all}\n"
            ))?;
        }
        if !not_needed.is_empty() {
            print(&format!(
                "Valid replica already elected for partitions {}\n",
                comma_separated(&not_needed)
            ))?;
        }
        if answer.replica_election_results.is_empty() {
            print("No partition needs an election.\n")?;
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }

    /// `None` for all.
    async fn partitions(&self, connection: &Connection) -> anyhow::Result<Option<Vec<Partition>>> {
        Ok(match (&self.topic, self.partition) {
            (Some(topic), Some(index)) => Some(vec![Partition::new(topic, index)]),
            (Some(topic), None) => {
                let layout = ReplicaLayout::of(connection, Some(set_of([topic.clone()]))).await?;
                Some(layout.replicas.into_keys().collect())
            }
            (None, _) => self.path_to_json_file.as_deref().map(read_partitions).transpose()?,
        })
    }
}
