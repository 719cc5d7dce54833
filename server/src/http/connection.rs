//! One client's connection: a request at a time, for as long as the client keeps up.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Weak;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::reply::Reply;
use crate::quota::memory::Permit;
use crate::security::Authenticator;
use crate::services::Session;

/// The most that a connection reads at a time, and so the limit on a request's head.
const READ_BUFFER_BYTES_MAX: usize = 64 << 10;
/// How long a reply may hold memory while others wait for it.
const WRITE_GRACE: Duration = Duration::from_secs(5);
/// How long input is discarded after the last reply; closing over unread input would reset the
/// connection, and could take that reply with it. Many clients read only once they have sent all.
const LINGER: Duration = Duration::from_millis(100);
const LINGER_AFTER_REFUSAL: Duration = Duration::from_secs(10);

struct Connection<'a> {
    session: &'a Session,
    gate: &'a Authenticator,
    /// Since when it has been the client's turn: to take a reply, then to send the next head.
    waiting_since: Cell<Option<Instant>>,
    reply_memory: RefCell<Weak<Permit>>,
    has_unread_body: Cell<bool>,
}

/// Serves a client until it finishes or stalls, or until `stop`. A request that has begun by then
/// is still answered.
pub(crate) async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    session: &Session,
    gate: &Authenticator,
    stop: impl Future<Output = ()>,
) {
    let connection = Connection {
        session,
        gate,
        waiting_since: Cell::new(Some(Instant::now())),
        reply_memory: RefCell::default(),
        has_unread_body: Cell::new(false),
    };
    tokio::select! {
        biased;
        () = connection.exchange(&mut stream, stop) => {}
        () = connection.stalled() => return,
    }
    let linger = if connection.has_unread_body.get() { LINGER_AFTER_REFUSAL } else { LINGER };
    let _ = timeout(linger, async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    })
    .await;
}

impl Connection<'_> {
    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        stop: impl Future<Output = ()>,
    ) {
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut options = http1::Builder::new();
        options.half_close(true).header_read_timeout(None).max_buf_size(READ_BUFFER_BYTES_MAX);
        let mut requests = pin!(options.serve_connection(TokioIo::new(stream), service));
        let stop = async {
            tokio::select! {
                biased;
                () = stop => {}
                () = self.session.dismissal() => {}
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = &mut requests => outcome,
            () = stop => {
                requests.as_mut().graceful_shutdown();
                requests.await
            }
        };
        if let Err(error) = outcome
            && error.is_parse()
        {
            self.session.metrics().connections_dropped_total.increment(1);
            self.session.complain(format_args!("closing the HTTP connection: {error}"));
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        self.waiting_since.set(None);
        let (head, mut body) = request.into_parts();
        let answer =
            super::answer(self.session, self.gate, Request::from_parts(head, &mut body)).await;
        if let Err(failure) = &answer {
            // A shipper may drop its data without a word.
            let (status, message) = (failure.status.http(), &failure.message);
            let line = failure.line.map(|line| format!(", line {line}")).unwrap_or_default();
            self.session.complain(format_args!("HTTP {status}{line}: {message:.300}"));
        }
        let is_cut_short = answer.is_err() && !body.is_end_stream();
        let (mut response, memory) = answer.unwrap_or_else(Reply::from).into_response();
        if is_cut_short {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }

        let metrics = self.session.metrics();
        metrics.http_requests_total.increment(1);
        if !response.status().is_success() {
            metrics.http_errors_total.increment(1);
        }
        self.has_unread_body.set(!response.status().is_success() && !body.is_end_stream());
        self.reply_memory.replace(memory);
        self.waiting_since.set(Some(Instant::now()));
        response
    }

    /// Ends once the client has had its turn for `http.timeout.ms`, or a quarter longer, or keeps
    /// memory from others by not reading.
    async fn stalled(&self) {
        let wait_max = self.session.settings().http_timeout;
        loop {
            sleep(WRITE_GRACE.min(wait_max / 4)).await;
            let Some(waited) = self.waiting_since.get().map(|since| since.elapsed()) else {
                continue;
            };
            let pool = &self.session.memory().responses;
            let is_needed = pool.is_short() || pool.free_bytes() < pool.capacity() / 4;
            let holds_memory = self.reply_memory.borrow().strong_count() > 0;
            if waited >= wait_max || waited >= WRITE_GRACE && holds_memory && is_needed {
                return;
            }
        }
    }
}
