//! The private API in which nodes call each other. It is never advertised.
//!
//! It carries opaque bytes, which the server interprets. It is framed as a Kafka API, so a
//! listener's encryption, authentication and frame limits apply to it.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, VersionRange,
};

use crate::response::SHARED_BYTES_MIN;
use crate::{WireError, frame};

/// Far above any key that Kafka assigns.
pub const KEY: i16 = 20_000;
/// The only version.
pub const VERSION: i16 = 0;

const LENGTH_LEN: usize = size_of::<i32>();

/// A request's `service` field lies within this many bytes of the start of its frame.
pub const SERVICE_WITHIN_BYTES: usize = 32;

/// The service that a request names, from the start of its frame.
pub fn service_of(start: &[u8]) -> Option<i8> {
    let (client_id_len, rest) = start.get(8..)?.split_first_chunk()?;
    Some(rest.get(i16::from_be_bytes(*client_id_len).max(0) as usize)?.cast_signed())
}

/// A call on another node. Decoding shares the frame's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerRequest {
    /// The part of the called node that handles the request.
    pub service: i8,
    pub head: Bytes,
    pub records: Vec<Bytes>,
}

/// The answer to a [`PeerRequest`]. Decoding shares the frame's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerResponse {
    pub head: Bytes,
    pub records: Vec<Bytes>,
}

impl PeerResponse {
    /// Encodes a whole frame, with its length, in chunks that share the memory of large records.
    ///
    /// # Errors
    /// The frame would pass 2 GiB.
    pub fn encode_chunks(&self, correlation_id: i32) -> Result<Vec<Bytes>, WireError> {
        let mut chunks = Vec::new();
        let mut copied = BytesMut::new();
        copied.put_slice(&frame::prefix(size_of::<i32>() + size(&self.head, &self.records))?);
        copied.put_i32(correlation_id);
        put_field(&mut copied, &self.head)?;
        copied.put_slice(&frame::prefix(self.records.len())?);
        for records in &self.records {
            if records.len() < SHARED_BYTES_MIN {
                put_field(&mut copied, records)?;
            } else {
                copied.put_slice(&frame::prefix(records.len())?);
                chunks.extend([copied.split().freeze(), records.clone()]);
            }
        }
        chunks.push(copied.freeze());
        Ok(chunks)
    }
}

impl Request for PeerRequest {
    const KEY: i16 = KEY;
    type Response = PeerResponse;
}

impl Message for PeerRequest {
    const VERSIONS: VersionRange = VersionRange { min: VERSION, max: VERSION };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl Message for PeerResponse {
    const VERSIONS: VersionRange = PeerRequest::VERSIONS;
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl HeaderVersion for PeerRequest {
    fn header_version(_: i16) -> i16 {
        1
    }
}

impl HeaderVersion for PeerResponse {
    fn header_version(_: i16) -> i16 {
        0
    }
}

impl Encodable for PeerRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
        out.put_i8(self.service);
        Ok(put(out, &self.head, &self.records)?)
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(size_of::<i8>() + size(&self.head, &self.records))
    }
}

impl Encodable for PeerResponse {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
        Ok(put(out, &self.head, &self.records)?)
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(size(&self.head, &self.records))
    }
}

impl Decodable for PeerRequest {
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> anyhow::Result<Self> {
        let service = input.try_get_i8()?;
        let PeerResponse { head, records } = PeerResponse::decode(input, version)?;
        Ok(Self { service, head, records })
    }
}

impl Decodable for PeerResponse {
    fn decode<B: ByteBuf>(input: &mut B, _: i16) -> anyhow::Result<Self> {
        let head = take_field(input)?;
        let records = (0..input.try_get_i32()?).map(|_| take_field(input));
        Ok(Self { head, records: records.collect::<anyhow::Result<_>>()? })
    }
}

fn size(head: &Bytes, records: &[Bytes]) -> usize {
    let records_len: usize = records.iter().map(|records| LENGTH_LEN + records.len()).sum();
    LENGTH_LEN + head.len() + LENGTH_LEN + records_len
}

fn put(out: &mut impl BufMut, head: &Bytes, records: &[Bytes]) -> Result<(), WireError> {
    put_field(out, head)?;
    out.put_slice(&frame::prefix(records.len())?);
    for field in records {
        put_field(out, field)?;
    }
    Ok(())
}

fn put_field(out: &mut impl BufMut, field: &[u8]) -> Result<(), WireError> {
    out.put_slice(&frame::prefix(field.len())?);
    out.put_slice(field);
    Ok(())
}

fn take_field(input: &mut impl ByteBuf) -> anyhow::Result<Bytes> {
    let len = input.try_get_i32()?.try_into()?;
    Ok(input.try_get_bytes(len)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::response;

    #[test]
    fn large_records_are_copied_neither_in_encoding_nor_in_decoding() {
        let large = Bytes::from(vec![7; 20_000]);
        let records = vec![large.clone(), Bytes::new(), "small".into(), large.slice(..3000)];
        let sent = PeerResponse { head: "head".into(), records };
        let chunks = sent.encode_chunks(9).unwrap();
        assert_eq!(chunks.iter().filter(|chunk| chunk.as_ptr() == large.as_ptr()).count(), 2);

        let whole = response::encode(9, VERSION, &sent).unwrap();
        assert_eq!(chunks.concat(), whole);
        let body = whole.slice(frame::PREFIX_LEN..);
        let (_, received) = response::decode::<PeerRequest>(body, VERSION).unwrap();
        assert_eq!(received, sent);
        assert!(whole.as_ptr_range().contains(&received.records[0].as_ptr()));
    }
}
