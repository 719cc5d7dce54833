//! The records of `__consumer_offsets`: one key for each group's metadata, and one for each of its
//! committed offsets. A key's latest record holds its whole state, so the topic can be compacted.
//!
//! Any change to a type that is stored here needs a new record version.

use bytes::Bytes;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::Name;
use super::members::MemberMetadata;
use crate::coordinator::runtime::{DecodeError, Record, decode};

/// A group's committed offset for one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OffsetAndMetadata {
    pub(crate) offset: Offset,
    /// The leader epoch of the last record consumed, if the client sent one (KIP-320). The broker
    /// only returns it in OffsetFetch.
    pub(crate) stated_epoch: Option<LeaderEpoch>,
    pub(crate) metadata: String,
    /// The partition's leader epoch when the commit arrived, which tells the losses before the
    /// commit from those after it.
    pub(crate) epoch: LeaderEpoch,
    pub(crate) committed_ms: i64,
    /// Overrides `offsets.retention.minutes`. Only old versions of OffsetCommit carry it.
    pub(crate) retention_ms: Option<i64>,
}

/// A group's generation and members, as stored.
#[derive(Serialize, Deserialize)]
pub(super) struct GroupMetadata {
    pub(super) generation: i32,
    pub(super) protocol_type: Name,
    pub(super) protocol: Name,
    pub(super) leader: Name,
    /// Whether the assignments are those of this generation.
    pub(super) is_stable: bool,
    pub(super) emptied_ms: i64,
    /// Each member's id, profile and assignment.
    pub(super) members: Vec<(Name, MemberMetadata, Bytes)>,
}

#[derive(Serialize, Deserialize)]
enum Key {
    GroupMetadata(Name),
    Offset(Name, PartitionId),
}

pub(super) fn group_metadata(group: &Name, value: Option<&GroupMetadata>) -> Record {
    Record::new(&Key::GroupMetadata(group.clone()), value)
}

pub(super) fn offset(
    group: &Name,
    partition: PartitionId,
    committed: Option<&OffsetAndMetadata>,
) -> Record {
    Record::new(&Key::Offset(group.clone(), partition), committed)
}

/// A decoded record. `None` is a tombstone.
pub(super) enum Change {
    GroupMetadata(Option<GroupMetadata>),
    Offset(PartitionId, Option<OffsetAndMetadata>),
}

pub(super) fn read(key: &[u8], value: Option<&[u8]>) -> Result<(Name, Change), DecodeError> {
    Ok(match decode(key)? {
        Key::GroupMetadata(group) => (group, Change::GroupMetadata(value.map(decode).transpose()?)),
        Key::Offset(group, partition) => {
            (group, Change::Offset(partition, value.map(decode).transpose()?))
        }
    })
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn stored_form_of_an_offset_stays_as_it_is() {
        let committed = OffsetAndMetadata {
            offset: Offset::new(5),
            stated_epoch: None,
            metadata: "m".into(),
            epoch: LeaderEpoch::new(1),
            committed_ms: 3,
            retention_ms: None,
        };
        let partition = PartitionId::new(TopicId::new(Uuid::from_bytes([9; 16])), 7);
        let Record { key, value } = offset(&"g".into(), partition, Some(&committed));
        assert_eq!(key, [&b"F\x01\x01\x01g\x10"[..], &[9; 16], &[7]].concat());
        assert_eq!(value.unwrap(), b"F\x01\x0a\x00\x01m\x02\x06\x00");

        assert!(matches!(read(&key, Some(b"F\x02")), Err(DecodeError::Version)));
        assert!(matches!(read(&key, Some(b"F\x01\x0a")), Err(DecodeError::Malformed(_))));
    }
}
