//! Where each message keeps its counts and lengths, and the bounds check that reads them.
//!
//! A layout must step through a frame exactly as `kafka-protocol` does: the tests compare every
//! version of each layout with the real decoder.

mod bounds;
pub(crate) mod requests;
mod responses;
#[cfg(test)]
mod tests;

pub(crate) use bounds::BoundsCheck;
use kafka_protocol::protocol::{Message, VersionRange};

/// Every message that may have a layout: Kafka's, and our own.
mod messages {
    pub(super) use kafka_protocol::messages::*;

    pub(super) use crate::peer::{PeerRequest, PeerResponse};
}

/// A message that has a layout, and so is safe to decode from untrusted bytes.
pub trait Checked: Message {
    #[doc(hidden)]
    const LAYOUT: Layout;

    /// The newest version that can say all that this message says.
    fn newest_version(&self) -> i16 {
        Self::VERSIONS.max
    }
}

/// A message's name, versions and fields.
#[doc(hidden)]
pub struct Layout {
    pub message: &'static str,
    pub versions: VersionRange,
    fields: &'static [Field],
}

struct Field {
    name: &'static str,
    kind: Kind,
    is_in: fn(version: i16) -> bool,
    /// Set for a tagged field that the decoder knows. The decoder reads such a field in place,
    /// whatever size it claims, so the check has to look inside it too.
    tag: Option<u32>,
}

enum Kind {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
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
    ($message:ty, $name:expr, $fields:tt $(, $newest_version:path)?) => {
        impl Checked for $message {
            const LAYOUT: Layout = Layout {
                message: $name,
                versions: <$message as kafka_protocol::protocol::Message>::VERSIONS,
                fields: fields!($fields),
            };

            $(fn newest_version(&self) -> i16 {
                $newest_version(self)
            })?
        }
    };
}

use fields;
use kind;
use layout;
