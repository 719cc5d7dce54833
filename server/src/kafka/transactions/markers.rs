//! WriteTxnMarkers, as `kafka-transactions abort` sends it. Nodes send markers in their own protocol.

use std::rc::Rc;

use bytes::Bytes;
use flushline_records::batch::Decision;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::coordinator::transactions::Producer;
use crate::kafka::{Call, CloseReason, Pending, codes};
use crate::services::{Abort, Named, Session};

pub(in crate::kafka) async fn write(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<WriteTxnMarkersRequest>(frame)?;
    let mut aborts = Vec::new();
    for marker in &request.markers {
        let producer = Producer { id: marker.producer_id.0, epoch: marker.producer_epoch };
        let decision = if marker.transaction_result { Decision::Commit } else { Decision::Abort };
        for topic in &marker.topics {
            aborts.extend(topic.partition_indexes.iter().map(|&index| Abort {
                partition: Named { topic: &topic.name, index, epoch: None },
                producer,
                last_ended: marker.coordinator_epoch,
                decision,
            }));
        }
    }
    let mut outcomes = session.abort_transactions(&aborts).await.into_iter();

    let markers = request.markers.into_iter().map(|marker| {
        let topics = marker.topics.into_iter().map(|topic| {
            let indexes = topic.partition_indexes.into_iter();
            let partitions = indexes.zip(&mut outcomes).map(|(index, outcome)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(outcome.as_ref().err().map_or(0, codes::of))
            });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name)
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(marker.producer_id)
            .with_topics(topics.collect())
    });
    let response = WriteTxnMarkersResponse::default().with_markers(markers.collect());
    Ok(call.later(async move { call.reply(&response) }))
}
