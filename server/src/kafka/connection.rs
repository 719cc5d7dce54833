//! Serves one client's connection, in one task.
//!
//! Requests are read while earlier ones wait. Replies leave in the order of their requests, and
//! those that are ready together share a write.
//!
//! A connection whose writes mostly go to another core moves there. It does so between two requests,
//! once all earlier ones are answered, so no request can overtake another.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::IoSlice;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use flushline_wire::sasl::scram::Hash;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::api::{Api, Audience};
use super::close_reason::CloseReason;
use super::dispatch::{Incoming, Pending, WEIGHT_MAX};
use super::frames::FrameReader;
use super::login;
use super::response::Reply;
use crate::config::ListenerRole;
use crate::quota::core_connections::AssignedCore;
use crate::quota::memory::Permit;
use crate::security::Authenticator;
use crate::services::{Connection, Services};

/// After this much input, the core's other work gets a turn.
const TURN_BYTES: usize = 256 << 10;
/// Replies stop collecting for one write at this size. A larger reply needs a memory permit.
const WRITE_BYTES_MAX: usize = 256 << 10;
/// After this much output, the core's other work gets a turn. The socket would take megabytes.
const WRITE_TURN_BYTES: usize = 512 << 10;
/// How long a client may read none of its replies while others wait for memory.
const WRITE_GRACE: Duration = Duration::from_secs(5);
/// The same when nobody waits.
const WRITE_SILENCE_MAX: Duration = Duration::from_secs(120);
/// How long input is discarded after the last reply; closing over unread input would reset the
/// connection, and could take that reply with it.
const LINGER: Duration = Duration::from_millis(100);
/// How long pending replies get when the broker disconnects a client. A reply that needs other
/// nodes would otherwise hold the client until its own timeout.
const DISCONNECT_GRACE: Duration = Duration::from_millis(250);

/// The requests in flight on a connection whose login is over.
struct Pipeline<'c> {
    services: &'c Services,
    connection: &'c Connection,
    authenticator: &'c Authenticator,
    core: &'c AssignedCore,
    /// The total weight of the pending requests. Reading pauses at `WEIGHT_MAX`.
    weight: Cell<usize>,
    weight_fell: Notify,
    /// Whether a request has been answered since the last check for idleness.
    was_active: Cell<bool>,
    /// Whether the client is another node.
    is_peer: Cell<bool>,
    is_moving: Cell<bool>,
}

/// Where a connection stands between two requests, for another core to go on from.
#[derive(Default)]
pub(crate) struct Paused {
    /// Names the credential, if the login was by SCRAM.
    scram_hash: Option<Hash>,
    /// Input that has been read, and belongs to the next requests.
    unread: Vec<u8>,
}

/// The requests whose first step is done, oldest first. Their weights limit it.
///
/// It wakes nobody: the connection's task polls the writer of replies after each poll of the reader.
#[derive(Default)]
struct Queue<'c> {
    pending: RefCell<VecDeque<Pending<'c>>>,
    is_closed: Cell<bool>,
}

/// Why the broker reads no further request.
enum Ending {
    /// Every pending request is answered.
    Gentle,
    /// The pending requests get [`DISCONNECT_GRACE`].
    Revoked(CloseReason),
    QuorumLost,
}

/// Serves a client until it finishes or misbehaves, or until `stop`. Requests that have been read
/// by then are still answered.
///
/// Returns something only if it has changed `core`. That core then calls this with it as `resumed`.
pub(crate) async fn serve(
    (mut input, mut output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    services: &Services,
    connection: &mut Connection,
    authenticator: &Authenticator,
    core: &AssignedCore,
    resumed: Option<Paused>,
    stop: impl Future<Output = ()>,
) -> Option<Paused> {
    let halves = (&mut input, &mut output);
    match log_in_and_run(halves, services, connection, authenticator, core, resumed, stop).await {
        Ok(None) => {}
        Ok(paused) => return paused,
        Err(CloseReason::Socket(_)) => return None,
        Err(reason) => {
            services.metrics().connections_dropped_total.increment(1);
            let client = connection.info().client_address;
            services.client_log.warn(client, format_args!("closing the connection: {reason}"));
        }
    }
    if output.shutdown().await.is_ok() {
        let _ = timeout(LINGER, tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
    }
    None
}

async fn log_in_and_run(
    (mut input, mut output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    services: &Services,
    connection: &mut Connection,
    authenticator: &Authenticator,
    core: &AssignedCore,
    resumed: Option<Paused>,
    stop: impl Future<Output = ()>,
) -> Result<Option<Paused>, CloseReason> {
    let mut stop = pin!(stop);
    let start = match resumed {
        Some(paused) => paused,
        None if authenticator.mechanisms().is_empty() => Paused::default(),
        None => {
            let login = Box::pin(login::log_in(&mut input, &mut output, services, authenticator));
            let login = tokio::select! {
                biased;
                () = &mut stop => return Ok(None),
                login = timeout(services.settings.security.login_time_max, login) => {
                    login.or(Err(CloseReason::Stalled("logging in")))??
                }
                // The login of a stored user waits for the join.
                false = services.metadata.joins_soon() => return Err(CloseReason::NotJoined),
            };
            connection.log_in(login.principal);
            Paused { scram_hash: login.scram_hash, unread: Vec::new() }
        }
    };
    let pipeline = Pipeline {
        services,
        connection,
        authenticator,
        core,
        weight: Cell::new(0),
        weight_fell: Notify::new(),
        was_active: Cell::new(false),
        is_peer: Cell::new(false),
        is_moving: Cell::new(false),
    };
    pipeline.run(input, output, start, stop).await
}

impl<'c> Pipeline<'c> {
    async fn run(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        start: Paused,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Paused>, CloseReason> {
        let queue = Queue::default();
        let mut replies = pin!(self.write_replies(output, &queue));
        // A set polls its one member only when that is woken. Polling it at every request would
        // take the locks of signals that all cores share.
        let mut urgent = FuturesUnordered::from_iter([self.urgent_ending(start.scram_hash, stop)]);
        let mut other = FuturesUnordered::from_iter([self.other_ending()]);
        let read = tokio::select! {
            biased;
            Some(ending) = urgent.next() => Err(ending),
            read = self.read_requests(input, start, &queue) => Ok(read),
            written = &mut replies => return written.map(|()| None),
            // After the reader: a request that waits for the lost quorum must first get its error.
            Some(ending) = other.next() => Err(ending),
        };
        queue.is_closed.set(true);
        if let Ok(Ok(Some(paused))) = read {
            return replies.await.map(|()| Some(paused));
        }
        self.connection.begin_closing();
        let closed = match read {
            Ok(read) => read.and(replies.await),
            Err(Ending::Gentle) => replies.await,
            Err(Ending::Revoked(reason)) => {
                let _ = timeout(DISCONNECT_GRACE, replies).await;
                Err(reason)
            }
            Err(Ending::QuorumLost) => timeout(DISCONNECT_GRACE, replies).await.unwrap_or(Ok(())),
        };
        closed.map(|()| None)
    }

    async fn urgent_ending(
        &self,
        scram_hash: Option<Hash>,
        stop: impl Future<Output = ()>,
    ) -> Ending {
        tokio::select! {
            biased;
            () = stop => Ending::Gentle,
            reason = self.revoked(scram_hash) => Ending::Revoked(reason),
        }
    }

    async fn other_ending(&self) -> Ending {
        tokio::select! {
            biased;
            () = self.idle() => Ending::Gentle,
            () = self.quorum_lost() => Ending::QuorumLost,
        }
    }

    async fn read_requests(
        &self,
        input: impl AsyncRead + Unpin,
        Paused { scram_hash, unread }: Paused,
        queue: &Queue<'c>,
    ) -> Result<Option<Paused>, CloseReason> {
        let Self { services, connection, .. } = *self;
        let mut frames =
            FrameReader::new(input, &services.memory, services.settings.request_bytes_max)
                .taking_peers(connection.info().role.is_some())
                .after(&unread);
        drop(unread);
        let (mut turn_bytes, mut is_node_ready) = (0, false);
        while let Some((api, frame)) = frames.next(|api| self.admit(api)).await? {
            match api.audience {
                Audience::Clients if !is_node_ready => {
                    if !services.metadata.joins_soon().await {
                        return Err(CloseReason::NotJoined);
                    }
                    is_node_ready = true;
                }
                Audience::Anyone | Audience::Clients => {}
                Audience::Peers => {
                    self.is_peer.set(true);
                    connection.note_peer_call();
                }
            }
            turn_bytes += frame.len();
            let pending =
                (api.start)(Incoming { services, connection, api: api.name, frame }).await?;
            self.weight.set(self.weight.get() + pending.weight);
            queue.pending.borrow_mut().push_back(pending);

            if let Some(core) = connection.take_better_core()
                && !self.is_peer.get()
                && self.core.try_change(core)
            {
                self.is_moving.set(true);
                while self.weight.get() > 0 {
                    self.weight_fell.notified().await;
                }
                return Ok(Some(Paused { scram_hash, unread: frames.unread().to_vec() }));
            }
            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            while self.weight.get() >= WEIGHT_MAX {
                self.weight_fell.notified().await;
            }
        }
        Ok(None)
    }

    /// Whether this client may call `api` at this listener.
    fn admit(&self, api: &Api) -> Result<(), CloseReason> {
        match (api.audience, self.connection.info().role) {
            (Audience::Peers, None) => Err(CloseReason::NotForPeers),
            (Audience::Peers, Some(_)) => {
                let principal = self.connection.principal();
                self.services.authorizer.authorize_node(principal).map_err(CloseReason::Denied)
            }
            (Audience::Clients, Some(ListenerRole::Controller)) => Err(CloseReason::NotForClients),
            (Audience::Clients, _) if self.has_stale_access() => Err(CloseReason::StaleAccess),
            (Audience::Clients | Audience::Anyone, _) => Ok(()),
        }
    }

    fn has_stale_access(&self) -> bool {
        self.services.logins.has_stale_access(self.authenticator, self.connection.principal())
    }

    async fn write_replies(
        &self,
        mut output: impl AsyncWrite + Unpin,
        queue: &Queue<'c>,
    ) -> Result<(), CloseReason> {
        let mut outgoing = Outgoing::default();
        while let Some(Pending { weight, mut reply }) = queue.next().await {
            let reply = match futures::poll!(&mut reply) {
                Poll::Ready(reply) => reply,
                Poll::Pending => {
                    self.flush(&mut output, &mut outgoing).await?;
                    reply.await
                }
            };
            if self.weight.replace(self.weight.get() - weight) >= WEIGHT_MAX || self.is_moving.get()
            {
                self.weight_fell.notify_one();
            }
            self.was_active.set(true);

            if let Ok(Reply::Frame(frame)) = &reply
                && frame.len() > WRITE_BYTES_MAX
            {
                self.flush(&mut output, &mut outgoing).await?;
                let memory = self.services.memory.for_reply(frame.len()).await;
                outgoing.memory.push(memory.ok_or(CloseReason::NoRoomForReply)?);
            }
            match reply {
                Ok(reply) => outgoing.add(reply),
                Err(reason) => {
                    self.flush(&mut output, &mut outgoing).await?;
                    return Err(reason);
                }
            }
            if queue.pending.borrow().is_empty() || outgoing.bytes >= WRITE_BYTES_MAX {
                self.flush(&mut output, &mut outgoing).await?;
            }
        }
        Ok(())
    }

    async fn flush(
        &self,
        output: &mut (impl AsyncWrite + Unpin),
        outgoing: &mut Outgoing,
    ) -> Result<(), CloseReason> {
        let (mut unwritten, mut turn_bytes) = (&mut outgoing.chunks[..], 0);
        while !unwritten.is_empty() {
            if turn_bytes >= WRITE_TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let mut written = self.unless_stalled(write_some(output, unwritten)).await?;
            turn_bytes += written;
            let count = unwritten.len();
            while let Some(first) = unwritten.first_mut() {
                if first.len() > written {
                    first.advance(written);
                    break;
                }
                written -= first.len();
                unwritten = &mut unwritten[1..];
            }
            if written == 0 && unwritten.len() == count {
                return Err(CloseReason::Socket(std::io::ErrorKind::WriteZero.into()));
            }
        }
        outgoing.clear();
        self.unless_stalled(output.flush()).await
    }

    /// Waits for a write, unless the client has stopped reading.
    async fn unless_stalled<T>(
        &self,
        write: impl Future<Output = std::io::Result<T>>,
    ) -> Result<T, CloseReason> {
        let stalled = async {
            for _ in 0..WRITE_SILENCE_MAX.as_secs() / WRITE_GRACE.as_secs() {
                sleep(WRITE_GRACE).await;
                let memory = &self.services.memory;
                let pools = [&memory.responses, &memory.small_queries, &memory.large_queries];
                if pools.iter().any(|pool| pool.is_short()) {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            written = write => Ok(written?),
            () = stalled => Err(CloseReason::Stalled("reading its replies")),
        }
    }

    /// Returns once the client should try another node. Peers stay connected, since they may be
    /// the way back to the quorum.
    async fn quorum_lost(&self) {
        self.services.metadata.clients_should_leave().await;
        if self.is_peer.get() {
            std::future::pending().await
        }
    }

    /// Returns once the client's login no longer holds.
    async fn revoked(&self, scram_hash: Option<Hash>) -> CloseReason {
        let Self { services, connection, authenticator, .. } = *self;
        if authenticator.mechanisms().is_empty() && !services.authorizer.is_enabled() {
            return std::future::pending().await;
        }
        let user_deleted =
            services.logins.user_deleted(authenticator, connection.principal(), scram_hash);
        let stale = async {
            authenticator.becomes_stale().await;
            // Peers stay connected, since they are the way back to the quorum.
            while self.is_peer.get() || !self.has_stale_access() {
                authenticator.becomes_stale().await;
            }
        };
        tokio::select! {
            biased;
            () = user_deleted => CloseReason::UserDeleted,
            () = stale => CloseReason::StaleAccess,
        }
    }

    /// Returns once nothing has been in flight for `connections.max.idle.ms`, or a quarter longer.
    async fn idle(&self) {
        let quarter = (self.services.settings.idle_max / 4).max(Duration::from_millis(1));
        let mut idle_quarters = 0;
        while idle_quarters < 4 {
            sleep(quarter).await;
            let was_active = self.was_active.replace(false) || self.weight.get() > 0;
            idle_quarters = if was_active { 0 } else { idle_quarters + 1 };
        }
    }
}

/// Writes from the start of `chunks`, at most [`WRITE_TURN_BYTES`].
async fn write_some(
    output: &mut (impl AsyncWrite + Unpin),
    chunks: &[Bytes],
) -> std::io::Result<usize> {
    if let [only] = chunks {
        // The kernel has a shorter path for a plain send than for a vectored write.
        return output.write(&only[..only.len().min(WRITE_TURN_BYTES)]).await;
    }
    let (mut slices, mut count, mut room) = ([IoSlice::new(&[]); 64], 0, WRITE_TURN_BYTES);
    while count < slices.len().min(chunks.len()) && room > 0 {
        slices[count] = IoSlice::new(&chunks[count][..chunks[count].len().min(room)]);
        room -= slices[count].len();
        count += 1;
    }
    output.write_vectored(&slices[..count]).await
}

impl<'c> Queue<'c> {
    /// The oldest request, or nothing once the queue is closed and empty.
    async fn next(&self) -> Option<Pending<'c>> {
        poll_fn(|_| match self.pending.borrow_mut().pop_front() {
            None if !self.is_closed.get() => Poll::Pending,
            next => Poll::Ready(next),
        })
        .await
    }
}

/// Replies that are ready and not yet written.
#[derive(Default)]
struct Outgoing {
    chunks: Vec<Bytes>,
    bytes: usize,
    memory: Vec<Permit>,
}

impl Outgoing {
    fn add(&mut self, reply: Reply) {
        let known = self.chunks.len();
        match reply {
            Reply::Nothing => {}
            Reply::Frame(frame) => self.chunks.push(frame),
            Reply::Chunks(chunks, memory) => {
                self.chunks.extend(chunks.into_iter().filter(|chunk| !chunk.is_empty()));
                self.memory.extend(memory);
            }
        }
        self.bytes += self.chunks[known..].iter().map(Bytes::len).sum::<usize>();
    }

    fn clear(&mut self) {
        self.chunks.clear();
        self.chunks.shrink_to(WEIGHT_MAX);
        self.memory.clear();
        self.bytes = 0;
    }
}
