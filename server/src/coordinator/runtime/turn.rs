//! All that a coordinator's state machine sees of the world: a time, the limits, a log and an outbox.
//!
//! State changes only once its records are appended, and answers leave only once those are
//! durable. So nobody learns of a state that a crash could take back.

use std::time::Duration;

use flushline_records::batch::{Marker, Transaction};
use tokio::sync::oneshot;

use super::Record;

/// Dropping one answers [`CoordinatorError::Unavailable`].
pub(crate) type Reply<T, E> = oneshot::Sender<Result<T, E>>;

/// Why a shard or its log does not take a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoordinatorError {
    Loading,
    Unavailable,
    NotCoordinator,
    /// The transaction in whose name it was to write has ended here.
    TransactionOver,
    /// That transaction's producer has been given a newer epoch.
    Fenced,
}

#[derive(Clone, Copy)]
pub(crate) enum Entry<'a> {
    /// They may belong to a client's transaction, for which its coordinator has vouched.
    Records(&'a [Record], Option<Transaction>),
    Marker(Marker),
}

pub(crate) trait Log {
    /// Takes the entry, or refuses at once. It becomes durable later. Returns whether it is news,
    /// which a marker that comes twice is not.
    fn write(&mut self, entry: Entry) -> Result<bool, CoordinatorError>;

    fn append(&mut self, records: &[Record]) -> Result<(), CoordinatorError> {
        self.write(Entry::Records(records, None)).map(drop)
    }

    /// Holds this turn's answers back until the other replicas have shown that this node still
    /// leads. A turn that writes needs no more proof.
    fn confirm(&mut self) {}
}

pub(crate) struct Turn<'a, Settings, Usage> {
    pub(crate) now: Duration,
    pub(crate) wall_ms: i64,
    /// The time by which things expire. It lags while the wall clock is in doubt.
    pub(crate) expiry_ms: i64,
    pub(crate) settings: Settings,
    /// The largest record that the log takes.
    pub(crate) record_bytes_max: usize,
    pub(crate) usage: &'a Usage,
    pub(crate) log: &'a mut dyn Log,
    pub(crate) outbox: Outbox,
}

impl<Settings, Usage> Turn<'_, Settings, Usage> {
    pub(crate) fn answer<T: 'static, E: 'static>(
        &mut self,
        reply: Reply<T, E>,
        outcome: Result<T, E>,
    ) {
        self.outbox.0.push(Box::new(|| drop(reply.send(outcome))));
    }
}

/// Answers that wait for their turn's records to be durable.
#[derive(Default)]
pub(crate) struct Outbox(Vec<Box<dyn FnOnce()>>);

impl Outbox {
    pub(crate) fn send(self) {
        self.0.into_iter().for_each(|send| send());
    }
}
