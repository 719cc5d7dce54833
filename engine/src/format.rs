//! The envelope in which every file states its kind and version, and files that hold one value.
//!
//! The envelope itself never changes, so any build can tell a newer file from a damaged one.

use bytes::{Buf, BufMut, Bytes};
use flushline_records::crc;
use serde::{Deserialize, Serialize};

use crate::disk::{Access, Aligned, Io};
use crate::error::{Damage, OpenError};

#[derive(Clone, Copy)]
pub(crate) struct Format {
    name: &'static str,
    magic: [u8; 8],
    version: u32,
}

pub(crate) const MANIFEST: Format = Format { name: "manifest", magic: *b"FLSHMANI", version: 2 };
pub(crate) const CHECKPOINT: Format =
    Format { name: "checkpoint", magic: *b"FLSHCKPT", version: 2 };
pub(crate) const JOURNAL: Format = Format { name: "journal", magic: *b"FLSHJRNL", version: 2 };
pub(crate) const TAIL: Format = Format { name: "tail", magic: *b"FLSHTAIL", version: 1 };
pub(crate) const SORTED: Format = Format { name: "sorted", magic: *b"FLSHSORT", version: 1 };
pub(crate) const SEGMENT: Format = Format { name: "segment", magic: *b"FLSHSGMT", version: 1 };
pub(crate) const INDEX: Format = Format { name: "index", magic: *b"FLSHINDX", version: 1 };

/// A file whose contents and version belong to the store's user.
pub(crate) const fn document(version: u32) -> Format {
    Format { name: "document", magic: *b"FLSHDOCU", version }
}

pub(crate) const ENVELOPE_LEN: usize = 24;

/// The largest file that is read whole.
const DOCUMENT_BYTES_MAX: u64 = 1 << 30;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    Damaged,
    Newer(u32),
}

/// The value in a file that holds two copies of it.
pub(crate) struct Loaded {
    pub(crate) body: Bytes,
    /// Where the body is in the file.
    pub(crate) position: u64,
    pub(crate) version: u32,
    /// Set if one of the copies is wrong.
    pub(crate) damage: Option<Damage>,
}

impl Format {
    pub(crate) fn of_version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    pub(crate) fn envelope(self, body: &[u8]) -> [u8; ENVELOPE_LEN] {
        let mut envelope = [0; ENVELOPE_LEN];
        let mut fields = &mut envelope[..];
        fields.put_slice(&self.magic);
        fields.put_u32_le(self.version);
        fields.put_u32_le(body.len() as u32);
        fields.put_u32_le(crc::of(body));
        let checksum = crc::of(&envelope[..20]);
        envelope[20..].copy_from_slice(&checksum.to_le_bytes());
        envelope
    }

    /// The body of the envelope with which `bytes` start.
    pub(crate) fn unwrap(self, bytes: &[u8]) -> Result<&[u8], Unreadable> {
        let (envelope, rest) = bytes.split_at_checked(ENVELOPE_LEN).ok_or(Unreadable::Damaged)?;
        let (magic, mut fields) = envelope.split_at(8);
        let [version, len, body_checksum, checksum] = std::array::from_fn(|_| fields.get_u32_le());
        if magic != self.magic || checksum != crc::of(&envelope[..20]) {
            return Err(Unreadable::Damaged);
        }
        if version > self.version {
            return Err(Unreadable::Newer(version));
        }
        let body = rest.get(..len as usize);
        body.filter(|body| crc::of(body) == body_checksum).ok_or(Unreadable::Damaged)
    }

    pub(crate) fn newer(self, file: String, found: u32) -> OpenError {
        OpenError::NewerFormat { file, format: self.name, found, known: self.version }
    }

    /// A file with `body` in each half. It is for values that nothing else could rebuild.
    pub(crate) fn two_copies(self, body: &[u8]) -> Bytes {
        let envelope = self.envelope(body);
        let mut file = Aligned::with_capacity(2 * (ENVELOPE_LEN + body.len() + 4096));
        for _ in 0..2 {
            file.extend(&envelope);
            file.extend(body);
            file.pad();
        }
        file.freeze()
    }

    /// Reads a file written by [`Self::two_copies`]; `None` if there is none.
    pub(crate) async fn load(self, io: &Io, path: &str) -> Result<Option<Loaded>, OpenError> {
        let failed = |fault| io.open_error(path, fault);
        let file = match io.open(path, Access::Existing).await {
            Err(fault) if fault.is_missing() => return Ok(None),
            opened => opened.map_err(failed)?,
        };
        let len = io.disk.len(&file).map_err(|error| failed(error.into()))?;
        let read = io.read_around(&file, 0..len.min(DOCUMENT_BYTES_MAX)).await.map_err(failed)?;
        let bytes = read.bytes;
        let half = bytes.len() / 2;
        let damage =
            |position: usize, cause| Damage::new(io.disk.locate(path), position as u64, cause);
        let (one, both) = match read.unreadable.is_empty() {
            true => (
                "one of its two copies fails its checksum",
                "both of its copies fail their checksums",
            ),
            false => (
                "the disk cannot read one of its two copies",
                "neither of its copies can be read whole",
            ),
        };
        let one_bad = |position| Some(damage(position, one));
        let (body, damage) = match (self.unwrap(&bytes), self.unwrap(&bytes[half..])) {
            (Err(Unreadable::Newer(found)), _) | (_, Err(Unreadable::Newer(found))) => {
                return Err(self.newer(io.disk.locate(path), found));
            }
            (Ok(body), Ok(_)) => (body, None),
            (Ok(body), Err(_)) => (body, one_bad(half)),
            (Err(_), Ok(body)) => (body, one_bad(0)),
            (Err(_), Err(_)) => {
                return Err(OpenError::Damaged(damage(0, both)));
            }
        };
        let good =
            if damage.as_ref().is_some_and(|damage| damage.position == 0) { half } else { 0 };
        let version = (&bytes[good + self.magic.len()..]).get_u32_le();
        let position = (good + ENVELOPE_LEN) as u64;
        Ok(Some(Loaded { body: bytes.slice_ref(body), position, version, damage }))
    }

    /// Writes a file again if one of its copies was wrong.
    pub(crate) async fn mend(self, io: &Io, path: &str, loaded: &Loaded) {
        let Some(damage) = &loaded.damage else { return };
        match io.replace(path, self.of_version(loaded.version).two_copies(&loaded.body)).await {
            Ok(()) => tracing::warn!("{damage}; rewritten from the other"),
            Err(fault) => tracing::warn!("{damage}, and it cannot be rewritten: {fault}"),
        }
    }
}

impl Loaded {
    /// The value that [`encode`] wrote to the file at `path`.
    pub(crate) fn decode<'a, T: Deserialize<'a>>(
        &'a self,
        io: &Io,
        path: &str,
    ) -> Result<T, OpenError> {
        let nonsense = |cause| OpenError::Damaged(Damage::new(io.disk.locate(path), 0, cause));
        postcard::from_bytes(&self.body).map_err(nonsense)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes into a vector")
}

/// As [`encode`], at the end of `out`.
pub(crate) fn encode_into(out: &mut Vec<u8>, value: &impl Serialize) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("a vector takes any plain data");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_is_damage_and_never_a_newer_version() {
        let whole = [&MANIFEST.envelope(b"body")[..], b"body"].concat();
        assert_eq!(MANIFEST.unwrap(&whole), Ok(&b"body"[..]));
        for bit in 0..whole.len() * 8 {
            let mut flipped = whole.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(MANIFEST.unwrap(&flipped), Err(Unreadable::Damaged));
        }
    }

    #[test]
    fn newer_version_is_told_apart() {
        assert_eq!(document(1).unwrap(&document(2).envelope(b"")), Err(Unreadable::Newer(2)));
    }
}
