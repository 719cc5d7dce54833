//! Puts the cluster id on calls between brokers, and refuses the calls of another cluster.
//!
//! Addresses get reused, so the node at a leader's address may belong to another cluster. Messages
//! of the quorum and the controller carry the cluster id themselves. From feature level 2, every
//! other head is wrapped as `WRAPPED, id, head`. A node of level 1 takes a wrapped head for one of
//! an unknown version, and refuses it.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::sync::watch;

use super::error::Unreachable;
use super::message::Message;
use super::transport::{Link, Service};
use crate::cluster::metadata::Metadata;

/// The first byte of a wrapped head. No version of a plain head is this high.
const WRAPPED: u8 = 0x80;

/// Empty until the node's quorum has started. Until then the node calls no broker.
pub(super) type Snapshots = Rc<OnceCell<watch::Receiver<Arc<Metadata>>>>;

/// A link whose calls name this node's cluster.
pub(super) struct WithClusterId {
    pub(super) inner: Rc<dyn Link>,
    pub(super) snapshots: Snapshots,
}

impl Link for WithClusterId {
    fn call(
        &self,
        service: Service,
        mut request: Message,
        timeout: Duration,
    ) -> LocalBoxFuture<'static, Result<Message, Unreachable>> {
        let metadata = self.snapshots.get().map(|it| it.borrow().clone());
        if let Some(metadata) = metadata.filter(|it| needs_id(service, it)) {
            let head = postcard::to_extend(metadata.cluster_id(), vec![WRAPPED]);
            let mut head = head.expect("a string has a known length");
            head.extend_from_slice(&request.head);
            request.head = head.into();
        }
        self.inner.call(service, request, timeout)
    }
}

/// Unwraps a request. Fails if the request names another cluster, or names none although it must.
pub(crate) fn check_cluster_id(
    service: Service,
    request: Message,
    metadata: &Metadata,
) -> Result<Message, Unreachable> {
    let Some(wrapped) = request.head.strip_prefix(&[WRAPPED]) else {
        if needs_id(service, metadata) {
            let why = "it names no cluster, so it may be another cluster's, of an earlier release";
            return Err(Unreachable::Garbled(why.into()));
        }
        return Ok(request);
    };
    let (theirs, head) = postcard::take_from_bytes::<&str>(wrapped)
        .map_err(|error| Unreachable::Garbled(error.to_string()))?;
    if theirs != metadata.cluster_id() {
        return Err(Unreachable::NotSent(format!(
            "the call is for another cluster, {theirs:.40?}, and this node is in {:?}; check \
             advertised.listeners in that cluster",
            metadata.cluster_id()
        )));
    }
    Ok(Message { head: request.head.slice_ref(head), records: request.records })
}

fn needs_id(service: Service, metadata: &Metadata) -> bool {
    !matches!(service, Service::Quorum | Service::Controller) && metadata.level() >= 2
}
