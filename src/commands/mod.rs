//! The commands that are clients of a broker.

mod acls;
mod cluster;
mod configs;
mod connect;
mod consume;
mod groups;
mod output;
mod produce;
mod properties;
mod reassign;
mod topics;
mod users;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::bail;
use connect::Connect;
use flushline_client::{Client, Topic};
use futures::future::LocalBoxFuture;
use kafka_protocol::ResponseError;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Groups(Box<groups::Command>),
    Produce(produce::Command),
    Consume(consume::Command),
    Topics(topics::Command),
    Configs(configs::Command),
    Acls(Box<acls::Command>),
    Cluster(cluster::Command),
    Reassign(reassign::Command),
    Bench(Box<flushline_bench::Command>),
    Tune(Box<flushline_tuning::Command>),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Groups(command) => block_on(Box::pin(command.run())),
            Self::Produce(command) => block_on(Box::pin(command.run())),
            Self::Consume(command) => block_on(Box::pin(command.run())),
            Self::Topics(command) => block_on(Box::pin(command.run())),
            Self::Configs(command) => block_on(Box::pin(command.run())),
            Self::Acls(command) => block_on(Box::pin(command.run())),
            Self::Cluster(command) => block_on(Box::pin(command.run())),
            Self::Reassign(command) => block_on(Box::pin(command.run())),
            Self::Bench(command) => command.run(),
            Self::Tune(command) => command.run(),
        }
    }
}

/// The topic that a command works on, and where to find it.
#[derive(clap::Args)]
struct TopicOptions {
    #[command(flatten)]
    connect: Connect,
    /// The topic's name
    #[arg(long)]
    topic: String,
    /// Only this partition
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
}

impl TopicOptions {
    /// A client, and the topic, which the broker is asked to `create` if it is missing.
    async fn open(&self, create: bool) -> anyhow::Result<(Client, Topic)> {
        let mut client = self.connect.client()?;
        let topic = match client.topic(&self.topic, create).await {
            Err(error) if error.broker_error() == Some(ResponseError::UnknownTopicOrPartition) => {
                let remedy = if create { "create it first" } else { "produce to it first" };
                bail!("topic {:?} does not exist; check its name, or {remedy}", self.topic)
            }
            found => found?,
        };
        let last = topic.leaders.len() - 1;
        if let Some(missing) = self.partition.filter(|&partition| partition as usize > last) {
            bail!("there is no {}; its partitions are 0 to {last}", topic.describe(missing));
        }
        Ok((client, topic))
    }
}

/// `work` is boxed so that the runtime's code does not get its own copies of each command's.
fn block_on(work: LocalBoxFuture<'_, anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input may still be blocked, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

/// As `collect`, which would compile a stable sort for each type of item.
fn set_of<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}
