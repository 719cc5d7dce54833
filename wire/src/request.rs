//! Requests. Each is checked against its layout before it is decoded.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

pub use crate::layout::requests::decode_any;
use crate::layout::{BoundsCheck, Layout};
use crate::{Checked, WireError, frame};

/// The most array elements and tagged fields in one request. Each takes a byte or more on the wire
/// and about a hundred once decoded. A request for 100,000 partitions fits.
pub(crate) const ELEMENTS_MAX: usize = 1 << 18;

/// What every request starts with, whatever its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

/// Reads the start of a frame, given without its length.
///
/// # Errors
/// The frame is too short to be a request.
pub fn peek(mut frame: &[u8]) -> Result<Preamble, WireError> {
    if frame.len() < 8 {
        return Err(WireError::Malformed { message: "request", field: "header" });
    }
    let (api_key, version) = (frame.get_i16(), frame.get_i16());
    Ok(Preamble { api_key, version, correlation_id: frame.get_i32() })
}

/// Checks and decodes a frame, given without its length. Strings and records share its memory.
/// Bytes after the request are ignored, as Kafka ignores them: librdkafka sends some.
///
/// # Errors
/// The frame is not a well-formed `R` of a known version, or exceeds [`ELEMENTS_MAX`].
pub fn decode<R: Request + Checked>(mut frame: Bytes) -> Result<(RequestHeader, R), WireError> {
    let api = Api::of::<R>(peek(&frame)?.version);
    let header = check_and_take_header(&mut frame, api, R::LAYOUT)?;
    Ok((header, R::decode(&mut frame, api.version).map_err(WireError::decode)?))
}

/// The part of [`decode`] that is compiled once for all kinds of request.
fn check_and_take_header(
    frame: &mut Bytes,
    api: Api,
    layout: Layout,
) -> Result<RequestHeader, WireError> {
    let api_key = peek(frame)?.api_key;
    if api_key != api.key {
        return Err(WireError::UnsupportedApi(api_key));
    }
    let mut check = BoundsCheck::new(layout, frame, api.version, api.is_flexible(), ELEMENTS_MAX)?;
    check.request_header()?;
    check.body()?;
    RequestHeader::decode(frame, api.header_version).map_err(WireError::decode)
}

/// Encodes a whole frame, with its length.
///
/// # Errors
/// `request` sets a field that `version` lacks.
pub fn encode<R: Request>(
    correlation_id: i32,
    version: i16,
    request: &R,
) -> Result<Bytes, WireError> {
    let body = encode_body(version, request)?;
    let mut frame = Api::of::<R>(version).encode_head(correlation_id, body.len())?;
    frame.unsplit(body);
    Ok(frame.freeze())
}

/// Encodes a request without its length and header, so that it can be sent many times.
///
/// # Errors
/// `request` sets a field that `version` lacks.
pub fn encode_body<R: Request>(version: i16, request: &R) -> Result<BytesMut, WireError> {
    let mut body =
        BytesMut::with_capacity(request.compute_size(version).map_err(WireError::encode)?);
    request.encode(&mut body, version).map_err(WireError::encode)?;
    Ok(body)
}

/// One version of one API: all that a request's header needs to know of the request's type.
#[derive(Clone, Copy)]
pub struct Api {
    key: i16,
    pub version: i16,
    header_version: i16,
}

impl Api {
    pub fn of<R: Request>(version: i16) -> Self {
        Self { key: R::KEY, version, header_version: R::header_version(version) }
    }

    /// Whether the request and its response have compact lengths and tagged fields (KIP-482).
    pub(crate) fn is_flexible(self) -> bool {
        self.header_version >= 2
    }

    /// The length and header that go before a body of `body_len` bytes.
    pub fn encode_head(self, correlation_id: i32, body_len: usize) -> Result<BytesMut, WireError> {
        let header = RequestHeader::default()
            .with_request_api_key(self.key)
            .with_request_api_version(self.version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(StrBytes::from_static_str("flushline")));
        let header_len = header.compute_size(self.header_version).map_err(WireError::encode)?;
        let mut head = BytesMut::with_capacity(frame::PREFIX_LEN + header_len);
        head.extend_from_slice(&frame::prefix(header_len + body_len)?);
        header.encode(&mut head, self.header_version).map_err(WireError::encode)?;
        Ok(head)
    }
}
