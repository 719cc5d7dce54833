//! One connection to one broker. Requests leave in the order of the calls that made them, whether
//! or not their answers are awaited, and every one is answered, failed or timed out.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::request::{self, Api};
use flushline_wire::{Checked, frame, response};
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::protocol::{Request, VersionRange};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Call, ClientError, Dial, Login, Stream};

/// Above any fetch response, and below the first four bytes of HTTP, SSH or TLS read as a length.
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
    correlation_id: i32,
    expect: Expect,
    done: Done,
}

enum Expect {
    Response,
    /// The broker will not answer, so `done` fires once the request is written.
    Nothing,
}

type Done = oneshot::Sender<Bytes>;

impl Connection {
    /// Dials a broker, learns its versions and logs in. Each request may take `request_timeout`.
    ///
    /// # Errors
    /// Nothing listens at `address`, what does is not a Kafka broker, or the login fails.
    pub fn open<'a>(
        dial: &'a impl Dial,
        address: &'a str,
        request_timeout: Duration,
    ) -> Call<'a, Self> {
        let dialing = Box::pin(async { dial.dial(address).await.map(Into::into) });
        Self::establish(dialing, dial.login(), address, request_timeout)
    }

    fn establish<'a>(
        dialing: LocalBoxFuture<'a, io::Result<Box<dyn Stream>>>,
        login: Option<&'a Login>,
        address: &'a str,
        request_timeout: Duration,
    ) -> Call<'a, Self> {
        Box::pin(async move {
            let address: Arc<str> = address.into();
            let handshake_timeout = request_timeout.min(HANDSHAKE_TIME_MAX);
            let dialled =
                timeout(handshake_timeout, dialing).await.unwrap_or_else(|e| Err(e.into()));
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
            let cause = match timeout(handshake_timeout, versions).await {
                Ok(Ok(versions)) => {
                    connection.0.apis.get_or_init(|| versions.api_keys);
                    if let Some(login) = login {
                        login.perform(&connection).await?;
                    }
                    return Ok(connection);
                }
                Ok(Err(ClientError::Disconnected { cause, .. })) => cause,
                Ok(Err(ClientError::Wire(cause))) => cause.to_string(),
                Ok(Err(_)) | Err(_) => format!("silent for {handshake_timeout:?}"),
            };
            Err(ClientError::NotKafka { address, cause })
        })
    }

    pub fn is_closed(&self) -> bool {
        self.0.failure.get().is_some()
    }

    /// The newest version of `R` that both ends speak.
    ///
    /// # Errors
    /// There is none.
    pub fn version<R: Request + Checked>(&self) -> Result<i16, ClientError> {
        self.common_version(R::KEY, R::VERSIONS, R::LAYOUT.message)
    }

    fn common_version(
        &self,
        key: i16,
        own: VersionRange,
        request: &'static str,
    ) -> Result<i16, ClientError> {
        let mut apis = self.0.apis.get().into_iter().flatten();
        apis.find(|api| api.api_key == key)
            .filter(|api| api.min_version <= own.max && own.min <= api.max_version)
            .map(|api| api.max_version.min(own.max))
            .ok_or_else(|| ClientError::Unsupported { address: self.0.address.clone(), request })
    }

    /// Queues `request` now, at the newest version that both ends speak and that can express it.
    pub fn send<R: Request<Response: Checked> + Checked>(
        &self,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, ClientError>> + use<R> {
        let own = VersionRange { min: R::VERSIONS.min, max: request.newest_version() };
        let version = self.common_version(R::KEY, own, R::LAYOUT.message);
        response_to::<R>(version.and_then(|version| self.encode_and_enqueue(version, request)))
    }

    /// Queues `request` now, at `version`, whether or not the broker advertises that.
    pub fn send_version<R: Request<Response: Checked>>(
        &self,
        version: i16,
        request: &R,
    ) -> impl Future<Output = Result<R::Response, ClientError>> + use<R> {
        response_to::<R>(self.encode_and_enqueue(version, request))
    }

    /// Queues a body from [`request::encode_body`] now, without copying it.
    pub fn send_encoded<R: Request<Response: Checked>>(
        &self,
        version: i16,
        body: Bytes,
    ) -> impl Future<Output = Result<R::Response, ClientError>> + use<R> {
        response_to::<R>(self.enqueue(Api::of::<R>(version), body, Expect::Response))
    }

    /// Queues a body that gets no answer (a produce with `acks=0`). Resolves once it is written.
    pub fn send_unanswered<R: Request>(
        &self,
        version: i16,
        body: Bytes,
    ) -> impl Future<Output = Result<(), ClientError>> + use<R> {
        let pending = self.enqueue(Api::of::<R>(version), body, Expect::Nothing);
        async { pending?.frame().await.map(drop) }
    }

    fn encode_and_enqueue<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<Pending, ClientError> {
        let body = request::encode_body(version, request)?;
        self.enqueue(Api::of::<R>(version), body.freeze(), Expect::Response)
    }

    fn enqueue(&self, api: Api, body: Bytes, expect: Expect) -> Result<Pending, ClientError> {
        let shared = self.0.clone();
        let deadline = Instant::now() + shared.timeout;
        let (done, outcome) = oneshot::channel();
        let correlation_id = shared.correlation_id.fetch_add(1, Ordering::Relaxed);
        let head = api.encode_head(correlation_id, body.len())?.freeze();
        let outgoing = Outgoing { chunks: [head, body], correlation_id, expect, done };
        // A closed queue drops `done`, and `Pending::frame` reports why the connection ended.
        if let Err(TrySendError::Full(_)) = shared.queue.try_send(outgoing) {
            return Err(ClientError::Backlogged { address: shared.address.clone() });
        }
        Ok(Pending { shared, correlation_id, version: api.version, deadline, outcome })
    }
}

/// A request that has been queued.
struct Pending {
    shared: Arc<Shared>,
    correlation_id: i32,
    version: i16,
    deadline: Instant,
    outcome: oneshot::Receiver<Bytes>,
}

impl Pending {
    /// The response's frame, which is empty for [`Expect::Nothing`].
    async fn frame(self) -> Result<Bytes, ClientError> {
        match timeout_at(self.deadline, self.outcome).await {
            Ok(Ok(frame)) => Ok(frame),
            Ok(Err(_)) => Err(self.shared.disconnected(self.correlation_id)),
            Err(_) => Err(self.shared.time_out()),
        }
    }
}

async fn response_to<R: Request<Response: Checked>>(
    pending: Result<Pending, ClientError>,
) -> Result<R::Response, ClientError> {
    let pending = pending?;
    let version = pending.version;
    Ok(response::decode::<R>(pending.frame().await?, version)?.1)
}

impl Shared {
    fn disconnected(&self, correlation_id: i32) -> ClientError {
        // A SASL listener answers ApiVersions (request 0), and closes at the next request of a
        // client that has not logged in.
        let hint = if correlation_id == 1 { "; if it needs a login, give one" } else { "" };
        let cause = self.failure.get().cloned().unwrap_or_default() + hint;
        ClientError::Disconnected { address: self.address.clone(), cause }
    }

    /// Closes the connection: responses come in order, so all later ones are stuck too.
    fn time_out(&self) -> ClientError {
        self.failure.get_or_init(|| "an earlier request timed out".into());
        self.driver.abort();
        ClientError::TimedOut { address: self.address.clone(), timeout: self.timeout }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// Writes and reads side by side until reading ends.
async fn drive(
    stream: Box<dyn Stream>,
    mut queued: mpsc::Receiver<Outgoing>,
    failure: Arc<OnceLock<String>>,
) {
    let (input, output) = tokio::io::split(stream);
    let (awaiting, mut awaited) = mpsc::channel(QUEUE_MAX);
    let writing = async {
        // After a write error, reading goes on: responses may still arrive before the stream ends.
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
            match request.expect {
                Expect::Response => {
                    let waiter = (request.correlation_id, request.done);
                    awaiting.send(waiter).await.map_err(io::Error::other)?;
                }
                Expect::Nothing => unanswered.push(request.done),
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
            // The caller may have stopped waiting.
            Ok((id, done)) if frame.starts_with(&id.to_be_bytes()) => drop(done.send(frame)),
            _ => return Err(io::Error::other("it sent an answer out of turn")),
        }
    }
    Err(io::Error::other("it closed the connection"))
}
