//! One core's random numbers. They come from a seed, so that a simulation replays exactly.

use std::cell::RefCell;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

pub(super) struct Random(RefCell<SmallRng>);

impl Random {
    pub(super) fn new(seed: u64) -> Self {
        Self(RefCell::new(SmallRng::seed_from_u64(seed)))
    }

    pub(super) fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.0.borrow_mut().random()).into_uuid()
    }

    pub(super) fn below(&self, end: usize) -> usize {
        self.0.borrow_mut().random_range(0..end)
    }
}
