//! Why the broker closes a connection that its client has not finished with.

use flushline_wire::WireError;

use crate::api_error::ApiError;
use crate::cluster::peers::Unreachable;

/// Its message completes the log line "closing the connection: ".
#[derive(Debug, thiserror::Error)]
pub(super) enum CloseReason {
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
    #[error("this node has not joined its cluster yet, so the client should try another")]
    NotJoined,
    #[error("too many logins are waiting for their passwords to be checked")]
    TooManyLogins,
    #[error("too many large replies wait for memory; raise memory.budget.bytes")]
    NoRoomForReply,
    #[error("it stalled while {0}")]
    Stalled(&'static str),
    #[error("a batch sent with acks=0 was refused: {0}")]
    Unacknowledged(ApiError),
}
