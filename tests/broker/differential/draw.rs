//! The random choices that make up one request.
//!
//! A request is built once for each broker from equal generators, so the two differ only in the
//! ids that the brokers gave out.

use kafka_protocol::protocol::StrBytes;
use rand::Rng;
use rand::rngs::SmallRng;

/// A value for Kafka, then one for Flushline.
pub(super) type Both<T> = [T; 2];

pub(super) struct Draw {
    pub(super) rng: SmallRng,
    pub(super) version: i16,
    /// The index into a [`Both`] of the broker that gets this request.
    pub(super) side: usize,
}

impl Draw {
    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.rng.random_ratio(1, count)
    }

    pub(super) fn below(&mut self, end: usize) -> usize {
        self.rng.random_range(0..end)
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// `usual`, or now and then one of the `others`.
    pub(super) fn mostly<T: Clone>(&mut self, usual: T, others: &[T]) -> T {
        if self.one_in(10) { self.pick(others) } else { usual }
    }

    /// One of the `usual` names, or now and then one of the `others`.
    pub(super) fn name<T: From<StrBytes>>(&mut self, usual: &[&str], others: &[&str]) -> T {
        let usual = self.pick(usual);
        named(self.mostly(usual, others))
    }

    /// Up to three items, which may repeat. It is seldom none.
    pub(super) fn several<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = if self.one_in(30) { 0 } else { self.pick(&[1, 1, 1, 2, 3]) };
        (0..count).map(|_| item(self)).collect()
    }

    /// As [`Self::several`], without the items whose `key` an earlier one has.
    pub(super) fn distinct<T, K: PartialEq>(
        &mut self,
        key: impl Fn(&T) -> K,
        item: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        let mut items = Vec::new();
        for new in self.several(item) {
            if items.iter().all(|old| key(old) != key(&new)) {
                items.push(new);
            }
        }
        items
    }

    /// An index into a topic of two partitions, or now and then one that it lacks.
    pub(super) fn partition(&mut self) -> i32 {
        let usual = self.pick(&[0, 1]);
        self.mostly(usual, &[-1, 9])
    }

    pub(super) fn partitions(&mut self) -> Vec<i32> {
        self.distinct(|&index| index, Self::partition)
    }
}

pub(super) fn named<T: From<StrBytes>>(name: &str) -> T {
    StrBytes::from_string(name.into()).into()
}
