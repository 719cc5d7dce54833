//! `GET /topics` and `GET /topics/{topic}`.

use serde::Serialize;

use super::Call;
use super::failure::Failure;
use super::reply::Reply;
use crate::api_error::Resource;
use crate::cluster::metadata::Action;
use crate::config::Overrides;

#[derive(Serialize)]
struct Topic<'a> {
    name: &'a str,
    /// Null for a caller that may not see them.
    configs: Option<&'a Overrides>,
    partitions: Vec<Partition>,
}

/// An offline partition has no offsets, and -1 for its leader.
#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: i32,
    beginning_offset: Option<i64>,
    end_offset: Option<i64>,
}

pub(super) async fn list(Call { session, .. }: Call<'_>) -> Result<Reply, Failure> {
    let metadata = session.metadata();
    let names: Vec<_> = metadata
        .topics()
        .map(|topic| &*topic.name)
        .filter(|name| session.may(Action::Describe, Resource::Topic, name))
        .collect();
    Reply::new(None, &names).charged(session)
}

pub(super) async fn describe(Call { session, target, .. }: Call<'_>) -> Result<Reply, Failure> {
    let topic = session.topic(Action::Describe, target.topic())?;
    let edges = session.edges_anywhere(&topic, 0..topic.partitions.len() as i32).await;
    let partitions = (0..).zip(&topic.partitions).zip(edges).map(|((partition, state), edges)| {
        let (beginning_offset, end_offset) =
            edges.ok().map(|(start, end)| (start.get(), end.get())).unzip();
        Partition { partition, leader: state.leader.unwrap_or(-1), beginning_offset, end_offset }
    });
    let shows_configs = session.may(Action::DescribeConfigs, Resource::Topic, &topic.name);
    let configs = shows_configs.then_some(&topic.overrides);
    let topic = Topic { name: &topic.name, configs, partitions: partitions.collect() };
    Reply::new(None, &topic).charged(session)
}
