//! Decides whether a log takes a batch that continues no sequence which it knows.
//!
//! A batch may overtake an earlier one that another broker, or this one a moment ago, has refused.
//! If it were stored, the earlier one never could be. So a producer begins at sequence 0. But it
//! cannot if its earlier batches were in a deleted topic or a lost flush window, or have expired,
//! and librdkafka stops for good when it is told that a batch is out of order. So any other first
//! batch gets a retriable error. A client retries from its oldest batch, so the sequence that begins
//! two attempts in a row has nothing before it. A log that has forgotten nothing waits longer for
//! sequence 0, as only a topic that was deleted and created again can excuse another.

use std::time::Duration;

use flushline_engine::{Error, FirstBatch};
use flushline_records::PartitionId;
use rustc_hash::FxHashMap;

use super::Core;

/// A core remembers the attempts of at least this many producers, and at most twice as many. To
/// forget one costs its producer another retry.
const ATTEMPTS_MAX: usize = 65_536;

/// How long a log that has forgotten nothing refuses a producer that keeps beginning after 0.
const ZERO_WAIT: Duration = Duration::from_secs(3);

/// A partition, and a producer's id and epoch.
type Key = (PartitionId, i64, i16);

/// The first and the last sequence that a producer has sent since it last went back.
#[derive(Clone, Copy)]
struct Attempt {
    first: i32,
    last: i32,
    began: Duration,
}

#[derive(Default)]
pub(super) struct Attempts {
    recent: FxHashMap<Key, Attempt>,
    older: FxHashMap<Key, Attempt>,
    /// Batches refused for `producer.id.max.count` that the log has yet to mention.
    over_limit: u64,
}

impl Attempts {
    /// Notes a batch, and returns whether the producer's attempts have begun with it for `wait`.
    fn is_oldest(&mut self, key: Key, sequence: i32, now: Duration, wait: Duration) -> bool {
        let attempt = match self.recent.remove(&key).or_else(|| self.older.remove(&key)) {
            Some(known) if known.first == sequence && now >= known.began + wait => return true,
            Some(known) if known.first == sequence => Attempt { last: sequence, ..known },
            Some(known) if known.last < sequence => Attempt { last: sequence, ..known },
            _ => Attempt { first: sequence, last: sequence, began: now },
        };
        if self.recent.len() >= ATTEMPTS_MAX {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(key, attempt);
        false
    }
}

impl Core {
    /// The store calls it in the middle of an append, so it must not call the store.
    pub(super) fn admit_producer(
        &self,
        partition: PartitionId,
        batch: FirstBatch,
    ) -> Result<(), Error> {
        let attempts = &mut self.ledger.borrow_mut().attempts;
        if batch.is_new && batch.producers >= self.settings.security.producers_max {
            attempts.over_limit += 1;
            return Err(Error::TooManyProducers);
        } else if batch.is_new && batch.sequence == 0 {
            return Ok(());
        }
        let key = (partition, batch.producer, batch.epoch);
        let wait = if batch.is_first_ever { ZERO_WAIT } else { Duration::ZERO };
        if attempts.is_oldest(key, batch.sequence, self.now(), wait) {
            Ok(())
        } else {
            Err(Error::UnconfirmedSequence)
        }
    }

    /// How many batches were refused for `producer.id.max.count` since the last call.
    pub(crate) fn take_refused_producers(&self) -> u64 {
        std::mem::take(&mut self.ledger.borrow_mut().attempts.over_limit)
    }
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;

    use super::*;

    fn key(producer: i64) -> Key {
        (PartitionId::new(TopicId::new(uuid::Uuid::nil()), 0), producer, 0)
    }

    impl Attempts {
        fn takes(&mut self, key: Key, sequence: i32) -> bool {
            self.is_oldest(key, sequence, Duration::ZERO, Duration::ZERO)
        }
    }

    #[test]
    fn only_the_sequence_that_begins_two_attempts_in_a_row_is_taken() {
        for sequences in [&[5, 5][..], &[5, 6, 7, 5], &[6, 7, 5, 6, 7, 5], &[5, 6, 6, 6]] {
            let mut attempts = Attempts::default();
            let taken = sequences.iter().position(|&it| attempts.takes(key(1), it));
            assert_eq!(taken, Some(sequences.len() - 1), "{sequences:?}");
        }
    }

    #[test]
    fn crowd_of_producers_costs_a_retry_and_never_lets_a_batch_in() {
        let (mut attempts, crowd) = (Attempts::default(), 2 * ATTEMPTS_MAX as i64);
        assert!((0..=crowd).all(|producer| !attempts.takes(key(producer), 5)));
        assert!(attempts.takes(key(crowd - 1), 5));
        assert_eq!([5, 5].map(|it| attempts.takes(key(0), it)), [false, true]);
    }
}
