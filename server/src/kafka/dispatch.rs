//! The wrapper around every handler: it decodes the frame, makes the [`Request`], runs the handler,
//! encodes the response and counts its error codes.
//!
//! A request is served in two steps. The first runs before the connection's next request is read,
//! so first steps take effect in the order of their requests. The second is a [`Pending`], which
//! runs once the replies to all earlier requests are ready. A handler has its work in either step,
//! or in both:
//!
//! | Row in the table | The handler runs | For |
//! |---|---|---|
//! | [`on_arrival`] | in the first step | a change that later requests must see |
//! | [`in_turn`] | in the second step | a call that must see the effects of earlier requests |
//! | [`two_steps`] | in both, by a [`Deferred`] | work that starts in order, and then waits |
//!
//! These three are generic, and so are compiled once for each API. Code that does not depend on
//! the request's type is in [`Responder`].

use bytes::Bytes;
use flushline_wire::{Checked, request};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Request as Body;

use super::close_reason::CloseReason;
use super::response::{Reply, Response};
use crate::services::{Connection, Request, Services};

/// A connection reads no further request while its pending ones weigh this much.
pub(super) const WEIGHT_MAX: usize = 256;

/// A request frame that has been read, and not yet decoded.
pub(super) struct Incoming<'c> {
    pub(super) services: &'c Services,
    pub(super) connection: &'c Connection,
    pub(super) api: &'static str,
    pub(super) frame: Bytes,
}

/// A request whose first step is done.
pub(super) struct Pending<'c> {
    /// Its share of [`WEIGHT_MAX`], until its reply is ready.
    pub(super) weight: usize,
    pub(super) reply: LocalBoxFuture<'c, Result<Reply, CloseReason>>,
}

/// What a handler of [`two_steps`] returns from its first step.
pub(super) enum Deferred<F> {
    /// The second step. It weighs as much as a request that stays in memory.
    Response(F),
    /// A second step that keeps nothing of the frame, and so states a weight of its own.
    Light { weight: usize, response: F },
    /// Read no further request, and close the connection after the earlier replies.
    Close(CloseReason),
}

/// Runs `handler` before the next request is read.
pub(super) async fn on_arrival<'c, B: Body + Checked, R: Response<Message = B::Response> + 'c>(
    incoming: Incoming<'c>,
    handler: impl AsyncFnOnce(&'c Services, &Request<'c>, B) -> R,
) -> Result<Pending<'c>, CloseReason> {
    let (responder, request, body) = incoming.decode()?;
    let response = handler(responder.services, &request, body).await;
    Ok(responder.pending(Box::pin(async move { responder.encode(response) })))
}

/// Runs `handler` once the replies to all earlier requests are ready.
pub(super) async fn in_turn<'c, B: Body + Checked + 'c, R: Response<Message = B::Response> + 'c>(
    incoming: Incoming<'c>,
    handler: impl AsyncFnOnce(&'c Services, &Request<'c>, B) -> R + 'c,
) -> Result<Pending<'c>, CloseReason> {
    let (responder, request, body) = incoming.decode()?;
    Ok(responder.pending(Box::pin(async move {
        responder.encode(handler(responder.services, &request, body).await)
    })))
}

/// Runs `handler` before the next request is read, and the future that it returns in turn. That
/// future cannot borrow the [`Request`], so it holds the frame only if the handler gives it a part.
pub(super) async fn two_steps<'c, B: Body + Checked, F>(
    incoming: Incoming<'c>,
    handler: impl AsyncFnOnce(&'c Services, &Request<'c>, B) -> Deferred<F>,
) -> Result<Pending<'c>, CloseReason>
where
    F: Future<Output: Response<Message = B::Response>> + 'c,
{
    let (responder, request, body) = incoming.decode()?;
    let (weight, response) = match handler(responder.services, &request, body).await {
        Deferred::Response(response) => (responder.weight, response),
        Deferred::Light { weight, response } => (weight, response),
        Deferred::Close(reason) => return Err(reason),
    };
    let reply = Box::pin(response.map(move |response| responder.encode(response)));
    Ok(Pending { weight, reply })
}

/// Answers in version 0 without decoding the frame, for a version whose layout is unknown.
pub(super) fn undecoded<'c>(
    incoming: Incoming<'c>,
    response: impl Response + 'c,
) -> Result<Pending<'c>, CloseReason> {
    let correlation_id = request::peek(&incoming.frame)?.correlation_id;
    let header = RequestHeader::default().with_correlation_id(correlation_id);
    let (responder, _) =
        Responder::new(incoming.services, incoming.connection, incoming.api, header, 0);
    Ok(responder.pending(Box::pin(async move { responder.encode(response) })))
}

impl<'c> Incoming<'c> {
    fn decode<B: Body + Checked>(self) -> Result<(Responder<'c>, Request<'c>, B), CloseReason> {
        let Self { services, connection, api, frame } = self;
        let frame_bytes = frame.len();
        let (header, body) = request::decode(frame)?;
        let (responder, request) = Responder::new(services, connection, api, header, frame_bytes);
        Ok((responder, request, body))
    }
}

/// What the second step needs to know of its request. It holds nothing of the frame.
#[derive(Clone, Copy)]
struct Responder<'c> {
    services: &'c Services,
    api: &'static str,
    version: i16,
    correlation_id: i32,
    /// The weight of a request that stays in memory until it is answered.
    weight: usize,
}

impl<'c> Responder<'c> {
    fn new(
        services: &'c Services,
        connection: &'c Connection,
        api: &'static str,
        header: RequestHeader,
        frame_bytes: usize,
    ) -> (Self, Request<'c>) {
        let request = Request {
            connection,
            principal: connection.principal(),
            client_id: header.client_id.unwrap_or_default(),
            api,
            version: header.request_api_version,
        };
        let responder = Self {
            services,
            api: request.api,
            version: request.version,
            correlation_id: header.correlation_id,
            weight: WEIGHT_MAX / 8 + frame_bytes / 1024,
        };
        (responder, request)
    }

    fn pending(self, reply: LocalBoxFuture<'c, Result<Reply, CloseReason>>) -> Pending<'c> {
        Pending { weight: self.weight, reply }
    }

    fn encode(self, response: impl Response) -> Result<Reply, CloseReason> {
        let error_codes = response.error_codes();
        let reply = response.into_reply(self.correlation_id, self.version)?;
        self.count_errors(error_codes);
        Ok(reply)
    }

    fn count_errors(self, codes: Vec<i16>) {
        for code in codes {
            self.services.count_error(self.api, code);
        }
    }
}
