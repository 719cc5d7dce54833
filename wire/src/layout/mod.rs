//! Where each message keeps its counts and lengths, and the walk that checks them.
//!
//! A layout must step through a frame exactly as `kafka-protocol` does: the tests hold every
//! version of each against the real decoder.

pub(crate) mod requests;
mod responses;
#[cfg(test)]
mod tests;
mod walk;

use kafka_protocol::protocol::{Message, Request};
pub(crate) use walk::Walk;

/// Every message that may have a layout: Kafka's, and our own.
mod messages {
    pub(super) use kafka_protocol::messages::*;

    pub(super) use crate::peer::{PeerRequest, PeerResponse};
}

/// A message that has a layout, and so is safe to decode from untrusted bytes.
pub trait Checked: Message {
    #[doc(hidden)]
    const LAYOUT: Layout;
}

/// A message's name and fields.
#[doc(hidden)]
pub struct Layout {
    pub message: &'static str,
    fields: &'static [Field],
}

struct Field {
    name: &'static str,
    kind: Kind,
    is_in: fn(version: i16) -> bool,
    /// Set for a tagged field that the decoder knows. It reads those in place, whatever size they
    /// claim, so the walk has to follow it inside.
    tag: Option<u32>,
}

enum Kind {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
}

/// Whether this version of `R`, and of its response, has compact lengths and tagged fields.
pub(crate) fn is_flexible<R: Request>(version: i16) -> bool {
    R::header_version(version) >= 2
}

pub(crate) fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// A field's type: a scalar, `[element]` or `{ fields }`.
#[rustfmt::skip]
macro_rules! kind {
    (bool) => { Kind::Fixed(1) };
    (i8) => { Kind::Fixed(1) };
    (i16) => { Kind::Fixed(2) };
    (i32) => { Kind::Fixed(4) };
    (i64) => { Kind::Fixed(8) };
    (f64) => { Kind::Fixed(8) };
    (uuid) => { Kind::Fixed(16) };
    (string) => { Kind::String };
    (bytes) => { Kind::Bytes };
    ([$element:tt]) => { Kind::Array(&kind!($element)) };
    ($fields:tt) => { Kind::Struct(fields!($fields)) };
}

/// Fields in wire order, each as `name: type`, then `(versions)` unless it is in all of them, then
/// `= tag` if it is tagged.
macro_rules! fields {
    ({ $($name:ident: $kind:tt $(($versions:pat))? $(= $tag:literal)?),* $(,)? }) => {
        &[$(Field {
            name: stringify!($name),
            kind: kind!($kind),
            is_in: |_version| true $(&& matches!(_version, $versions))?,
            tag: [$(Some($tag),)? None][0],
        }),*]
    };
}

macro_rules! layout {
    ($message:ty, $name:expr, $fields:tt) => {
        impl Checked for $message {
            const LAYOUT: Layout = Layout { message: $name, fields: fields!($fields) };
        }
    };
}

use fields;
use kind;
use layout;
