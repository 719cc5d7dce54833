//! The requests behind `flushline groups`. Each waits out a coordinator that is loading.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use flushline_client::{Client, ClientError, Topic};
use flushline_wire::Checked;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest, OffsetCommitRequest,
    OffsetDeleteRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::Selection;

/// Something for each of some partitions, by topic and index.
pub(super) type ByPartition<T> = BTreeMap<(String, i32), T>;

pub(super) struct Admin {
    pub(super) client: Client,
}

impl Admin {
    /// Every group, with its state.
    pub(super) async fn list(&mut self) -> anyhow::Result<BTreeMap<String, String>> {
        let (mut groups, mut patience) = (BTreeMap::new(), self.client.patience());
        for broker in self.client.brokers().await? {
            let listed = loop {
                let connection = self.client.connection(&broker).await?;
                let listed = connection.send(&ListGroupsRequest::default()).await?;
                match ClientError::check(listed.error_code, None, || "to list groups".into()) {
                    Ok(()) => break listed.groups.into_iter(),
                    Err(error) => patience.after(error).await?,
                }
            };
            groups.extend(listed.map(|it| (it.group_id.to_string(), it.group_state.to_string())));
        }
        Ok(groups)
    }

    /// Nothing if there is no such group.
    pub(super) async fn describe(&mut self, group: &str) -> anyhow::Result<Option<DescribedGroup>> {
        let request = DescribeGroupsRequest::default().with_groups(vec![id(group)]);
        let described = self.ask(group, &request, |it| Some(it.groups.first()?.error_code)).await;
        match described {
            Err(error) if error.refusal() == Some(ResponseError::GroupIdNotFound) => Ok(None),
            described => Ok(described?.groups.pop().filter(|it| &*it.group_state != "Dead")),
        }
    }

    pub(super) async fn delete(&mut self, group: &str) -> anyhow::Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![id(group)]);
        let deleted = self.ask(group, &request, |it| Some(it.results.first()?.error_code)).await;
        deleted.map(drop).map_err(|error| explain(group, error))
    }

    pub(super) async fn offsets(&mut self, group: &str) -> anyhow::Result<ByPartition<i64>> {
        let all = OffsetFetchRequestGroup::default().with_group_id(id(group)).with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![all]);
        let fetched = self.ask(group, &request, |it| Some(it.groups.first()?.error_code)).await?;
        let offsets = fetched.groups.iter().flat_map(|it| &it.topics).flat_map(|topic| {
            let partitions = topic.partitions.iter().filter(|it| it.committed_offset >= 0);
            partitions.map(|it| ((topic.name.to_string(), it.partition_index), it.committed_offset))
        });
        Ok(offsets.collect())
    }

    pub(super) async fn commit(
        &mut self,
        group: &str,
        offsets: &ByPartition<i64>,
    ) -> anyhow::Result<()> {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for ((topic, index), &offset) in offsets {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(*index);
            topics.entry(topic).or_default().push(partition.with_committed_offset(offset));
        }
        let topics = topics.into_iter().map(|(topic, partitions)| {
            let name = StrBytes::from_string(topic.into()).into();
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        });
        let request =
            OffsetCommitRequest::default().with_group_id(id(group)).with_topics(topics.collect());
        let committed = self.ask(group, &request, |response| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            Some(partitions.map(|it| it.error_code).find(|&code| code != 0).unwrap_or(0))
        });
        committed.await.map(drop).map_err(|error| explain(group, error))
    }

    /// Each partition's error, if it had one.
    pub(super) async fn delete_offsets(
        &mut self,
        group: &str,
        partitions: &[(Topic, BTreeSet<i32>)],
    ) -> anyhow::Result<ByPartition<Option<ResponseError>>> {
        let topics = partitions.iter().map(|(topic, indexes)| {
            let one = |&index| OffsetDeleteRequestPartition::default().with_partition_index(index);
            OffsetDeleteRequestTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(indexes.iter().map(one).collect())
        });
        let request =
            OffsetDeleteRequest::default().with_group_id(id(group)).with_topics(topics.collect());
        let deleted = self.ask(group, &request, |it| Some(it.error_code)).await;
        let topics = deleted.map_err(|error| explain(group, error))?.topics;
        let outcomes = topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let error = ResponseError::try_from_code(it.error_code);
                ((topic.name.to_string(), it.partition_index), error)
            })
        });
        Ok(outcomes.collect())
    }

    /// The topic and the partitions that are meant, all of which exist.
    pub(super) async fn select(
        &mut self,
        selection: &Selection,
    ) -> anyhow::Result<(Topic, BTreeSet<i32>)> {
        let topic = match self.client.topic(&selection.topic, false).await {
            Err(error) if error.refusal() == Some(ResponseError::UnknownTopicOrPartition) => {
                bail!("topic {:?} does not exist; check its name", selection.topic)
            }
            found => found?,
        };
        let all = 0..topic.leaders.len() as i32;
        let partitions = selection.partitions.clone().unwrap_or_else(|| all.clone().collect());
        if let Some(&missing) = partitions.iter().find(|index| !all.contains(index)) {
            bail!("there is no {}; its last is {}", topic.describe(missing), all.end - 1);
        }
        Ok((topic, partitions))
    }

    /// Sends `request` to the group's coordinator until `code` finds no passing error in the answer.
    async fn ask<R: Request<Response: Checked> + Checked>(
        &mut self,
        group: &str,
        request: &R,
        code: impl Fn(&R::Response) -> Option<i16>,
    ) -> Result<R::Response, ClientError> {
        let mut patience = self.client.patience();
        loop {
            let (_, address) = self.client.coordinator(group).await?;
            let response = self.client.connection(&address).await?.send(request).await?;
            let code = code(&response).ok_or(ClientError::Incomplete("the group"))?;
            match ClientError::check(code, None, || format!("group {group:?}")) {
                Ok(()) => return Ok(response),
                Err(error) => patience.after(error).await?,
            }
        }
    }
}

pub(super) fn missing(group: &str) -> anyhow::Error {
    anyhow::anyhow!("consumer group {group:?} does not exist; --list shows those that do")
}

pub(super) fn in_use(group: &str) -> anyhow::Error {
    anyhow::anyhow!("consumer group {group:?} has members; stop its consumers first")
}

fn explain(group: &str, error: ClientError) -> anyhow::Error {
    match error.refusal() {
        Some(ResponseError::GroupIdNotFound) => missing(group),
        Some(ResponseError::NonEmptyGroup | ResponseError::UnknownMemberId) => in_use(group),
        _ => error.into(),
    }
}

fn id(group: &str) -> GroupId {
    StrBytes::from_string(group.into()).into()
}
