//! Why a request failed, and its status. Shippers retry after 429 and 5xx and drop their data
//! after other errors, so a fault that may pass never gets one of those others.

use flushline_engine::Error;
use flushline_records::batch::BatchError;
use hyper::StatusCode;
use serde::Serialize;

use crate::api_error::ApiError;
use crate::services::{Shortage, Unfit};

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

    pub(super) fn may_pass(self) -> bool {
        matches!(self, Self::Overloaded | Self::Unavailable)
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Failure {
    #[serde(rename = "error_code")]
    pub(super) status: Status,
    pub(super) message: String,
    /// Of the decompressed body, from 1.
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
    fn from(refusal: ApiError) -> Self {
        let status = match &refusal {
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
            passing if passing.is_retriable() => Status::Unavailable,
            _ => Status::Invalid,
        };
        Self::new(status, refusal)
    }
}

impl From<Shortage> for Failure {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Passing => Self::new(Status::Overloaded, shortage),
            Shortage::Lasting(_) => Self::new(Status::TooLarge, shortage),
        }
    }
}

impl From<Unfit> for Failure {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::TooLarge(_) => Self::new(Status::TooLarge, unfit),
            Unfit::Keyless => Self::invalid(unfit),
            Unfit::NoSuchPartition { .. } => Self::new(Status::NoPartition, unfit),
        }
    }
}
