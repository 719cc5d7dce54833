//! Compacts ten million records over a million keys, while a producer writes to the same core.
//!
//! Each value starts with the offset that it was written at, so what is left can be checked.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_client::{Client, ClientError, Connection, Reader, Topic};
use flushline_records::batch::{self, BatchBuilder, Codec, Header, Record, Records};
use futures::future::LocalBoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::figures::{Figures, Missing, Quantity};
use super::subject::set_topic_configs;
use crate::summary::MIB;
use crate::{Broker, Plan, Target, usage};

const RECORDS: i64 = 10_000_000;
const KEYS: i64 = 1_000_000;
const VALUE_BYTES: usize = 100;
/// About 16 KiB, as a stock producer sends.
const BATCH_RECORDS: i64 = 125;
const BATCHES_IN_FLIGHT: usize = 128;
const DISK_MIB: u32 = 1536;

const POLL_PERIOD: Duration = Duration::from_millis(100);
const TIME_MAX: Duration = Duration::from_secs(600);
/// The lag makes the active segment eligible too.
const COMPACTED: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")];

/// Every key once, then keys at random. The last record replaces the one before it, so the
/// removal of that one shows that compaction has reached the end.
fn key_at(offset: i64) -> i64 {
    match offset.min(RECORDS - 2) {
        first @ ..KEYS => first,
        later => {
            (later.wrapping_mul(later).wrapping_mul(0x1e37_79b9_7f4a_7c15) >> 24).rem_euclid(KEYS)
        }
    }
}

/// `probe` is the load whose latency is measured.
pub(super) fn run<'a>(
    broker: &'a Broker,
    probe: Plan<'a>,
) -> LocalBoxFuture<'a, anyhow::Result<Figures>> {
    Box::pin(async move {
        ensure!(DISK_MIB <= probe.timing.max_mib, Missing::Room(DISK_MIB));
        let mut client = Client::new(&broker.address(), broker.dialer.clone());
        client.create_topic("table", 1, None, &[]).await?;
        let topic = client.topic("table", false).await?;
        let connection = client.any_connection().await?;
        let write = |first| write(&connection, &topic, first..first + BATCH_RECORDS);
        let batches = stream::iter((0..RECORDS).step_by(BATCH_RECORDS as usize));
        batches.map(write).buffered(BATCHES_IN_FLIGHT).try_collect::<()>().await?;

        let mut target = Target::on(broker, probe.workload).await?;
        let is_done = Cell::new(false);
        let compact = async {
            tokio::time::sleep(probe.timing.warm_up).await;
            let start = Instant::now();
            set_topic_configs(&mut client, "table", &COMPACTED).await?;
            let mut reader = Reader::new(client, topic.clone());
            while count(&mut reader, RECORDS - 2, |_| Ok(())).await? > 1 {
                ensure!(start.elapsed() < TIME_MAX, "compaction did not end in {TIME_MAX:?}");
                tokio::time::sleep(POLL_PERIOD).await;
            }
            is_done.set(true);
            Ok((start.elapsed(), reader))
        };
        let probe = target.produce(Plan { until: Some(&is_done), ..probe });
        let (measured, (took, mut reader)) = tokio::try_join!(probe, compact)?;

        verify(&mut reader).await?;
        Ok(Figures::from([
            (Quantity::Seconds, took.as_secs_f64()),
            (Quantity::P99Ms, measured.acknowledgement.p99_ms),
            (Quantity::PeakMib, usage::peak_rss_bytes(broker)? as f64 / MIB),
        ]))
    })
}

/// The request leaves at once, so batches keep their order.
fn write(
    connection: &Connection,
    topic: &Topic,
    offsets: Range<i64>,
) -> impl Future<Output = anyhow::Result<()>> {
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    let (mut builder, mut value) = (BatchBuilder::new(Codec::None), [0; VALUE_BYTES]);
    for offset in offsets.clone() {
        value[..8].copy_from_slice(&offset.to_be_bytes());
        builder.push(now_ms, Some(&key_at(offset).to_be_bytes()), Some(&value), &[]);
    }
    let sent = connection.send(&topic.produce_request(vec![(0, builder.finish().bytes().clone())]));
    async move {
        let topic = sent.await?.responses.pop();
        let stored = topic.and_then(|mut topic| topic.partition_responses.pop());
        let stored = stored.ok_or(ClientError::Incomplete("the batch"))?;
        ClientError::check(stored.error_code, stored.error_message.as_ref(), || "a batch".into())?;
        ensure!(stored.base_offset == offsets.start, "a batch was stored out of turn");
        Ok(())
    }
}

async fn verify(reader: &mut Reader) -> anyhow::Result<()> {
    let mut latest = vec![0; KEYS as usize];
    for offset in 0..RECORDS {
        latest[key_at(offset) as usize] = offset;
    }
    let check = |record: &Record| {
        let (offset, value) = (record.offset().get(), record.value().unwrap_or_default());
        let key = key_at(offset);
        ensure!(latest[key as usize] == offset, "the outdated record at {offset} is left");
        ensure!(
            record.key() == Some(&key.to_be_bytes()) && value.starts_with(&offset.to_be_bytes()),
            "offset {offset} holds another record than was written there"
        );
        Ok(())
    };
    let left = count(reader, 0, check).await?;
    ensure!(left == KEYS, "{left} records are left of {KEYS} keys");
    Ok(())
}

/// Hands each record from offset `next` on to `check`.
async fn count(
    reader: &mut Reader,
    mut next: i64,
    check: impl Fn(&Record) -> anyhow::Result<()>,
) -> anyhow::Result<i64> {
    let mut records = 0;
    while next < RECORDS {
        reader.seek(0, next);
        let fetched = reader.fetch().await?.pop().context("the log ends early")?;
        for bytes in batch::split(&fetched.batches) {
            for record in Records::new(bytes, usize::MAX)?.iter() {
                let record = record?;
                if record.offset().get() >= next {
                    check(&record)?;
                    records += 1;
                }
            }
            next = Header::new(bytes)?.next_offset().get();
        }
    }
    Ok(records)
}
