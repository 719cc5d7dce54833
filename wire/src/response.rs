//! Responses: encoded for the server, and checked and decoded for the client.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::layout::{self, BoundsCheck, Layout};
use crate::request::Api;
use crate::{Checked, WireError, frame};

/// The most array elements and tagged fields in one response: metadata for 500,000 partitions.
const ELEMENTS_MAX: usize = 1 << 22;
/// Shorter records are cheaper to copy than to give a chunk of their own.
pub(crate) const SHARED_BYTES_MIN: usize = 2048;

/// Encodes a whole frame, with its length.
///
/// # Errors
/// `response` sets a field that `version` lacks.
pub fn encode<R: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<Bytes, WireError> {
    let body_len = response.compute_size(version).map_err(WireError::encode)?;
    let mut frame = start_frame(correlation_id, R::header_version(version), body_len)?;
    response.encode(&mut frame, version).map_err(WireError::encode)?;
    Ok(frame.freeze())
}

/// A frame's length and header, with capacity for a body of `body_len` bytes.
fn start_frame(
    correlation_id: i32,
    header_version: i16,
    body_len: usize,
) -> Result<BytesMut, WireError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let len = header.compute_size(header_version).map_err(WireError::encode)? + body_len;
    let prefix = frame::prefix(len)?;
    let mut frame = BytesMut::with_capacity(prefix.len() + len);
    frame.put_slice(&prefix);
    header.encode(&mut frame, header_version).map_err(WireError::encode)?;
    Ok(frame)
}

/// Encodes the same frame as [`encode`], in chunks that share the memory of large records.
///
/// # Errors
/// `response` sets a field that `version` lacks.
pub fn encode_chunks(
    correlation_id: i32,
    version: i16,
    response: &FetchResponse,
) -> Result<Vec<Bytes>, WireError> {
    // Encode the response without its large records, and let its layout tell where they belong.
    let mut skeleton = response.clone();
    let partitions = skeleton.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    let held_back: Vec<_> = partitions
        .map(|partition| partition.records.take_if(|records| records.len() >= SHARED_BYTES_MIN))
        .collect();
    let skeleton = encode(correlation_id, version, &skeleton)?;
    if held_back.iter().all(Option::is_none) {
        return Ok(vec![skeleton]);
    }
    let skeleton = skeleton.slice(frame::PREFIX_LEN..);
    let flexible = Api::of::<FetchRequest>(version).is_flexible();
    let mut check =
        BoundsCheck::new(FetchResponse::LAYOUT, &skeleton, version, flexible, usize::MAX)?;
    check.response_header(flexible)?;

    let mut chunks = vec![Bytes::new()];
    let mut sent = 0;
    for (field, records) in check.bytes_fields()?.into_iter().zip(held_back) {
        let Some(records) = records else { continue };
        let length = bytes_length(records.len(), flexible)?;
        chunks.extend([skeleton.slice(sent..field.start), length, records]);
        sent = field.end;
    }
    chunks.push(skeleton.slice(sent..));
    chunks[0] = Bytes::from_owner(frame::prefix(chunks.iter().map(Bytes::len).sum())?);
    Ok(chunks)
}

/// What goes before a field of `len` bytes.
fn bytes_length(len: usize, flexible: bool) -> Result<Bytes, WireError> {
    if !flexible {
        return frame::prefix(len).map(Bytes::from_owner);
    }
    let mut length = Vec::new();
    layout::put_varint(&mut length, len + 1);
    Ok(length.into())
}

/// Checks and decodes the answer to an `R`, given without its length.
///
/// # Errors
/// The frame is not a well-formed answer of that version.
pub fn decode<R: Request<Response: Checked>>(
    mut frame: Bytes,
    version: i16,
) -> Result<(ResponseHeader, R::Response), WireError> {
    let (api, header_version) = (Api::of::<R>(version), R::Response::header_version(version));
    let header = check_and_take_header(&mut frame, api, header_version, R::Response::LAYOUT)?;
    Ok((header, R::Response::decode(&mut frame, version).map_err(WireError::decode)?))
}

/// The part of [`decode`] that is compiled once for all kinds of response.
fn check_and_take_header(
    frame: &mut Bytes,
    api: Api,
    header_version: i16,
    layout: Layout,
) -> Result<ResponseHeader, WireError> {
    let mut check = BoundsCheck::new(layout, frame, api.version, api.is_flexible(), ELEMENTS_MAX)?;
    check.response_header(header_version >= 1)?;
    check.body()?;
    ResponseHeader::decode(frame, header_version).map_err(WireError::decode)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn chunks_spell_the_same_frame_and_share_large_records() {
        let large = Bytes::from(vec![7; 20_000]);
        let records = [Some(large.clone()), None, Some("small".into()), Some(large.slice(..3000))];
        let partitions = records.map(|records| PartitionData::default().with_records(records));
        let topic = FetchableTopicResponse::default().with_partitions(partitions.into());
        let response = FetchResponse::default().with_responses(vec![topic.clone(), topic]);
        for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
            let chunks = encode_chunks(9, version, &response).unwrap();
            assert_eq!(chunks.concat(), encode(9, version, &response).unwrap());
            assert_eq!(chunks.iter().filter(|chunk| chunk.as_ptr() == large.as_ptr()).count(), 4);
        }
    }
}
