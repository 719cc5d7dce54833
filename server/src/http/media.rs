//! What a request's headers say about its body.

use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};

use super::failure::{Failure, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    JsonLines,
    TextLines,
    Json,
    /// The sender has not said, and JSON is assumed.
    Unstated,
    Raw,
    ConfluentJson,
    ConfluentBinary,
}

pub(super) const FORMATS: &[(&str, Format)] = &[
    ("application/x-ndjson", Format::JsonLines),
    ("application/ndjson", Format::JsonLines),
    ("application/jsonl", Format::JsonLines),
    ("application/json", Format::Json),
    ("text/plain", Format::TextLines),
    ("application/octet-stream", Format::Raw),
    ("application/vnd.kafka.json.v2+json", Format::ConfluentJson),
    ("application/vnd.kafka.binary.v2+json", Format::ConfluentBinary),
    // curl's default.
    ("application/x-www-form-urlencoded", Format::Unstated),
];

pub(super) const TYPE_ADVICE: &str = "send the header Content-Type: application/x-ndjson, \
    application/json, text/plain or application/octet-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Gzip,
    Zstd,
}

impl Format {
    pub(super) fn of(headers: &HeaderMap) -> Result<Self, Failure> {
        let stated = lowercase(headers, CONTENT_TYPE);
        let (name, parameters) = stated.split_once(';').unwrap_or((&stated, ""));
        let format = match FORMATS.iter().find(|(known, _)| *known == name.trim()) {
            Some(&(_, format)) => format,
            None if stated.is_empty() => Self::Unstated,
            None => return Err(unsupported(format!("cannot read {stated:?}; {TYPE_ADVICE}"))),
        };
        // Bytes are stored as sent, so any charset will do whose line ends are ASCII's.
        if format != Self::Raw && ["utf-16", "utf-32"].iter().any(|wide| parameters.contains(wide))
        {
            return Err(unsupported(format!("cannot read {stated:?}; send UTF-8")));
        }
        Ok(format)
    }
}

impl Encoding {
    pub(super) fn of(headers: &HeaderMap) -> Result<Option<Self>, Failure> {
        match &*lowercase(headers, CONTENT_ENCODING) {
            "" | "identity" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "zstd" => Ok(Some(Self::Zstd)),
            other => Err(unsupported(format!("cannot decompress {other:?}; use gzip or zstd"))),
        }
    }
}

/// The start of a body of text, without its byte order mark.
pub(super) fn text_start(start: &[u8]) -> Result<&[u8], Failure> {
    let mistake = match start {
        [0xef, 0xbb, 0xbf, text @ ..] => return Ok(text),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the body is UTF-16; send UTF-8",
        [0x1f, 0x8b, ..] => "the body is gzip; send the header Content-Encoding: gzip",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "the body is zstd; send the header Content-Encoding: zstd",
        text => return Ok(text),
    };
    Err(Failure::invalid(mistake))
}

/// All lines of a header as one list, so that a second one is never overlooked.
fn lowercase(headers: &HeaderMap, name: HeaderName) -> String {
    let values = headers.get_all(name).into_iter();
    let mut values: Vec<_> =
        values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    values.dedup();
    values.join(", ").to_ascii_lowercase()
}

fn unsupported(message: String) -> Failure {
    Failure::new(Status::Unsupported, message)
}
