//! A batch as a segment holds it: Kafka's bytes, except for the checksum.
//!
//! Kafka's CRC leaves out the base offset, length and leader epoch. On disk it is XORed with a
//! second CRC of those fields, the segment's identity and the batch's position. That costs no
//! space and no second pass, and a batch is valid only where it was meant to be written.

use flushline_records::batch::{HEADER_LEN, Header};
use flushline_records::crc;

const CRC_AT: usize = 17;
/// Kafka's CRC covers the batch from here on.
pub(super) const BODY_AT: usize = 21;

/// Why the bytes at a position are not a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    /// The bytes may be the start of a batch, and this many are needed to tell.
    #[error("a batch runs past the end of the data")]
    Short(usize),
    #[error("a batch header is not valid")]
    Header,
    #[error("a batch fails its checksum")]
    Checksum,
}

fn mask(seed: u32, position: u64, batch: &[u8]) -> u32 {
    let mut covered = [0; 8 + CRC_AT];
    covered[..8].copy_from_slice(&position.to_le_bytes());
    covered[8..].copy_from_slice(&batch[..CRC_AT]);
    crc::extend(seed, &covered)
}

/// Turns a batch in wire form into stored form, or back. Returns the checksum that it now has.
pub(crate) fn toggle_checksum(seed: u32, position: u64, batch: &mut [u8]) -> u32 {
    let mask = mask(seed, position, batch);
    let field = &mut batch[CRC_AT..BODY_AT];
    let checksum = u32::from_be_bytes([field[0], field[1], field[2], field[3]]) ^ mask;
    field.copy_from_slice(&checksum.to_be_bytes());
    checksum
}

/// The header of the stored batch with which `bytes` start, if all of it is there. Not yet checked.
pub(crate) fn peek(bytes: &[u8]) -> Result<Header<'_>, Invalid> {
    if bytes.len() < HEADER_LEN {
        return Err(Invalid::Short(HEADER_LEN));
    }
    let header = Header::new(bytes).map_err(|_| Invalid::Header)?;
    if bytes.len() < header.size() { Err(Invalid::Short(header.size())) } else { Ok(header) }
}

/// As [`peek`], with every byte of the batch checked.
pub(crate) fn check(seed: u32, position: u64, bytes: &[u8]) -> Result<Header<'_>, Invalid> {
    let header = peek(bytes)?;
    let expected = crc::of(&bytes[BODY_AT..header.size()]) ^ mask(seed, position, bytes);
    if header.crc() == expected { Ok(header) } else { Err(Invalid::Checksum) }
}
