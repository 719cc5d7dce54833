//! Why a request failed, and its status.
//!
//! Log shippers retry after 429 and 5xx, and drop their data after any other error. So an error
//! that is worth a retry always gets one of those statuses.

use flushline_engine::Error;
use flushline_records::batch::BatchError;
use hyper::StatusCode;
use serde::Serialize;

use crate::api_error::ApiError;
use crate::services::{BatchResult, InvalidRecord, ReservationError};

/// Each with its `error_code`, which begins with its HTTP status. Those of five digits are the
/// Confluent REST Proxy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "u16")]
pub(super) enum Status {
    Invalid = 400,
    NoLogin = 401,
    Forbidden = 403,
    NoRoute = 404,
    NoTopic = 40401,
    NoPartition = 40402,
    WrongMethod = 405,
    TooSlow = 408,
    TooLarge = 413,
    Unsupported = 415,
    Overloaded = 429,
    Damaged = 500,
    Unavailable = 503,
}

impl From<Status> for u16 {
    fn from(status: Status) -> Self {
        status as u16
    }
}

impl Status {
    pub(super) fn http(self) -> StatusCode {
        let code = self as u16;
        StatusCode::from_u16(if code < 1000 { code } else { code / 100 })
            .expect("each code begins with a status")
    }

    pub(super) fn is_retriable(self) -> bool {
        matches!(self, Self::Overloaded | Self::Unavailable)
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Failure {
    #[serde(rename = "error_code")]
    pub(super) status: Status,
    pub(super) message: String,
    /// The line of the decompressed body, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) line: Option<usize>,
}

impl Failure {
    pub(super) fn new(status: Status, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), line: None }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(Status::Invalid, message)
    }

    pub(super) fn at(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let status = match &error {
            ApiError::UnknownPartition => {
                return Self::new(Status::NoTopic, "this broker has no such topic");
            }
            ApiError::InternalTopic | ApiError::Denied(..) | ApiError::Limit(_) => {
                Status::Forbidden
            }
            ApiError::BatchTooLarge { .. }
            | ApiError::Batch(BatchError::TooLarge { .. })
            | ApiError::Log(Error::BatchTooLarge) => Status::TooLarge,
            ApiError::Log(Error::OffsetOutOfRange) => Status::Invalid,
            ApiError::Log(Error::Damaged(_)) => Status::Damaged,
            ApiError::Log(_) | ApiError::Outdated => Status::Unavailable,
            // The topic is created once enough brokers have joined.
            ApiError::InvalidReplicationFactor(_) => Status::Unavailable,
            error if error.is_retriable() => Status::Unavailable,
            _ => Status::Invalid,
        };
        Self::new(status, error)
    }
}

impl From<ReservationError> for Failure {
    fn from(shortage: ReservationError) -> Self {
        match shortage {
            ReservationError::Busy => Self::new(Status::Overloaded, shortage),
            ReservationError::ExceedsPool(_) => Self::new(Status::TooLarge, shortage),
        }
    }
}

impl From<InvalidRecord> for Failure {
    fn from(invalid: InvalidRecord) -> Self {
        match invalid {
            InvalidRecord::TooLarge(_) => Self::new(Status::TooLarge, invalid),
            InvalidRecord::Keyless => Self::invalid(invalid),
            InvalidRecord::NoSuchPartition { .. } => Self::new(Status::NoPartition, invalid),
        }
    }
}

/// The failure of the first batch that was not stored, if any.
pub(super) fn first_failure(results: &[BatchResult]) -> Option<Failure> {
    results.iter().find_map(|result| {
        let failure = match result.base_offset.clone().err()? {
            // The topic was deleted meanwhile, and the next request may create it again.
            ApiError::UnknownPartition => Failure::from(ApiError::Outdated),
            error => error.into(),
        };
        let message = format!("partition {}: {}", result.partition, failure.message);
        Some(Failure { message, ..failure })
    })
}
