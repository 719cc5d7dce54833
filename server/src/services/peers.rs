//! Routes another node's call to the part of this node that answers it.

use std::rc::Rc;

use super::common::Common;
use super::forwarding::ForwardingService;
use super::metadata_cache::MetadataCache;
use super::request::Request;
use crate::cluster::controller::Proposer;
use crate::cluster::peers::{Message, Service, Unreachable, check_cluster_id};
use crate::coordinator::transactions::MarkerChannel;
use crate::replica::Mailboxes;
use crate::replica::replication::{self, Throttle};

pub(crate) struct PeerService {
    metadata: Rc<MetadataCache>,
    proposer: Proposer,
    mailboxes: Mailboxes,
    throttle: Throttle,
    marker_channel: Rc<MarkerChannel>,
    forwarding: Rc<ForwardingService>,
}

impl PeerService {
    pub(super) fn new(
        common: &Common,
        throttle: Throttle,
        marker_channel: &Rc<MarkerChannel>,
        forwarding: &Rc<ForwardingService>,
    ) -> Self {
        Self {
            metadata: common.metadata.clone(),
            proposer: common.proposer.clone(),
            mailboxes: common.router.mailboxes().clone(),
            throttle,
            marker_channel: marker_channel.clone(),
            forwarding: forwarding.clone(),
        }
    }

    /// The connection has already passed `Authorizer::authorize_node`, before it read the call.
    pub(crate) async fn answer(
        &self,
        request: &Request<'_>,
        service: Service,
        message: Message,
    ) -> Result<Message, Unreachable> {
        if service == Service::Broker {
            self.metadata.ready().await;
        }
        let message = match service {
            Service::Quorum | Service::Controller => message,
            _ => check_cluster_id(service, message, &self.metadata.current())?,
        };
        match service {
            Service::Quorum | Service::Controller => self.proposer.answer(service, message).await,
            Service::Replication => {
                replication::handle_request(&self.mailboxes, &self.throttle, message).await
            }
            Service::Transactions => self.marker_channel.answer(message).await,
            Service::Broker => Box::pin(self.forwarding.answer(request, message)).await,
        }
    }
}
