//! One connection to one broker. Requests leave in the order of the calls that made them, whether
//! or not their answers are awaited, and every one is answered, failed or timed out.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::{Checked, frame, request, response};
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::protocol::Request;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::{ClientError, Dial};

/// Above any fetch, and below what the first bytes of HTTP, SSH or TLS spell as a length.
const RESPONSE_BYTES_MAX: usize = 256 << 20;
/// The most requests waiting to be written, and the most waiting for an answer.
const QUEUE_MAX: usize = 1 << 16;
const REQUESTS_PER_WRITE_MAX: usize = 256;
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);

/// A handle to a connection. It closes once every clone and every pending answer is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    address: Arc<str>,
    timeout: Duration,
    apis: OnceLock<Vec<ApiVersion>>,
    correlation_id: AtomicI32,
    queue: mpsc::Sender<Outgoing>,
    /// Why the connection ended. Set before any waiter is dropped.
    failure: Arc<OnceLock<String>>,
    driver: AbortHandle,
}

struct Outgoing {
    chunks: [Bytes; 2],
    /// `None` if the broker will not answer; `done` then fires once the request is written.
    correlation_id: Option<i32>,
    done: Done,
}

type Done = oneshot::Sender<Bytes>;

impl Connection {
    /// Dials a broker, learns its versions and logs in. Each request may take `request_timeout`.
    ///
    /// # Errors
    /// Nothing listens at `address`, what does is not a Kafka broker, or the login fails.
    pub async fn open(
        dial: &impl Dial,
        address: &str,
        request_timeout: Duration,
    ) -> Result<Self, ClientError> {
        let address: Arc<str> = address.into();
        let patience = request_timeout.min(HANDSHAKE_TIME_MAX);
        let dialled =
            timeout(patience, dial.dial(&address)).await.unwrap_or_else(|e| Err(e.into()));
        let stream = dialled.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData => ClientError::Tls { address: address.clone(), cause },
            _ => ClientError::Connect { address: address.clone(), cause },
        })?;

        let (queue, queued) = mpsc::channel(QUEUE_MAX);
        let failure = Arc::new(OnceLock::new());
        let connection = Self(Arc::new(Shared {
            address: address.clone(),
            timeout: request_timeout,
            apis: OnceLock::new(),
            correlation_id: AtomicI32::new(0),
            queue,
            driver: tokio::spawn(drive(stream, queued, failure.clone())).abort_handle(),
            failure,
        }));

        let versions = connection.send_version(0, &ApiVersionsRequest::default());
        let cause = match timeout(patience, versions).await {
            Ok(Ok(versions)) => {
                connection.0.apis.get_or_init(|| versions.api_keys);
                if let Some(login) = dial.login() {
                    login.perform(&connection).await?;
                }
                return Ok(connection);
            }
            Ok(Err(ClientError::Disconnected { cause, .. })) => cause,
            Ok(Err(ClientError::Wire(cause))) => cause.to_string(),
            Ok(Err(_)) | Err(_) => format!("silent for {patience:?}"),
        };
        Err(ClientError::NotKafka { address, cause })
    }

    pub fn is_closed(&self) -> bool {
        self.0.failure.get().is_some()
    }

    /// The newest version of `R` that both ends speak.
    ///
    /// # Errors
    /// There is none.
    pub fn version<R: Request + Checked>(&self) -> Result<i16, ClientError> {
        let mut apis = self.0.apis.get().into_iter().flatten();
        apis.find(|api| api.api_key == R::KEY)
            .filter(|api| api.min_version <= R::VERSIONS.max && R::VERSIONS.min <= api.max_version)
            .map(|api| api.max_version.min(R::VERSIONS.max))
            .ok_or_else(|| ClientError::Unsupported {
                address: self.0.address.clone(),
                request: R::LAYOUT.message,
            })
    }

    /// Queues `request` now, at the newest version that both ends speak.
    pub fn send<R: Request<Response: Checked> + Checked>(
        &self,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, ClientError>> + use<R> {
        let answer = self.version::<R>().map(|version| self.send_version(version, request));
        async { answer?.await }
    }

    /// Queues `request` now, at `version`, whether or not the broker advertises that.
    pub fn send_version<R: Request<Response: Checked>>(
        &self,
        version: i16,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, ClientError>> + use<R> {
        let body = request::encode_body(version, request);
        let answer = body.map(|body| self.send_encoded::<R>(version, body.freeze()));
        async { answer?.await }
    }

    /// Queues a body from [`request::encode_body`] now, without copying it.
    pub fn send_encoded<R: Request<Response: Checked>>(
        &self,
        version: i16,
        body: Bytes,
    ) -> impl Future<Output = Result<R::Response, ClientError>> + use<R> {
        let frame = self.exchange::<R>(version, body, true);
        async move { Ok(response::decode::<R>(frame.await?, version)?.1) }
    }

    /// Queues a body that gets no answer (a produce with `acks=0`). Resolves once it is written.
    pub fn send_unanswered<R: Request>(
        &self,
        version: i16,
        body: Bytes,
    ) -> impl Future<Output = Result<(), ClientError>> + use<R> {
        let written = self.exchange::<R>(version, body, false);
        async { written.await.map(drop) }
    }

    fn exchange<R: Request>(
        &self,
        version: i16,
        body: Bytes,
        is_answered: bool,
    ) -> impl Future<Output = Result<Bytes, ClientError>> + use<R> {
        let shared = self.0.clone();
        let deadline = Instant::now() + shared.timeout;
        let (done, outcome) = oneshot::channel();
        let id = shared.correlation_id.fetch_add(1, Ordering::Relaxed);
        let queued = request::encode_head::<R>(id, version, body.len()).map(|head| {
            let correlation_id = is_answered.then_some(id);
            let outgoing = Outgoing { chunks: [head.freeze(), body], correlation_id, done };
            !matches!(shared.queue.try_send(outgoing), Err(mpsc::error::TrySendError::Full(_)))
        });
        async move {
            let address = || shared.address.clone();
            if !queued? {
                return Err(ClientError::Backlogged { address: address() });
            }
            match timeout_at(deadline, outcome).await {
                Ok(Ok(frame)) => Ok(frame),
                Ok(Err(_)) => {
                    // All that a listener with SASL says to a client without is its versions.
                    let hint = if id == 1 { "; if it needs a login, give one" } else { "" };
                    let cause = shared.failure.get().cloned().unwrap_or_default() + hint;
                    Err(ClientError::Disconnected { address: address(), cause })
                }
                Err(_) => {
                    // Answers come in order, so all later ones are stuck behind this one.
                    shared.failure.get_or_init(|| "an earlier request timed out".into());
                    shared.driver.abort();
                    Err(ClientError::TimedOut { address: address(), timeout: shared.timeout })
                }
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// Writes and reads side by side until reading ends.
async fn drive(
    stream: impl AsyncRead + AsyncWrite,
    mut queued: mpsc::Receiver<Outgoing>,
    failure: Arc<OnceLock<String>>,
) {
    let (input, output) = tokio::io::split(stream);
    let (awaiting, mut awaited) = mpsc::channel(QUEUE_MAX);
    let writing = async {
        // A stream that cannot be written soon ends for reading too, and may hold answers until then.
        let _ = write_requests(output, &mut queued, awaiting).await;
        std::future::pending().await
    };
    let Err(error) = tokio::select! {
        biased;
        never = writing => never,
        ended = read_answers(input, &mut awaited) => ended,
    };
    failure.get_or_init(|| error.to_string());
}

async fn write_requests(
    mut output: impl AsyncWrite + Unpin,
    queued: &mut mpsc::Receiver<Outgoing>,
    awaiting: mpsc::Sender<(i32, Done)>,
) -> io::Result<()> {
    let (mut requests, mut chunks, mut unanswered) = (Vec::new(), Vec::new(), Vec::new());
    while queued.recv_many(&mut requests, REQUESTS_PER_WRITE_MAX).await > 0 {
        for request in requests.drain(..) {
            chunks.extend(request.chunks);
            match request.correlation_id {
                Some(id) => awaiting.send((id, request.done)).await.map_err(io::Error::other)?,
                None => unanswered.push(request.done),
            }
        }
        frame::write(&mut output, &chunks).await?;
        chunks.clear();
        for done in unanswered.drain(..) {
            let _ = done.send(Bytes::new());
        }
    }
    Ok(())
}

async fn read_answers(
    input: impl AsyncRead + Unpin,
    awaited: &mut mpsc::Receiver<(i32, Done)>,
) -> io::Result<std::convert::Infallible> {
    let mut input = BufReader::new(input);
    while let Some(frame) = frame::read(&mut input, RESPONSE_BYTES_MAX).await? {
        match awaited.try_recv() {
            // Whoever asked may have stopped waiting.
            Ok((id, done)) if frame.starts_with(&id.to_be_bytes()) => drop(done.send(frame)),
            _ => return Err(io::Error::other("it sent an answer out of turn")),
        }
    }
    Err(io::Error::other("it closed the connection"))
}
