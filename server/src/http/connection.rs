//! Serves one client's connection, one request at a time, for as long as the client keeps up.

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
use super::routes;
use crate::quota::memory::Permit;
use crate::security::Authenticator;
use crate::services::{Connection, Services};

/// The most that a connection reads at a time, and so the limit on a request's head.
const READ_BUFFER_BYTES_MAX: usize = 64 << 10;
/// How long a reply may hold memory while others wait for it.
const WRITE_GRACE: Duration = Duration::from_secs(5);
/// How long input is discarded after the last reply; closing over unread input would reset the
/// connection, and could take that reply with it. Many clients read only once they have sent all.
const LINGER: Duration = Duration::from_millis(100);
const LINGER_AFTER_ERROR: Duration = Duration::from_secs(10);

struct HttpConnection<'a> {
    services: &'a Services,
    connection: &'a Connection,
    authenticator: &'a Authenticator,
    /// Since when the broker has waited for the client to read a reply and send its next request.
    waiting_since: Cell<Option<Instant>>,
    /// Alive while the latest reply holds memory.
    reply_memory: RefCell<Weak<Permit>>,
    has_unread_body: Cell<bool>,
}

/// Serves a client until it finishes or stalls, or until `stop`. A request that has begun by then
/// is still answered.
pub(crate) async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    services: &Services,
    connection: &Connection,
    authenticator: &Authenticator,
    stop: impl Future<Output = ()>,
) {
    let http = HttpConnection {
        services,
        connection,
        authenticator,
        waiting_since: Cell::new(Some(Instant::now())),
        reply_memory: RefCell::default(),
        has_unread_body: Cell::new(false),
    };
    tokio::select! {
        biased;
        () = http.exchange(&mut stream, stop) => {}
        () = http.stalled() => return,
    }
    let linger = if http.has_unread_body.get() { LINGER_AFTER_ERROR } else { LINGER };
    let _ = timeout(linger, async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    })
    .await;
}

impl HttpConnection<'_> {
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
                () = self.services.metadata.clients_should_leave() => {}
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
            self.services.metrics().connections_dropped_total.increment(1);
            self.warn(format_args!("closing the HTTP connection: {error}"));
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        self.waiting_since.set(None);
        let (head, mut body) = request.into_parts();
        let answer =
            routes::answer(self.services, self.connection, self.authenticator, head, &mut body)
                .await;
        if let Err(failure) = &answer {
            // A log shipper may drop its data silently after an error, so the broker logs it.
            let (status, message) = (failure.status.http(), &failure.message);
            let line = failure.line.map(|line| format!(", line {line}")).unwrap_or_default();
            self.warn(format_args!("HTTP {status}{line}: {message:.300}"));
        }
        let is_cut_short = answer.is_err() && !body.is_end_stream();
        let (mut response, memory) = answer.unwrap_or_else(Reply::from).into_response();
        if is_cut_short {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }

        let metrics = self.services.metrics();
        metrics.http_requests_total.increment(1);
        if !response.status().is_success() {
            metrics.http_errors_total.increment(1);
        }
        self.has_unread_body.set(!response.status().is_success() && !body.is_end_stream());
        self.reply_memory.replace(memory);
        self.waiting_since.set(Some(Instant::now()));
        response
    }

    fn warn(&self, message: std::fmt::Arguments) {
        self.services.client_log.warn(self.connection.info().client_address, message);
    }

    /// Returns once the broker has waited on the client for `http.timeout.ms`, or a quarter longer.
    /// Returns sooner if an unread reply holds memory that others need.
    async fn stalled(&self) {
        let wait_max = self.services.settings.http_timeout;
        loop {
            sleep(WRITE_GRACE.min(wait_max / 4)).await;
            let Some(waited) = self.waiting_since.get().map(|since| since.elapsed()) else {
                continue;
            };
            let pool = &self.services.memory.responses;
            let is_needed = pool.is_short() || pool.free_bytes() < pool.capacity() / 4;
            let holds_memory = self.reply_memory.borrow().strong_count() > 0;
            if waited >= wait_max || waited >= WRITE_GRACE && holds_memory && is_needed {
                return;
            }
        }
    }
}
