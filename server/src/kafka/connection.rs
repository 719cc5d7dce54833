//! One client's connection, in one task: requests come in while earlier ones wait, and replies
//! leave in the order of their requests, as many to a write as are ready.

use std::cell::Cell;
use std::io::IoSlice;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::sasl::scram::Hash;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::api::{Api, Audience};
use super::frames::Frames;
use super::{CloseReason, Pending, Reply, login};
use crate::config::ListenerRole;
use crate::quota::memory::Permit;
use crate::security::Authenticator;
use crate::services::Session;

/// No request is read while those in flight weigh this much. A small produce request weighs 1.
pub(super) const WEIGHT_MAX: usize = 256;

/// After this much input, the core's other work gets a turn.
const TURN_BYTES: usize = 256 << 10;
/// Replies stop gathering for one write at this size. A larger one counts against the budget.
const WRITE_BYTES_MAX: usize = 256 << 10;
/// How long a client may take none of its replies while others wait for memory, and at any time.
const WRITE_GRACE: Duration = Duration::from_secs(5);
const WRITE_SILENCE_MAX: Duration = Duration::from_secs(120);
/// How long input is discarded after the last reply; closing over unread input would reset the
/// connection, and could take that reply with it.
const LINGER: Duration = Duration::from_millis(100);
/// How long a client that is dismissed waits for its last replies. Those that need other nodes
/// would hold it until its own timeout.
const DISMISSAL_GRACE: Duration = Duration::from_millis(250);

struct Connection {
    session: Rc<Session>,
    weight: Cell<usize>,
    lighter: Notify,
    /// Whether a request has been answered since the last look for idleness.
    was_active: Cell<bool>,
    /// Whether another node calls on it.
    is_peer: Cell<bool>,
}

/// Serves a client until it finishes or misbehaves, or until `stop`. Requests that were taken in
/// by then are still answered.
pub(crate) async fn serve(
    mut input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    session: Rc<Session>,
    gate: &Authenticator,
    stop: impl Future<Output = ()>,
) {
    let (weight, was_active, is_peer) = Default::default();
    let connection = Connection { session, weight, lighter: Notify::new(), was_active, is_peer };
    let outcome = connection.run(&mut input, &mut output, gate, stop).await;
    match outcome {
        Ok(()) => {}
        Err(CloseReason::Socket(_)) => return,
        Err(hangup) => {
            connection.session.metrics().connections_dropped_total.increment(1);
            connection.session.complain(format_args!("closing the connection: {hangup}"));
        }
    }
    if output.shutdown().await.is_ok() {
        let _ = timeout(LINGER, tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
    }
}

impl Connection {
    async fn run(
        &self,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        gate: &Authenticator,
        stop: impl Future<Output = ()>,
    ) -> Result<(), CloseReason> {
        let mut stop = pin!(stop);
        let mut hash = None;
        if !gate.mechanisms().is_empty() {
            let login = Box::pin(login::perform(&mut input, &mut output, &self.session, gate));
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                login = timeout(self.session.settings().security.login_time_max, login) => {
                    hash = login.or(Err(CloseReason::Stalled("logging in")))??;
                }
            }
        }
        let (queue, queued) = mpsc::unbounded_channel();
        let mut replies = pin!(self.write_replies(output, queued));
        let read = tokio::select! {
            biased;
            () = stop => Ok(()),
            hangup = self.revoked(gate, hash) => {
                self.session.end();
                let _ = timeout(DISMISSAL_GRACE, replies).await;
                return Err(hangup);
            }
            read = self.read_requests(input, gate, queue) => read,
            written = &mut replies => return written,
            () = self.idle() => Ok(()),
            () = self.dismissed() => {
                self.session.end();
                return timeout(DISMISSAL_GRACE, replies).await.unwrap_or(Ok(()));
            }
        };
        self.session.end();
        read.and(replies.await)
    }

    async fn read_requests(
        &self,
        input: impl AsyncRead + Unpin,
        gate: &Authenticator,
        queue: mpsc::UnboundedSender<Pending>,
    ) -> Result<(), CloseReason> {
        let session = &self.session;
        let mut frames = Frames::new(input, session.memory(), session.settings().request_bytes_max)
            .taking_peers(session.caller().door.is_some());
        let mut turn_bytes = 0;
        let admit = |api: &Api| match (api.audience, session.caller().door) {
            (Audience::Peers, None) => Err(CloseReason::NotForPeers),
            (Audience::Peers, _) => session.permit_as_node().map_err(CloseReason::Denied),
            (Audience::Clients, Some(ListenerRole::Controller)) => Err(CloseReason::NotForClients),
            (Audience::Clients, _) if session.has_stale_access(gate) => {
                Err(CloseReason::StaleAccess)
            }
            _ => Ok(()),
        };
        while let Some((api, frame)) = frames.next(admit).await? {
            match api.audience {
                Audience::Anyone => {}
                Audience::Clients => session.ready().await,
                Audience::Peers => self.is_peer.set(true),
            }
            turn_bytes += frame.len();
            let pending = (api.start)(session.clone(), frame).await?;
            self.weight.set(self.weight.get() + pending.weight);
            // The receiver outlives this loop.
            let _ = queue.send(pending);

            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            while self.weight.get() >= WEIGHT_MAX {
                self.lighter.notified().await;
            }
        }
        Ok(())
    }

    async fn write_replies(
        &self,
        mut output: impl AsyncWrite + Unpin,
        mut queued: mpsc::UnboundedReceiver<Pending>,
    ) -> Result<(), CloseReason> {
        let mut outgoing = Outgoing::default();
        while let Some(Pending { weight, mut reply }) = queued.recv().await {
            let reply = match futures::poll!(&mut reply) {
                Poll::Ready(reply) => reply,
                Poll::Pending => {
                    self.flush(&mut output, &mut outgoing).await?;
                    reply.await
                }
            };
            if self.weight.replace(self.weight.get() - weight) >= WEIGHT_MAX {
                self.lighter.notify_one();
            }
            self.was_active.set(true);
            if let Ok(Reply::Frame(_, errors)) = &reply {
                errors.count(&self.session);
            }

            if let Ok(Reply::Frame(frame, _)) = &reply
                && frame.len() > WRITE_BYTES_MAX
            {
                self.flush(&mut output, &mut outgoing).await?;
                let memory = self.session.memory().for_reply(frame.len()).await;
                outgoing.memory.push(memory.ok_or(CloseReason::NoRoomForReply)?);
            }
            let added = reply.map(|reply| outgoing.add(reply));
            if added.is_err() || queued.is_empty() || outgoing.bytes >= WRITE_BYTES_MAX {
                self.flush(&mut output, &mut outgoing).await?;
            }
            added?;
        }
        Ok(())
    }

    async fn flush(
        &self,
        output: &mut (impl AsyncWrite + Unpin),
        outgoing: &mut Outgoing,
    ) -> Result<(), CloseReason> {
        for chunks in outgoing.chunks.chunks(64) {
            let mut slices = [IoSlice::new(&[]); 64];
            slices.iter_mut().zip(chunks).for_each(|(slice, chunk)| *slice = IoSlice::new(chunk));
            let mut unwritten = &mut slices[..chunks.len()];
            while !unwritten.is_empty() {
                let written = self.patiently(output.write_vectored(unwritten)).await?;
                if written == 0 {
                    return Err(CloseReason::Socket(std::io::ErrorKind::WriteZero.into()));
                }
                IoSlice::advance_slices(&mut unwritten, written);
            }
        }
        outgoing.clear();
        self.patiently(output.flush()).await
    }

    /// Waits for a write, unless the client has stopped reading.
    async fn patiently<T>(
        &self,
        write: impl Future<Output = std::io::Result<T>>,
    ) -> Result<T, CloseReason> {
        let stalled = async {
            for _ in 0..WRITE_SILENCE_MAX.as_secs() / WRITE_GRACE.as_secs() {
                sleep(WRITE_GRACE).await;
                let memory = self.session.memory();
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

    /// Ends once a client should try another node. Other nodes stay, as they may be the way back.
    async fn dismissed(&self) {
        self.session.dismissal().await;
        if self.is_peer.get() {
            std::future::pending().await
        }
    }

    /// Ends once the caller's login no longer holds.
    async fn revoked(&self, gate: &Authenticator, hash: Option<Hash>) -> CloseReason {
        if gate.mechanisms().is_empty() && self.session.settings().security.authorizer.is_none() {
            return std::future::pending().await;
        }
        let stale = async {
            gate.becomes_stale().await;
            // Other nodes stay, as they are the way back to the quorum.
            while self.is_peer.get() || !self.session.has_stale_access(gate) {
                gate.becomes_stale().await;
            }
        };
        tokio::select! {
            biased;
            () = self.session.user_deleted(gate, hash) => CloseReason::UserDeleted,
            () = stale => CloseReason::StaleAccess,
        }
    }

    /// Ends once nothing has been in flight for `connections.max.idle.ms`, or a quarter longer.
    async fn idle(&self) {
        let quarter = (self.session.settings().idle_max / 4).max(Duration::from_millis(1));
        let mut idle_quarters = 0;
        while idle_quarters < 4 {
            sleep(quarter).await;
            let was_active = self.was_active.replace(false) || self.weight.get() > 0;
            idle_quarters = if was_active { 0 } else { idle_quarters + 1 };
        }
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
            Reply::Frame(frame, _) => self.chunks.push(frame),
            Reply::Records(chunks, memory) => {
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
