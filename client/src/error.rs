//! The client's errors, and which of them are worth a retry.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use flushline_wire::WireError;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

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
    /// Turns an error code, and the message beside it, into a result. `subject` names what was
    /// asked for, to follow "the broker refused".
    ///
    /// # Errors
    /// [`Self::Refused`], unless `code` is 0.
    pub fn check(
        code: i16,
        message: Option<&StrBytes>,
        subject: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        match ResponseError::try_from_code(code) {
            None => Ok(()),
            Some(error) => Err(Self::refused(subject(), error, message)),
        }
    }

    fn refused(subject: String, error: ResponseError, message: Option<&StrBytes>) -> Self {
        let detail = message.map(|text| format!(": {}", text.as_str())).unwrap_or_default();
        Self::Refused { subject, error, detail }
    }

    /// The broker's error, if it answered with one.
    pub fn broker_error(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { error, .. } => Some(*error),
            _ => None,
        }
    }

    /// Whether the same request may succeed later, perhaps at another broker.
    pub fn is_retriable(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Disconnected { .. } | Self::TimedOut { .. })
            || self.broker_error().is_some_and(|error| error.is_retriable())
    }
}
