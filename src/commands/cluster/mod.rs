//! `flushline cluster`: its subcommands administer a cluster. With none, it starts a local cluster.

mod elect;
mod status;

use flushline_client::ClientError;
use kafka_protocol::messages::{BrokerId, UnregisterBrokerRequest};

use super::Connect;
use super::output::print;

/// Start a cluster on this machine; or show a cluster's status, elect leaders or forget a node
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Command {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    local: crate::local::Options,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Show each node, its part in the quorum, and the partitions' health
    Status(Connect),
    Elect(elect::Command),
    /// Forget a stopped node that is retired, or whose data is lost for good
    Unregister {
        #[command(flatten)]
        connect: Connect,
        /// Its node.id
        #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
        id: i32,
    },
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        match self.subcommand {
            None => self.local.run().await,
            Some(Subcommand::Status(connect)) => status::show(&connect.connection().await?).await,
            Some(Subcommand::Elect(command)) => command.run().await,
            Some(Subcommand::Unregister { connect, id }) => {
                let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(id));
                let answer = connect.connection().await?.send(&request).await?;
                let subject = || format!("to unregister node {id}");
                ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
                print(&format!("Broker {id} is no longer registered.\n"))
            }
        }
    }
}
