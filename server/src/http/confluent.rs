//! The Confluent REST Proxy's produce call, version 2: its envelope, and its reply with an entry
//! for each record.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::cursor::{Cursor, cause, unquote};
use super::failure::{Failure, Status, first_failure};
use super::jackson;
use super::media::Format;
use super::record_sink::RecordSink;
use super::reply::{self, Reply};
use crate::quota::memory::Memory;
use crate::services::{BatchResult, Record};

const REPLY_TYPE: &str = "application/vnd.kafka.v2+json";
/// The reply is written in one go, and may be thirty times the size of the request.
const RECORDS_MAX: usize = 100_000;
const ENTRY_BYTES_MAX: usize = 88;
const LASTING_ERROR: u16 = 50002;
const RETRIABLE_ERROR: u16 = 50003;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Item<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    partition: Option<i32>,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    failure: Option<Failure>,
    offsets: Entries<'a>,
    key_schema_id: (),
    value_schema_id: (),
}

struct Entries<'a> {
    /// For each record, the position of its batch in `results`.
    positions: &'a [u32],
    results: &'a [BatchResult],
}

#[derive(Serialize)]
struct Entry {
    partition: Option<i32>,
    offset: Option<i64>,
    error_code: Option<u16>,
    error: Option<&'static str>,
}

/// Adds the envelope's records to `sink`, and returns the position of each record's batch.
pub(super) async fn read(
    text: &[u8],
    format: Format,
    sink: &mut RecordSink<'_>,
) -> Result<Vec<u32>, Failure> {
    let mut cursor = Cursor::new(text, sink.value_bytes_max());
    let mut positions = Vec::new();
    let mut envelope = cursor.object().ok_or_else(|| cursor.expected(r#"{"records": [...]}"#))?;
    while let Some(name) = cursor.member(&mut envelope)? {
        if name != "records" {
            sink.note_work(name.len() + cursor.value()?.len()).await;
            continue;
        }
        let mut records = cursor.array().ok_or_else(|| cursor.expected("an array of records"))?;
        while cursor.has_item(&mut records)? {
            if positions.len() == RECORDS_MAX {
                let message = format!("send at most {RECORDS_MAX} records in one request");
                return Err(Failure::new(Status::TooLarge, message));
            }
            let item = cursor.value()?;
            sink.note_work(2 * item.len()).await;
            sink.memory().charge(2 * size_of::<u32>()).await?;
            positions.push(
                add(item, format, sink).await.map_err(|failure| cursor.locate(failure))? as u32,
            );
        }
        sink.note_work(0).await;
    }
    if cursor.peek().is_some() {
        return Err(cursor.expected("nothing after the object"));
    }
    if positions.is_empty() {
        return Err(Failure::invalid(
            r#"there are no records; send {"records": [{"value": ...}]}"#,
        ));
    }
    Ok(positions)
}

async fn add(item: &str, format: Format, sink: &mut RecordSink<'_>) -> Result<usize, Failure> {
    if !item.starts_with('{') {
        return Err(Failure::invalid(r#"invalid record: expected {"value": ...}"#));
    }
    let Item { key, value, partition } = serde_json::from_str(item)
        .map_err(|error| Failure::invalid(format!("invalid record: {:.200}", cause(&error))))?;
    let decode = |field| bytes_of(field, format);
    let (key, value) = (key.map(decode).transpose()?, value.map(decode).transpose()?);
    let key = match key {
        Some(json) if format == Format::ConfluentJson => Some(jackson::respell(&json)?.into()),
        other => other,
    };
    sink.add(Record { partition, key: key.as_deref(), value: value.as_deref() }).await
}

fn bytes_of(field: &RawValue, format: Format) -> Result<Cow<'_, [u8]>, Failure> {
    let field = field.get();
    if format == Format::ConfluentJson {
        return Ok(field.as_bytes().into());
    }
    match BASE64.decode(&*unquote(field)?) {
        Ok(bytes) if field.starts_with('"') => Ok(bytes.into()),
        _ => Err(Failure::invalid("invalid record: its key and value must be strings of base64")),
    }
}

pub(super) async fn store(
    memory: &Memory,
    sink: RecordSink<'_>,
    positions: &[u32],
) -> Result<Reply, Failure> {
    // Reserve first: once the records are stored, the request must not fail for lack of memory.
    let reply_bytes = positions.len() * ENTRY_BYTES_MAX + 1024;
    let permit = reply::reserve(memory, reply_bytes)?;
    let (accumulator, _) = sink.finish();
    let results = &accumulator.store().await;
    let failure = first_failure(results);
    let status = failure.as_ref().map(|failure| failure.status);
    let offsets = Entries { positions, results };
    let answer = Answer { failure, offsets, key_schema_id: (), value_schema_id: () };
    let mut json = Vec::with_capacity(reply_bytes);
    serde_json::to_writer(&mut json, &answer).expect("writing to memory");
    Ok(Reply::of_json(status, json).typed(REPLY_TYPE).holding(permit))
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let start = |result: &BatchResult| match &result.base_offset {
            Ok(offset) => Ok((result.partition, offset.get())),
            Err(error) if Failure::from(error.clone()).status.is_retriable() => {
                Err(RETRIABLE_ERROR)
            }
            Err(_) => Err(LASTING_ERROR),
        };
        let mut next: Vec<_> = self.results.iter().map(start).collect();
        serializer.collect_seq(self.positions.iter().map(|&position| {
            let (this, next) = (next[position as usize], &mut next[position as usize]);
            *next = this.map(|(partition, offset)| (partition, offset + 1));
            let (partition, offset) = this.ok().unzip();
            let error = this.is_err().then_some("not acknowledged");
            Entry { partition, offset, error_code: this.err(), error }
        }))
    }
}

#[test]
fn each_record_gets_its_own_offset_or_error() {
    use crate::api_error::ApiError;

    let stored = BatchResult {
        partition: 3,
        records: 2,
        base_offset: Ok(flushline_records::Offset::new(7)),
    };
    let failed = BatchResult { partition: 1, records: 1, base_offset: Err(ApiError::Stopping) };
    let entries = Entries { positions: &[0, 1, 0], results: &[stored, failed] };
    let expected = serde_json::json!([
        {"partition": 3, "offset": 7, "error_code": null, "error": null},
        {"partition": null, "offset": null, "error_code": 50003, "error": "not acknowledged"},
        {"partition": 3, "offset": 8, "error_code": null, "error": null},
    ]);
    assert_eq!(serde_json::to_value(entries).unwrap(), expected);
    assert!(expected[1].to_string().len() < ENTRY_BYTES_MAX);
}
