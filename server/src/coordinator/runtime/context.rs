//! The interface between a coordinator's state machine and the rest of the broker: the time, the
//! limits, a log and a queue of replies. Tests supply their own.
//!
//! State changes only after its records are appended, and replies are sent only after those records
//! are durable. So no client sees a state that a crash could undo.

use std::time::Duration;

use flushline_records::batch::{Marker, Transaction};
use tokio::sync::oneshot;

use super::Record;

/// The sending half of a reply. If it is dropped, the caller gets
/// [`CoordinatorError::Unavailable`].
pub(crate) type Reply<T, E> = oneshot::Sender<Result<T, E>>;

/// Why a shard rejects a call, or its log rejects a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoordinatorError {
    Loading,
    Unavailable,
    NotCoordinator,
    /// A transactional write came after its transaction's marker.
    TransactionEnded,
    /// A transactional write came from a producer epoch that has been replaced.
    Fenced,
}

#[derive(Clone, Copy)]
pub(crate) enum LogEntry<'a> {
    /// Records, and the client's transaction if they are part of one. The transaction coordinator
    /// has already verified that the transaction includes this partition.
    Records(&'a [Record], Option<Transaction>),
    Marker(Marker),
}

/// The partition to which a state machine writes.
pub(crate) trait CoordinatorLog {
    /// Appends the entry or fails, without waiting for it to be durable. Returns whether the log
    /// grew, which it does not for a duplicate marker.
    fn write(&mut self, entry: LogEntry) -> Result<bool, CoordinatorError>;

    fn append(&mut self, records: &[Record]) -> Result<(), CoordinatorError> {
        self.write(LogEntry::Records(records, None)).map(drop)
    }

    /// Delays this iteration's replies until this node is known to be the leader still. If the
    /// iteration also writes, the acknowledgement of that write is the proof.
    fn confirm_leadership(&mut self) {}
}

/// What a state machine may use during one iteration of its shard's event loop.
pub(crate) struct Context<'a, Settings, Usage> {
    /// Monotonic time, for timeouts.
    pub(crate) now: Duration,
    pub(crate) wall_ms: i64,
    /// Wall time for deciding what has expired. It lags `wall_ms` while the wall clock is not
    /// trusted.
    pub(crate) expiry_ms: i64,
    pub(crate) settings: Settings,
    /// The largest record that the log accepts.
    pub(crate) record_bytes_max: usize,
    /// Counters that the shards of all cores share, for node-wide limits.
    pub(crate) usage: &'a Usage,
    pub(crate) log: &'a mut dyn CoordinatorLog,
    pub(crate) deferred: DeferredReplies,
}

impl<Settings, Usage> Context<'_, Settings, Usage> {
    /// Queues a reply, to be sent once this iteration's writes are durable.
    pub(crate) fn respond<T: 'static, E: 'static>(
        &mut self,
        reply: Reply<T, E>,
        outcome: Result<T, E>,
    ) {
        self.deferred.0.push(Box::new(|| drop(reply.send(outcome))));
    }
}

/// Replies that wait for their iteration's writes to be durable.
#[derive(Default)]
pub(crate) struct DeferredReplies(Vec<Box<dyn FnOnce()>>);

impl DeferredReplies {
    pub(crate) fn send(self) {
        for send in self.0 {
            send();
        }
    }
}
