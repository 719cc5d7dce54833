//! Decides whether a log takes an idempotent producer's batch that continues no known sequence.
//!
//! Such a batch may have overtaken an earlier one that a broker refused. If the later batch were
//! stored, the earlier one never could be. So a new producer should begin at sequence 0.
//!
//! A producer cannot do that if its earlier batches have expired, or were in a deleted topic or a
//! lost flush window. And librdkafka stops for good when it is told that a batch is out of order.
//! So any other first batch gets a retriable error. A client retries from its oldest batch, so a
//! sequence that begins two attempts in a row has nothing before it, and is taken:
//!
//! ```text
//! sent:    6  7    5  6  7    5
//! taken:   no no   no no no   yes
//! ```
//!
//! A log that has lost and forgotten nothing waits longer for sequence 0. There, only a topic that
//! was deleted and created again explains any other.
//!
//! A known producer's batch that leaves a gap is treated alike, if a refusal or an election can
//! explain the gap. Told that a later batch is out of order, librdkafka begins a new epoch and sends
//! all that it has in flight again, which stores some batches twice. So only a batch that begins two
//! attempts gets that error.

use std::time::Duration;

use flushline_engine::{Clock, Error, FirstBatch};
use flushline_records::PartitionId;
use flushline_records::batch::Header;
use rustc_hash::FxHashMap;

/// A core remembers the attempts of at least this many producers, and at most twice as many. To
/// forget one costs its producer another retry.
const ATTEMPTS_MAX: usize = 65_536;

/// How long a log that has forgotten nothing refuses a producer that keeps beginning after 0.
const ZERO_WAIT: Duration = Duration::from_secs(3);

/// A partition, and a producer's id and epoch.
type Key = (PartitionId, i64, i16);

/// An idempotent producer's batch for a partition.
#[derive(Clone, Copy)]
pub(super) struct ProducerSequence {
    key: Key,
    first: i32,
}

impl ProducerSequence {
    pub(super) fn of(partition: PartitionId, header: Header<'_>) -> Option<Self> {
        let key = (partition, header.producer_id(), header.producer_epoch());
        let first = header.base_sequence();
        (key.1 >= 0 && first >= 0).then_some(Self { key, first })
    }
}

/// The first and the last sequence that a producer has sent since it last retried.
#[derive(Clone, Copy)]
struct Attempt {
    first: i32,
    last: i32,
    began: Duration,
}

/// Two generations, so that the older can be dropped at once.
#[derive(Default)]
struct Attempts {
    recent: FxHashMap<Key, Attempt>,
    older: FxHashMap<Key, Attempt>,
}

impl Attempts {
    /// Notes a batch. Returns whether it also began the producer's previous attempt, and first did
    /// so at least `wait` ago.
    fn is_oldest(&mut self, key: Key, sequence: i32, now: Duration, wait: Duration) -> bool {
        let attempt = match self.recent.remove(&key).or_else(|| self.older.remove(&key)) {
            Some(known) if known.first == sequence && now.saturating_sub(known.began) >= wait => {
                return true;
            }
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

pub(super) struct ProducerAdmission {
    /// `producer.id.max.count`.
    producers_max: usize,
    attempts: Attempts,
    /// The batches refused for `producers_max` since [`Self::take_over_limit`].
    over_limit: u64,
}

impl ProducerAdmission {
    pub(super) fn new(producers_max: usize) -> Self {
        Self { producers_max, attempts: Attempts::default(), over_limit: 0 }
    }

    /// The store calls this in the middle of an append, so it must not call the store.
    pub(super) fn check(
        &mut self,
        partition: PartitionId,
        batch: FirstBatch,
        clock: &dyn Clock,
    ) -> Result<(), Error> {
        if batch.is_new && batch.producers >= self.producers_max {
            self.over_limit += 1;
            return Err(Error::TooManyProducers);
        }
        if batch.is_new && batch.sequence == 0 {
            return Ok(());
        }
        let key = (partition, batch.producer, batch.epoch);
        let wait = if batch.is_first_ever { ZERO_WAIT } else { Duration::ZERO };
        if self.attempts.is_oldest(key, batch.sequence, clock.now(), wait) {
            Ok(())
        } else {
            Err(Error::UnconfirmedSequence)
        }
    }

    /// Notes a batch that its producer may send again.
    pub(super) fn note_refused(&mut self, batch: ProducerSequence, now: Duration) {
        self.attempts.is_oldest(batch.key, batch.first, now, Duration::MAX);
    }

    /// The error for a batch that does not continue its producer's sequence.
    pub(super) fn refuse_gap(
        &mut self,
        ProducerSequence { key, first }: ProducerSequence,
        has_had_election: bool,
        now: Duration,
    ) -> Error {
        let Attempts { recent, older } = &self.attempts;
        let is_explained =
            has_had_election || recent.contains_key(&key) || older.contains_key(&key);
        if is_explained && !self.attempts.is_oldest(key, first, now, Duration::ZERO) {
            Error::UnconfirmedSequence
        } else {
            Error::OutOfOrderSequence
        }
    }

    pub(super) fn take_over_limit(&mut self) -> u64 {
        std::mem::take(&mut self.over_limit)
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
