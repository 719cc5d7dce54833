//! Lists the brokers with the addresses at which one client can reach them.

use super::request::Request;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::config::Endpoint;

pub(crate) struct BrokerEndpoint<'a> {
    pub(crate) node: NodeId,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) rack: Option<&'a str>,
    pub(crate) is_fenced: bool,
}

pub(crate) struct BrokerDirectory {
    local_node: NodeId,
}

impl BrokerDirectory {
    pub(super) fn new(local_node: NodeId) -> Self {
        Self { local_node }
    }

    /// As [`Self::all`], without the fenced brokers.
    pub(crate) fn live<'a>(
        &self,
        request: &Request<'a>,
        metadata: &'a Metadata,
    ) -> impl Iterator<Item = BrokerEndpoint<'a>> + use<'a> {
        self.all(request, metadata).filter(|broker| !broker.is_fenced)
    }

    /// The brokers that have a listener of the name at which the request arrived.
    pub(crate) fn all<'a>(
        &self,
        request: &Request<'a>,
        metadata: &'a Metadata,
    ) -> impl Iterator<Item = BrokerEndpoint<'a>> + use<'a> {
        let (local_node, connection) = (self.local_node, request.connection.info());
        metadata.brokers().iter().filter_map(move |(node, broker)| {
            let endpoint = if node == local_node {
                &connection.advertised
            } else {
                broker.registration.endpoints.get(&*connection.listener)?
            };
            let rack = broker.registration.rack.as_deref();
            Some(BrokerEndpoint { node, endpoint, rack, is_fenced: broker.is_fenced() })
        })
    }
}
