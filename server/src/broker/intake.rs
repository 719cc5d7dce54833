//! What a topic demands of a producer's batch, and what it changes in one.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use flushline_engine::batch::{Batch, Codec, Header, Records};

use crate::memory::{Permit, Pool};
use crate::refusal::Refusal;
use crate::settings::TopicSettings;

/// What a producer writes for a record without a time.
const NO_TIMESTAMP: i64 = -1;

/// The batch that is to be stored for `bytes`, which arrive at `now_ms`.
pub(super) fn admit(topic: &TopicSettings, bytes: Bytes, now_ms: i64) -> Result<Batch, Refusal> {
    check_size(topic, &bytes)?;
    let mut batch = Batch::validate(bytes, topic.decompressed_bytes_max())?;
    if topic.is_compacted() && batch.has_keyless_record() {
        return Err(Refusal::KeylessRecord);
    }
    if topic.stamps_append_time() {
        batch = batch.with_append_time(now_ms);
    } else {
        check_times(topic, &batch, now_ms)?;
    }
    if let Some(codec) = topic.codec() {
        batch = batch.with_codec(codec, topic.decompressed_bytes_max())?;
        check_size(topic, batch.bytes())?;
    }
    Ok(batch)
}

/// As [`admit`], for a batch that changes its codec. It may grow a thousandfold, so it holds what
/// it gains from `pool` for as long as it lives.
pub(super) async fn admit_recompressed(
    topic: &TopicSettings,
    bytes: Bytes,
    now_ms: i64,
    pool: &Arc<Pool>,
) -> Result<Batch, Refusal> {
    let mut permit = pool.reserve(topic.batch_bytes_max()).await;
    let (sent_bytes, growth) = (bytes.len(), Arc::new(OnceLock::new()));
    let batch =
        admit(topic, Bytes::from_owner(Charged { bytes, _growth: growth.clone() }), now_ms)?;
    permit.shrink_to(batch.bytes().len().saturating_sub(sent_bytes));
    growth.get_or_init(|| permit);
    Ok(batch)
}

pub(super) fn codec_of(bytes: &[u8]) -> Option<Codec> {
    Header::new(bytes).and_then(Header::codec).ok()
}

/// A changed batch keeps the bytes that it came from, and so this permit.
struct Charged {
    bytes: Bytes,
    _growth: Arc<OnceLock<Permit>>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn check_size(topic: &TopicSettings, batch: &[u8]) -> Result<(), Refusal> {
    let (bytes, bytes_max) = (batch.len(), topic.batch_bytes_max());
    if bytes > bytes_max { Err(Refusal::BatchTooLarge { bytes, bytes_max }) } else { Ok(()) }
}

fn check_times(topic: &TopicSettings, batch: &Batch, now_ms: i64) -> Result<(), Refusal> {
    let (before_ms, after_ms) = topic.timestamp_ms_max();
    let check = |timestamp: i64| {
        let (setting, limit_ms) = match timestamp {
            NO_TIMESTAMP => return Ok(()),
            _ if timestamp.saturating_sub(now_ms) > after_ms => ("after", after_ms),
            _ if now_ms.saturating_sub(timestamp) > before_ms => ("before", before_ms),
            _ => return Ok(()),
        };
        Err(Refusal::InvalidTimestamp { timestamp, setting, limit_ms })
    };
    check(batch.header().max_timestamp())?;
    // The header has only the latest time, so a bound on the earliest costs a second reading.
    if before_ms < i64::MAX {
        for record in Records::new(batch.bytes(), topic.decompressed_bytes_max())?.iter() {
            check(record?.timestamp())?;
        }
    }
    Ok(())
}
