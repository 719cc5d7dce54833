//! `GET /topics` and `GET /topics/{topic}`.

use serde::Serialize;

use super::call::Call;
use super::failure::Failure;
use super::reply::Reply;
use crate::api_error::Resource;
use crate::cluster::metadata::Action;
use crate::config::Overrides;

#[derive(Serialize)]
struct Topic<'a> {
    name: &'a str,
    /// Null for a client that may not see them.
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

pub(super) async fn list(Call { services, request, .. }: Call<'_>) -> Result<Reply, Failure> {
    let metadata = services.metadata.current();
    let names: Vec<_> = metadata
        .topics()
        .map(|topic| &*topic.name)
        .filter(|name| services.authorizer.allows(request, Action::Describe, Resource::Topic, name))
        .collect();
    Reply::new(None, &names).with_reservation(&services.memory)
}

pub(super) async fn describe(
    Call { services, request, parameters, .. }: Call<'_>,
) -> Result<Reply, Failure> {
    let topic = services.authorizer.topic(request, Action::Describe, parameters.topic())?;
    let indexes = 0..topic.partitions.len() as i32;
    let ranges = services.forwarding.offset_ranges(request, &topic, indexes).await;
    let partitions = (0..).zip(&topic.partitions).zip(ranges).map(|((partition, state), range)| {
        let (beginning_offset, end_offset) =
            range.ok().map(|range| (range.start.get(), range.end.get())).unzip();
        Partition { partition, leader: state.leader.unwrap_or(-1), beginning_offset, end_offset }
    });
    let shows_configs =
        services.authorizer.allows(request, Action::DescribeConfigs, Resource::Topic, &topic.name);
    let configs = shows_configs.then_some(&topic.overrides);
    let topic = Topic { name: &topic.name, configs, partitions: partitions.collect() };
    Reply::new(None, &topic).with_reservation(&services.memory)
}
