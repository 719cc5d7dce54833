//! The options with which every command finds its cluster.

use std::path::PathBuf;

use flushline_client::{Client, Connection, Dialer};

#[derive(clap::Args)]
pub(crate) struct Connect {
    /// A broker to connect to first; several may be given, with commas between
    #[arg(long, default_value = "localhost:9092", value_name = "HOST:PORT")]
    bootstrap_server: String,
    /// A file of Kafka client properties, for TLS and SASL
    #[arg(long, value_name = "FILE", aliases = ["producer.config", "consumer.config"])]
    command_config: Option<PathBuf>,
}

impl Connect {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let dialer = Dialer::from_command_config(self.command_config.as_deref());
        Ok(Client::new(&self.bootstrap_server, dialer.map_err(anyhow::Error::msg)?))
    }

    pub(crate) async fn connection(&self) -> anyhow::Result<Connection> {
        Ok(self.client()?.any_connection().await?)
    }
}
