//! The interface to the network, which sockets and the simulations implement.

use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;

use super::error::Unreachable;
use super::message::Message;
use crate::config::ListenerRole;

/// Which part of a node handles a call. The numbers are sent in requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Quorum = 0,
    Controller = 1,
    Replication = 2,
    Broker = 3,
    Transactions = 4,
}

impl Service {
    /// The service that a request names, if this version has it.
    pub(crate) fn from_code(code: i8) -> Option<Self> {
        let all =
            [Self::Quorum, Self::Controller, Self::Replication, Self::Broker, Self::Transactions];
        all.into_iter().find(|service| *service as i8 == code)
    }
}

pub(crate) trait Transport {
    /// A new link to `host:port`. Making one is cheap, and does not connect yet.
    fn link(&self, role: ListenerRole, address: &str) -> Rc<dyn Link>;
}

/// One connection, opened on first use, and again after a call has failed or been abandoned.
///
/// Responses come in order, so a slow call delays those behind it. Keep urgent calls on another
/// link.
pub(crate) trait Link {
    /// Sends `request` once the future is polled. `timeout` includes the time to connect.
    fn call(
        &self,
        service: Service,
        request: Message,
        timeout: Duration,
    ) -> LocalBoxFuture<'static, Result<Message, Unreachable>>;
}
