//! Compares each layout with the real decoder. A frame that the check wrongly passes aborts the
//! test run; the last line printed then names its message, version and seed.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::{WireError, request, response};

const SEEDS: u64 = 40;
const MUTANTS: usize = 30;

/// Makes random messages from a layout.
struct Generator {
    rng: SmallRng,
    version: i16,
    flexible: bool,
}

impl Generator {
    fn structure(&mut self, fields: &[Field], out: &mut Vec<u8>) {
        let version = self.version;
        let present = || fields.iter().filter(move |field| (field.is_in)(version));
        present()
            .filter(|field| field.tag.is_none())
            .for_each(|field| self.value(&field.kind, out));
        if !self.flexible {
            return;
        }
        // Low tags that the layout does not know carry a huge count, in case the decoder does.
        let mut tagged = Vec::new();
        for tag in 0..6 {
            let mut value = Vec::new();
            match fields.iter().find(|field| field.tag == Some(tag)) {
                Some(field) if (field.is_in)(version) => self.value(&field.kind, &mut value),
                Some(_) => continue,
                None => value.extend(b"\xff\xff\xff\xff\x07"),
            }
            if self.rng.random_bool(0.3) {
                tagged.push((tag, value));
            }
        }
        put_varint(out, tagged.len());
        for (tag, value) in tagged {
            put_varint(out, tag as usize);
            put_varint(out, value.len());
            out.extend(value);
        }
    }

    fn value(&mut self, kind: &Kind, out: &mut Vec<u8>) {
        let count = self.rng.random_range(0..4);
        let mut put_length = |classic_len| {
            if self.flexible {
                put_varint(out, count + 1);
            } else {
                out.put_uint(count as u64, classic_len);
            }
        };
        match *kind {
            Kind::Fixed(len) => out.extend((0..len).map(|_| self.rng.random::<u8>())),
            Kind::String | Kind::Bytes => {
                put_length(if matches!(kind, Kind::String) { 2 } else { 4 });
                out.put_bytes(b'x', count);
            }
            Kind::Array(element) => {
                put_length(4);
                (0..count).for_each(|_| self.value(element, out));
            }
            Kind::Struct(fields) => self.structure(fields, out),
        }
    }

    fn mutate(&mut self, frame: &[u8]) -> Bytes {
        let mut frame = frame.to_vec();
        let at = self.rng.random_range(0..frame.len());
        match self.rng.random_range(0..5) {
            0 => frame.truncate(at),
            1 => frame[at] = self.rng.random(),
            2 => frame[at] = self.rng.random_range(0..4),
            3 => drop(frame.splice(at..at, *b"\x7f\xff\xff\xff")),
            _ => drop(frame.splice(at..=at, *b"\xff\xff\xff\xff\x07")),
        }
        frame.into()
    }
}

/// Tries each version of `M`, which is `R` or its response.
fn try_message<R: Request, M: Checked + Decodable>(
    header: impl Fn(i16) -> Vec<u8>,
    decode: impl Fn(Bytes, i16) -> Result<(), WireError>,
) {
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        for seed in 0..SEEDS {
            println!("{} v{version} seed {seed}", M::LAYOUT.message);
            let flexible = request::Api::of::<R>(version).is_flexible();
            let mut generator = Generator { rng: SmallRng::seed_from_u64(seed), version, flexible };
            let mut body = Vec::new();
            generator.structure(M::LAYOUT.fields, &mut body);
            let frame = Bytes::from([&header(version)[..], &body].concat());

            let mut unread = &body[..];
            M::decode(&mut unread, version).unwrap();
            assert!(unread.is_empty(), "the decoder stopped before the layout did");
            decode(frame.clone(), version).unwrap();
            let cut = decode(frame.slice(..frame.len() - 1), version);
            assert!(matches!(cut, Err(WireError::Malformed { .. })), "{cut:?}");
            for _ in 0..MUTANTS {
                let _ = decode(generator.mutate(&frame), version);
            }
        }
    }
}

pub(super) fn try_request<R: Request + Checked>() {
    try_message::<R, R>(
        |version| request::Api::of::<R>(version).encode_head(1, 0).unwrap()[4..].to_vec(),
        |frame, _| request::decode_any(frame),
    );
}

pub(super) fn try_response<R: Request<Response: Checked>>() {
    try_message::<R, R::Response>(
        |version| vec![0; 4 + R::Response::header_version(version) as usize],
        |frame, version| response::decode::<R>(frame, version).map(drop),
    );
}

fn metadata_v1(body: &[u8]) -> Result<(), WireError> {
    request::decode_any([b"\0\x03\0\x01\0\0\0\x01\xff\xff", body].concat().into())
}

#[test]
fn false_array_count_is_refused() {
    assert_eq!(
        metadata_v1(b"\x7f\xff\xff\xff").unwrap_err().to_string(),
        "malformed MetadataRequest: `topics` does not fit the bytes that were sent"
    );
}

#[test]
fn null_array_and_trailing_bytes_are_accepted() {
    metadata_v1(b"\xff\xff\xff\xff\0\0").unwrap();
}

#[test]
fn true_count_past_the_limit_is_refused() {
    let empty_names =
        |count: usize| [&(count as u32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
    metadata_v1(&empty_names(request::ELEMENTS_MAX)).unwrap();
    let refusal = metadata_v1(&empty_names(request::ELEMENTS_MAX + 1));
    assert!(matches!(refusal, Err(WireError::TooManyElements { .. })));
}

#[test]
fn unknown_version_is_told_apart() {
    let frame = Bytes::from_static(b"\0\x03\0\x63\0\0\0\x01\xff\xff");
    let refusal = request::decode::<MetadataRequest>(frame);
    assert!(matches!(refusal, Err(WireError::UnsupportedVersion { version: 99, .. })));
}
