//! A request's body as a series of small, decompressed pieces.
//!
//! A body is rejected as soon as it is known to be too large, as sent or decompressed. A client
//! that holds memory without filling it is rejected too, if others wait for that memory.

use std::io::{self, Write};
use std::mem::take;
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout};
use zstd::stream::{raw, zio};

use super::failure::{Failure, Status};
use super::media::Encoding;
use super::time_slice::TimeSlice;
use crate::config::Settings;
use crate::quota::memory::{Pool, SMALL_REQUEST_BYTES_MAX};
use crate::services::MemoryReservation;

/// How long a client may be silent while others wait for memory, and the rate that it must keep up
/// afterwards.
const GRACE: Duration = Duration::from_secs(2);
const CONTENDED_BYTES_PER_SECOND_MIN: f64 = 262_144.0;
/// The rate that a client must always keep up, after `http.timeout.ms`.
const BYTES_PER_SECOND_MIN: f64 = 1024.0;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// 8 MiB, the most that RFC 9659 lets a sender of HTTP use.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;
/// A decoder's tables and buffers, without zstd's window.
const DECODER_BYTES: usize = 256 << 10;
/// The fixed cost of a piece, as the number of bytes that could be parsed in that time.
const PIECE_WORK_BYTES: usize = 4 << 10;

pub(super) struct Body<'a> {
    settings: &'a Settings,
    /// The memory for records, from which the request has its reservation.
    pool: &'a Pool,
    incoming: &'a mut Incoming,
    /// Its `Content-Length`.
    stated_bytes: Option<usize>,
    /// A small body that was received before it had memory.
    received: Option<Bytes>,
    encoding: Option<Encoding>,
    /// Made for the first compressed byte, and dropped after the last.
    decoder: Option<Decoder>,
    undecoded: Bytes,
    bytes_max: usize,
    sent_bytes: usize,
    plain_bytes: usize,
    announced: Instant,
    /// When the first piece was asked for.
    granted: Option<Instant>,
    time_slice: TimeSlice,
}

enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Zstd(zio::Writer<Vec<u8>, raw::Decoder<'static>>),
}

impl<'a> Body<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        pool: &'a Pool,
        incoming: &'a mut Incoming,
        encoding: Option<Encoding>,
    ) -> Result<Self, Failure> {
        // A document and the batches made from it must fit side by side.
        let affordable = pool.capacity() / 3;
        let body = Self {
            settings,
            pool,
            stated_bytes: incoming.size_hint().exact().map(|bytes| bytes as usize),
            incoming,
            received: None,
            encoding,
            decoder: None,
            undecoded: Bytes::new(),
            bytes_max: settings.request_bytes_max.min(affordable),
            sent_bytes: 0,
            plain_bytes: 0,
            announced: Instant::now(),
            granted: None,
            time_slice: TimeSlice::default(),
        };
        body.check_size(body.stated_bytes.unwrap_or(0))?;
        Ok(body)
    }

    /// Its decompressed size, if the headers determine it.
    pub(super) fn known_bytes(&self) -> Option<usize> {
        self.stated_bytes.filter(|_| self.encoding.is_none())
    }

    /// A guess at the memory that its decompressed bytes and its decoder take.
    pub(super) fn likely_bytes(&self) -> usize {
        let sent = self.stated_bytes.unwrap_or(64 << 10);
        match self.encoding {
            None => sent,
            Some(_) => (8 * sent).min(self.bytes_max) + DECODER_BYTES,
        }
    }

    /// Receives the whole body if it is small, and returns whether it is. Call this before reading.
    pub(super) async fn receive_if_small(&mut self) -> Result<bool, Failure> {
        let Some(bytes) = self.stated_bytes.filter(|&bytes| bytes <= SMALL_REQUEST_BYTES_MAX)
        else {
            return Ok(false);
        };
        let mut received = Vec::with_capacity(bytes);
        while received.len() < bytes
            && let Some(piece) = self.receive(None).await?
        {
            received.extend_from_slice(&piece);
        }
        self.received = Some(received.into());
        Ok(true)
    }

    /// The next piece, which may be empty, or nothing at the end.
    pub(super) async fn next(
        &mut self,
        memory: &mut MemoryReservation,
    ) -> Result<Option<Bytes>, Failure> {
        let piece = match self.encoding {
            None => self.receive(Some(memory)).await?,
            Some(encoding) => self.decode(encoding, memory).await?,
        };
        let bytes = piece.as_ref().map_or(0, Bytes::len);
        if self.encoding == Some(Encoding::Zstd) {
            let unused_window = (1_usize << ZSTD_WINDOW_LOG_MAX).saturating_sub(self.plain_bytes);
            memory.charge(bytes.min(unused_window)).await?;
        }
        self.plain_bytes += bytes;
        self.check_size(self.plain_bytes)?;
        Ok(piece)
    }

    /// The whole body, decompressed.
    pub(super) async fn whole(
        mut self,
        memory: &mut MemoryReservation,
    ) -> Result<Vec<u8>, Failure> {
        let (mut whole, likely_len) = (Vec::new(), self.known_bytes().unwrap_or(0));
        while let Some(piece) = self.next(memory).await? {
            memory.grow_buffer(&mut whole, piece.len(), likely_len).await?;
            whole.extend_from_slice(&piece);
            self.time_slice.after(PIECE_WORK_BYTES + piece.len() / 4).await;
        }
        Ok(whole)
    }

    async fn decode(
        &mut self,
        encoding: Encoding,
        memory: &mut MemoryReservation,
    ) -> Result<Option<Bytes>, Failure> {
        let undecodable = |error| {
            Failure::invalid(format!(
                "the body does not decompress as its Content-Encoding: {error}"
            ))
        };
        while self.undecoded.is_empty() {
            match self.receive(Some(memory)).await? {
                Some(piece) => self.undecoded = piece,
                None => {
                    return self
                        .decoder
                        .take()
                        .map(Decoder::finish)
                        .transpose()
                        .map_err(undecodable);
                }
            }
        }
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            None => {
                memory.charge(DECODER_BYTES).await?;
                self.decoder.insert(Decoder::new(encoding).map_err(undecodable)?)
            }
        };
        let (used, piece) = decoder.step(&self.undecoded).map_err(undecodable)?;
        self.undecoded.advance(used);
        self.time_slice.after(PIECE_WORK_BYTES + used + piece.len()).await;
        Ok(Some(piece))
    }

    /// The next bytes as they were sent.
    async fn receive(
        &mut self,
        memory: Option<&MemoryReservation>,
    ) -> Result<Option<Bytes>, Failure> {
        if let Some(received) = self.received.take() {
            return Ok(Some(received));
        }
        let (pool, wait_max) = (self.pool, self.settings.http_timeout);
        let _filling = memory.map(|memory| pool.filling(memory.reserved_bytes()));
        let asked = Instant::now();
        // A wait for memory is not the client's slowness.
        let waited = memory.map_or(Duration::ZERO, MemoryReservation::waited);
        let granted = *self.granted.get_or_insert(asked) + waited;
        let earned = |rate: f64| Duration::from_secs_f64(self.sent_bytes as f64 / rate);
        let deadline = asked.min(granted + earned(BYTES_PER_SECOND_MIN)) + wait_max;
        // The grace period starts before the wait for memory, so a queue of stalled requests clears
        // quickly.
        let overdue = (self.announced + GRACE)
            .max(granted + POLL_INTERVAL + earned(CONTENDED_BYTES_PER_SECOND_MIN))
            .min(asked + GRACE);

        let mut now = asked;
        let frame = loop {
            if now >= deadline {
                let message = "the body came too slowly; send it again, or raise http.timeout.ms";
                return Err(Failure::new(Status::TooSlow, message));
            }
            if now >= overdue && memory.is_some() && pool.is_held_up_by_senders() {
                let message = "the body came slowly while others waited for memory; try again";
                return Err(Failure::new(Status::Overloaded, message));
            }
            let next_check = overdue.max(now + POLL_INTERVAL).min(deadline);
            match timeout(next_check - now, self.incoming.frame()).await {
                Ok(Some(frame)) => break frame,
                Ok(None) => return Ok(None),
                Err(_) => now = Instant::now(),
            }
        };
        let frame =
            frame.map_err(|_| Failure::invalid("the body is cut short, or badly chunked"))?;
        let piece = frame.into_data().unwrap_or_default();
        self.sent_bytes += piece.len();
        self.check_size(self.sent_bytes)?;
        Ok(Some(piece))
    }

    fn check_size(&self, bytes: usize) -> Result<(), Failure> {
        if bytes <= self.bytes_max {
            return Ok(());
        }
        let is_set = self.bytes_max == self.settings.request_bytes_max;
        let setting = if is_set { "socket.request.max.bytes" } else { "memory.budget.bytes" };
        let message = format!(
            "the body has more than {} bytes, as sent or decompressed; split it, or raise {setting}",
            self.bytes_max
        );
        Err(Failure::new(Status::TooLarge, message))
    }
}

impl Decoder {
    fn new(encoding: Encoding) -> io::Result<Self> {
        Ok(match encoding {
            Encoding::Gzip => Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            Encoding::Zstd => {
                let mut decoder = raw::Decoder::new()?;
                decoder.set_parameter(raw::DParameter::WindowLogMax(ZSTD_WINDOW_LOG_MAX))?;
                Self::Zstd(zio::Writer::new(Vec::new(), decoder))
            }
        })
    }

    /// How much of `input` it used, and what came out. One write stops at a full buffer of 32 KiB
    /// or at the end of a zstd block, however much the input holds.
    fn step(&mut self, input: &[u8]) -> io::Result<(usize, Bytes)> {
        let (used, output) = match self {
            Self::Gzip(decoder) => (decoder.write(input)?, decoder.get_mut()),
            Self::Zstd(decoder) => (decoder.write(input)?, decoder.writer_mut()),
        };
        if used == 0 && output.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok((used, take(output).into()))
    }

    /// The last output. Fails if the input was cut short.
    fn finish(self) -> io::Result<Bytes> {
        match self {
            Self::Gzip(decoder) => decoder.finish().map(Bytes::from),
            Self::Zstd(mut decoder) => decoder.finish().map(|()| take(decoder.writer_mut()).into()),
        }
    }
}
