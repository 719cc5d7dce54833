//! Takes the records that a body's parser finds, applies the request's options to them, and adds
//! them to a record accumulator.

use super::body::Body;
use super::cursor;
use super::failure::Failure;
use super::media::Format;
use super::parameters::Parameters;
use super::time_slice::TimeSlice;
use crate::services::{MemoryReservation, Record, RecordAccumulator, Request, Services};

/// Skipped records beyond these are only counted.
const ERRORS_MAX: usize = 50;
/// The fixed cost of a record, as the number of bytes that could be parsed in that time.
const RECORD_WORK_BYTES: usize = 128;
/// The memory that a request takes besides its records.
const REQUEST_BYTES: usize = 4 << 10;

#[derive(Clone, Copy)]
enum Key<'a> {
    /// Every record has this key, or none.
    Given(Option<&'a [u8]>),
    /// Each record's key is in its JSON member of this name.
    Field(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(super) struct Options<'a> {
    partition: Option<i32>,
    key: Key<'a>,
    /// `on_error=skip`.
    skips: bool,
}

/// The invalid records that `on_error=skip` has left out.
pub(super) struct Skipped {
    /// `None` without `on_error=skip`.
    pub(super) count: Option<u64>,
    /// Why the first few were invalid.
    pub(super) errors: Vec<Failure>,
}

pub(super) struct RecordSink<'a> {
    accumulator: RecordAccumulator<'a>,
    options: Options<'a>,
    time_slice: TimeSlice,
    skipped: u64,
    errors: Vec<Failure>,
}

impl<'a> Options<'a> {
    pub(super) fn new(parameters: &'a Parameters, format: Format) -> Result<Self, Failure> {
        let invalid = |message| Err(Failure::invalid(message));
        let skips = match parameters.bytes("on_error") {
            None | Some(b"fail") => false,
            Some(b"skip") => true,
            Some(_) => return invalid("on_error is either fail or skip"),
        };
        let key = match (parameters.bytes("key"), parameters.bytes("key_field")) {
            (Some(_), Some(_)) => return invalid("give either key or key_field"),
            (None, Some(field)) => Key::Field(field),
            (key, None) => Key::Given(key),
        };
        match (format, key) {
            (Format::TextLines | Format::Raw, Key::Field(_)) => {
                invalid("key_field needs JSON; send the header Content-Type: application/x-ndjson")
            }
            (Format::ConfluentJson | Format::ConfluentBinary, _)
                if skips || !matches!(key, Key::Given(None)) =>
            {
                invalid("a REST Proxy body takes no key, key_field or on_error=skip in the query")
            }
            _ => Ok(Self { partition: parameters.number("partition")?, key, skips }),
        }
    }
}

impl<'a> RecordSink<'a> {
    pub(super) async fn new(
        services: &'a Services,
        request: &'a Request<'a>,
        topic: &str,
        options: Options<'a>,
        format: Format,
        body: &mut Body<'_>,
    ) -> Result<Self, Failure> {
        let topic = services.ingest.topic(request, topic).await?;
        if let Some(index) = options.partition {
            topic.check_partition(index)?;
        }

        let framed = |bytes: usize| bytes + bytes / 8 + 128;
        let is_lines = matches!(format, Format::JsonLines | Format::TextLines);
        let is_spread = matches!(options.key, Key::Field(_))
            || matches!(format, Format::ConfluentJson | Format::ConfluentBinary);
        let bytes = body.likely_bytes();
        let document_bytes = if is_lines { bytes / 16 } else { bytes };
        let spare_bytes = if is_spread { bytes / 2 } else { 0 };
        let likely_bytes = REQUEST_BYTES + framed(bytes) + document_bytes + spare_bytes;
        let reservation = if body.receive_if_small().await? {
            MemoryReservation::for_small(&services.memory, likely_bytes).await?
        } else {
            MemoryReservation::new(&services.memory.records, likely_bytes).await?
        };
        let expected_bytes = body.known_bytes().filter(|_| !is_spread).map_or(0, framed);
        let accumulator = services.ingest.accumulator(request, topic, reservation, expected_bytes);
        Ok(Self {
            accumulator,
            options,
            time_slice: TimeSlice::default(),
            skipped: 0,
            errors: Vec::new(),
        })
    }

    pub(super) fn memory(&mut self) -> &mut MemoryReservation {
        &mut self.accumulator.reservation
    }

    /// No record that fits its topic is written in more bytes than this, even as base64.
    pub(super) fn value_bytes_max(&self) -> usize {
        2 * self.accumulator.topic.record_bytes_max() + 1024
    }

    pub(super) fn check_size(&self, bytes: usize) -> Result<(), Failure> {
        Ok(self.accumulator.topic.check_size(bytes)?)
    }

    /// To be called for each record or other step, with the bytes that it covers.
    pub(super) async fn note_work(&mut self, bytes: usize) {
        self.time_slice.after(RECORD_WORK_BYTES + bytes).await;
    }

    /// Adds `value` with the request's key and partition. An outer failure ends the request. An
    /// inner one concerns only this record, which may be skipped.
    pub(super) async fn take(&mut self, value: &[u8]) -> Result<Result<(), Failure>, Failure> {
        let found;
        let key = match self.options.key {
            Key::Given(key) => key,
            Key::Field(field) => {
                found = match cursor::key_of(value, field) {
                    Ok(found) => found,
                    Err(failure) => return Ok(Err(failure)),
                };
                found.as_deref().map(str::as_bytes)
            }
        };
        let record = Record { partition: self.options.partition, key, value: Some(value) };
        match self.accumulator.topic.check(record) {
            Ok(checked) => self.accumulator.add(checked).await?,
            Err(invalid) => return Ok(Err(invalid.into())),
        };
        Ok(Ok(()))
    }

    /// Adds a record with a key of its own, and returns the position of its batch.
    pub(super) async fn add(&mut self, record: Record<'_>) -> Result<usize, Failure> {
        let partition = self.options.partition.or(record.partition);
        let checked = self.accumulator.topic.check(Record { partition, ..record })?;
        Ok(self.accumulator.add(checked).await?)
    }

    /// Fails the request for a record's `failure`, unless such records are to be skipped.
    pub(super) fn reject(&mut self, failure: Failure) -> Result<(), Failure> {
        if !self.options.skips {
            return Err(failure);
        }
        self.skipped += 1;
        if self.errors.len() < ERRORS_MAX {
            self.errors.push(failure);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> (RecordAccumulator<'a>, Skipped) {
        let count = self.options.skips.then_some(self.skipped);
        (self.accumulator, Skipped { count, errors: self.errors })
    }
}
