//! `POST`: turns a body into a parcel of records, and stores it only once all of it has passed.
//!
//! The status is 200 only if every batch has met the topic's flush rule.

use serde::Serialize;

use super::body::Body;
use super::failure::{Failure, Status};
use super::media::{Encoding, Format, TYPE_ADVICE, text_start};
use super::pace::Pace;
use super::reply::Reply;
use super::target::Target;
use super::{Call, confluent, json, lines, reply};
use crate::api_error::ApiError;
use crate::services::{Allowance, Delivery, Parcel, Record, Session};

/// Skipped records beyond these are only counted.
const ERRORS_MAX: usize = 50;
/// What each record costs beside its bytes, in bytes of parsing.
const RECORD_WORK_BYTES: usize = 128;
/// What a request takes beside its records.
const REQUEST_BYTES: usize = 4 << 10;
const RUN_BYTES_MAX: usize = 72;

#[derive(Clone, Copy)]
enum Key<'a> {
    Given(Option<&'a [u8]>),
    Field(&'a [u8]),
}

#[derive(Clone, Copy)]
struct Options<'a> {
    partition: Option<i32>,
    key: Key<'a>,
    skips: bool,
}

/// Where a body's reader puts its records.
pub(super) struct Intake<'a> {
    parcel: Parcel<'a>,
    options: Options<'a>,
    pace: Pace,
    skipped: u64,
    errors: Vec<Failure>,
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    failure: Option<Failure>,
    records: u64,
    offsets: Vec<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<Failure>,
}

/// Records at consecutive offsets.
#[derive(Debug, PartialEq, Eq, Serialize)]
struct Run {
    partition: i32,
    offset: i64,
    records: i64,
}

pub(super) async fn post(call: Call<'_>) -> Result<Reply, Failure> {
    let Call { session, target, headers, body } = call;
    let format = Format::of(headers)?;
    let options = Options::new(&target, format)?;
    let body = Body::new(session, body, Encoding::of(headers)?)?;
    let mut intake = Intake::new(session, target.topic(), options, format, &body).await?;
    match format {
        Format::JsonLines | Format::TextLines => lines::read(body, format, &mut intake).await?,
        Format::Json | Format::Unstated => {
            let text = body.whole(intake.memory()).await?;
            json::read(text_start(&text)?, &mut intake).await.map_err(|mut failure| {
                if format == Format::Unstated && failure.status == Status::Invalid {
                    failure.message += &format!("; if the body is not JSON, {TYPE_ADVICE}");
                }
                failure
            })?;
        }
        Format::Raw => {
            intake.check_size(body.known_bytes().unwrap_or(0))?;
            let value = body.whole(intake.memory()).await?;
            intake.take(&value).await?.or_else(|flaw| intake.reject(flaw))?;
        }
        Format::ConfluentJson | Format::ConfluentBinary => {
            let text = body.whole(intake.memory()).await?;
            let places = confluent::read(text_start(&text)?, format, &mut intake).await?;
            drop(text);
            return confluent::store(session, intake, &places).await;
        }
    }
    intake.store(session).await
}

impl<'a> Options<'a> {
    fn new(target: &'a Target, format: Format) -> Result<Self, Failure> {
        let refuse = |message| Err(Failure::invalid(message));
        let skips = match target.bytes("on_error") {
            None | Some(b"fail") => false,
            Some(b"skip") => true,
            Some(_) => return refuse("on_error is either fail or skip"),
        };
        let key = match (target.bytes("key"), target.bytes("key_field")) {
            (Some(_), Some(_)) => return refuse("give either key or key_field"),
            (None, Some(field)) => Key::Field(field),
            (key, None) => Key::Given(key),
        };
        match (format, key) {
            (Format::TextLines | Format::Raw, Key::Field(_)) => {
                refuse("key_field needs JSON; send the header Content-Type: application/x-ndjson")
            }
            (Format::ConfluentJson | Format::ConfluentBinary, _)
                if skips || !matches!(key, Key::Given(None)) =>
            {
                refuse("a REST Proxy body takes no key, key_field or on_error=skip in the query")
            }
            _ => Ok(Self { partition: target.number("partition")?, key, skips }),
        }
    }
}

impl<'a> Intake<'a> {
    async fn new(
        session: &'a Session,
        topic: &str,
        options: Options<'a>,
        format: Format,
        body: &Body<'_>,
    ) -> Result<Self, Failure> {
        let addressee = session.addressee(topic).await?;
        options.partition.map_or(Ok(()), |index| addressee.check_partition(index))?;

        let framed = |bytes: usize| bytes + bytes / 8 + 128;
        let is_lines = matches!(format, Format::JsonLines | Format::TextLines);
        let is_spread = matches!(options.key, Key::Field(_))
            || matches!(format, Format::ConfluentJson | Format::ConfluentBinary);
        let bytes = body.likely_bytes();
        let document_bytes = if is_lines { bytes / 16 } else { bytes };
        let spare_bytes = if is_spread { bytes / 2 } else { 0 };
        let likely_bytes = REQUEST_BYTES + framed(bytes) + document_bytes + spare_bytes;
        let allowance = Allowance::new(&session.memory().records, likely_bytes).await?;
        let expected_bytes = body.known_bytes().filter(|_| !is_spread).map_or(0, framed);
        let parcel = session.parcel(addressee, allowance, expected_bytes);
        Ok(Self { parcel, options, pace: Pace::default(), skipped: 0, errors: Vec::new() })
    }

    pub(super) fn memory(&mut self) -> &mut Allowance {
        &mut self.parcel.allowance
    }

    /// No record that fits its topic is written in more bytes than this, even as base64.
    pub(super) fn value_bytes_max(&self) -> usize {
        2 * self.parcel.addressee.record_bytes_max() + 1024
    }

    pub(super) fn check_size(&self, bytes: usize) -> Result<(), Failure> {
        Ok(self.parcel.addressee.check_size(bytes)?)
    }

    /// To be called for each record or other step, with the bytes that it covers.
    pub(super) async fn note_work(&mut self, bytes: usize) {
        self.pace.after(RECORD_WORK_BYTES + bytes).await;
    }

    /// Adds `value` with the request's key and partition. The inner failure is the record's own.
    pub(super) async fn take(&mut self, value: &[u8]) -> Result<Result<(), Failure>, Failure> {
        let found;
        let key = match self.options.key {
            Key::Given(key) => key,
            Key::Field(field) => {
                found = match json::key_of(value, field) {
                    Ok(found) => found,
                    Err(flaw) => return Ok(Err(flaw)),
                };
                found.as_deref().map(str::as_bytes)
            }
        };
        let record = Record { partition: self.options.partition, key, value: Some(value) };
        match self.parcel.addressee.check(record) {
            Ok(fit) => self.parcel.add(fit).await?,
            Err(unfit) => return Ok(Err(unfit.into())),
        };
        Ok(Ok(()))
    }

    /// Adds a record with a key of its own, and returns the place of its batch.
    pub(super) async fn add(&mut self, record: Record<'_>) -> Result<usize, Failure> {
        let partition = self.options.partition.or(record.partition);
        let fit = self.parcel.addressee.check(Record { partition, ..record })?;
        Ok(self.parcel.add(fit).await?)
    }

    /// Fails the request for a record's `flaw`, unless such records are to be skipped.
    pub(super) fn reject(&mut self, flaw: Failure) -> Result<(), Failure> {
        if !self.options.skips {
            return Err(flaw);
        }
        self.skipped += 1;
        if self.errors.len() < ERRORS_MAX {
            self.errors.push(flaw);
        }
        Ok(())
    }

    pub(super) fn into_parcel(self) -> Parcel<'a> {
        self.parcel
    }

    async fn store(self, session: &Session) -> Result<Reply, Failure> {
        let Self { parcel, options, skipped, errors, .. } = self;
        // Once the records are stored, it is too late to refuse.
        let memory = reply::reserve(session, parcel.batches() * RUN_BYTES_MAX)?;
        let deliveries = parcel.store().await;
        session.metrics().http_skipped_records_total.increment(skipped);
        let failure = first_failure(&deliveries);
        let status = failure.as_ref().map(|failure| failure.status);
        let offsets = runs(deliveries);
        let records = offsets.iter().map(|run| run.records as u64).sum();
        let skipped = options.skips.then_some(skipped);
        let answer = Answer { failure, records, offsets, skipped, errors };
        Ok(Reply::new(status, &answer).holding(memory))
    }
}

pub(super) fn first_failure(deliveries: &[Delivery]) -> Option<Failure> {
    deliveries.iter().find_map(|delivery| {
        let failure = match delivery.base_offset.clone().err()? {
            // The topic was deleted meanwhile, and the next request may create it again.
            ApiError::UnknownPartition => Failure::from(ApiError::Outdated),
            refusal => refusal.into(),
        };
        let message = format!("partition {}: {}", delivery.partition, failure.message);
        Some(Failure { message, ..failure })
    })
}

/// What was stored, by partition and offset.
fn runs(deliveries: Vec<Delivery>) -> Vec<Run> {
    let run = |Delivery { partition, records, base_offset }| {
        Some(Run { partition, offset: base_offset.ok()?.get(), records: records.into() })
    };
    let mut runs: Vec<_> = deliveries.into_iter().filter_map(run).collect();
    runs.sort_by_key(|run| run.partition);
    runs.dedup_by(|next, run| {
        let continues = (next.partition, next.offset) == (run.partition, run.offset + run.records);
        run.records += if continues { next.records } else { 0 };
        continues
    });
    runs
}

#[test]
fn partial_failure_may_be_retried_and_lists_what_was_stored() {
    use flushline_engine::Error;
    use flushline_records::Offset;

    let stored = |partition, offset| Delivery {
        partition,
        records: 2,
        base_offset: Ok(Offset::new(offset)),
    };
    let failed = Delivery { partition: 2, records: 5, base_offset: Err(Error::DiskFull.into()) };
    let deliveries = vec![stored(1, 10), failed, stored(0, 8), stored(1, 12), stored(1, 20)];
    let failure = first_failure(&deliveries).unwrap();
    assert_eq!(failure.status, Status::Unavailable);
    assert!(failure.message.starts_with("partition 2: the disk is full"));
    let run = |partition, offset, records| Run { partition, offset, records };
    assert_eq!(runs(deliveries), [run(0, 8, 2), run(1, 10, 4), run(1, 20, 2)]);
}
