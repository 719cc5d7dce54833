//! `GET /topics` and `GET /topics/{topic}`.

use serde::Serialize;

use super::Call;
use super::failure::Failure;
use super::reply::Reply;
use crate::broker::Named;
use crate::cores::{Isolation, Query};
use crate::settings::Overrides;

#[derive(Serialize)]
struct Topic<'a> {
    name: &'a str,
    configs: &'a Overrides,
    partitions: Vec<Partition>,
}

/// An offline partition has no offsets.
#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: i32,
    beginning_offset: Option<i64>,
    end_offset: Option<i64>,
}

pub(super) async fn list(Call { session, .. }: Call<'_>) -> Result<Reply, Failure> {
    let metadata = session.metadata();
    let names: Vec<_> = metadata.topics().map(|topic| &*topic.name).collect();
    Reply::new(None, &names).charged(session)
}

pub(super) async fn describe(Call { session, target, .. }: Call<'_>) -> Result<Reply, Failure> {
    let topic = session.topic(target.topic())?;
    let queries = (0..topic.partitions.len() as i32).flat_map(|index| {
        let partition = Named { topic: &topic.name, index, epoch: None };
        [(partition, Query::Earliest), (partition, Query::Latest)]
    });
    let found = session.find_offsets(queries, Isolation::Uncommitted).await;
    let partitions = (0..).zip(found.chunks(2)).map(|(partition, edges)| {
        let offset = |edge: usize| Some((*edges[edge].as_ref().ok()?)?.offset.get());
        let leader = session.settings().node_id;
        Partition { partition, leader, beginning_offset: offset(0), end_offset: offset(1) }
    });
    let topic =
        Topic { name: &topic.name, configs: &topic.overrides, partitions: partitions.collect() };
    Reply::new(None, &topic).charged(session)
}
