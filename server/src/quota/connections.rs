//! Counts connections, in all and by address. In a cluster, the last places are kept for nodes, so
//! that no crowd of clients cuts the cluster apart.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::{ListenerRole, Settings};

type ByAddress = Arc<Mutex<HashMap<IpAddr, u32>>>;

pub(crate) struct ConnectionLimits {
    count_max: u32,
    per_address_max: u32,
    /// What is kept for the controller listener, and again for the one that brokers call.
    reserve: usize,
    free: Arc<Semaphore>,
    by_address: ByAddress,
}

/// One connection's.
pub(crate) struct Place {
    _among_all: OwnedSemaphorePermit,
    address: IpAddr,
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

    pub(crate) async fn all_free(&self) {
        let _ = self.free.acquire_many(self.count_max).await;
    }

    pub(crate) fn take(&self, address: IpAddr, door: Option<ListenerRole>) -> Result<Place, Full> {
        let (kept, per_address_max) = match door {
            None => (2 * self.reserve, self.per_address_max),
            Some(ListenerRole::Broker) => (self.reserve, self.per_address_max),
            // Clients on a node's own host must not use up its share, nor one address all places.
            Some(ListenerRole::Controller) => {
                (0, self.per_address_max.saturating_add(self.reserve as u32))
            }
        };
        let place = self.free.clone().try_acquire_owned().ok();
        let place = place.filter(|_| self.free.available_permits() >= kept);
        let place = place.ok_or_else(|| Full::Node(self.taken()))?;
        match lock(&self.by_address).entry(address).or_default() {
            open if *open >= per_address_max => return Err(Full::Address(*open)),
            open => *open += 1,
        }
        Ok(Place { _among_all: place, address, by_address: self.by_address.clone() })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = lock(&self.by_address);
        if let Some(open @ 2..) = counts.remove(&self.address) {
            counts.insert(self.address, open - 1);
        }
    }
}

fn lock(counts: &ByAddress) -> MutexGuard<'_, HashMap<IpAddr, u32>> {
    counts.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn clients_leave_places_for_brokers_and_brokers_for_the_quorum() {
    let places = ConnectionLimits::new(32, &Settings::of("controller.quorum.voters=2@a:1"));
    let take_all =
        |door| Vec::from_iter(std::iter::from_fn(|| places.take([1; 4].into(), door).ok()));
    let taken = [None, Some(ListenerRole::Broker), Some(ListenerRole::Controller)].map(take_all);
    assert_eq!(taken.each_ref().map(Vec::len), [28, 2, 2]);
    drop(taken);
    assert!(places.taken() == 0 && lock(&places.by_address).is_empty());
}
