//! The errors of the group coordinator. `kafka/handlers/groups/` maps them to error codes.

use crate::api_error::Resource;
use crate::coordinator::runtime::{CoordinatorError, NAME_BYTES_MAX, Name};

pub(crate) type Outcome<T> = Result<T, GroupError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum GroupError {
    #[error("the group's offsets are still being loaded")]
    Loading,
    #[error("the group's log cannot be used now; the broker's log has the cause")]
    Unavailable,
    #[error("another broker coordinates the group")]
    NotCoordinator,
    #[error("a group's id is 1 to {NAME_BYTES_MAX} bytes long")]
    InvalidGroupId,
    #[error("an instance id or a protocol's name is longer than {NAME_BYTES_MAX} bytes")]
    InvalidName,
    #[error("the ACLs do not allow this")]
    Denied(Resource),
    #[error("there is no such group")]
    UnknownGroup,
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has no such member")]
    UnknownMember,
    #[error("join again as {0}")]
    MemberIdRequired(Name),
    #[error("another member has taken over this group.instance.id")]
    FencedInstance,
    #[error("the group is in another generation")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the member has no protocol in common with the group")]
    InconsistentProtocol,
    #[error(
        "session.timeout.ms is outside group.min.session.timeout.ms to group.max.session.timeout.ms"
    )]
    InvalidSessionTimeout,
    #[error("this broker has no such topic or partition")]
    UnknownPartition,
    #[error("the group is subscribed to the topic")]
    Subscribed,
    #[error("the offset's metadata is longer than offset.metadata.max.bytes")]
    MetadataTooLarge,
    #[error("an open transaction may yet change the offset")]
    Unstable,
    #[error("the transaction has timed out, or a newer producer has this transactional.id")]
    FencedProducer,
    #[error("the transactional.id has expired, or belongs to another producer id")]
    UnknownProducer,
    #[error("the producer has no open transaction that includes the group")]
    NotInTransaction,
    #[error("a limit is reached; delete unused groups, or raise {0}")]
    Full(&'static str),
}

impl From<CoordinatorError> for GroupError {
    fn from(error: CoordinatorError) -> Self {
        match error {
            CoordinatorError::Loading => Self::Loading,
            CoordinatorError::Unavailable => Self::Unavailable,
            CoordinatorError::NotCoordinator => Self::NotCoordinator,
            CoordinatorError::TransactionEnded => Self::NotInTransaction,
            CoordinatorError::Fenced => Self::FencedProducer,
        }
    }
}
