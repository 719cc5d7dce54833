//! Gives a retriable error to the batches that follow a rejected batch of an idempotent producer.
//!
//! The log would reject them too, but with `OUT_OF_ORDER_SEQUENCE_NUMBER`, which makes some clients
//! abort their transaction. The order of what is stored never depends on this table, so it may
//! forget.

use std::hash::BuildHasher;

use flushline_records::batch::Header;
use rustc_hash::{FxBuildHasher, FxHashMap};

const ENTRIES_MAX: usize = 16_384;

/// For one connection: the last rejected sequence number of each producer in each partition.
///
/// An outdated entry costs its producer one retry.
#[derive(Default)]
pub(super) struct ProduceOrder(FxHashMap<u64, i32>);

impl ProduceOrder {
    pub(super) fn note_rejected(&mut self, partition: (&str, i32), batch: &[u8]) {
        if self.0.len() >= ENTRIES_MAX {
            self.0.clear();
        }
        self.0.extend(key_and_sequence(partition, batch));
    }

    /// Whether `batch` comes after a rejected batch that its producer has not sent again yet. A
    /// producer retries from its oldest batch, so a sequence number that does not rise ends the
    /// wait.
    pub(super) fn follows_rejected(&mut self, partition: (&str, i32), batch: &[u8]) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let Some((key, sequence)) = key_and_sequence(partition, batch) else { return false };
        let follows_rejected = self.0.get(&key).is_some_and(|&last| sequence > last);
        if !follows_rejected {
            self.0.remove(&key);
        }
        follows_rejected
    }
}

/// The table's key and the batch's first sequence number, if its producer is idempotent.
fn key_and_sequence(partition: (&str, i32), batch: &[u8]) -> Option<(u64, i32)> {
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
        let (mut order, here) = (ProduceOrder::default(), ("topic", 0));
        order.note_rejected(here, &batch(0));
        for later in [1, 2] {
            assert!(order.follows_rejected(here, &batch(later)));
            order.note_rejected(here, &batch(later));
        }
        assert!(!order.follows_rejected(("topic", 1), &batch(3)));
        assert!((0..4).all(|sequence| !order.follows_rejected(here, &batch(sequence))));
    }

    #[test]
    fn producer_whose_refused_batch_went_to_another_broker_gets_in_at_its_next_try() {
        let (mut order, here) = (ProduceOrder::default(), ("topic", 0));
        order.note_rejected(here, &batch(0));
        assert!(order.follows_rejected(here, &batch(9)));
        order.note_rejected(here, &batch(9));
        assert!(!order.follows_rejected(here, &batch(9)));
    }
}
