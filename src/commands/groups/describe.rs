//! The three views of `flushline groups --describe`.

use std::collections::BTreeMap;

use flushline_client::{ByPartition, Client, OffsetSpec};
use flushline_wire::consumer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};

use super::errors::missing;
use super::{Command, table};
use crate::commands::output::{print, printable};
use crate::commands::set_of;

impl Command {
    pub(super) async fn describe(&self, client: &mut Client, name: &str) -> anyhow::Result<()> {
        let group = client.describe_group(name).await?.ok_or_else(|| missing(name))?;
        match &*group.group_state {
            "Stable" => {}
            "Empty" => eprintln!("\nConsumer group '{}' has no active members.", printable(name)),
            _ => eprintln!("\nWarning: Consumer group '{}' is rebalancing.", printable(name)),
        }
        let table = if self.members {
            members(&group, self.verbose)
        } else if self.state.is_some() {
            state(client, &group).await?
        } else {
            offsets(client, &group).await?
        };
        print(&format!("\n{table}"))
    }
}

async fn offsets(client: &mut Client, group: &DescribedGroup) -> anyhow::Result<String> {
    let committed = client.committed_offsets(&group.group_id).await?;
    let mut owners = ByPartition::new();
    for member in &group.members {
        for (topic, indexes) in assignment(group, member) {
            owners.extend(indexes.into_iter().map(|index| ((topic.into(), index), member)));
        }
    }
    let partitions = set_of(committed.keys().chain(owners.keys()));

    let mut ends = BTreeMap::new();
    for name in set_of(partitions.iter().map(|(topic, _)| topic)) {
        match client.topic(name, false).await {
            // An assignment outlives its topic until the next rebalance.
            Err(error) if error.broker_error() == Some(ResponseError::UnknownTopicOrPartition) => {}
            topic => {
                ends.insert(name, client.offsets(&topic?, OffsetSpec::Latest).await?);
            }
        }
    }

    let rows = partitions.into_iter().map(|partition @ (topic, index)| {
        let (offset, owner) = (committed.get(partition).copied(), owners.get(partition));
        let end = ends.get(topic).and_then(|ends| ends.get(*index as usize)).copied();
        let lag = offset.zip(end).map(|(offset, end)| end - offset);
        let numbers = [offset, end, lag].map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        let owner = owner.map(|it| [&it.member_id, &it.client_host, &it.client_id]);
        let owner = owner.map(|texts| texts.map(ToString::to_string)).unwrap_or_default();
        [[group.group_id.to_string(), topic.clone(), index.to_string()], numbers, owner].concat()
    });
    let heads = [
        ["GROUP", "TOPIC", "PARTITION"],
        ["CURRENT-OFFSET", "LOG-END-OFFSET", "LAG"],
        ["CONSUMER-ID", "HOST", "CLIENT-ID"],
    ];
    Ok(table(heads.as_flattened(), rows))
}

fn members(group: &DescribedGroup, verbose: bool) -> String {
    let has_instances = group.members.iter().any(|member| member.group_instance_id.is_some());
    let mut heads = vec!["GROUP", "CONSUMER-ID"];
    if has_instances {
        heads.push("GROUP-INSTANCE-ID");
    }
    heads.extend(["HOST", "CLIENT-ID", "#PARTITIONS"]);
    if verbose {
        heads.push("ASSIGNMENT");
    }

    let rows = group.members.iter().map(|member| {
        let topics = assignment(group, member);
        let count: usize = topics.iter().map(|(_, indexes)| indexes.len()).sum();
        let listed = topics.iter().map(|(topic, indexes)| {
            let indexes: Vec<_> = indexes.iter().map(i32::to_string).collect();
            format!("{topic}:{}", indexes.join(","))
        });
        let instance = member.group_instance_id.as_deref().unwrap_or_default();
        let mut row = vec![group.group_id.to_string(), member.member_id.to_string()];
        if has_instances {
            row.push(instance.into());
        }
        row.extend([member.client_host.to_string(), member.client_id.to_string()]);
        row.push(count.to_string());
        if verbose {
            row.push(listed.collect::<Vec<_>>().join(";"));
        }
        row
    });
    table(&heads, rows)
}

async fn state(client: &mut Client, group: &DescribedGroup) -> anyhow::Result<String> {
    let (node, address) = client.coordinator(&group.group_id).await?;
    let row = vec![
        group.group_id.to_string(),
        format!("{address} ({node})"),
        group.protocol_data.to_string(),
        group.group_state.to_string(),
        group.members.len().to_string(),
    ];
    let heads = ["GROUP", "COORDINATOR (ID)", "ASSIGNMENT-STRATEGY", "STATE", "#MEMBERS"];
    Ok(table(&heads, [row].into_iter()))
}

/// Empty for a member that is not a consumer.
fn assignment<'a>(
    group: &DescribedGroup,
    member: &'a DescribedGroupMember,
) -> Vec<(&'a str, Vec<i32>)> {
    let is_consumer = &*group.protocol_type == consumer::PROTOCOL_TYPE;
    consumer::assignment(&member.member_assignment).filter(|_| is_consumer).unwrap_or_default()
}
