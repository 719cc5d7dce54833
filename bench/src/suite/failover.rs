//! Kills the node whose death costs most, a leader that is also the active controller, and times
//! how long it takes until every partition has acknowledged a write again.

use std::time::Instant;

use anyhow::{bail, ensure};

use super::figures::{Figures, Quantity};
use crate::node::Node;
use crate::{Broker, Plan, Target};

/// `load` runs first, so that there are records to lose.
pub(super) async fn run(cluster: &Broker, load: Plan<'_>) -> anyhow::Result<Figures> {
    let mut target = Target::on(cluster, load.workload).await?;
    target.produce(load).await?;
    ensure!(target.is_all_written(), "some partitions were never written to; raise --duration");
    let controller = active_controller(cluster).await?;
    ensure!(target.is_led_by(&controller.address()), "the active controller leads no partition");

    let killed = Instant::now();
    controller.kill()?;
    target.resume().await?;
    Ok([(Quantity::Seconds, killed.elapsed().as_secs_f64())].into())
}

async fn active_controller(cluster: &Broker) -> anyhow::Result<&Node> {
    for node in &cluster.nodes {
        if node.metrics().await?.sum("flushline_active_controller")? > 0.0 {
            return Ok(node);
        }
    }
    bail!("no node is the active controller")
}
