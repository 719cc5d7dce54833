//! What differs between two snapshots, like KRaft's `MetadataDelta`.
//!
//! The parts that the snapshots share are skipped, so a comparison costs what has changed. The two
//! need not be neighbours: a reader that has skipped snapshots still gets every difference. Two that
//! share nothing, as after a snapshot from the quorum's leader, are compared in full.

use flushline_records::TopicId;
use imbl::ordmap::DiffItem;

use super::ids::NodeId;
use super::image::Metadata;
use super::topic::Topic;

/// A topic that differs between two snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicDelta<'a> {
    pub(crate) id: TopicId,
    /// `None` if the topic has been created.
    pub(crate) before: Option<&'a Topic>,
    /// `None` if the topic has been deleted.
    pub(crate) after: Option<&'a Topic>,
}

impl TopicDelta<'_> {
    /// Whether both snapshots have the topic, with different settings.
    pub(crate) fn is_reconfigured(&self) -> bool {
        self.before.zip(self.after).is_some_and(|(old, new)| old.overrides != new.overrides)
    }
}

impl Metadata {
    /// The topics that differ from `old`, in the order of their ids.
    pub(crate) fn changed_since<'a>(
        &'a self,
        old: &'a Self,
    ) -> impl Iterator<Item = TopicDelta<'a>> {
        old.by_id.diff(&self.by_id).map(|item| match item {
            DiffItem::Add(&id, new) => TopicDelta { id, before: None, after: Some(&**new) },
            DiffItem::Update { old: (&id, old), new: (_, new) } => {
                TopicDelta { id, before: Some(&**old), after: Some(&**new) }
            }
            DiffItem::Remove(&id, old) => TopicDelta { id, before: Some(&**old), after: None },
        })
    }

    /// What [`Self::deleted`] has gained since `old`. It includes the topics that were both created
    /// and deleted in between.
    pub(crate) fn deleted_since<'a>(
        &'a self,
        old: &'a Self,
        node: NodeId,
    ) -> impl Iterator<Item = TopicId> {
        old.deleted.diff(&self.deleted).filter_map(move |item| match item {
            DiffItem::Add(&id, holders) if holders.contains(&node) => Some(id),
            DiffItem::Update { old: (&id, old), new: (_, new) } => {
                (new.contains(&node) && !old.contains(&node)).then_some(id)
            }
            _ => None,
        })
    }
}
