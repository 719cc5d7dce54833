//! The private API in which other nodes call this one.

use std::rc::Rc;

use bytes::Bytes;
use flushline_wire::peer::{PeerRequest, PeerResponse};

use super::{Call, CloseReason, Pending, Reply};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::services::Session;

pub(super) async fn start(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, PeerRequest { service, head, records }) = Call::decode(frame)?;
    let service = Service::from_code(service);
    let service =
        service.ok_or_else(|| Unreachable::Garbled("it names an unknown service".into()))?;
    Ok(call.later(async move {
        let Message { head, records } =
            session.answer_peer(service, Message { head, records }).await?;
        Ok(Reply::Records(PeerResponse { head, records }.encode_chunks(call.correlation_id)?, None))
    }))
}
