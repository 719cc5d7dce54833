//! Pools of links, for calls that must not wait for each other: each call has a link to itself.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};

use super::cluster_id::{Snapshots, WithClusterId};
use super::error::Unreachable;
use super::message::Message;
use super::transport::{Link, Service, Transport};
use crate::cluster::metadata::Metadata;
use crate::config::ListenerRole;

/// The limit on one core's calls in flight to one address. A further call waits for up to its
/// timeout.
const CALLS_MAX: usize = 32;

pub(crate) struct Links {
    transport: Rc<dyn Transport>,
    snapshots: Snapshots,
    pools: RefCell<BTreeMap<(ListenerRole, String), Rc<Pool>>>,
}

struct Pool {
    permits: Semaphore,
    idle: RefCell<Vec<Rc<dyn Link>>>,
}

impl Links {
    pub(crate) fn new(transport: Rc<dyn Transport>) -> Rc<Self> {
        Rc::new(Self { transport, snapshots: Rc::default(), pools: RefCell::default() })
    }

    /// Makes all later calls to other brokers carry the cluster id of this metadata.
    pub(crate) fn name_cluster(&self, snapshots: watch::Receiver<Arc<Metadata>>) {
        self.snapshots.get_or_init(|| snapshots);
    }

    /// A link outside the pools.
    pub(crate) fn link(&self, role: ListenerRole, address: &str) -> Rc<dyn Link> {
        let (inner, snapshots) = (self.transport.link(role, address), self.snapshots.clone());
        Rc::new(WithClusterId { inner, snapshots })
    }

    pub(crate) async fn call(
        &self,
        role: ListenerRole,
        address: &str,
        service: Service,
        request: Message,
        timeout: Duration,
    ) -> Result<Message, Unreachable> {
        let new = || Rc::new(Pool { permits: Semaphore::new(CALLS_MAX), idle: RefCell::default() });
        let pool =
            self.pools.borrow_mut().entry((role, address.into())).or_insert_with(new).clone();
        let Ok(_permit) = tokio::time::timeout(timeout, pool.permits.acquire()).await else {
            return Err(Unreachable::NotSent(format!("{address} has {CALLS_MAX} calls to answer")));
        };
        let link = pool.idle.borrow_mut().pop().unwrap_or_else(|| self.link(role, address));
        let answer = link.call(service, request, timeout).await;
        pool.idle.borrow_mut().push(link);
        answer
    }
}
