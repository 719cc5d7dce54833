//! A client as one core of a node sees it: that core's services, and a connection to them.

use std::rc::Rc;
use std::sync::Arc;

use crate::api_error::ApiError;
use crate::cluster::metadata::Metadata;
use crate::replica::{FetchedBatches, OffsetSnapshot};
use crate::services::{
    Connection, ConnectionInfo, FetchLimits, FetchPartition, Principal, Request, Services,
};

pub(super) struct Caller {
    pub(super) services: Rc<Services>,
    connection: Connection,
}

impl Caller {
    /// Connects at the node's first listener.
    pub(super) fn new(services: Rc<Services>, principal: Principal) -> Rc<Self> {
        let listener = &services.settings.listeners[0];
        let info = ConnectionInfo {
            client_address: ([127, 0, 0, 1], 0).into(),
            advertised: listener.advertised.clone(),
            listener: listener.name.as_str().into(),
            role: None,
        };
        Rc::new(Self { connection: Connection::new(info, principal), services })
    }

    pub(super) fn request(&self) -> Request<'_> {
        Request::new(&self.connection, self.connection.principal(), "Simulation")
    }

    pub(super) fn metadata(&self) -> Arc<Metadata> {
        self.services.metadata.current()
    }

    pub(super) async fn fetch(
        &self,
        wanted: FetchPartition<'_>,
        limits: FetchLimits,
    ) -> Result<(OffsetSnapshot, FetchedBatches), ApiError> {
        let request = self.request();
        let mut fetched = self.services.fetch.fetch(&request, [wanted].into_iter(), limits).await;
        fetched.partitions.remove(0)
    }

    pub(super) async fn ready(&self) {
        self.services.metadata.ready().await;
    }
}
