//! This node's copy of the cluster metadata, and the ways to wait until it is fresh enough.
//!
//! The copy may lag behind the quorum. After [`MetadataCache::catch_up`], it shows every change
//! that the quorum had committed when that call began.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Metadata;
use crate::replica::Core;

/// How long a client waits for this node to join. An ordinary start takes less, with its election.
const JOIN_WAIT_MAX: Duration = Duration::from_secs(3);

pub(crate) struct MetadataCache {
    core: Rc<Core>,
    proposer: Proposer,
    has_joined: watch::Receiver<bool>,
}

impl MetadataCache {
    pub(super) fn new(
        core: Rc<Core>,
        proposer: Proposer,
        has_joined: watch::Receiver<bool>,
    ) -> Self {
        Self { core, proposer, has_joined }
    }

    /// The newest snapshot. It is not filtered by any client's permissions.
    pub(crate) fn current(&self) -> Arc<Metadata> {
        self.core.metadata()
    }

    /// Waits until the node has joined its cluster. Until then it knows too little to serve
    /// clients.
    pub(crate) async fn ready(&self) {
        if !*self.has_joined.borrow() {
            let _ = self.has_joined.clone().wait_for(|&has_joined| has_joined).await;
        }
    }

    /// As [`Self::ready`], but returns false once a client had better try another node.
    pub(crate) async fn joins_soon(&self) -> bool {
        tokio::time::timeout(JOIN_WAIT_MAX, self.ready()).await.is_ok()
    }

    /// Waits until clients should be disconnected, so that they try another node. That happens
    /// periodically while this node is cut off from the quorum.
    pub(crate) fn clients_should_leave(&self) -> impl Future<Output = ()> + use<> {
        self.proposer.isolation().disconnect_requested()
    }

    /// Whether this node has lost contact with the quorum, and so would not hear of an election.
    pub(super) fn is_isolated(&self) -> bool {
        self.proposer.is_isolated()
    }

    pub(super) async fn catch_up(&self, time_max: Duration) -> Result<(), ApiError> {
        self.proposer.catch_up(time_max).await
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Metadata>> {
        self.proposer.snapshots()
    }

    /// Waits for a snapshot that meets `condition`, or until `time_max` is up.
    pub(super) async fn wait_for(&self, time_max: Duration, condition: impl Fn(&Metadata) -> bool) {
        let mut snapshots = self.subscribe();
        tokio::select! {
            biased;
            _ = snapshots.wait_for(|metadata| condition(metadata)) => {}
            () = self.core.sleep(time_max) => {}
        }
    }
}
