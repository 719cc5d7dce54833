//! The context of one request, Kafka or HTTP: who asks, on which connection, and for what.

use std::net::SocketAddr;

use kafka_protocol::protocol::StrBytes;

use super::connection::Connection;
use super::principal::Principal;

/// `'c` is the lifetime of the connection, which outlives all of its requests.
#[derive(Clone)]
pub(crate) struct Request<'c> {
    pub(crate) connection: &'c Connection,
    pub(crate) principal: &'c Principal,
    /// A slice of the request's frame, so whatever keeps a `Request` keeps the frame in memory.
    /// Empty over HTTP.
    pub(crate) client_id: StrBytes,
    /// The name of the Kafka API, or the path of the HTTP route.
    pub(crate) api: &'static str,
    /// The version of the Kafka API. 0 over HTTP.
    pub(crate) version: i16,
}

impl<'c> Request<'c> {
    /// A request that has no Kafka header.
    pub(crate) fn new(
        connection: &'c Connection,
        principal: &'c Principal,
        api: &'static str,
    ) -> Self {
        Self { connection, principal, client_id: StrBytes::default(), api, version: 0 }
    }

    pub(crate) fn client_address(&self) -> SocketAddr {
        self.connection.info().client_address
    }
}
