//! Kafka's wire protocol: frames, the bounds check that guards their decoding, TLS and SASL.
//!
//! `kafka-protocol` allocates for an array's count before it looks at the bytes, so a false count
//! aborts the process. Nothing here reaches its decoder without first passing the check.

pub mod consumer;
pub mod frame;
mod layout;
mod partitioner;
pub mod peer;
pub mod properties;
pub mod request;
pub mod response;
pub mod sasl;
pub mod tls;

pub use layout::Checked;
pub use partitioner::partition_of;

/// Why a message cannot be decoded or encoded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    #[error("API key {0} is not supported")]
    UnsupportedApi(i16),
    #[error("version {version} of {message} is not supported")]
    UnsupportedVersion { message: &'static str, version: i16 },
    #[error("malformed {message}: `{field}` does not fit the bytes that were sent")]
    Malformed { message: &'static str, field: &'static str },
    #[error("{message} has more than {elements_max} elements; split it into smaller ones")]
    TooManyElements { message: &'static str, elements_max: usize },
    #[error("cannot decode the message: {0}")]
    Decode(String),
    #[error("cannot encode the message: {0}")]
    Encode(String),
}

impl WireError {
    fn decode(cause: impl ToString) -> Self {
        Self::Decode(cause.to_string())
    }

    fn encode(cause: impl ToString) -> Self {
        Self::Encode(cause.to_string())
    }
}
