//! The errors of `flushline groups` that name a remedy.

use flushline_client::ClientError;
use kafka_protocol::ResponseError;

pub(super) fn missing(group: &str) -> anyhow::Error {
    anyhow::anyhow!("consumer group {group:?} does not exist; --list shows those that do")
}

pub(super) fn in_use(group: &str) -> anyhow::Error {
    anyhow::anyhow!("consumer group {group:?} has members; stop its consumers first")
}

pub(super) fn explain(group: &str, error: ClientError) -> anyhow::Error {
    match error.broker_error() {
        Some(ResponseError::GroupIdNotFound) => missing(group),
        Some(ResponseError::NonEmptyGroup | ResponseError::UnknownMemberId) => in_use(group),
        _ => error.into(),
    }
}
