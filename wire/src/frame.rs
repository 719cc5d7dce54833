//! Frames: each message follows its 4-byte length, which is checked before any allocation.

use std::io::{self, IoSlice};

use bytes::{BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::WireError;

/// The bytes of a frame's length.
pub(crate) const PREFIX_LEN: usize = 4;

/// Reads the next frame's length, or `None` if the stream ended between frames. Not cancel-safe.
///
/// # Errors
/// `InvalidData` for a length that is negative or above `bytes_max`, or the stream's own error.
pub(crate) async fn read_len(
    stream: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
) -> io::Result<Option<usize>> {
    let mut prefix = [0; PREFIX_LEN];
    match stream.read(&mut prefix).await? {
        0 => return Ok(None),
        read => stream.read_exact(&mut prefix[read..]).await?,
    };
    let len = i32::from_be_bytes(prefix);
    match usize::try_from(len) {
        Ok(len) if len <= bytes_max => Ok(Some(len)),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a frame claims {len} bytes, and the limit is {bytes_max}"),
        )),
    }
}

/// Reads the `len` bytes that [`read_len`] announced. Not cancel-safe.
///
/// # Errors
/// `UnexpectedEof` if the stream ends first, or its own error.
pub(crate) async fn read_body(
    stream: &mut (impl AsyncRead + Unpin),
    len: usize,
) -> io::Result<Bytes> {
    let mut body = BytesMut::with_capacity(len).limit(len);
    while body.has_remaining_mut() {
        if stream.read_buf(&mut body).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(body.into_inner().freeze())
}

/// Reads the next frame without its length, or `None` if the stream ended between frames.
///
/// # Errors
/// Those of [`read_len`] and [`read_body`].
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
) -> io::Result<Option<Bytes>> {
    match read_len(stream, bytes_max).await? {
        Some(len) => read_body(stream, len).await.map(Some),
        None => Ok(None),
    }
}

/// Writes encoded frames, in any number of chunks, with as few system calls as the stream allows.
///
/// # Errors
/// The stream's.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), chunks: &[Bytes]) -> io::Result<()> {
    let chunks = chunks.iter().filter(|chunk| !chunk.is_empty());
    let mut slices: Vec<_> = chunks.map(|chunk| IoSlice::new(chunk)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match stream.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    stream.flush().await
}

/// The length that goes before a frame of `len` bytes.
pub(crate) fn prefix(len: usize) -> Result<[u8; PREFIX_LEN], WireError> {
    let len = i32::try_from(len).map_err(|_| WireError::encode("a frame is 2 GiB at most"))?;
    Ok(len.to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_cross_a_stream_that_takes_three_bytes_at_a_time() {
        let (mut near, mut far) = tokio::io::duplex(3);
        let chunks = [&b"\0\0\0\x05he"[..], b"", b"llo\0\0\0\0"].map(Bytes::from_static);
        tokio::spawn(async move { write(&mut near, &chunks).await });
        assert_eq!(read(&mut far, 5).await.unwrap().unwrap(), "hello");
        assert_eq!(read(&mut far, 5).await.unwrap().unwrap(), "");
        assert_eq!(read(&mut far, 5).await.unwrap(), None);
    }

    #[tokio::test]
    async fn false_length_is_an_error() {
        for (mut bytes, kind) in [
            (&b"\0\0\0\x06sixsix"[..], io::ErrorKind::InvalidData),
            (b"\xff\xff\xff\xff", io::ErrorKind::InvalidData),
            (b"\0\0\0\x05four", io::ErrorKind::UnexpectedEof),
            (b"\0\0", io::ErrorKind::UnexpectedEof),
        ] {
            assert_eq!(read(&mut bytes, 5).await.unwrap_err().kind(), kind);
        }
    }
}
