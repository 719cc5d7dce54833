//! `flushline groups`, with the flags and output of Kafka's `kafka-consumer-groups.sh`.

mod describe;
mod errors;
mod reset;

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{bail, ensure};
use clap::ArgGroup;
use errors::explain;
use flushline_client::{Client, Topic};
use kafka_protocol::ResponseError;

use super::output::{print, printable};
use super::{Connect, set_of};

const STATES: [&str; 5] = ["Stable", "Empty", "PreparingRebalance", "CompletingRebalance", "Dead"];

/// List, describe and delete consumer groups, and reset their offsets
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)), group(ArgGroup::new("groups")))]
#[command(group(ArgGroup::new("topics")))]
pub(crate) struct Command {
    #[command(flatten)]
    connect: Connect,

    /// List the groups
    #[arg(long, group = "action", conflicts_with_all = ["group", "topics", "members", "offsets"])]
    list: bool,
    /// Show each partition's offset, lag and consumer
    #[arg(long, group = "action", requires = "groups", conflicts_with = "topics")]
    describe: bool,
    /// Delete groups that have no members, with their offsets
    #[arg(long, group = "action", requires = "groups", conflicts_with = "topics")]
    delete: bool,
    /// Delete a group's offsets in topics that none of its members subscribes to
    #[arg(long, group = "action", requires_all = ["group", "topic"])]
    #[arg(conflicts_with_all = ["all_groups", "all_topics"])]
    delete_offsets: bool,
    /// Move the offsets of groups that have no members
    #[arg(long, group = "action", requires_all = ["groups", "topics", "target"])]
    reset_offsets: bool,

    /// A group to work on; may be repeated
    #[arg(long, group = "groups")]
    group: Vec<String>,
    /// Work on every group
    #[arg(long, group = "groups")]
    all_groups: bool,
    /// A topic, or some of its partitions; may be repeated
    #[arg(long, group = "topics", value_name = "TOPIC[:0,1,2]")]
    topic: Vec<Selection>,
    /// Every topic in which the group has an offset
    #[arg(long, group = "topics")]
    all_topics: bool,

    /// With --describe: show offsets, which is the default
    #[arg(long, group = "view")]
    offsets: bool,
    /// With --describe: show the members
    #[arg(long, group = "view")]
    members: bool,
    /// With --describe or --list: show the state. --list keeps only the states that are given
    #[arg(long, group = "view", num_args = 0..=1, value_delimiter = ',')]
    #[arg(value_parser = STATES, ignore_case = true)]
    state: Option<Vec<String>>,
    /// With --members: show each one's partitions
    #[arg(long)]
    verbose: bool,

    #[command(flatten)]
    target: reset::Target,
    /// With --reset-offsets: only show the new offsets, which is the default
    #[arg(long, conflicts_with_all = ["execute", "delete", "delete_offsets"])]
    dry_run: bool,
    /// With --reset-offsets: commit the new offsets
    #[arg(long)]
    execute: bool,
}

/// A `--topic` option: a topic, and some of its partitions or (with `None`) all.
#[derive(Clone)]
struct Selection {
    topic: String,
    partitions: Option<BTreeSet<i32>>,
}

impl Selection {
    /// The topic and the selected partitions, all of which exist.
    async fn resolve(&self, client: &mut Client) -> anyhow::Result<(Topic, BTreeSet<i32>)> {
        let topic = match client.topic(&self.topic, false).await {
            Err(error) if error.broker_error() == Some(ResponseError::UnknownTopicOrPartition) => {
                bail!("topic {:?} does not exist; check its name", self.topic)
            }
            found => found?,
        };
        let all = 0..topic.leaders.len() as i32;
        let partitions = self.partitions.clone().unwrap_or_else(|| set_of(all.clone()));
        if let Some(&missing) = partitions.iter().find(|index| !all.contains(index)) {
            bail!("there is no {}; its last is {}", topic.describe(missing), all.end - 1);
        }
        Ok((topic, partitions))
    }
}

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((topic, list)) = text.split_once(':') else {
            return Ok(Self { topic: text.into(), partitions: None });
        };
        let partitions = list.split(',').map(|index| index.trim().parse().ok());
        let partitions =
            partitions.collect::<Option<Vec<i32>>>().ok_or("expected numbers after the colon")?;
        Ok(Self { topic: topic.into(), partitions: Some(set_of(partitions)) })
    }
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let mut client = self.connect.client()?;
        if self.list {
            return self.list(&mut client).await;
        }
        let groups = if self.all_groups {
            client.list_groups().await?.into_keys().collect()
        } else {
            self.group.clone()
        };
        if self.reset_offsets && !self.execute && !self.dry_run {
            eprintln!("This is a dry run; add --execute to commit the new offsets.");
        }

        // One group's error does not stop the work on the others.
        let (mut done, mut failures) = (Vec::new(), Vec::new());
        for group in groups {
            match self.work_on(&mut client, &group).await {
                Ok(()) => done.push(format!("'{}'", printable(&group))),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if self.delete && !done.is_empty() {
            let groups = done.join(", ");
            print(&format!("Deletion of requested consumer groups ({groups}) was successful.\n"))?;
        }
        ensure!(failures.is_empty(), failures.join("\nflushline: "));
        Ok(())
    }

    async fn work_on(&self, client: &mut Client, group: &str) -> anyhow::Result<()> {
        if self.describe {
            self.describe(client, group).await
        } else if self.reset_offsets {
            self.reset(client, group).await
        } else if self.delete_offsets {
            self.delete_offsets(client, group).await
        } else {
            client.delete_group(group).await.map_err(|error| explain(group, error))
        }
    }

    async fn list(&self, client: &mut Client) -> anyhow::Result<()> {
        let groups = client.list_groups().await?.into_iter();
        let Some(wanted) = &self.state else {
            return print(&groups.map(|(group, _)| printable(&group) + "\n").collect::<String>());
        };
        let is_wanted = |state: &str| wanted.iter().any(|it| it.eq_ignore_ascii_case(state));
        let groups = groups.filter(|(_, state)| wanted.is_empty() || is_wanted(state));
        print(&table(&["GROUP", "STATE"], groups.map(|(group, state)| vec![group, state])))
    }

    async fn delete_offsets(&self, client: &mut Client, group: &str) -> anyhow::Result<()> {
        let mut partitions = Vec::new();
        for selection in &self.topic {
            partitions.push(selection.resolve(client).await?);
        }
        let outcomes = client
            .delete_offsets(group, &partitions)
            .await
            .map_err(|error| explain(group, error))?;
        let rows = outcomes.iter().map(|((topic, index), error)| {
            let status = match error {
                None => "Successful".into(),
                Some(ResponseError::GroupSubscribedToTopic) => {
                    "Error: a member subscribes to the topic".into()
                }
                Some(error) => format!("Error: {error}"),
            };
            vec![topic.clone(), index.to_string(), status]
        });
        print(&format!("\n{}", table(&["TOPIC", "PARTITION", "STATUS"], rows)))?;
        if outcomes.values().any(Option::is_some) {
            bail!("group {group:?} keeps some offsets; stop its consumers first");
        }
        Ok(())
    }
}

/// Columns as Kafka's script prints them: at least 15 wide, with `-` for an empty cell.
fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let shown = |cell: &String| if cell.is_empty() { "-".into() } else { printable(cell) };
    let mut lines: Vec<Vec<String>> = vec![heads.iter().map(ToString::to_string).collect()];
    lines.extend(rows.map(|row| row.iter().map(shown).collect()));
    let width =
        |column: usize| lines.iter().map(|it| it[column].chars().count()).fold(15, usize::max);
    let widths: Vec<_> = (0..heads.len()).map(width).collect();
    let padded = |(cell, width): (&String, &usize)| {
        format!("{cell}{}", " ".repeat(width + 1 - cell.chars().count()))
    };
    let line = |cells: &Vec<String>| cells.iter().zip(&widths).map(padded).collect::<String>();
    lines.iter().map(|cells| format!("{}\n", line(cells).trim_end())).collect()
}
