//! `flushline reassign`, with the flags, files and output of `kafka-reassign-partitions.sh`.

mod calls;
mod files;
mod placement;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use calls::ids;
pub(super) use calls::{Reassignments, ReplicaLayout, reassignments};
use clap::{ArgGroup, value_parser};
use files::Assignment;
pub(super) use files::{Partition, read_partitions};
use flushline_client::Connection;
use kafka_protocol::ResponseError;

use super::output::{comma_separated, print};
use super::{Connect, set_of};

/// Move replicas between brokers, to use a new one or retire an old one
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)))]
#[command(group(
    ArgGroup::new("to_generate").multiple(true).conflicts_with_all(["execute", "verify", "cancel", "list"])
))]
#[command(group(
    ArgGroup::new("to_execute").multiple(true).conflicts_with_all(["generate", "verify", "cancel", "list"])
))]
pub(crate) struct Command {
    #[command(flatten)]
    connect: Connect,
    /// Propose an assignment to the brokers of --broker-list, and change nothing
    #[arg(long, group = "action", requires = "broker_list")]
    generate: bool,
    /// Start moving replicas as --reassignment-json-file says
    #[arg(long, group = "action", requires = "reassignment_json_file")]
    execute: bool,
    /// Say how far that has come, and take the throttle off the topics that are done
    #[arg(long, group = "action", requires = "reassignment_json_file")]
    verify: bool,
    /// Stop those moves that have not ended, and go back to the replicas from before
    #[arg(long, group = "action", requires = "reassignment_json_file")]
    cancel: bool,
    /// Print the moves that are under way
    #[arg(long, group = "action")]
    list: bool,
    /// The brokers to use, with commas between
    #[arg(long, group = "to_generate", value_name = "IDS", value_delimiter = ',', value_parser = broker)]
    broker_list: Vec<i32>,
    /// {"topics":[{"topic":"foo"}]} [default: every topic, the internal ones too]
    #[arg(long, group = "to_generate", value_name = "FILE")]
    topics_to_move_json_file: Option<PathBuf>,
    /// Propose without regard to broker.rack
    #[arg(long, group = "to_generate")]
    disable_rack_aware: bool,
    /// {"partitions":[{"topic":"foo","partition":0,"replicas":[1,2,3]}]}
    #[arg(long, value_name = "FILE", conflicts_with_all = ["generate", "list"])]
    reassignment_json_file: Option<PathBuf>,
    /// The most that each broker sends to new replicas, in bytes a second
    #[arg(long, group = "to_execute", value_name = "BYTES", value_parser = value_parser!(i64).range(1..))]
    throttle: Option<i64>,
    /// Execute although moves are under way, as when changing their throttle
    #[arg(long, group = "to_execute")]
    additional: bool,
    /// Refuse to give a partition more or fewer replicas
    #[arg(long, group = "to_execute")]
    disallow_replication_factor_change: bool,
    /// With --verify or --cancel, leave the throttle on
    #[arg(long, conflicts_with_all = ["generate", "execute", "list"])]
    preserve_throttles: bool,
}

fn broker(id: &str) -> Result<i32, &'static str> {
    id.trim().parse().or(Err("expected brokers' ids with commas between"))
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let wanted =
            self.reassignment_json_file.as_deref().map(files::read_assignment).transpose()?;
        let connection = self.connect.connection().await?;
        let reassignments = reassignments(&connection).await?;
        match wanted {
            None if self.generate => self.generate(&connection, &reassignments).await,
            None => list(&reassignments),
            Some(wanted) if self.execute => {
                self.execute(&connection, &wanted, &reassignments).await
            }
            Some(wanted) if self.verify => self.verify(&connection, &wanted, &reassignments).await,
            Some(wanted) => self.cancel(&connection, &wanted, &reassignments).await,
        }
    }

    async fn generate(
        &self,
        connection: &Connection,
        reassignments: &Reassignments,
    ) -> anyhow::Result<()> {
        let topics =
            self.topics_to_move_json_file.as_deref().map(files::read_topics).transpose()?;
        let layout = ReplicaLayout::of(connection, topics).await?.before(reassignments);
        let mut racks = placement::Racks::new();
        for &id in &self.broker_list {
            layout.check_running(id)?;
            let rack = layout.brokers[&id].clone().filter(|_| !self.disable_rack_aware);
            ensure!(racks.insert(id, rack).is_none(), "--broker-list names broker {id} twice");
        }
        ensure!(
            racks.values().all(Option::is_some) || racks.values().all(Option::is_none),
            "only some of the brokers have a rack; set broker.rack on all, or give --disable-rack-aware"
        );
        print(&format!(
            "Current partition replica assignment\n{}\n\n\
             Proposed partition reassignment configuration\n{}\n",
            files::json(&layout.replicas)?,
            files::json(&placement::propose(&layout.replicas, &racks)?)?
        ))
    }

    async fn execute(
        &self,
        connection: &Connection,
        wanted: &Assignment,
        reassignments: &Reassignments,
    ) -> anyhow::Result<()> {
        ensure!(
            self.additional || reassignments.is_empty(),
            "{} partition(s) are being reassigned already; wait for them, or give --additional",
            reassignments.len()
        );
        let mut layout =
            ReplicaLayout::of(connection, Some(topics(wanted))).await?.before(reassignments);
        for (partition, replicas) in wanted {
            let present = layout.replicas.get(partition);
            let present = present.with_context(|| format!("there is no partition {partition}"))?;
            for &id in replicas.iter().filter(|id| !present.contains(id)) {
                layout.check_running(id)?;
            }
        }
        layout.replicas.retain(|partition, _| wanted.contains_key(partition));
        print(&format!(
            "Current partition replica assignment\n\n{}\n\n\
             Save this to use as the --reassignment-json-file option during rollback\n",
            files::json(&layout.replicas)?
        ))?;
        if let Some(rate) = self.throttle {
            calls::throttle(connection, &topics(wanted), Some(rate)).await?;
            print(&format!(
                "Warning: You must run --verify periodically, until the reassignment completes, to \
                 ensure the throttle is removed.\nThe inter-broker throttle limit was set to {rate} B/s\n"
            ))?;
        }
        let targets: Vec<_> = wanted.iter().map(|(it, replicas)| (it, Some(replicas))).collect();
        self.alter(connection, &targets, "started").await
    }

    async fn verify(
        &self,
        connection: &Connection,
        wanted: &Assignment,
        reassignments: &Reassignments,
    ) -> anyhow::Result<()> {
        let layout = ReplicaLayout::of(connection, None).await?;
        let mut text = "Status of partition reassignment:\n".to_owned();
        for (partition, target) in wanted {
            match layout.replicas.get(partition) {
                _ if reassignments.contains_key(partition) => {
                    writeln!(text, "Reassignment of partition {partition} is still in progress.")
                }
                Some(replicas) if replicas == target => {
                    writeln!(text, "Reassignment of partition {partition} is completed.")
                }
                Some(replicas) => writeln!(
                    text,
                    "There is no active reassignment of partition {partition}, but replica set is \
                     {} rather than {}.",
                    comma_separated(replicas),
                    comma_separated(target)
                ),
                None => writeln!(text, "There is no partition {partition}."),
            }?;
        }
        print(&text)?;
        let mut done = &topics(wanted) & &topics(&layout.replicas);
        done.retain(|topic| !reassignments.keys().any(|moving| moving.topic == *topic));
        self.clear_throttles(connection, &done).await
    }

    async fn cancel(
        &self,
        connection: &Connection,
        wanted: &Assignment,
        reassignments: &Reassignments,
    ) -> anyhow::Result<()> {
        let (targets, others): (Vec<_>, Vec<_>) =
            reassignments.keys().map(|it| (it, None)).partition(|(it, _)| wanted.contains_key(it));
        if targets.is_empty() {
            print("None of the specified partition reassignments are active.\n")?;
        }
        self.alter(connection, &targets, "cancelled").await?;
        let mut done =
            &topics(wanted) & &topics(&ReplicaLayout::of(connection, None).await?.replicas);
        done.retain(|topic| !others.iter().any(|(moving, _)| moving.topic == *topic));
        self.clear_throttles(connection, &done).await
    }

    async fn alter(
        &self,
        connection: &Connection,
        targets: &[(&Partition, Option<&Vec<i32>>)],
        verb: &str,
    ) -> anyhow::Result<()> {
        let outcomes = calls::alter(connection, targets, !self.disallow_replication_factor_change);
        let (mut done, mut failures) = (Vec::new(), Vec::new());
        for (partition, outcome) in outcomes.await? {
            match outcome {
                Ok(()) => done.push(partition),
                Err(error)
                    if error.broker_error() == Some(ResponseError::NoReassignmentInProgress) =>
                {
                    print(&format!("The reassignment of {partition} had just ended.\n"))?;
                }
                Err(error) => failures.push(error.to_string()),
            }
        }
        if !done.is_empty() {
            let plural = if done.len() == 1 { "" } else { "s" };
            print(&format!(
                "Successfully {verb} partition reassignment{plural} for {}\n",
                comma_separated(&done)
            ))?;
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }

    async fn clear_throttles(
        &self,
        connection: &Connection,
        topics: &BTreeSet<String>,
    ) -> anyhow::Result<()> {
        if self.preserve_throttles || topics.is_empty() {
            return Ok(());
        }
        calls::throttle(connection, topics, None).await?;
        let plural = if topics.len() == 1 { "" } else { "s" };
        print(&format!(
            "Clearing topic-level throttles on topic{plural} {}\n",
            comma_separated(topics)
        ))
    }
}

fn list(reassignments: &Reassignments) -> anyhow::Result<()> {
    if reassignments.is_empty() {
        return print("No partition reassignments found.\n");
    }
    let mut text = "Current partition reassignments:\n".to_owned();
    for (partition, moving) in reassignments {
        write!(text, "{partition}:")?;
        for (name, brokers) in [
            ("replicas", &moving.replicas),
            ("adding", &moving.adding_replicas),
            ("removing", &moving.removing_replicas),
        ] {
            if !brokers.is_empty() {
                write!(text, " {name}: {}.", comma_separated(ids(brokers)))?;
            }
        }
        text.push('\n');
    }
    print(&text)
}

fn topics(assignment: &Assignment) -> BTreeSet<String> {
    set_of(assignment.keys().map(|partition| partition.topic.clone()))
}
