//! `flushline cluster status`: one node's view of the brokers, and the quorum leader's of the
//! quorum.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use flushline_bench::summary::columns;
use flushline_client::{ClientError, Connection, admin};
use kafka_protocol::messages::describe_quorum_response::{PartitionData, ReplicaState};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, MetadataResponse, TopicName, describe_quorum_request,
};

use crate::commands::output::print;
use crate::commands::reassign::{Partition, Reassignments, reassignments};
use crate::commands::set_of;

const HEADINGS: [&str; 10] = [
    "NODE",
    "BROKER",
    "RACK",
    "LEADS",
    "REPLICAS",
    "IN SYNC",
    "QUORUM",
    "LAG",
    "HEARD",
    "DIRECTORY",
];
const NONE: &str = "-";

/// Without a quorum, prints what the node knows and then fails.
pub(super) async fn show(connection: &Connection) -> anyhow::Result<()> {
    let metadata = admin::all_metadata(connection).await?;
    let reassignments = reassignments(connection).await?;
    // Last, as a node without a quorum may close the connection after its error.
    let quorum = quorum(connection).await;
    let controller = quorum.as_ref().map_or("unknown".into(), |quorum| {
        format!("node {}, in term {}", quorum.leader_id.0, quorum.leader_epoch)
    });
    print(&format!(
        "cluster     {}\ncontroller  {controller}\npartitions  {}\n\n{}",
        metadata.cluster_id.as_deref().unwrap_or(NONE),
        health(&metadata, &reassignments),
        columns(&rows(&metadata, quorum.as_ref().ok()))
    ))?;
    Ok(quorum.map(drop)?)
}

async fn quorum(connection: &Connection) -> Result<PartitionData, ClientError> {
    let topic = describe_quorum_request::TopicData::default()
        .with_topic_name(TopicName("__cluster_metadata".into()))
        .with_partitions(vec![describe_quorum_request::PartitionData::default()]);
    let mut answer =
        connection.send(&DescribeQuorumRequest::default().with_topics(vec![topic])).await?;
    let subject = || "to describe the quorum".into();
    ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
    let log = answer.topics.pop().and_then(|mut topic| topic.partitions.pop());
    let log = log.ok_or(ClientError::Incomplete("the quorum"))?;
    ClientError::check(log.error_code, log.error_message.as_ref(), subject).map(|()| log)
}

fn health(metadata: &MetadataResponse, reassignments: &Reassignments) -> String {
    let (mut all, mut offline, mut under_replicated) = (0, 0, 0);
    for topic in &metadata.topics {
        let name = topic.name.clone().unwrap_or_default();
        for state in &topic.partitions {
            let moving = reassignments.get(&Partition::new(&name, state.partition_index));
            let adding = moving.map_or(0, |it| it.adding_replicas.len());
            all += 1;
            offline += usize::from(state.leader_id.0 < 0);
            under_replicated +=
                usize::from(state.isr_nodes.len() + adding < state.replica_nodes.len());
        }
    }
    format!(
        "{all}: {offline} offline, {under_replicated} under-replicated, {} being reassigned",
        reassignments.len()
    )
}

/// A node has a row for each data directory that the quorum knows it with.
fn rows(metadata: &MetadataResponse, quorum: Option<&PartitionData>) -> Vec<Vec<String>> {
    let partitions = || metadata.topics.iter().flat_map(|topic| &topic.partitions);
    let members = quorum.map(members).unwrap_or_default();
    let mut ids = set_of(metadata.brokers.iter().map(|broker| broker.node_id));
    ids.extend(members.iter().map(|(id, _)| *id));
    ids.extend(partitions().flat_map(|it| &it.replica_nodes));

    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    for id in ids {
        let broker = metadata.brokers.iter().find(|broker| broker.node_id == id);
        let count = |counts: &dyn Fn(&MetadataResponsePartition) -> bool| {
            partitions().filter(|it| counts(it)).count().to_string()
        };
        let as_broker = [
            id.0.to_string(),
            broker.map_or("down".into(), |it| format!("{}:{}", it.host, it.port)),
            broker.and_then(|it| it.rack.as_deref()).unwrap_or(NONE).escape_debug().to_string(),
            count(&|it| it.leader_id == id),
            count(&|it| it.replica_nodes.contains(&id)),
            count(&|it| it.isr_nodes.contains(&id)),
        ];
        let mut as_member: Vec<_> =
            members.iter().filter(|it| it.0 == id).map(|it| &it.1).collect();
        let non_member = [NONE; 4].map(String::from);
        if as_member.is_empty() {
            as_member.push(&non_member);
        }
        rows.extend(as_member.into_iter().map(|cells| [&as_broker[..], cells].concat()));
    }
    rows
}

fn members(quorum: &PartitionData) -> Vec<(BrokerId, [String; 4])> {
    // All timestamps are by the leader's clock, and the leader's own entry is the current time.
    let now_ms = quorum.current_voters.iter().map(|it| it.last_fetch_timestamp).max().unwrap_or(0);
    let cells = |member: &ReplicaState, role: &str| {
        let lag = quorum.high_watermark.saturating_sub(member.log_end_offset.max(0)).max(0);
        let heard = match member.last_fetch_timestamp {
            ..0 => "never".into(),
            at_ms => format!("{:.1} s ago", now_ms.saturating_sub(at_ms).max(0) as f64 / 1000.0),
        };
        let directory = URL_SAFE_NO_PAD.encode(member.replica_directory_id);
        (member.replica_id, [role.into(), lag.to_string(), heard, directory])
    };
    let role = |id| if id == quorum.leader_id { "leader" } else { "voter" };
    let voters = quorum.current_voters.iter().map(|it| cells(it, role(it.replica_id)));
    voters.chain(quorum.observers.iter().map(|it| cells(it, "observer"))).collect()
}
