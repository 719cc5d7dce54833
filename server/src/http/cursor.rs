//! Walks the outer levels of a JSON text, and hands out the values in them as they were written.
//!
//! serde checks each value. Walking between them here lets the caller pause after any of them, and
//! no step reads further than one value may reach.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::failure::{Failure, Status};

pub(super) struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
    value_bytes_max: usize,
    /// Where the latest value began.
    value_at: usize,
    /// A position and its line, so that counting never starts over.
    counted: (usize, usize),
}

/// An array or object that has been entered.
pub(super) struct List {
    close: u8,
    is_at_start: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a [u8], value_bytes_max: usize) -> Self {
        Self { text, at: 0, value_bytes_max, value_at: 0, counted: (0, 1) }
    }

    /// The next byte that is not white space.
    pub(super) fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\r' | b'\n') = self.text.get(self.at) {
            self.at += 1;
        }
        self.text.get(self.at).copied()
    }

    pub(super) fn array(&mut self) -> Option<List> {
        self.skip(b'[').then_some(List { close: b']', is_at_start: true })
    }

    pub(super) fn object(&mut self) -> Option<List> {
        self.skip(b'{').then_some(List { close: b'}', is_at_start: true })
    }

    /// Moves to the next item of `list`, or past its end.
    pub(super) fn has_item(&mut self, list: &mut List) -> Result<bool, Failure> {
        if self.skip(list.close) {
            return Ok(false);
        }
        if std::mem::take(&mut list.is_at_start) || self.skip(b',') {
            return Ok(true);
        }
        Err(self.expected(&format!("`,` or `{}`", list.close as char)))
    }

    /// The name of the next member of `object`, whose value must be read next.
    pub(super) fn member(&mut self, object: &mut List) -> Result<Option<Cow<'a, str>>, Failure> {
        if !self.has_item(object)? {
            return Ok(None);
        }
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in quotes"));
        }
        let name = unquote(self.value()?).map_err(|failure| self.locate(failure))?;
        if self.skip(b':') { Ok(Some(name)) } else { Err(self.expected("`:`")) }
    }

    pub(super) fn value(&mut self) -> Result<&'a str, Failure> {
        self.peek();
        self.value_at = self.at;
        let rest = &self.text[self.at..];
        let window = &rest[..rest.len().min(self.value_bytes_max)];
        match serde_json::Deserializer::from_slice(window).into_iter::<&RawValue>().next() {
            Some(Ok(value)) => {
                self.at += value.get().len();
                Ok(value.get())
            }
            Some(Err(error)) if !error.is_eof() || window.len() == rest.len() => {
                let line = self.line_of(self.at) + error.line().saturating_sub(1);
                Err(Failure::invalid(format!("invalid JSON: {}", cause(&error))).at(line))
            }
            _ if rest.is_empty() => Err(self.expected("a value")),
            _ => {
                let message = "the record is larger than the topic's max.message.bytes allows";
                Err(self.locate(Failure::new(Status::TooLarge, message)))
            }
        }
    }

    /// Puts `failure` at the line where the latest value began.
    pub(super) fn locate(&mut self, failure: Failure) -> Failure {
        failure.at(self.line_of(self.value_at))
    }

    pub(super) fn expected(&mut self, what: &str) -> Failure {
        let ending = if self.peek().is_none() { ", and the body ends" } else { "" };
        Failure::invalid(format!("invalid JSON: expected {what}{ending}")).at(self.line_of(self.at))
    }

    fn skip(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn line_of(&mut self, position: usize) -> usize {
        let (from, line) = if position < self.counted.0 { (0, 1) } else { self.counted };
        let line = line + memchr::memchr_iter(b'\n', &self.text[from..position]).count();
        self.counted = (position, line);
        line
    }
}

/// The key in the member `field` of a valid `record`. A null is no key.
pub(super) fn key_of<'a>(record: &'a [u8], field: &[u8]) -> Result<Option<Cow<'a, str>>, Failure> {
    let mut cursor = Cursor::new(record, usize::MAX);
    if let Some(mut object) = cursor.object() {
        while let Some(name) = cursor.member(&mut object)? {
            let value = cursor.value()?;
            if name.as_bytes() == field {
                return (value != "null").then(|| unquote(value)).transpose();
            }
        }
    }
    let field = String::from_utf8_lossy(field);
    Err(Failure::invalid(format!("the record has no field \"{field:.80}\" to take its key from")))
}

/// The text of a string, or any other value as it was written.
pub(super) fn unquote(value: &str) -> Result<Cow<'_, str>, Failure> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(value.into()),
        Some(text) if !text.contains('\\') => Ok(text.into()),
        Some(_) => serde_json::from_str(value)
            .map(Cow::Owned)
            .map_err(|error| Failure::invalid(format!("invalid JSON: {}", cause(&error)))),
    }
}

/// serde's message without its position, which counts from the value and not from the body.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let mut message = error.to_string();
    message.truncate(message.rfind(" at line ").unwrap_or(message.len()));
    message
}
