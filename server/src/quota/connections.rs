//! Enforces `max.connections` and `max.connections.per.ip`.
//!
//! In a cluster, the last connections are reserved for the inter-broker and controller listeners,
//! so that clients on other listeners cannot keep nodes from reaching each other. A connection
//! stops counting for its address with its first call as a node.

use std::cell::Cell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::{ListenerRole, Settings};

type ByAddress = Arc<Mutex<HashMap<IpAddr, u32>>>;

pub(crate) struct ConnectionLimits {
    count_max: u32,
    per_address_max: u32,
    /// The connections reserved for the controller listener. As many again are reserved for the
    /// inter-broker listener.
    reserve: usize,
    free: Arc<Semaphore>,
    by_address: ByAddress,
}

/// Counts one connection against the limits, until it is dropped.
pub(crate) struct ConnectionPermit {
    _node_permit: OwnedSemaphorePermit,
    /// `None` once it no longer counts for its address.
    address: Cell<Option<IpAddr>>,
    by_address: ByAddress,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Full {
    #[error("{0} are open; raise max.connections or the open-file limit")]
    Node(usize),
    #[error("its address has {0} open; raise max.connections.per.ip")]
    Address(u32),
}

impl ConnectionLimits {
    pub(crate) fn new(count_max: u32, settings: &Settings) -> Self {
        Self {
            count_max,
            per_address_max: settings.security.connections_per_address_max,
            reserve: if settings.cluster.voters.is_empty() { 0 } else { count_max as usize / 16 },
            free: Arc::new(Semaphore::new(count_max as usize)),
            by_address: ByAddress::default(),
        }
    }

    pub(crate) fn taken(&self) -> usize {
        self.count_max as usize - self.free.available_permits()
    }

    /// Waits until every connection has closed.
    pub(crate) async fn all_free(&self) {
        let _ = self.free.acquire_many(self.count_max).await;
    }

    /// `role` is `None` for a listener that only clients use.
    pub(crate) fn take(
        &self,
        address: IpAddr,
        role: Option<ListenerRole>,
    ) -> Result<ConnectionPermit, Full> {
        let (reserved, per_address_max) = match role {
            None => (2 * self.reserve, self.per_address_max),
            Some(ListenerRole::Broker) => (self.reserve, self.per_address_max),
            // A higher limit, so that clients on a node's host cannot use up that address's share.
            // It is still a limit, so that one address cannot take every connection.
            Some(ListenerRole::Controller) => {
                (0, self.per_address_max.saturating_add(self.reserve as u32))
            }
        };
        let permit = self.free.clone().try_acquire_owned().ok();
        let permit = permit.filter(|_| self.free.available_permits() >= reserved);
        let permit = permit.ok_or_else(|| Full::Node(self.taken()))?;
        match lock(&self.by_address).entry(address).or_default() {
            open if *open >= per_address_max => return Err(Full::Address(*open)),
            open => *open += 1,
        }
        let address = Cell::new(Some(address));
        Ok(ConnectionPermit { _node_permit: permit, address, by_address: self.by_address.clone() })
    }
}

impl ConnectionPermit {
    /// From now on, the connection counts only against `max.connections`.
    pub(crate) fn release_address(&self) {
        let Some(address) = self.address.take() else { return };
        let mut counts = lock(&self.by_address);
        if let Some(open @ 2..) = counts.remove(&address) {
            counts.insert(address, open - 1);
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.release_address();
    }
}

fn lock(counts: &ByAddress) -> MutexGuard<'_, HashMap<IpAddr, u32>> {
    counts.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn clients_leave_connections_for_brokers_and_brokers_for_the_quorum() {
    let limits = ConnectionLimits::new(32, &Settings::of("controller.quorum.voters=2@a:1"));
    let take_all =
        |role| Vec::from_iter(std::iter::from_fn(|| limits.take([1; 4].into(), role).ok()));
    let taken = [None, Some(ListenerRole::Broker), Some(ListenerRole::Controller)].map(take_all);
    assert_eq!(taken.each_ref().map(Vec::len), [28, 2, 2]);
    drop(taken);
    assert!(limits.taken() == 0 && lock(&limits.by_address).is_empty());
}
