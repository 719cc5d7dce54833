//! Works out which groups and transactional ids lose records in a repair of an internal topic.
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
    /// Keys with their owners. `intact` has the keys seen since the last hole. `at_risk` has those
    /// seen before or in a hole, with no later record.
    intact: BTreeMap<Vec<u8>, String>,
    at_risk: BTreeMap<Vec<u8>, String>,
}

impl<'a> Owners<'a> {
    /// `None` for a topic that is not the broker's own.
    pub(super) fn new(topic: &'a str, owner_of: KeyOwner) -> Option<Self> {
        let (intact, at_risk) = Default::default();
        topic.starts_with("__").then_some(Self { topic, owner_of, intact, at_risk })
    }

    pub(super) fn visit_batch(&mut self, stored: &[u8], header: Header<'_>) {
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
    pub(super) fn visit_hole(&mut self, damaged: &[u8]) {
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
        self.at_risk.append(&mut self.intact);
    }

    fn note(&mut self, key: &[u8]) {
        if self.intact.len() + self.at_risk.len() < KEYS_MAX
            && !self.intact.contains_key(key)
            && let Some(owner) = (self.owner_of)(self.topic, key)
        {
            self.intact.insert(key.to_vec(), owner);
        }
    }

    pub(super) fn affected(&self) -> BTreeSet<&str> {
        self.at_risk.values().map(String::as_str).collect()
    }
}
