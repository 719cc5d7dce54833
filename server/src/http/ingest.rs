//! `POST`: parses a body into records, and stores them only once the whole body has been accepted.
//!
//! The status is 200 only if every batch has met the topic's flush rule.

use serde::Serialize;

use super::body::Body;
use super::call::Call;
use super::failure::{Failure, Status, first_failure};
use super::media::{Encoding, Format, TYPE_ADVICE, text_start};
use super::record_sink::{Options, RecordSink};
use super::reply::Reply;
use super::{confluent, json, lines, reply};
use crate::services::{BatchResult, Services};

/// The most JSON that one [`OffsetRun`] takes.
const RUN_BYTES_MAX: usize = 72;

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    failure: Option<Failure>,
    records: u64,
    offsets: Vec<OffsetRun>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<Failure>,
}

/// Records at consecutive offsets.
#[derive(Debug, PartialEq, Eq, Serialize)]
struct OffsetRun {
    partition: i32,
    offset: i64,
    records: i64,
}

pub(super) async fn post(call: Call<'_>) -> Result<Reply, Failure> {
    let Call { services, request, parameters, headers, body } = call;
    let format = Format::of(headers)?;
    let options = Options::new(&parameters, format)?;
    let mut body =
        Body::new(&services.settings, &services.memory.records, body, Encoding::of(headers)?)?;
    let mut sink =
        RecordSink::new(services, request, parameters.topic(), options, format, &mut body).await?;
    match format {
        Format::JsonLines | Format::TextLines => lines::read(body, format, &mut sink).await?,
        Format::Json | Format::Unstated => {
            let text = body.whole(sink.memory()).await?;
            json::read(text_start(&text)?, &mut sink).await.map_err(|mut failure| {
                if format == Format::Unstated && failure.status == Status::Invalid {
                    failure.message += &format!("; if the body is not JSON, {TYPE_ADVICE}");
                }
                failure
            })?;
        }
        Format::Raw => {
            sink.check_size(body.known_bytes().unwrap_or(0))?;
            let value = body.whole(sink.memory()).await?;
            sink.take(&value).await?.or_else(|failure| sink.reject(failure))?;
        }
        Format::ConfluentJson | Format::ConfluentBinary => {
            let text = body.whole(sink.memory()).await?;
            let positions = confluent::read(text_start(&text)?, format, &mut sink).await?;
            drop(text);
            return confluent::store(&services.memory, sink, &positions).await;
        }
    }
    store(services, sink).await
}

async fn store(services: &Services, sink: RecordSink<'_>) -> Result<Reply, Failure> {
    let (accumulator, skipped) = sink.finish();
    // Reserve first: once the records are stored, the request must not fail for lack of memory.
    let memory = reply::reserve(&services.memory, accumulator.batches() * RUN_BYTES_MAX)?;
    let results = accumulator.store().await;
    services.metrics().http_skipped_records_total.increment(skipped.count.unwrap_or(0));
    let failure = first_failure(&results);
    let status = failure.as_ref().map(|failure| failure.status);
    let offsets = runs(results);
    let records = offsets.iter().map(|run| run.records as u64).sum();
    let answer =
        Answer { failure, records, offsets, skipped: skipped.count, errors: skipped.errors };
    Ok(Reply::new(status, &answer).holding(memory))
}

/// What was stored, by partition and offset.
fn runs(results: Vec<BatchResult>) -> Vec<OffsetRun> {
    let run = |BatchResult { partition, records, base_offset }| {
        Some(OffsetRun { partition, offset: base_offset.ok()?.get(), records: records.into() })
    };
    let mut runs: Vec<_> = results.into_iter().filter_map(run).collect();
    runs.sort_by_key(|run| run.partition);
    runs.dedup_by(|next, run| {
        let continues = (next.partition, next.offset) == (run.partition, run.offset + run.records);
        if continues {
            run.records += next.records;
        }
        continues
    });
    runs
}

#[test]
fn partial_failure_may_be_retried_and_lists_what_was_stored() {
    use flushline_engine::Error;
    use flushline_records::Offset;

    let stored = |partition, offset| BatchResult {
        partition,
        records: 2,
        base_offset: Ok(Offset::new(offset)),
    };
    let failed = BatchResult { partition: 2, records: 5, base_offset: Err(Error::DiskFull.into()) };
    let results = vec![stored(1, 10), failed, stored(0, 8), stored(1, 12), stored(1, 20)];
    let failure = first_failure(&results).unwrap();
    assert_eq!(failure.status, Status::Unavailable);
    assert!(failure.message.starts_with("partition 2: the disk is full"));
    let run = |partition, offset, records| OffsetRun { partition, offset, records };
    assert_eq!(runs(results), [run(0, 8, 2), run(1, 10, 4), run(1, 20, 2)]);
}
