//! Works out whose records a repair takes from an internal topic.
//!
//! The last record of a key holds all that is known of it. So a hole can cost only the keys that
//! have no later record, and those that can still be made out in its damaged bytes.

use std::collections::{BTreeMap, BTreeSet};

use flushline_records::batch::{Header, Records};

use crate::read::STORED_BYTES_MAX;

/// Names the owner of a record's key in a topic, such as a group, for the report of a repair.
pub type KeyOwner = fn(topic: &str, key: &[u8]) -> Option<String>;

/// Past this many keys, a partition's further ones are not named.
const KEYS_MAX: usize = 1 << 20;

pub(super) struct Owners<'a> {
    topic: &'a str,
    owner_of: KeyOwner,
    /// The keys since the last hole, with their owners, and those that have no record since.
    sound: BTreeMap<Vec<u8>, String>,
    at_risk: BTreeMap<Vec<u8>, String>,
}

impl<'a> Owners<'a> {
    /// `None` for a topic that is not the broker's own.
    pub(super) fn new(topic: &'a str, owner_of: KeyOwner) -> Option<Self> {
        let (sound, at_risk) = Default::default();
        topic.starts_with("__").then_some(Self { topic, owner_of, sound, at_risk })
    }

    pub(super) fn pass_batch(&mut self, stored: &[u8], header: Header<'_>) {
        let Ok(records) = Records::new(stored, STORED_BYTES_MAX) else { return };
        for key in records.iter().flatten().filter_map(|record| record.key()) {
            // A transaction's record may yet be aborted, and the key's earlier one count.
            if !header.is_transactional() {
                self.at_risk.remove(key);
            }
            self.note(key);
        }
    }

    /// `damaged` is what is left of the hole's bytes. A record has its key's length, as a zigzag
    /// varint, just before the key.
    pub(super) fn pass_hole(&mut self, damaged: &[u8]) {
        for at in 0..damaged.len() {
            let (len, rest) = match &damaged[at..] {
                [low @ ..0x80, rest @ ..] => (usize::from(*low), rest),
                [low, high @ ..0x80, rest @ ..] => {
                    (usize::from(low & 0x7f) | usize::from(*high) << 7, rest)
                }
                _ => continue,
            };
            if let Some(key) = rest.get(..len / 2) {
                self.note(key);
            }
        }
        self.at_risk.append(&mut self.sound);
    }

    fn note(&mut self, key: &[u8]) {
        if self.sound.len() + self.at_risk.len() < KEYS_MAX
            && !self.sound.contains_key(key)
            && let Some(owner) = (self.owner_of)(self.topic, key)
        {
            self.sound.insert(key.to_vec(), owner);
        }
    }

    pub(super) fn affected(&self) -> BTreeSet<&str> {
        self.at_risk.values().map(String::as_str).collect()
    }
}
