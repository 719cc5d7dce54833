//! Values for records: the same on every run, and compressible about as well as text.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// A prime, so that values of any size start at a million different places before they repeat.
const STARTS: usize = 1_048_573;

pub(crate) struct Payload {
    text: Vec<u8>,
    value_len: usize,
    start: usize,
    keys: SmallRng,
}

impl Payload {
    pub(crate) fn new(value_len: u32) -> Self {
        let mut rng = SmallRng::seed_from_u64(0);
        let mut word = |len| (0..len).map(|_| rng.random_range(b'a'..=b'z')).chain(*b" ").collect();
        let words: Vec<Vec<u8>> = (0..1024).map(|index| word(2 + index % 12)).collect();
        let (mut text, value_len) = (Vec::new(), value_len as usize);
        while text.len() < STARTS + value_len {
            text.extend_from_slice(words.choose(&mut rng).expect("there are words"));
        }
        Self { text, value_len, start: 0, keys: rng }
    }

    pub(crate) fn next_key(&mut self) -> [u8; 16] {
        self.keys.random()
    }

    pub(crate) fn next_value(&mut self) -> &[u8] {
        self.start = (self.start + self.value_len) % STARTS;
        &self.text[self.start..][..self.value_len]
    }
}
