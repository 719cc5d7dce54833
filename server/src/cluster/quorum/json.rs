//! Commands, outcomes and snapshots pass through the quorum as opaque JSON.

use std::fmt;
use std::rc::Rc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// A value that is encoded once, and cheap to clone. A file embeds it as JSON, and a message as a
/// string.
#[derive(Clone)]
pub(super) struct Json(Rc<RawValue>);

impl Json {
    pub(super) fn of(value: &impl Serialize) -> Self {
        let json = serde_json::value::to_raw_value(value);
        Self(json.expect("the keys of stored maps are strings or numbers").into())
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.0.get())
    }

    pub(super) fn len(&self) -> usize {
        self.0.get().len()
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { self.0.serialize(out) } else { self.0.get().serialize(out) }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = if input.is_human_readable() {
            Box::deserialize(input)?
        } else {
            RawValue::from_string(String::deserialize(input)?).map_err(D::Error::custom)?
        };
        Ok(Self(json.into()))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} bytes of JSON", self.len())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
