//! Takes other nodes' calls to the part of this one that answers them.

use super::Session;
use crate::cluster::peers::{Message, Service, Unreachable, check_cluster_id};
use crate::replica::replication;

impl Session {
    pub(crate) async fn answer_peer(
        &self,
        service: Service,
        request: Message,
    ) -> Result<Message, Unreachable> {
        let broker = &self.broker;
        if service == Service::Broker {
            self.ready().await;
        }
        let request = match service {
            Service::Quorum | Service::Controller => request,
            _ => check_cluster_id(service, request, &self.metadata())?,
        };
        match service {
            Service::Quorum | Service::Controller => broker.proposer.answer(service, request).await,
            Service::Replication => {
                replication::answer(broker.cores.mailboxes(), &broker.throttle, request).await
            }
            Service::Transactions => broker.courier.answer(request).await,
            Service::Broker => Box::pin(self.answer_relay(request)).await,
        }
    }
}
