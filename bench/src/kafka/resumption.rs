//! Writes to every partition once more after a leader's death, retrying as a stock producer would.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_client::{ClientError, DEFAULT_TIMEOUT_MS};
use flushline_records::batch::{BatchBuilder, Codec};
use futures::future::join_all;
use kafka_protocol::messages::ProduceRequest;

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
        let mut due = BTreeSet::new();
        due.extend(0..self.topic.leaders.len() as i32);
        let began = Instant::now();
        loop {
            let last_error = self.try_all(&mut due).await?;
            if due.is_empty() {
                return Ok(());
            }
            let last_error = last_error.context("the broker's answer leaves out partitions")?;
            ensure!(
                began.elapsed() < TIME_MAX,
                "{} partition(s) take no writes: {last_error}",
                due.len()
            );
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Writes to each partition in `due`, and removes those that acknowledge. Returns the last
    /// error.
    async fn try_all(&mut self, due: &mut BTreeSet<i32>) -> anyhow::Result<Option<ClientError>> {
        let mut last_error = self.look_up().await.err();
        let mut sent = Vec::new();
        for (leader, mut partitions) in self.topic.by_leader() {
            partitions.retain(|partition| due.contains(partition));
            if !partitions.is_empty() {
                match self.client.connection(&leader).await {
                    Ok(connection) => sent.push(connection.send(&self.request(partitions))),
                    Err(error) => last_error = Some(error),
                }
            }
        }
        for answer in join_all(sent).await {
            let topics = match answer {
                Ok(answer) => answer.responses,
                Err(error) => {
                    last_error = Some(error);
                    continue;
                }
            };
            for result in topics.iter().flat_map(|topic| &topic.partition_responses) {
                let subject = || self.topic.describe(result.index);
                match ClientError::check(result.error_code, None, subject) {
                    Err(error) => last_error = Some(error),
                    Ok(()) if due.remove(&result.index) => {
                        let end = self.acked.borrow().partitions[result.index as usize].end;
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
        Ok(last_error)
    }

    fn request(&self, partitions: Vec<i32>) -> ProduceRequest {
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(now_ms(), None, Some(b"resumed"), &[]);
        let batch = batch.finish();
        let batches = partitions.into_iter().map(|index| (index, batch.bytes().clone()));
        self.topic.produce_request(batches.collect()).with_timeout_ms(DEFAULT_TIMEOUT_MS)
    }
}
