//! Keeps a producer's batches in order when the first is turned away for a passing cause.
//!
//! A log takes any sequence from a producer that it does not know. So if a broker became leader
//! between two batches that are in flight, the second would be stored, and the first never.

use std::hash::BuildHasher;
use std::time::Duration;

use flushline_engine::batch::Header;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// By then the producer has seen the refusal, and starts again at its oldest batch.
const MEMORY: Duration = Duration::from_secs(2);
const ENTRIES_MAX: usize = 16_384;

/// For one connection: the first refused sequence of each producer in each partition, and when.
#[derive(Default)]
pub(super) struct TurnedAway(FxHashMap<u64, (i32, Duration)>);

impl TurnedAway {
    pub(super) fn note(&mut self, partition: (&str, i32), batch: &[u8], now: Duration) {
        if self.0.len() >= ENTRIES_MAX {
            self.0.clear();
        }
        if !self.is_early(partition, batch, now) {
            self.0.extend(identify(partition, batch).map(|(key, sequence)| (key, (sequence, now))));
        }
    }

    /// Whether a batch that comes before this one was turned away a moment ago.
    pub(super) fn is_early(&mut self, partition: (&str, i32), batch: &[u8], now: Duration) -> bool {
        let identity = (!self.0.is_empty()).then(|| identify(partition, batch)).flatten();
        let Some((key, sequence)) = identity else { return false };
        let is_early =
            self.0.get(&key).is_some_and(|&(first, at)| sequence > first && now < at + MEMORY);
        if !is_early {
            self.0.remove(&key);
        }
        is_early
    }
}

fn identify(partition: (&str, i32), batch: &[u8]) -> Option<(u64, i32)> {
    let header = Header::new(batch).ok().filter(|header| header.producer_id() >= 0)?;
    let key = FxBuildHasher.hash_one((partition, header.producer_id(), header.producer_epoch()));
    Some((key, header.base_sequence()))
}

#[cfg(test)]
mod tests {
    use flushline_engine::batch::{BatchBuilder, Codec};

    use super::*;

    #[test]
    fn later_batch_waits_until_the_refused_one_comes_again() {
        let batch = |sequence| {
            let mut builder = BatchBuilder::new(Codec::None).producer(7, 0, sequence);
            builder.push(0, None, None, &[]);
            builder.finish().bytes().clone()
        };
        let (mut refused, here, now) = (TurnedAway::default(), ("topic", 0), Duration::ZERO);
        refused.note(here, &batch(0), now);
        refused.note(here, &batch(1), now);
        assert!(refused.is_early(here, &batch(1), now));
        assert!(!refused.is_early(("topic", 1), &batch(1), now));
        assert!(!refused.is_early(here, &batch(0), now));
        assert!(!refused.is_early(here, &batch(1), now));
    }
}
