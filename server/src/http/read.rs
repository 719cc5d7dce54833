//! Reads a partition as JSON, so that curl alone can check what was stored.

use std::io::Write;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use bytes::BufMut;
use flushline_records::Offset;
use flushline_records::batch::{self, AbortedTxnFilter, BatchError, Header, Record, Records};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::call::Call;
use super::failure::{Failure, Status};
use super::reply::Reply;
use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::replica::{FetchedBatches, IsolationLevel};
use crate::services::{FetchPartition, OffsetRange, ReadResult, TopicPartition};

const RECORDS_DEFAULT: usize = 100;
/// A page ends with the record that takes it past this size.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Serialize)]
struct RecordJson<'a> {
    offset: i64,
    timestamp: i64,
    key: Option<Field<'a>>,
    value: Option<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Headers<'a>>,
}

/// Pairs of a name and a value.
struct Headers<'a>(&'a Record<'a>);

/// A string if the bytes are UTF-8, and else `{"base64": ...}`.
struct Field<'a>(&'a [u8]);

struct Page {
    json: Vec<u8>,
    records: usize,
    records_max: usize,
    /// A compressed record can be far larger than its batch, and larger again as JSON.
    record_bytes_max: usize,
    next: Offset,
}

pub(super) async fn records(call: Call<'_>) -> Result<Reply, Failure> {
    let Call { services, request, parameters, .. } = call;
    let topic = services.authorizer.topic(request, Action::Read, parameters.topic())?;
    let index = parameters.number("partition")?.unwrap_or_default();
    if topic.partition(index).is_err() {
        return Err(Failure::new(
            Status::NoPartition,
            format!("the topic has no partition {index}"),
        ));
    }
    let partition = TopicPartition::new(&topic.name, index);
    let records_max = parameters.number("limit")?.unwrap_or(RECORDS_DEFAULT);
    let asked = parameters.number("offset")?.map(Offset::new);
    let isolation = match parameters.bytes("isolation").map(<[u8]>::to_ascii_lowercase).as_deref() {
        None | Some(b"read_uncommitted") => IsolationLevel::Uncommitted,
        Some(b"read_committed") => IsolationLevel::Committed,
        Some(_) => return Err(Failure::invalid("isolation is read_committed or read_uncommitted")),
    };
    let range = services.forwarding.offset_ranges(request, &topic, [index].into_iter()).await.pop();
    let OffsetRange { start, end } = range.unwrap_or(Err(ApiError::Stopping))?;
    let from = asked.unwrap_or(start);
    if !(start..=end).contains(&from) {
        let message = format!("cannot read from offset {from}; use one from {start} to {end}");
        return Err(Failure::invalid(message));
    }

    let wanted = FetchPartition { partition, from, bytes_max: PAGE_BYTES };
    let ReadResult { batches, end, memory } =
        services.forwarding.read(request, wanted, isolation).await?;
    let settings = services.settings.topic_defaults.with(&topic.overrides);
    let record_bytes_max = services.memory.responses.capacity() / 2;
    let json = br#"{"records":["#.into();
    let mut page = Page { json, records: 0, records_max, record_bytes_max, next: from };
    page.fill(batches, settings.decompressed_bytes_max())?;
    drop(memory);

    let Page { mut json, next, .. } = page;
    write!(json, r#"],"next_offset":{next},"end_offset":{end}}}"#).expect("writing to memory");
    Reply::of_json(None, json).with_reservation(&services.memory)
}

impl Page {
    fn fill(
        &mut self,
        batches: FetchedBatches,
        decompressed_bytes_max: usize,
    ) -> Result<(), Failure> {
        let unreadable = |error: BatchError| Failure::new(Status::Damaged, error);
        let mut filter = AbortedTxnFilter::new(batches.aborted);
        for bytes in batch::split(&batches.bytes) {
            let header = Header::new(bytes).map_err(unreadable)?;
            if !filter.passes(header) {
                self.next = self.next.max(header.next_offset());
                continue;
            }
            for record in Records::new(bytes, decompressed_bytes_max).map_err(unreadable)?.iter() {
                let record = record.map_err(unreadable)?;
                if record.offset() < self.next {
                    continue;
                }
                if self.records == self.records_max || self.json.len() >= PAGE_BYTES {
                    return Ok(());
                }
                self.add(&record)?;
            }
            // Compaction may have taken the batch's last records.
            self.next = self.next.max(header.next_offset());
        }
        Ok(())
    }

    fn add(&mut self, record: &Record<'_>) -> Result<(), Failure> {
        let offset = record.offset();
        let record_json = RecordJson {
            offset: offset.get(),
            timestamp: record.timestamp(),
            key: record.key().map(Field),
            value: record.value().map(Field),
            headers: record.headers().next().map(|_| Headers(record)),
        };
        if self.records > 0 {
            self.json.push(b',');
        }
        let room = BufMut::limit(&mut self.json, self.record_bytes_max).writer();
        serde_json::to_writer(room, &record_json).map_err(|_| {
            let message =
                format!("the record at offset {offset} is too large to show; use a Kafka consumer");
            Failure::new(Status::TooLarge, message)
        })?;
        self.records += 1;
        self.next = offset + 1;
        Ok(())
    }
}

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_seq(self.0.headers().map(|(name, value)| (Field(name), value.map(Field))))
    }
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        let encoded = Base64Display::new(self.0, &BASE64_STANDARD);
        object.serialize_entry("base64", &format_args!("{encoded}"))?;
        object.end()
    }
}
