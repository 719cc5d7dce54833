//! Gives a retriable error to the batches that follow one which was turned away for a passing cause.
//!
//! The log would refuse them too, but as out of order, which makes some clients abort their
//! transaction. The order of what is stored never depends on this table, so it may forget.

use std::hash::BuildHasher;

use flushline_records::batch::Header;
use rustc_hash::{FxBuildHasher, FxHashMap};

const ENTRIES_MAX: usize = 16_384;

/// For one connection: the last refused sequence of each producer in each partition.
///
/// An entry that is outdated costs its producer a retry.
#[derive(Default)]
pub(super) struct TurnedAway(FxHashMap<u64, i32>);

impl TurnedAway {
    pub(super) fn note(&mut self, partition: (&str, i32), batch: &[u8]) {
        if self.0.len() >= ENTRIES_MAX {
            self.0.clear();
        }
        self.0.extend(identify(partition, batch));
    }

    /// Whether the producer has yet to go back to a batch that was turned away. When it does, it
    /// starts at its oldest.
    pub(super) fn is_early(&mut self, partition: (&str, i32), batch: &[u8]) -> bool {
        let identity = (!self.0.is_empty()).then(|| identify(partition, batch)).flatten();
        let Some((key, sequence)) = identity else { return false };
        let is_early = self.0.get(&key).is_some_and(|&last| sequence > last);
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
    use flushline_records::batch::{BatchBuilder, Codec};

    use super::*;

    fn batch(sequence: i32) -> bytes::Bytes {
        let mut builder = BatchBuilder::new(Codec::None).producer(7, 0, sequence);
        builder.push(0, None, None, &[]);
        builder.finish().bytes().clone()
    }

    #[test]
    fn later_batch_waits_until_the_refused_one_comes_again() {
        let (mut refused, here) = (TurnedAway::default(), ("topic", 0));
        refused.note(here, &batch(0));
        for later in [1, 2] {
            assert!(refused.is_early(here, &batch(later)));
            refused.note(here, &batch(later));
        }
        assert!(!refused.is_early(("topic", 1), &batch(3)));
        assert!((0..4).all(|sequence| !refused.is_early(here, &batch(sequence))));
    }

    #[test]
    fn producer_whose_refused_batch_went_to_another_broker_gets_in_at_its_next_try() {
        let (mut refused, here) = (TurnedAway::default(), ("topic", 0));
        refused.note(here, &batch(0));
        assert!(refused.is_early(here, &batch(9)));
        refused.note(here, &batch(9));
        assert!(!refused.is_early(here, &batch(9)));
    }
}
