//! Keeps links for calls that must not wait for each other: each call has one to itself.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};

use super::cluster_id::{Snapshots, WithClusterId};
use super::{Link, ListenerRole, Message, Service, Transport, Unreachable};
use crate::cluster::metadata::Metadata;

/// One core's calls in flight to one address. Further ones wait, within their own timeout.
const CALLS_MAX: usize = 32;

pub(crate) struct Links {
    transport: Rc<dyn Transport>,
    snapshots: Snapshots,
    pools: RefCell<BTreeMap<(ListenerRole, String), Rc<Pool>>>,
}

struct Pool {
    turns: Semaphore,
    idle: RefCell<Vec<Rc<dyn Link>>>,
}

impl Links {
    pub(crate) fn new(transport: Rc<dyn Transport>) -> Rc<Self> {
        Rc::new(Self { transport, snapshots: Rc::default(), pools: RefCell::default() })
    }

    /// From now on, calls to other brokers name the cluster of this metadata.
    pub(crate) fn name_cluster(&self, snapshots: watch::Receiver<Arc<Metadata>>) {
        self.snapshots.get_or_init(|| snapshots);
    }

    /// A link outside the pools.
    pub(crate) fn link(&self, door: ListenerRole, address: &str) -> Rc<dyn Link> {
        let (inner, snapshots) = (self.transport.link(door, address), self.snapshots.clone());
        Rc::new(WithClusterId { inner, snapshots })
    }

    pub(crate) async fn call(
        &self,
        door: ListenerRole,
        address: &str,
        service: Service,
        request: Message,
        timeout: Duration,
    ) -> Result<Message, Unreachable> {
        let new = || Rc::new(Pool { turns: Semaphore::new(CALLS_MAX), idle: RefCell::default() });
        let pool =
            self.pools.borrow_mut().entry((door, address.into())).or_insert_with(new).clone();
        let Ok(_turn) = tokio::time::timeout(timeout, pool.turns.acquire()).await else {
            return Err(Unreachable::NotSent(format!("{address} has {CALLS_MAX} calls to answer")));
        };
        let link = pool.idle.borrow_mut().pop().unwrap_or_else(|| self.link(door, address));
        let answer = link.call(service, request, timeout).await;
        pool.idle.borrow_mut().push(link);
        answer
    }
}
