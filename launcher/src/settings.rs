//! The settings that give a node its place in a cluster, and the command line that carries them.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

/// A node's addresses and data directory.
pub struct NodeSettings<'a> {
    /// The name of the client listener, which is also its security protocol, such as `PLAINTEXT`.
    pub protocol: &'a str,
    pub client_address: SocketAddr,
    pub data_dir: &'a str,
    /// `None` for a node that runs on its own.
    pub voter: Option<Voter<'a>>,
}

/// A node's membership of the metadata quorum.
pub struct Voter<'a> {
    pub id: i32,
    pub controller_address: SocketAddr,
    /// All voters, this one included, from [`voter_list`].
    pub voters: &'a str,
}

impl NodeSettings<'_> {
    /// Each setting's name and value.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let mut listeners = format!("{}://{}", self.protocol, self.client_address);
        let mut pairs = Vec::new();
        if let Some(Voter { id, controller_address, voters }) = &self.voter {
            listeners += &format!(",CONTROLLER://{controller_address}");
            pairs.push(("node.id".into(), id.to_string()));
            pairs.push(("controller.quorum.voters".into(), (*voters).into()));
            pairs.push(("controller.listener.names".into(), "CONTROLLER".into()));
        }
        pairs.push(("listeners".into(), listeners));
        pairs.push(("log.dirs".into(), self.data_dir.into()));
        pairs
    }
}

/// The value of `controller.quorum.voters`, from each voter's id and controller address.
pub fn voter_list(voters: impl IntoIterator<Item = (i32, SocketAddr)>) -> String {
    let voters = voters.into_iter().map(|(id, address)| format!("{id}@{address}"));
    voters.collect::<Vec<_>>().join(",")
}

/// Appends `serve [FILE] --override=NAME=VALUE ...` to `command`, which runs the `flushline` binary.
/// Each of `overrides` displays as `NAME=VALUE`, and a later one wins.
pub fn serve(
    command: &mut Command,
    file: Option<&Path>,
    overrides: impl IntoIterator<Item: Display>,
) {
    command.arg("serve").args(file);
    command.args(overrides.into_iter().map(|setting| format!("--override={setting}")));
}

/// Keeps this process's `KAFKA_*` variables from the child. They are meant for another broker, and
/// would win over the child's settings file.
pub fn remove_kafka_environment(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"KAFKA_") {
            command.env_remove(name);
        }
    }
}
