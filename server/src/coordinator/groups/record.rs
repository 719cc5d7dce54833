//! The records of `__consumer_offsets`: one key for each group's membership, and one for each
//! offset that it has committed. The last record of a key holds all that there is to know of it.
//!
//! Any change to a type that is stored here needs a new version.

use bytes::Bytes;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::Name;
use super::members::Profile;
use crate::coordinator::runtime::{Record, Unreadable, decode};

/// A group's place in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Committed {
    pub(crate) offset: Offset,
    /// The epoch of the last record consumed, if the client said. It is only handed back.
    pub(crate) stated_epoch: Option<LeaderEpoch>,
    pub(crate) metadata: String,
    /// The partition's epoch when the commit arrived.
    pub(crate) epoch: LeaderEpoch,
    pub(crate) committed_ms: i64,
    /// Old clients may choose this in place of `offsets.retention.minutes`.
    pub(crate) retention_ms: Option<i64>,
}

/// A group's membership.
#[derive(Serialize, Deserialize)]
pub(super) struct Roster {
    pub(super) generation: i32,
    pub(super) protocol_type: Name,
    pub(super) protocol: Name,
    pub(super) leader: Name,
    /// Whether the assignments are those of this generation.
    pub(super) is_stable: bool,
    pub(super) emptied_ms: i64,
    /// Each with its assignment.
    pub(super) members: Vec<(Name, Profile, Bytes)>,
}

#[derive(Serialize, Deserialize)]
enum Key {
    Roster(Name),
    Offset(Name, PartitionId),
}

pub(super) fn roster(group: &Name, roster: Option<&Roster>) -> Record {
    Record::new(&Key::Roster(group.clone()), roster)
}

pub(super) fn offset(group: &Name, partition: PartitionId, at: Option<&Committed>) -> Record {
    Record::new(&Key::Offset(group.clone(), partition), at)
}

/// What a record says of its group. `None` is a deletion.
pub(super) enum Change {
    Roster(Option<Roster>),
    Offset(PartitionId, Option<Committed>),
}

pub(super) fn read(key: &[u8], value: Option<&[u8]>) -> Result<(Name, Change), Unreadable> {
    Ok(match decode(key)? {
        Key::Roster(group) => (group, Change::Roster(value.map(decode).transpose()?)),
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
        let committed = Committed {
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

        assert!(matches!(read(&key, Some(b"F\x02")), Err(Unreadable::Version)));
        assert!(matches!(read(&key, Some(b"F\x01\x0a")), Err(Unreadable::Malformed(_))));
    }
}
