//! All that the group state machines see of the world: a time, the limits, a log and an outbox.
//!
//! State changes only once its records are appended, and answers leave only once those are
//! durable. So nobody learns of a state that a crash could take back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;

use super::record::Record;
use super::{GroupError, Outcome};
use crate::settings::GroupSettings;

/// Dropping one answers [`GroupError::Unavailable`].
pub(super) type Reply<T> = oneshot::Sender<Outcome<T>>;

pub(super) trait Log {
    /// Takes the records, or refuses at once. They become durable later.
    fn append(&mut self, records: &[Record]) -> Outcome<()>;
}

/// What the groups of all cores hold together.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) groups: AtomicUsize,
    pub(super) bytes: AtomicUsize,
}

pub(super) struct Turn<'a> {
    pub(super) now: Duration,
    pub(super) wall_ms: i64,
    pub(super) settings: GroupSettings,
    /// The largest record that the log takes.
    pub(super) record_bytes_max: usize,
    pub(super) usage: &'a Usage,
    pub(super) log: &'a mut dyn Log,
    pub(super) outbox: Outbox,
}

impl Turn<'_> {
    pub(super) fn answer<T: 'static>(&mut self, reply: Reply<T>, outcome: Outcome<T>) {
        self.outbox.0.push(Box::new(|| drop(reply.send(outcome))));
    }

    /// Whether the groups may take `bytes` more memory.
    pub(super) fn check_room(&self, bytes: usize) -> Outcome<()> {
        if bytes > 0 && self.usage.bytes.load(Relaxed) + bytes > self.settings.bytes_max {
            return Err(GroupError::Full("group.memory.max.bytes"));
        }
        Ok(())
    }
}

/// Answers that wait for their turn's records to be durable.
#[derive(Default)]
pub(super) struct Outbox(Vec<Box<dyn FnOnce()>>);

impl Outbox {
    pub(super) fn send(self) {
        self.0.into_iter().for_each(|send| send());
    }
}
