//! How nodes call each other: messages over links, which a transport makes.
//!
//! Nothing above this module dials, so a whole cluster can run over a transport in memory.

mod cluster_id;
mod links;
mod message;
mod sockets;

use std::rc::Rc;
use std::time::Duration;

pub(crate) use cluster_id::check_cluster_id;
use futures::future::LocalBoxFuture;
pub(crate) use links::Links;
pub(crate) use message::Message;
pub(crate) use sockets::Sockets;

use crate::config::ListenerRole;

/// Which part of a node handles a call. The numbers travel.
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

/// Why a call has no answer, by what the caller may conclude.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unreachable {
    /// Nothing listens there, so the call did not arrive.
    #[error("{0}")]
    Refused(String),
    /// Any other failure before the call left.
    #[error("{0}")]
    NotSent(String),
    /// The call may or may not have arrived.
    #[error("{0}")]
    Lost(String),
    /// A message arrived, and cannot be read.
    #[error("cannot read another node's message: {0}")]
    Garbled(String),
}

pub(crate) trait Transport {
    /// A new link to `host:port`. It is cheap, and dials nothing yet.
    fn link(&self, door: ListenerRole, address: &str) -> Rc<dyn Link>;
}

/// One connection, dialled on first use, and again after a call failed or was abandoned.
///
/// Answers come in order, so a slow call holds up those behind it: keep urgent ones on another link.
pub(crate) trait Link {
    /// Sends `request` once the future is polled. `timeout` includes any dialling.
    fn call(
        &self,
        service: Service,
        request: Message,
        timeout: Duration,
    ) -> LocalBoxFuture<'static, Result<Message, Unreachable>>;
}
