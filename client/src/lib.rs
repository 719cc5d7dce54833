//! The one Kafka client: for the command line, the benchmark, tests and other brokers.
//!
//! A [`Connection`] pipelines requests to one broker, a [`Client`] finds the broker for a topic's
//! partitions, and a [`Reader`] follows those partitions. All need a tokio runtime of any kind.

mod cluster;
mod connection;
mod dialer;
mod login;
mod reader;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use cluster::{Client, Edge, Topic};
pub use connection::Connection;
pub use dialer::{Dialer, Stream};
use flushline_wire::WireError;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
pub use login::Login;
pub use reader::{Fetched, Reader};
use tokio::io::{AsyncRead, AsyncWrite};

/// How long to wait for an answer unless told otherwise; Kafka's `request.timeout.ms`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens streams to brokers.
pub trait Dial {
    type Stream: AsyncRead + AsyncWrite + Send + 'static;

    /// `address` is `host:port`.
    fn dial(&self, address: &str) -> impl Future<Output = io::Result<Self::Stream>>;

    /// How each connection logs in, if it does.
    fn login(&self) -> Option<&Login> {
        None
    }
}

/// Why a request got no useful answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}; is a broker listening at that host:port?")]
    Connect { address: Arc<str>, cause: io::Error },
    #[error(
        "cannot start TLS with {address}: {cause}; check security.protocol, \
         ssl.truststore.location and the names in its certificate"
    )]
    Tls { address: Arc<str>, cause: io::Error },
    #[error(
        "{address} does not answer as a Kafka listener ({cause}); check the port, and whether it \
         needs TLS or a client certificate"
    )]
    NotKafka { address: Arc<str>, cause: String },
    #[error("lost the connection to {address}: {cause}")]
    Disconnected { address: Arc<str>, cause: String },
    #[error("{address} did not answer within {timeout:?}")]
    TimedOut { address: Arc<str>, timeout: Duration },
    #[error("{address} has too many requests waiting; await some before sending more")]
    Backlogged { address: Arc<str> },
    #[error("{address} has no version of {request} that this client speaks")]
    Unsupported { address: Arc<str>, request: &'static str },
    #[error("the broker refused {subject}: {error:?} (error {}){detail}", error.code())]
    Refused { subject: String, error: ResponseError, detail: String },
    #[error("the broker's answer leaves out {0}")]
    Incomplete(&'static str),
    #[error(transparent)]
    Wire(#[from] WireError),
}

impl ClientError {
    /// Turns an error code, and the message beside it, into a result.
    ///
    /// # Errors
    /// [`Self::Refused`], unless `code` is 0.
    pub fn check(
        code: i16,
        message: Option<&StrBytes>,
        subject: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        let detail = message.map(|text| format!(": {}", text.as_str())).unwrap_or_default();
        Err(Self::Refused { subject: subject(), error, detail })
    }

    /// The broker's error, if it answered with one.
    pub fn refusal(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { error, .. } => Some(*error),
            _ => None,
        }
    }

    /// Whether the same request may succeed later, perhaps at another broker.
    pub fn is_retriable(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Disconnected { .. } | Self::TimedOut { .. })
            || self.refusal().is_some_and(|error| error.is_retriable())
    }
}

/// Paces the retries of one piece of work, and gives up after a time without success.
#[derive(Debug)]
pub struct Patience {
    timeout: Duration,
    deadline: Option<tokio::time::Instant>,
}

impl Patience {
    const PAUSE: Duration = Duration::from_millis(50);

    pub fn new(timeout: Duration) -> Self {
        Self { timeout, deadline: None }
    }

    /// Pauses before another try.
    ///
    /// # Errors
    /// `error`, if it is final or the time is up.
    pub async fn after(&mut self, error: ClientError) -> Result<(), ClientError> {
        let now = tokio::time::Instant::now();
        if !error.is_retriable() || now >= *self.deadline.get_or_insert(now + self.timeout) {
            return Err(error);
        }
        tokio::time::sleep(Self::PAUSE).await;
        Ok(())
    }

    /// Notes a success.
    pub fn reset(&mut self) {
        self.deadline = None;
    }
}
