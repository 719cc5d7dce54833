//! Administers consumer groups. Each call retries while the group's coordinator loads or moves.

use std::collections::{BTreeMap, BTreeSet};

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
    OffsetDeleteRequest, OffsetFetchRequest, TopicName,
};
use kafka_protocol::protocol::Request;

use crate::{Call, Client, ClientError, Topic, text};

/// A value for each of some partitions, by topic name and partition index.
pub type ByPartition<T> = BTreeMap<(String, i32), T>;

impl Client {
    /// Every group on every broker, with its state.
    pub fn list_groups(&mut self) -> Call<'_, BTreeMap<String, String>> {
        Box::pin(async move {
            let (mut groups, mut backoff) = (BTreeMap::new(), self.backoff());
            for broker in self.brokers().await? {
                let listed = loop {
                    let connection = self.connection(&broker).await?;
                    let listed = connection.send(&ListGroupsRequest::default()).await?;
                    match ClientError::check(listed.error_code, None, || "to list groups".into()) {
                        Ok(()) => break listed.groups.into_iter(),
                        Err(error) => backoff.wait(error).await?,
                    }
                };
                groups
                    .extend(listed.map(|it| (it.group_id.to_string(), it.group_state.to_string())));
            }
            Ok(groups)
        })
    }

    /// `None` if there is no such group.
    pub fn describe_group<'a>(&'a mut self, group: &'a str) -> Call<'a, Option<DescribedGroup>> {
        Box::pin(async move {
            let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(text(group))]);
            match self
                .call_coordinator(group, &request, |it| Some(it.groups.first()?.error_code))
                .await
            {
                Err(error) if error.broker_error() == Some(ResponseError::GroupIdNotFound) => {
                    Ok(None)
                }
                described => Ok(described?.groups.pop().filter(|it| &*it.group_state != "Dead")),
            }
        })
    }

    pub fn delete_group<'a>(&'a mut self, group: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(group))]);
            self.call_coordinator(group, &request, |it| Some(it.results.first()?.error_code))
                .await?;
            Ok(())
        })
    }

    pub fn committed_offsets<'a>(&'a mut self, group: &'a str) -> Call<'a, ByPartition<i64>> {
        Box::pin(async move {
            let all = OffsetFetchRequestGroup::default()
                .with_group_id(GroupId(text(group)))
                .with_topics(None);
            let request = OffsetFetchRequest::default().with_groups(vec![all]);
            let fetched = self
                .call_coordinator(group, &request, |it| Some(it.groups.first()?.error_code))
                .await?;
            let mut offsets = ByPartition::new();
            for topic in fetched.groups.iter().flat_map(|it| &it.topics) {
                for it in topic.partitions.iter().filter(|it| it.committed_offset >= 0) {
                    offsets
                        .insert((topic.name.to_string(), it.partition_index), it.committed_offset);
                }
            }
            Ok(offsets)
        })
    }

    /// Commits from outside the group, which the coordinator allows only if it has no members.
    pub fn commit_offsets<'a>(
        &'a mut self,
        group: &'a str,
        offsets: &'a ByPartition<i64>,
    ) -> Call<'a, ()> {
        Box::pin(async move {
            let mut topics = BTreeMap::<&str, Vec<_>>::new();
            for ((topic, index), &offset) in offsets {
                topics.entry(topic).or_default().push((*index, offset));
            }
            let topics =
                topics.into_iter().map(|(name, it)| commit_topic(TopicName(text(name)), it));
            let request = OffsetCommitRequest::default()
                .with_group_id(GroupId(text(group)))
                .with_topics(topics.collect());
            let committed = self.call_coordinator(group, &request, |response| {
                let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
                Some(partitions.map(|it| it.error_code).find(|&code| code != 0).unwrap_or(0))
            });
            committed.await.map(drop)
        })
    }

    /// Deletes committed offsets (KIP-496), and returns each partition's error, if it had one.
    pub fn delete_offsets<'a>(
        &'a mut self,
        group: &'a str,
        partitions: &'a [(Topic, BTreeSet<i32>)],
    ) -> Call<'a, ByPartition<Option<ResponseError>>> {
        Box::pin(async move {
            let topics = partitions.iter().map(|(topic, indexes)| {
                let one =
                    |&index| OffsetDeleteRequestPartition::default().with_partition_index(index);
                OffsetDeleteRequestTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(indexes.iter().map(one).collect())
            });
            let request = OffsetDeleteRequest::default()
                .with_group_id(GroupId(text(group)))
                .with_topics(topics.collect());
            let mut outcomes = ByPartition::new();
            for topic in
                self.call_coordinator(group, &request, |it| Some(it.error_code)).await?.topics
            {
                for it in &topic.partitions {
                    let error = ResponseError::try_from_code(it.error_code);
                    outcomes.insert((topic.name.to_string(), it.partition_index), error);
                }
            }
            Ok(outcomes)
        })
    }

    /// Sends `request` to the group's coordinator, and again while `error_code` finds a retriable
    /// error in the response. `error_code` returns `None` if the response leaves out the group.
    async fn call_coordinator<R: Request<Response: Checked> + Checked>(
        &mut self,
        group: &str,
        request: &R,
        error_code: fn(&R::Response) -> Option<i16>,
    ) -> Result<R::Response, ClientError> {
        let mut backoff = self.backoff();
        loop {
            let (_, address) = self.coordinator(group).await?;
            let response = self.connection(&address).await?.send(request).await?;
            let code = error_code(&response).ok_or(ClientError::Incomplete("the group"))?;
            match ClientError::check(code, None, || format!("group {group:?}")) {
                Ok(()) => return Ok(response),
                Err(error) => backoff.wait(error).await?,
            }
        }
    }
}

/// One topic of an OffsetCommit request, from each partition's index and offset.
pub(crate) fn commit_topic(name: TopicName, offsets: Vec<(i32, i64)>) -> OffsetCommitRequestTopic {
    let partitions = offsets.into_iter().map(|(index, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    });
    OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions.collect())
}
