//! Kafka's compression types. Decompression never yields more than its caller allows.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use super::BatchError;

/// Opens snappy-java's framing. Two version numbers follow, then blocks with their lengths.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_LEN: usize = 16;
/// The window that zstd's highest level declares. Only as much of it is touched as is produced.
const ZSTD_WINDOW_LOG_MAX: u32 = 27;

const DAMAGED: BatchError = BatchError::Corrupt("its records do not decompress");

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        Self::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnsupportedCodec(id))
    }

    fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Appends the compressed form of `plain` to `out`.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, Default::default());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Self::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(plain)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(out);
                encoder.write_all(plain)?;
                Ok(encoder.try_finish()?)
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(plain, 0)?),
        }
    }

    pub(super) fn decompress(
        self,
        mut input: &[u8],
        bytes_max: usize,
    ) -> Result<Cow<'_, [u8]>, BatchError> {
        let plain = match self {
            Self::None => return Ok(Cow::Borrowed(input)),
            Self::Snappy => return decompress_snappy(input, bytes_max).map(Cow::Owned),
            Self::Gzip => read_up_to(flate2::bufread::MultiGzDecoder::new(&mut input), bytes_max),
            Self::Lz4 => read_up_to(lz4_flex::frame::FrameDecoder::new(&mut input), bytes_max),
            Self::Zstd => decompress_zstd(&mut input, bytes_max),
        }?;
        if input.is_empty() { Ok(Cow::Owned(plain)) } else { Err(DAMAGED) }
    }
}

fn read_up_to(decoder: impl Read, bytes_max: usize) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::new();
    let one_too_many = (bytes_max as u64).saturating_add(1);
    decoder.take(one_too_many).read_to_end(&mut plain).map_err(|_| DAMAGED)?;
    if plain.len() > bytes_max { Err(BatchError::TooLarge { bytes_max }) } else { Ok(plain) }
}

fn decompress_zstd(input: &mut &[u8], bytes_max: usize) -> Result<Vec<u8>, BatchError> {
    let declared = zstd::zstd_safe::get_frame_content_size(input).map_err(|_| DAMAGED)?;
    if declared.is_some_and(|bytes| bytes > bytes_max as u64) {
        return Err(BatchError::TooLarge { bytes_max });
    }
    let mut decoder = zstd::Decoder::with_buffer(input).map_err(|_| DAMAGED)?;
    decoder.window_log_max(ZSTD_WINDOW_LOG_MAX).map_err(|_| DAMAGED)?;
    read_up_to(decoder, bytes_max)
}

fn decompress_snappy(input: &[u8], bytes_max: usize) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::new();
    let mut append = |block: &[u8]| {
        let start = plain.len();
        let declared = snap::raw::decompress_len(block).map_err(|_| DAMAGED)?;
        if declared > bytes_max - start {
            return Err(BatchError::TooLarge { bytes_max });
        }
        plain.resize(start + declared, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map_err(|_| DAMAGED)
    };
    if input.starts_with(XERIAL_MAGIC) {
        let mut blocks = input.get(XERIAL_HEADER_LEN..).ok_or(DAMAGED)?;
        while !blocks.is_empty() {
            let (length, rest) = blocks.split_first_chunk().ok_or(DAMAGED)?;
            let length = u32::from_be_bytes(*length) as usize;
            let (block, rest) = rest.split_at_checked(length).ok_or(DAMAGED)?;
            append(block)?;
            blocks = rest;
        }
    } else {
        append(input)?;
    }
    Ok(plain)
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let codec = Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
        codec.ok_or("expected none, gzip, snappy, lz4 or zstd")
    }
}
