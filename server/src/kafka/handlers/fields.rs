//! Conversions of fields that several APIs have.

use flushline_records::LeaderEpoch;
use kafka_protocol::protocol::StrBytes;

use crate::api_error::Resource;
use crate::replica::IsolationLevel;
use crate::services::{Request, Services};

/// Kafka writes -1 for no epoch.
pub(super) fn stated_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then(|| LeaderEpoch::new(epoch))
}

pub(super) fn isolation(level: i8) -> IsolationLevel {
    if level == 0 { IsolationLevel::Uncommitted } else { IsolationLevel::Committed }
}

/// A copy, which shares no memory with the request's frame.
pub(super) fn text(value: impl ToString) -> StrBytes {
    StrBytes::from_string(value.to_string())
}

/// What the client may do with a resource, as a bit for each of Kafka's operation codes.
pub(super) fn authorized_operations(
    services: &Services,
    request: &Request,
    resource: Resource,
    name: &str,
) -> i32 {
    let allowed = services.authorizer.allowed_actions(request, resource, name);
    allowed.map(|action| 1 << action as i32).sum()
}
