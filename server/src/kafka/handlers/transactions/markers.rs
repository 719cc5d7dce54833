//! WriteTxnMarkers, as `kafka-transactions abort` sends it. Nodes send markers in their own
//! protocol.

use flushline_records::batch::Decision;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::coordinator::transactions::Producer;
use crate::kafka::error_codes;
use crate::services::{AbortRequest, Request, Services, TopicPartition};

pub(in crate::kafka) async fn write(
    services: &Services,
    request: &Request<'_>,
    body: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let mut aborts = Vec::new();
    for marker in &body.markers {
        let producer = Producer { id: marker.producer_id.0, epoch: marker.producer_epoch };
        let decision = if marker.transaction_result { Decision::Commit } else { Decision::Abort };
        for topic in &marker.topics {
            aborts.extend(topic.partition_indexes.iter().map(|&index| AbortRequest {
                partition: TopicPartition::new(&topic.name, index),
                producer,
                last_ended: marker.coordinator_epoch,
                decision,
            }));
        }
    }
    let mut outcomes = services.aborts.abort(request, &aborts).await.into_iter();

    let markers = body.markers.into_iter().map(|marker| {
        let topics = marker.topics.into_iter().map(|topic| {
            let indexes = topic.partition_indexes.into_iter();
            let partitions = indexes.zip(&mut outcomes).map(|(index, outcome)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(outcome.as_ref().err().map_or(0, error_codes::of))
            });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name)
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(marker.producer_id)
            .with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
