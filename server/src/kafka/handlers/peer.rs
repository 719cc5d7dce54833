//! The private API in which other nodes call this one.

use flushline_wire::peer::{PeerRequest, PeerResponse};

use crate::cluster::peers::{Message, Service, Unreachable};
use crate::kafka::close_reason::CloseReason;
use crate::kafka::dispatch::Deferred;
use crate::services::{Request, Services};

pub(in crate::kafka) async fn call<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: PeerRequest,
) -> Deferred<impl Future<Output = Result<PeerResponse, CloseReason>> + use<'c>> {
    let PeerRequest { service, head, records } = body;
    let Some(service) = Service::from_code(service) else {
        return Deferred::Close(Unreachable::Garbled("it names an unknown service".into()).into());
    };
    // Without the client id, the frame is freed as soon as the service drops the message.
    let request = Request::new(request.connection, request.principal, request.api);
    Deferred::Response(async move {
        let Message { head, records } =
            services.peers.answer(&request, service, Message { head, records }).await?;
        Ok(PeerResponse { head, records })
    })
}
