//! Requests. Each is checked against its layout before it is decoded.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

pub use crate::layout::requests::decode_any;
use crate::layout::{self, Walk};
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
/// The frame is not a well-formed `R` of a known version, or passes [`ELEMENTS_MAX`].
pub fn decode<R: Request + Checked>(mut frame: Bytes) -> Result<(RequestHeader, R), WireError> {
    let Preamble { api_key, version, .. } = peek(&frame)?;
    if api_key != R::KEY {
        return Err(WireError::UnsupportedApi(api_key));
    }
    let mut walk =
        Walk::new::<R>(&frame, version, layout::is_flexible::<R>(version), ELEMENTS_MAX)?;
    walk.request_header()?;
    walk.body()?;

    let header = RequestHeader::decode(&mut frame, R::header_version(version));
    let header = header.map_err(WireError::decode)?;
    Ok((header, R::decode(&mut frame, version).map_err(WireError::decode)?))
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
    let mut frame = encode_head::<R>(correlation_id, version, body.len())?;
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

/// The length and header that go before a body of `body_len` bytes.
pub fn encode_head<R: Request>(
    correlation_id: i32,
    version: i16,
    body_len: usize,
) -> Result<BytesMut, WireError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_static_str("flushline")));
    let header_len = header.compute_size(R::header_version(version)).map_err(WireError::encode)?;
    let mut head = BytesMut::with_capacity(frame::PREFIX_LEN + header_len);
    head.extend_from_slice(&frame::prefix(header_len + body_len)?);
    header.encode(&mut head, R::header_version(version)).map_err(WireError::encode)?;
    Ok(head)
}
