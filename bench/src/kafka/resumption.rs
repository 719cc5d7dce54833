//! Writes to every partition once more after a leader's death, retrying as a stock producer would.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_client::{ClientError, DEFAULT_TIMEOUT};
use flushline_records::batch::{BatchBuilder, Codec};
use futures::future::join_all;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::Target;
use super::producer::now_ms;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const TIME_MAX: Duration = Duration::from_secs(60);

impl Target {
    pub(crate) fn is_led_by(&self, address: &str) -> bool {
        self.topic.leaders.iter().any(|leader| **leader == *address)
    }

    /// Returns once each partition has acknowledged a record with `acks=all`, at an offset after
    /// all that it had acknowledged before.
    pub(crate) async fn resume(&mut self) -> anyhow::Result<()> {
        let mut due: BTreeSet<_> = (0..self.topic.leaders.len() as i32).collect();
        let began = Instant::now();
        loop {
            let obstacle = self.try_all(&mut due).await?;
            if due.is_empty() {
                return Ok(());
            }
            let obstacle = obstacle.context("the broker's answer leaves out partitions")?;
            ensure!(
                began.elapsed() < TIME_MAX,
                "{} partition(s) take no writes: {obstacle}",
                due.len()
            );
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Takes those that acknowledge out of `due`, and gives the last reason why another did not.
    async fn try_all(&mut self, due: &mut BTreeSet<i32>) -> anyhow::Result<Option<ClientError>> {
        let mut obstacle = self.look_up().await.err();
        let mut sent = Vec::new();
        for (leader, mut partitions) in self.topic.by_leader() {
            partitions.retain(|partition| due.contains(partition));
            if !partitions.is_empty() {
                match self.client.connection(&leader).await {
                    Ok(connection) => sent.push(connection.send(&self.request(partitions))),
                    Err(error) => obstacle = Some(error),
                }
            }
        }
        for answer in join_all(sent).await {
            let topics =
                answer.map_err(|error| obstacle = Some(error)).unwrap_or_default().responses;
            for result in topics.iter().flat_map(|topic| &topic.partition_responses) {
                let subject = || self.topic.describe(result.index);
                match ClientError::check(result.error_code, None, subject) {
                    Err(error) => obstacle = Some(error),
                    Ok(()) if due.remove(&result.index) => {
                        let end = self.ledger.borrow().accounts[result.index as usize].end;
                        ensure!(
                            result.base_offset >= end,
                            "{} lost acknowledged records",
                            subject()
                        );
                    }
                    Ok(()) => {}
                }
            }
        }
        Ok(obstacle)
    }

    fn request(&self, partitions: Vec<i32>) -> ProduceRequest {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(now_ms(), None, Some(b"resumed"), &[]);
        let data =
            PartitionProduceData::default().with_records(Some(batch.finish().bytes().clone()));
        let data = partitions.into_iter().map(|index| data.clone().with_index(index));
        let topic = TopicProduceData::default().with_name(self.topic.name.clone());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(DEFAULT_TIMEOUT.as_millis() as i32)
            .with_topic_data(vec![topic.with_partition_data(data.collect())])
    }
}
