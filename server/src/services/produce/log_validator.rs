//! Checks a producer's batch against its topic's settings, and applies the topic's timestamp type
//! and compression. Only a batch that has passed here is appended for a client.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use flushline_records::batch::{Batch, Codec, Header, Records};

use crate::api_error::ApiError;
use crate::config::TopicConfig;
use crate::quota::memory::{Permit, Pool};

/// What a producer writes for a record without a time.
const NO_TIMESTAMP: i64 = -1;
/// An error names at most this many of a batch's records (KIP-467), which bounds the response.
const RECORDS_NAMED_MAX: usize = 16;

/// The batch that is to be stored for `bytes`, which arrive at `now_ms`.
pub(super) fn validate(topic: &TopicConfig, bytes: Bytes, now_ms: i64) -> Result<Batch, ApiError> {
    check_size(topic, &bytes)?;
    let mut batch = Batch::validate(bytes, topic.decompressed_bytes_max())?;
    check_records(topic, &batch, now_ms)?;
    if topic.stamps_append_time() {
        batch = batch.with_append_time(now_ms);
    }
    if let Some(codec) = topic.codec() {
        batch = batch.with_codec(codec, topic.decompressed_bytes_max())?;
        check_size(topic, batch.bytes())?;
    }
    Ok(batch)
}

/// As [`validate`], for a batch whose codec changes. Such a batch may grow a thousandfold, so it
/// holds a permit from `pool` for its growth until it is dropped.
pub(super) async fn validate_and_recompress(
    topic: &TopicConfig,
    bytes: Bytes,
    now_ms: i64,
    pool: &Arc<Pool>,
) -> Result<Batch, ApiError> {
    let mut permit = pool.reserve(topic.batch_bytes_max()).await;
    let (sent_bytes, growth) = (bytes.len(), Arc::new(OnceLock::new()));
    let batch = validate(
        topic,
        Bytes::from_owner(BytesWithPermit { bytes, _growth: growth.clone() }),
        now_ms,
    )?;
    permit.shrink_to(batch.bytes().len().saturating_sub(sent_bytes));
    growth.get_or_init(|| permit);
    Ok(batch)
}

pub(super) fn codec_of(bytes: &[u8]) -> Option<Codec> {
    Header::new(bytes).and_then(Header::codec).ok()
}

/// The bytes as sent. A batch that is derived from them keeps them alive, and so the permit.
struct BytesWithPermit {
    bytes: Bytes,
    _growth: Arc<OnceLock<Permit>>,
}

impl AsRef<[u8]> for BytesWithPermit {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn check_size(topic: &TopicConfig, batch: &[u8]) -> Result<(), ApiError> {
    let (bytes, bytes_max) = (batch.len(), topic.batch_bytes_max());
    if bytes > bytes_max {
        return Err(ApiError::BatchTooLarge {
            bytes,
            bytes_max,
            setting: topic.batch_limit_name(),
        });
    }
    Ok(())
}

/// Rejects a batch that has a record with a timestamp out of bounds, or without a key that it
/// needs.
fn check_records(topic: &TopicConfig, batch: &Batch, now_ms: i64) -> Result<(), ApiError> {
    let (before_ms, after_ms) = topic.timestamp_ms_max();
    let broken_bound = |timestamp: i64| match timestamp {
        _ if timestamp == NO_TIMESTAMP || topic.stamps_append_time() => None,
        _ if timestamp.saturating_sub(now_ms) > after_ms => Some(("after", after_ms)),
        _ if now_ms.saturating_sub(timestamp) > before_ms => Some(("before", before_ms)),
        _ => None,
    };
    // The header has only the latest timestamp, so a bound on the earliest needs a pass over the
    // records.
    let needs_reading = topic.is_compacted() && batch.has_keyless_record()
        || broken_bound(batch.header().max_timestamp()).is_some()
        || before_ms < i64::MAX && !topic.stamps_append_time();
    if !needs_reading {
        return Ok(());
    }
    let (mut records, mut first_bad_timestamp) = (Vec::new(), None);
    for (index, record) in
        (0..).zip(Records::new(batch.bytes(), topic.decompressed_bytes_max())?.iter())
    {
        let record = record?;
        let bound = broken_bound(record.timestamp());
        let is_keyless = topic.is_compacted() && record.key().is_none();
        if !is_keyless {
            first_bad_timestamp =
                first_bad_timestamp.or(bound.map(|bound| (record.timestamp(), bound)));
        }
        if (is_keyless || bound.is_some()) && records.len() < RECORDS_NAMED_MAX {
            records.push(index);
        }
    }
    match first_bad_timestamp {
        Some((timestamp, (setting, limit_ms))) => Err(ApiError::InvalidTimestamp {
            timestamp,
            setting,
            limit_ms,
            records: records.into(),
        }),
        None if records.is_empty() => Ok(()),
        None => Err(ApiError::KeylessRecords(records.into())),
    }
}
