//! The requests of consumer groups.

pub(in crate::kafka) mod admin;
pub(in crate::kafka) mod membership;
pub(in crate::kafka) mod offsets;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::coordinator::groups::{GroupError, MemberIdentity, Name, Outcome};
use crate::kafka::error_codes;

/// A copy, which shares no memory with the request's frame.
fn name(text: &StrBytes) -> Name {
    text.as_str().into()
}

fn claim(member: &StrBytes, instance: Option<&StrBytes>, generation: i32) -> MemberIdentity {
    MemberIdentity { member: name(member), instance: instance.map(name), generation }
}

fn code<T>(outcome: &Outcome<T>) -> i16 {
    let Err(error) = outcome else { return 0 };
    let code = match error {
        GroupError::Loading => Code::CoordinatorLoadInProgress,
        GroupError::Unavailable => Code::CoordinatorNotAvailable,
        GroupError::NotCoordinator => Code::NotCoordinator,
        GroupError::InvalidGroupId => Code::InvalidGroupId,
        GroupError::Denied(resource) => error_codes::of_denial(*resource),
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
