//! Running a cluster with `flushline cluster`, `reassign` and `topics`, as the manual says to.

mod local;
mod nodes;
mod reassign;

use crate::harness::*;

/// Three voters, of which only one that has ended is fenced, however busy the machine is.
fn three_nodes() -> Cluster {
    Cluster::new(3).with("broker.session.timeout.ms", PATIENCE.as_millis())
}

/// The words of each row that a table has for node `id`.
fn rows(table: &str, id: i32) -> Vec<Vec<&str>> {
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|words| words.first() == Some(&&*id.to_string())).collect()
}

/// What `cluster status` at `node` says that `id` is in the quorum. Empty if there is no quorum.
fn roles(node: &Broker, id: i32) -> Vec<String> {
    let status = command(node, "cluster status").unwrap_or_default();
    rows(&status, id).iter().map(|words| words[6].to_owned()).collect()
}
