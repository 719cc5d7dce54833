//! The partitions of one consumer's session: where it reads each, and which are due.
//!
//! A turn looks only at the due cursors. Every other cursor is at its partition's end, has been
//! answered with the partition's offsets, and has a watch that reports the next change.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use flushline_records::{LeaderEpoch, Offset, PartitionId, TopicId};
use slab::Slab;

use super::FetchOutcome;
use crate::cluster::metadata::Metadata;
use crate::replica::{ConsumerWatch, FetchSession, IsolationLevel};

/// What a session takes besides its cursors, with its entry in the cache.
const SESSION_BYTES: usize = 1024;
/// What a cursor's slot takes, with its share of the index and the queues. Slots stay allocated.
const SLOT_BYTES: usize = size_of::<Cursor>() + 96;
/// What a cursor's watch takes, with its leader's reference to it.
const WATCH_BYTES: usize = 96;

/// A topic as a fetch names it (KIP-516). It may not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PartitionKey {
    pub(crate) topic: TopicKey,
    pub(crate) index: i32,
}

impl PartitionKey {
    fn name_bytes(&self) -> usize {
        match &self.topic {
            TopicKey::Name(name) => name.len(),
            TopicKey::Id(_) => 0,
        }
    }
}

/// What a consumer asks of one partition.
#[derive(Clone, Copy)]
pub(crate) struct FetchPosition {
    /// The leader epoch that the consumer states, if it does (KIP-320).
    pub(crate) epoch: Option<LeaderEpoch>,
    pub(crate) from: Offset,
    pub(crate) bytes_max: usize,
}

pub(super) struct Cursor {
    pub(super) key: PartitionKey,
    pub(super) position: FetchPosition,
    /// What the key last stood for. A name stands for another partition once its topic has been
    /// created again.
    pub(super) partition: Option<PartitionId>,
    watch: Option<Arc<ConsumerWatch>>,
    /// Its index in [`Cursors::due`].
    place: Option<usize>,
    /// The log start offset, last stable offset and high watermark that the consumer knows.
    answered: Option<[Offset; 3]>,
    /// Whether the last response had records of it.
    was_served: bool,
}

#[derive(Default)]
pub(super) struct Cursors {
    slots: Slab<Cursor>,
    /// Empty in a session of one turn. Clients choose the keys, so the hash is a keyed one.
    by_key: HashMap<PartitionKey, usize>,
    /// The slots to look at, in the order in which they are served.
    due: Vec<usize>,
    changes: Arc<FetchSession<usize>>,
    is_lasting: bool,
    name_bytes: usize,
    isolation: IsolationLevel,
    /// The snapshot at the start of the last turn.
    metadata: Weak<Metadata>,
}

impl Cursors {
    pub(super) fn for_one_turn(
        wanted: impl Iterator<Item = (PartitionKey, FetchPosition)>,
    ) -> Self {
        let mut cursors = Self::default();
        for (key, position) in wanted {
            cursors.insert(key, position);
        }
        cursors
    }

    pub(super) fn for_session(wanted: impl Iterator<Item = (PartitionKey, FetchPosition)>) -> Self {
        let mut cursors = Self { is_lasting: true, ..Self::default() };
        cursors.update(wanted, std::iter::empty());
        cursors.slots.shrink_to_fit();
        cursors
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.is_lasting
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let cursor_bytes = self.slots.capacity() * SLOT_BYTES + self.len() * WATCH_BYTES;
        SESSION_BYTES + cursor_bytes + self.name_bytes
    }

    pub(super) fn changes(&self) -> &FetchSession<usize> {
        &self.changes
    }

    /// The due cursors. A cursor's index here is its *place*, which it keeps for the whole turn.
    pub(super) fn due(&self) -> impl ExactSizeIterator<Item = &Cursor> {
        self.due.iter().map(|&slot| &self.slots[slot])
    }

    pub(super) fn at(&self, place: usize) -> &Cursor {
        &self.slots[self.due[place]]
    }

    pub(super) fn update(
        &mut self,
        updated: impl Iterator<Item = (PartitionKey, FetchPosition)>,
        forgotten: impl Iterator<Item = PartitionKey>,
    ) {
        for (key, position) in updated {
            if let Some(&slot) = self.by_key.get(&key) {
                self.slots[slot].position = position;
                self.make_due(slot);
            } else {
                let slot = self.insert(key.clone(), position);
                self.by_key.insert(key, slot);
            }
        }
        for key in forgotten {
            if let Some(slot) = self.by_key.remove(&key) {
                self.name_bytes -= self.slots.remove(slot).key.name_bytes();
            }
        }
        // This leaves the places wrong until `begin_turn`.
        self.due.retain(|&slot| self.slots.contains(slot));
    }

    /// Returns whether the snapshot is another than at the last call.
    pub(super) fn note_metadata(&mut self, metadata: &Arc<Metadata>) -> bool {
        let is_new = self.metadata.as_ptr() != Arc::as_ptr(metadata);
        if is_new {
            self.metadata = Arc::downgrade(metadata);
        }
        is_new
    }

    /// Makes each cursor due whose topic meets `condition`.
    pub(super) fn make_due_where(&mut self, condition: impl Fn(&TopicKey) -> bool) {
        let (mut slots, mut last) = (Vec::new(), None::<(&TopicKey, bool)>);
        for (slot, cursor) in self.slots.iter().filter(|(_, cursor)| cursor.place.is_none()) {
            let topic = &cursor.key.topic;
            let known = last.filter(|&(last, _)| last == topic);
            let is_met = known.map_or_else(|| condition(topic), |(_, is_met)| is_met);
            last = Some((topic, is_met));
            if is_met {
                slots.push(slot);
            }
        }
        for slot in slots {
            self.make_due(slot);
        }
    }

    /// Settles which cursors are due, and their order. Those that the last response served go last,
    /// so that none starves.
    pub(super) fn begin_turn(&mut self, isolation: IsolationLevel) {
        if std::mem::replace(&mut self.isolation, isolation) != isolation {
            self.make_due_where(|_| true);
        }
        self.take_changes();
        self.due.sort_by_key(|&slot| self.slots[slot].was_served);
        for (place, &slot) in self.due.iter().enumerate() {
            self.slots[slot].place = Some(place);
        }
    }

    /// Makes the cursors due whose partitions have changed, and returns their places.
    pub(super) fn take_changes(&mut self) -> Vec<usize> {
        let mut places = Vec::new();
        for slot in self.changes.take(usize::MAX).partitions {
            // The cursor may have been forgotten since. If another has its slot, a look is harmless.
            if let Some(watch) = self.slots.get(slot).and_then(|cursor| cursor.watch.as_ref()) {
                watch.rearm();
                places.push(self.make_due(slot));
            }
        }
        places
    }

    /// Notes the partition for which a due cursor stands. Returns its watch, if it `needs_watch`.
    pub(super) fn bind(
        &mut self,
        place: usize,
        partition: PartitionId,
        needs_watch: bool,
    ) -> Option<Arc<ConsumerWatch>> {
        let slot = self.due[place];
        let cursor = &mut self.slots[slot];
        if cursor.partition.replace(partition) != Some(partition) {
            cursor.answered = None;
            cursor.watch = needs_watch.then(|| ConsumerWatch::new(&self.changes, slot));
        }
        cursor.watch.clone()
    }

    /// Takes the outcome of each due cursor, and returns those that tell the consumer anything new.
    pub(super) fn end_turn(
        &mut self,
        outcomes: Vec<FetchOutcome>,
    ) -> (Vec<PartitionKey>, Vec<FetchOutcome>) {
        debug_assert_eq!(outcomes.len(), self.due.len());
        let (mut keys, mut news) = (Vec::new(), Vec::new());
        for (slot, outcome) in std::mem::take(&mut self.due).into_iter().zip(outcomes) {
            let cursor = &mut self.slots[slot];
            let found = outcome.as_ref().ok();
            let offsets = found.map(|(it, _)| [it.start, it.last_stable, it.high_watermark]);
            let is_at_end =
                found.is_some_and(|(it, _)| cursor.position.from >= it.end(self.isolation));
            cursor.was_served = found.is_some_and(|(_, batches)| !batches.bytes.is_empty());
            if cursor.was_served || offsets.is_none() || offsets != cursor.answered {
                keys.push(cursor.key.clone());
                news.push(outcome);
            }
            cursor.answered = offsets;
            cursor.place = None;
            if self.is_lasting && !is_at_end {
                self.make_due(slot);
            }
        }
        // Between turns no bytes are counted, so each leader lets go of its watch after one report.
        self.changes.wake();
        (keys, news)
    }

    fn insert(&mut self, key: PartitionKey, position: FetchPosition) -> usize {
        self.name_bytes += key.name_bytes();
        let slot = self.slots.insert(Cursor {
            key,
            position,
            partition: None,
            watch: None,
            place: None,
            answered: None,
            was_served: false,
        });
        self.make_due(slot);
        slot
    }

    /// Returns the cursor's place.
    fn make_due(&mut self, slot: usize) -> usize {
        *self.slots[slot].place.get_or_insert_with(|| {
            self.due.push(slot);
            self.due.len() - 1
        })
    }
}
