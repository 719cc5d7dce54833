//! The quorum's errors: why a start is refused, a request fails, or a running node must stop.

use flushline_engine::OpenError;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::stored::{LOG_FILE, SNAPSHOT_FILE};

const LAST_RESORT: &str = "in a cluster, replace this replica: run `flushline cluster unregister`, \
    and set log.dirs to an empty directory; if this broker runs alone, restore the whole directory";

#[derive(Debug, thiserror::Error)]
pub(crate) enum BootError {
    #[error(
        "the data directory holds partitions but no file `{LOG_FILE}`, which names their topics; \
         {LAST_RESORT}"
    )]
    Missing,
    #[error(
        "the file `{SNAPSHOT_FILE}` in the data directory is missing, or does not belong with the \
         file `{LOG_FILE}`; {LAST_RESORT}"
    )]
    Mismatched,
    #[error("cannot understand the file `{0}` in the data directory: {1}; {LAST_RESORT}")]
    Unreadable(&'static str, String),
    #[error(
        "the data directory belongs to node {stored}, and node.id is {given}; set \
         node.id={stored}, or set log.dirs to another directory"
    )]
    OtherNode { stored: i32, given: i32 },
    #[error(
        "this node belongs to a quorum with the voters {0:?}, and controller.quorum.voters names \
         no other node; list them again or, if they are lost for good, recover the quorum as \
         docs/replication.md describes"
    )]
    NotAlone(Vec<i32>),
    #[error(
        "node {0} is not in controller.quorum.voters and has no listener at which the voters can \
         reach it; add it to that list, or set inter.broker.listener.name"
    )]
    NoAddress(i32),
    #[error("cannot recover the quorum: this node holds none of it; use one that was a member")]
    NothingToRecover,
    #[error(
        "cannot use controller.quorum.force.alone: controller.quorum.voters names other nodes; \
         leave only this one there"
    )]
    ListsOthers,
    #[error(
        "cannot use controller.quorum.force.alone: the voters {0:?} are running, so the quorum is \
         not lost; list them in controller.quorum.voters again and remove the setting or, to give \
         up all that they hold, stop them first"
    )]
    NotLost(Vec<i32>),
    #[error(
        "this node belongs to a quorum with the voters {0:?}, and controller.quorum.force.alone \
         has been left set since an earlier start; list them in controller.quorum.voters again \
         or, if they are lost for good, start once without the setting and then with it"
    )]
    ForceLeftSet(Vec<i32>),
    #[error(transparent)]
    Load(#[from] OpenError),
    #[error("cannot record this start in the data directory: {0}")]
    Save(#[from] flushline_engine::Error),
}

/// Why a running node must stop.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error(
        "the data directory belongs to cluster {ours}, and most of controller.quorum.voters to \
         cluster {theirs}; correct log.dirs or that list, or start with an empty data directory \
         to join them"
    )]
    OtherCluster { ours: String, theirs: String },
    #[error(
        "the quorum was recovered without this node, whose metadata may now contradict voter \
         {0}'s; start with an empty data directory to join again"
    )]
    LeftBehind(i32),
    #[error(
        "the other voters have forgotten changes that were agreed, as happens when one of them is \
         rolled back to a snapshot; this node may hold records that they lack, and keeps them; \
         recover the cluster from this node as docs/replication.md describes, or replace its disk"
    )]
    Forgotten,
    #[error("cannot save the metadata: {0}; mend the disk and start again")]
    Storage(String),
    #[error("the metadata quorum failed on this node: {0}; start it again")]
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("this node does not lead the metadata quorum, or has no majority that can write")]
pub(crate) struct NotLeader;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum RemoveNodeError {
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error("the quorum has no member with node.id {0}")]
    Unknown(i32),
    #[error("node {0} is answering; stop it first")]
    Answering(i32),
}

/// Keeps the first reason for which the node must stop.
#[derive(Clone, Default)]
pub(super) struct HaltSignal(watch::Sender<Option<Halt>>);

impl HaltSignal {
    pub(super) fn raise(&self, halt: Halt) {
        self.0.send_modify(|first| _ = first.get_or_insert(halt));
    }

    pub(super) async fn raised(self) -> Halt {
        let mut halts = self.0.subscribe();
        loop {
            if let Some(halt) = halts.borrow_and_update().clone() {
                return halt;
            }
            // The sender is `self`, so this cannot fail.
            let _ = halts.changed().await;
        }
    }
}
