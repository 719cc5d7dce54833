//! The offset of each key's latest record, in a fixed amount of memory.
//!
//! Keys are known by a 128-bit hash under a secret key, so no producer can make two collide.

use flushline_records::Offset;
use siphasher::sip128::SipHasher13;

/// A hash and an offset; the all-zero slot is free.
type Slot = [u64; 3];

pub(super) struct OffsetMap {
    hasher: SipHasher13,
    slots: Vec<Slot>,
    room: usize,
}

impl OffsetMap {
    /// Takes no more than `bytes_max`, and less if `keys_max` keys need less.
    pub(super) fn new(secret: [u8; 16], keys_max: u64, bytes_max: usize) -> Self {
        let wanted = usize::try_from(keys_max.saturating_mul(2)).unwrap_or(usize::MAX);
        let slots = wanted.min(bytes_max / size_of::<Slot>()).max(4);
        Self {
            hasher: SipHasher13::new_with_key(&secret),
            slots: vec![[0; 3]; slots],
            room: slots * 4 / 5,
        }
    }

    /// The key's hash, and its slot or the free one where it belongs.
    fn find(&self, key: &[u8]) -> ([u64; 2], usize) {
        let (high, low) = self.hasher.hash(key).as_u64();
        let hash = [high, low | 1];
        let mut at = ((u128::from(high) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[at][1] != 0 && self.slots[at][..2] != hash {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        (hash, at)
    }

    /// Returns false, and changes nothing, if the key is new and there is no room for it.
    pub(super) fn set(&mut self, key: &[u8], offset: Offset) -> bool {
        let ([high, low], at) = self.find(key);
        if self.slots[at][1] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[at] = [high, low, offset.get() as u64];
        true
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Offset> {
        let [_, used, offset] = self.slots[self.find(key).1];
        (used != 0).then_some(Offset::new(offset as i64))
    }
}
