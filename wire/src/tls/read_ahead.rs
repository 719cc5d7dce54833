//! A read buffer under TLS.
//!
//! rustls reads 4 KiB at a time, which in bulk costs more in system calls than the cipher does.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const BUFFER_BYTES: usize = 128 << 10;

/// A socket that is read in large pieces while it is busy, and holds no buffer while it is not.
pub struct ReadAhead {
    socket: TcpStream,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    /// Whether the last read got all that it asked for.
    is_busy: bool,
}

impl ReadAhead {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, buffer: Vec::new(), start: 0, is_busy: false }
    }

    /// Registers the socket with the calling thread's runtime.
    ///
    /// # Errors
    /// The process has no descriptor left.
    pub fn move_here(&mut self) -> io::Result<()> {
        self.socket = TcpStream::from_std(self.socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, buffer, start, is_busy } = self.get_mut();
        if *start == buffer.len() && *is_busy {
            *start = 0;
            buffer.clear();
            buffer.reserve_exact(BUFFER_BYTES);
            // If this read fails, the plain read below reports the error or waits.
            *is_busy = socket.try_read_buf(buffer).is_ok_and(|read| read > 0);
        }
        if *start == buffer.len() {
            (*start, *buffer) = (0, Vec::new());
            ready!(Pin::new(socket).poll_read(context, out))?;
            *is_busy = out.remaining() == 0;
        } else {
            let bytes = out.remaining().min(buffer.len() - *start);
            out.put_slice(&buffer[*start..][..bytes]);
            *start += bytes;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
