//! Writes one small record at a time to a topic's first partition, with `acks=all`.

use anyhow::Context;
use flushline_client::{ClientError, Connection, DEFAULT_TIMEOUT_MS};
use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::messages::ProduceRequest;

use super::Target;
use super::producer::now_ms;

const VALUE: [u8; 100] = [b'x'; 100];

pub(crate) struct SmallWriter {
    connection: Connection,
    request: ProduceRequest,
}

impl SmallWriter {
    pub(crate) async fn connect(target: &Target) -> Result<Self, ClientError> {
        let connection = target.client.new_connection(&target.topic.leaders[0]).await?;
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(now_ms(), None, Some(&VALUE), &[]);
        let request = target.topic.produce_request(vec![(0, batch.finish().bytes().clone())]);
        Ok(Self { connection, request: request.with_timeout_ms(DEFAULT_TIMEOUT_MS) })
    }

    /// Returns the record's offset, once it is acknowledged.
    pub(crate) async fn write(&self) -> anyhow::Result<i64> {
        let answer = self.connection.send(&self.request).await?;
        let result = answer.responses.first().and_then(|topic| topic.partition_responses.first());
        let result = result.context("the broker's answer leaves out the partition")?;
        let subject = || "a small write".into();
        ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
        Ok(result.base_offset)
    }
}
