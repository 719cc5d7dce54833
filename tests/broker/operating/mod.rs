//! Running a cluster with `flushline cluster`, `reassign` and `topics`, as the manual says to.

mod local;
mod nodes;
mod reassign;

use crate::harness::*;

/// Three voters. Only a node whose process has ended is fenced, however busy the machine is.
fn three_nodes() -> Cluster {
    Cluster::new(3).with("broker.session.timeout.ms", WAIT_TIMEOUT.as_millis())
}

/// The words of each row that a table has for node `id`.
fn rows(table: &str, id: i32) -> Vec<Vec<&str>> {
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|words| words.first() == Some(&&*id.to_string())).collect()
}

/// The quorum roles of node `id`, as `cluster status` shows them at `node`. Empty if there is no
/// quorum.
fn roles(node: &Broker, id: i32) -> Vec<String> {
    let status = command(node, "cluster status").unwrap_or_default();
    rows(&status, id).iter().map(|words| words[6].to_owned()).collect()
}
