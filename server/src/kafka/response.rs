//! What a handler may return, and how each such value is encoded.

use bytes::Bytes;
use flushline_wire::peer::PeerResponse;
use flushline_wire::response;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::close_reason::CloseReason;
use super::error_metrics::ErrorCodes;
use crate::quota::memory::Permit;

/// The bytes that answer one request.
pub(super) enum Reply {
    /// A produce with `acks=0` gets no response.
    Nothing,
    Frame(Bytes),
    /// One frame in chunks, and the memory that pays for the records among them.
    Chunks(Vec<Bytes>, Option<Permit>),
}

pub(super) trait Response {
    /// The message on the wire. It ties a handler's return type to the type of its request.
    type Message;

    /// The error codes to count in the metrics.
    fn error_codes(&self) -> Vec<i16>;

    fn into_reply(self, correlation_id: i32, version: i16) -> Result<Reply, CloseReason>;
}

impl<M: Encodable + HeaderVersion + ErrorCodes> Response for M {
    type Message = M;

    fn error_codes(&self) -> Vec<i16> {
        self.nonzero_codes()
    }

    fn into_reply(self, correlation_id: i32, version: i16) -> Result<Reply, CloseReason> {
        Ok(Reply::Frame(response::encode(correlation_id, version, &self)?))
    }
}

/// `None` sends nothing.
impl<R: Response> Response for Option<R> {
    type Message = R::Message;

    fn error_codes(&self) -> Vec<i16> {
        self.as_ref().map_or_else(Vec::new, R::error_codes)
    }

    fn into_reply(self, correlation_id: i32, version: i16) -> Result<Reply, CloseReason> {
        self.map_or(Ok(Reply::Nothing), |response| response.into_reply(correlation_id, version))
    }
}

/// An error closes the connection, after the replies to all earlier requests.
impl<R: Response> Response for Result<R, CloseReason> {
    type Message = R::Message;

    fn error_codes(&self) -> Vec<i16> {
        self.as_ref().map_or_else(|_| Vec::new(), R::error_codes)
    }

    fn into_reply(self, correlation_id: i32, version: i16) -> Result<Reply, CloseReason> {
        self?.into_reply(correlation_id, version)
    }
}

/// A fetch's response. Its large records are written to the socket without a copy.
pub(super) struct FetchedRecords {
    pub(super) response: FetchResponse,
    /// Pays for the records until they are written.
    pub(super) memory: Option<Permit>,
}

impl Response for FetchedRecords {
    type Message = FetchResponse;

    fn error_codes(&self) -> Vec<i16> {
        self.response.nonzero_codes()
    }

    fn into_reply(self, correlation_id: i32, version: i16) -> Result<Reply, CloseReason> {
        let chunks = response::encode_chunks(correlation_id, version, &self.response)?;
        Ok(Reply::Chunks(chunks, self.memory))
    }
}

impl Response for PeerResponse {
    type Message = Self;

    fn error_codes(&self) -> Vec<i16> {
        Vec::new()
    }

    fn into_reply(self, correlation_id: i32, _: i16) -> Result<Reply, CloseReason> {
        Ok(Reply::Chunks(self.encode_chunks(correlation_id)?, None))
    }
}
