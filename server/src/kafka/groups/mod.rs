//! The requests of consumer groups.

pub(super) mod admin;
pub(super) mod membership;
pub(super) mod offsets;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::coordinator::groups::{Claim, GroupError, Name, Outcome};

/// A copy, which lets go of the request's memory.
fn name(text: &StrBytes) -> Name {
    text.as_str().into()
}

fn claim(member: &StrBytes, instance: Option<&StrBytes>, generation: i32) -> Claim {
    Claim { member: name(member), instance: instance.map(name), generation }
}

fn code<T>(outcome: &Outcome<T>) -> i16 {
    let Err(error) = outcome else { return 0 };
    let code = match error {
        GroupError::Loading => Code::CoordinatorLoadInProgress,
        GroupError::Unavailable => Code::CoordinatorNotAvailable,
        GroupError::NotCoordinator => Code::NotCoordinator,
        GroupError::InvalidGroupId => Code::InvalidGroupId,
        GroupError::Denied(resource) => super::codes::of_denial(*resource),
        GroupError::InvalidName => Code::InvalidRequest,
        GroupError::UnknownGroup => Code::GroupIdNotFound,
        GroupError::NotEmpty => Code::NonEmptyGroup,
        GroupError::UnknownMember => Code::UnknownMemberId,
        GroupError::MemberIdRequired(_) => Code::MemberIdRequired,
        GroupError::FencedInstance => Code::FencedInstanceId,
        GroupError::IllegalGeneration => Code::IllegalGeneration,
        GroupError::Rebalancing => Code::RebalanceInProgress,
        GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
        GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
        GroupError::UnknownPartition => Code::UnknownTopicOrPartition,
        GroupError::Subscribed => Code::GroupSubscribedToTopic,
        GroupError::MetadataTooLarge => Code::OffsetMetadataTooLarge,
        GroupError::Unstable => Code::UnstableOffsetCommit,
        GroupError::FencedProducer => Code::InvalidProducerEpoch,
        GroupError::UnknownProducer => Code::InvalidProducerIdMapping,
        GroupError::NotInTransaction => Code::InvalidTxnState,
        GroupError::Full(_) => Code::GroupMaxSizeReached,
    };
    code.code()
}
