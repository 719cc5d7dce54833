//! Kafka's protocol: a connection's frames, and one file for each family of requests.
//!
//! A handler only translates between the wire and a call of [`Session`](crate::services::Session).
//! It has two steps. The first runs before the connection's next request is read, and does all
//! that must keep its order. The second is a [`Pending`], which runs once every earlier reply is
//! ready.

mod acls;
mod api;
mod cluster;
mod codes;
mod configs;
mod connection;
mod coordinator;
mod errors;
mod fetch;
mod frames;
mod groups;
mod login;
mod logs;
mod metadata;
mod offsets;
mod peer;
mod produce;
mod quotas;
mod topics;
mod transactions;
mod users;

use bytes::Bytes;
pub(crate) use connection::serve;
pub(crate) use errors::describe_errors;
use errors::{Coded, Errors};
use flushline_records::LeaderEpoch;
use flushline_wire::{Checked, WireError, request, response};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use crate::api_error::ApiError;
use crate::cluster::peers::Unreachable;
use crate::quota::memory::Permit;
use crate::replica::manager::Isolation;

/// Why a connection ends, if not because its client has finished.
#[derive(Debug, thiserror::Error)]
enum CloseReason {
    #[error(transparent)]
    Socket(#[from] std::io::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(
        "it announced a request of {0} bytes; this port takes Kafka's protocol; check security.protocol"
    )]
    NotKafka(i32),
    #[error(
        "its request of {bytes} bytes is over the limit of {bytes_max}; send less at once, or \
         raise socket.request.max.bytes and memory.budget.bytes"
    )]
    TooLarge { bytes: usize, bytes_max: usize },
    #[error(transparent)]
    Peer(#[from] Unreachable),
    #[error(
        "this is a controller listener, for other nodes only; connect to a listener for clients"
    )]
    NotForClients,
    #[error(
        "it calls as another node, and this listener takes no such calls; compare \
         controller.quorum.voters and inter.broker.listener.name on both"
    )]
    NotForPeers,
    #[error(transparent)]
    Denied(ApiError),
    #[error("this listener needs a SASL login first; check the client's security.protocol")]
    NoLogin,
    #[error("its SASL mechanism is not among sasl.enabled.mechanisms")]
    OtherMechanism,
    #[error("the login of {0:?} failed")]
    WrongLogin(String),
    #[error("its user, or the credential that it logged in with, has been deleted")]
    UserDeleted,
    #[error(
        "this node has not reached the quorum for security.metadata.max.age.ms, so its users and \
         ACLs may be out of date"
    )]
    StaleAccess,
    #[error("too many logins are waiting for their passwords to be checked")]
    TooManyLogins,
    #[error("too many large replies wait for memory; raise memory.budget.bytes")]
    NoRoomForReply,
    #[error("it stalled while {0}")]
    Stalled(&'static str),
    #[error("a batch sent with acks=0 was refused: {0}")]
    Unacknowledged(ApiError),
}

enum Reply {
    Nothing,
    Frame(Bytes, Errors),
    /// One frame in pieces, and the reservation for the records among them.
    Records(Vec<Bytes>, Option<Permit>),
}

/// A request that has been taken in, and whose reply is to come.
struct Pending {
    /// How much of its connection's allowance it takes up until then.
    weight: usize,
    reply: LocalBoxFuture<'static, Result<Reply, CloseReason>>,
}

/// What a reply needs to know of its request.
#[derive(Clone, Copy)]
struct Call {
    correlation_id: i32,
    version: i16,
    frame_bytes: usize,
}

impl Call {
    fn decode<R: Request + Checked>(frame: Bytes) -> Result<(Self, R), CloseReason> {
        let frame_bytes = frame.len();
        let (header, request) = request::decode(frame)?;
        Ok((Self::of(&header, frame_bytes), request))
    }

    fn of(header: &RequestHeader, frame_bytes: usize) -> Self {
        let (correlation_id, version) = (header.correlation_id, header.request_api_version);
        Self { correlation_id, version, frame_bytes }
    }

    fn reply<R: Encodable + HeaderVersion + Coded>(
        self,
        response: &R,
    ) -> Result<Reply, CloseReason> {
        let frame = response::encode(self.correlation_id, self.version, response)?;
        Ok(Reply::Frame(frame, response.errors()))
    }

    /// For a request that stays in memory until it is answered.
    fn later(self, reply: impl Future<Output = Result<Reply, CloseReason>> + 'static) -> Pending {
        let weight = connection::WEIGHT_MAX / 8 + self.frame_bytes / 1024;
        Pending { weight, reply: reply.boxed_local() }
    }
}

/// Kafka writes -1 for no epoch.
fn stated_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then(|| LeaderEpoch::new(epoch))
}

fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

fn text(value: impl ToString) -> StrBytes {
    StrBytes::from_string(value.to_string())
}
