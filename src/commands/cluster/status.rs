//! `flushline cluster status`: one node's view of the brokers, and the quorum leader's of the
//! quorum.

use std::time::Duration;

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
/// A node that runs answers the quorum's leader several times within this.
const SILENCE_MAX: Duration = Duration::from_secs(1);

/// One data directory in the quorum.
struct Member {
    id: BrokerId,
    is_answering: bool,
    cells: [String; 4],
}

/// Without a quorum, prints what the node knows and then fails.
pub(super) async fn show(connection: &Connection) -> anyhow::Result<()> {
    let metadata = admin::all_metadata(connection).await?;
    let reassignments = reassignments(connection).await?;
    // Last, as a node without a quorum may close the connection after its error.
    let quorum = settled_quorum(connection, &metadata).await;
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

/// A member that answers and is not among the brokers either waits to join, or has only just
/// stopped. A second look, after [`SILENCE_MAX`], tells which.
async fn settled_quorum(
    connection: &Connection,
    metadata: &MetadataResponse,
) -> Result<PartitionData, ClientError> {
    let first = quorum(connection).await?;
    let is_broker = |id: BrokerId| metadata.brokers.iter().any(|broker| broker.node_id == id);
    if members(&first).iter().all(|it| !it.is_answering || is_broker(it.id)) {
        return Ok(first);
    }
    tokio::time::sleep(SILENCE_MAX).await;
    quorum(connection).await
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
    ids.extend(members.iter().map(|member| member.id));
    ids.extend(partitions().flat_map(|it| &it.replica_nodes));

    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    for id in ids {
        let broker = metadata.brokers.iter().find(|broker| broker.node_id == id);
        let count = |counts: &dyn Fn(&MetadataResponsePartition) -> bool| {
            partitions().filter(|it| counts(it)).count().to_string()
        };
        let row = |is_answering: bool, as_member: &[String; 4]| {
            let absence = if is_answering { "joining" } else { "down" };
            let as_broker = [
                id.0.to_string(),
                broker.map_or(absence.into(), |it| format!("{}:{}", it.host, it.port)),
                broker.and_then(|it| it.rack.as_deref()).unwrap_or(NONE).escape_debug().to_string(),
                count(&|it| it.leader_id == id),
                count(&|it| it.replica_nodes.contains(&id)),
                count(&|it| it.isr_nodes.contains(&id)),
            ];
            [&as_broker[..], &as_member[..]].concat()
        };
        if members.iter().all(|it| it.id != id) {
            rows.push(row(false, &[NONE; 4].map(String::from)));
        }
        rows.extend(
            members.iter().filter(|it| it.id == id).map(|it| row(it.is_answering, &it.cells)),
        );
    }
    rows
}

fn members(quorum: &PartitionData) -> Vec<Member> {
    // All timestamps are by the leader's clock, and the leader's own entry is the current time.
    let now_ms = quorum.current_voters.iter().map(|it| it.last_fetch_timestamp).max().unwrap_or(0);
    let describe = |member: &ReplicaState, role: &str| {
        let lag = quorum.high_watermark.saturating_sub(member.log_end_offset.max(0)).max(0);
        let silence = (member.last_fetch_timestamp >= 0).then(|| {
            Duration::from_millis(now_ms.saturating_sub(member.last_fetch_timestamp).max(0) as u64)
        });
        let heard = silence.map_or("never".into(), |it| format!("{:.1} s ago", it.as_secs_f64()));
        let directory = URL_SAFE_NO_PAD.encode(member.replica_directory_id);
        Member {
            id: member.replica_id,
            is_answering: silence.is_some_and(|it| it < SILENCE_MAX),
            cells: [role.into(), lag.to_string(), heard, directory],
        }
    };
    let role = |id| if id == quorum.leader_id { "leader" } else { "voter" };
    let voters = quorum.current_voters.iter().map(|it| describe(it, role(it.replica_id)));
    voters.chain(quorum.observers.iter().map(|it| describe(it, "observer"))).collect()
}
