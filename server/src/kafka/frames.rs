//! Cuts a stream into request frames, each in memory that was reserved for it.
//!
//! A frame is checked by its first bytes, and reserves nothing until it has filled the small read
//! buffer. A longer one then reserves as it arrives. A client that holds memory and sends too slowly
//! is disconnected if others wait.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use flushline_wire::{peer, request};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout_at};

use super::api::{Api, Audience};
use super::close_reason::CloseReason;
use crate::cluster::peers::Service;
use crate::quota::memory::{Memory, Pool, SMALL_REQUEST_BYTES_MAX};
use crate::quota::upload::Upload;

const READ_BUFFER_BYTES: usize = SMALL_REQUEST_BYTES_MAX;
const LENGTH_BYTES: usize = 4;
const PREAMBLE_BYTES: usize = 8;
/// The first bytes of a TLS handshake or of any text, read as a length, are above this.
const PLAUSIBLE_BYTES_MAX: usize = 256 << 20;

/// How long a client may be silent in the middle of a frame while others wait for memory.
const GRACE: Duration = Duration::from_secs(2);
/// How long a client may be silent in the middle of a frame when nobody waits for memory.
const SILENCE_MAX: Duration = Duration::from_secs(30);
/// The rate that a frame must keep up after [`GRACE`], while others wait for memory.
const BYTES_PER_SECOND_MIN: f64 = 262_144.0;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct FrameReader<'a, R> {
    stream: R,
    memory: &'a Memory,
    frame_bytes_max: usize,
    /// Whether other nodes may call here. Their frames are limited only by their memory pools.
    takes_peers: bool,
    buffer: Vec<u8>,
    /// Where the unused part of `buffer` starts.
    start: usize,
}

impl<'a, R: AsyncRead + Unpin> FrameReader<'a, R> {
    pub(super) fn new(stream: R, memory: &'a Memory, frame_bytes_max: usize) -> Self {
        let buffer = Vec::with_capacity(READ_BUFFER_BYTES);
        Self { stream, memory, frame_bytes_max, takes_peers: false, buffer, start: 0 }
    }

    pub(super) fn taking_peers(self, takes_peers: bool) -> Self {
        Self { takes_peers, ..self }
    }

    /// Goes on from where an earlier reader of the same stream stopped.
    pub(super) fn after(mut self, unread: &[u8]) -> Self {
        self.buffer.extend_from_slice(unread);
        self
    }

    /// What has been read from the stream beyond the last frame.
    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// The next frame without its length, or nothing if the client has finished.
    /// `admit` may reject its API before the frame takes any memory.
    pub(super) async fn next(
        &mut self,
        admit: impl FnOnce(&Api) -> Result<(), CloseReason>,
    ) -> Result<Option<(&'static Api, Bytes)>, CloseReason> {
        let Some(mut length) = self.peek(LENGTH_BYTES).await? else { return Ok(None) };
        let length = length.get_i32();
        let bytes = usize::try_from(length).ok().filter(|&bytes| bytes >= PREAMBLE_BYTES);
        let bytes = bytes.filter(|&bytes| bytes <= self.frame_bytes_max.max(PLAUSIBLE_BYTES_MAX));
        let bytes = bytes.ok_or(CloseReason::NotKafka(length))?;
        if !self.takes_peers || bytes > self.memory.responses.capacity() {
            check_size(bytes, self.frame_bytes_max)?;
        }
        self.start += LENGTH_BYTES;

        let Some(preamble) = self.peek(PREAMBLE_BYTES).await? else { return Ok(None) };
        let api = Api::of(request::peek(preamble)?)?;
        admit(api)?;
        let is_from_peer = api.audience == Audience::Peers;
        if !is_from_peer {
            check_size(bytes, self.frame_bytes_max)?;
        }
        let is_forwarded = is_from_peer && {
            let start = self.peek(bytes.min(peer::SERVICE_WITHIN_BYTES)).await?;
            start.and_then(peer::service_of) == Some(Service::Broker as i8)
        };
        let pool = match (api.carries_records(), bytes <= READ_BUFFER_BYTES) {
            // A forwarded produce waits for followers' fetches, which use `peers`, and its sender
            // holds `records` meanwhile. In either of those pools, two nodes could deadlock.
            _ if is_forwarded => &self.memory.responses,
            _ if is_from_peer => &self.memory.peers,
            (true, _) => &self.memory.records,
            (false, true) => &self.memory.small_queries,
            (false, false) => &self.memory.large_queries,
        };
        check_size(bytes, pool.capacity())?;

        let memory = self.memory;
        let Some(head) = self.peek(bytes.min(READ_BUFFER_BYTES)).await? else { return Ok(None) };
        if head.len() < bytes {
            return Ok(Some((api, self.read_long(bytes, pool, is_from_peer).await?)));
        }
        let permit = if api.carries_records() {
            memory.for_small_write(bytes).await
        } else {
            pool.reserve(bytes).await
        };
        let frame = permit.attach_to(head.to_vec());
        self.start += bytes;
        Ok(Some((api, frame)))
    }

    /// The next `bytes` of the stream, unless it ends first.
    async fn peek(&mut self, bytes: usize) -> Result<Option<&[u8]>, CloseReason> {
        while self.buffer.len() - self.start < bytes {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let room = READ_BUFFER_BYTES - self.buffer.len();
            if self.stream.read_buf(&mut (&mut self.buffer).limit(room)).await? == 0 {
                return Ok(None);
            }
        }
        Ok(Some(&self.buffer[self.start..][..bytes]))
    }

    /// Reads a frame of `bytes`, whose start fills the read buffer.
    async fn read_long(
        &mut self,
        bytes: usize,
        pool: &Arc<Pool>,
        is_from_peer: bool,
    ) -> Result<Bytes, CloseReason> {
        let announced = Instant::now();
        let (mut upload, mut frame) = (Upload::new(pool, bytes), Vec::new());
        // When the frame began, with its waits for memory left out.
        let mut granted = announced;
        while frame.len() < bytes {
            let asked = Instant::now();
            let arrived = frame.len().max(READ_BUFFER_BYTES);
            upload.grow_to(if is_from_peer { bytes } else { 2 * arrived }).await;
            granted += asked.elapsed();

            let reserved = upload.reserved_bytes();
            frame.reserve_exact(reserved - frame.len());
            if frame.is_empty() {
                frame.extend_from_slice(&self.buffer[self.start..]);
                self.start = self.buffer.len();
            }
            self.fill(&mut frame, reserved, pool, announced, granted).await?;
        }
        Ok(upload.finish().attach_to(frame))
    }

    /// Reads until `frame` has `bytes`.
    async fn fill(
        &mut self,
        frame: &mut Vec<u8>,
        bytes: usize,
        pool: &Pool,
        announced: Instant,
        granted: Instant,
    ) -> Result<(), CloseReason> {
        let _filling = pool.filling(bytes);
        let mut now = Instant::now();
        let mut heard = now;
        while frame.len() < bytes {
            // The grace period starts before the wait for memory, so a queue of stalled frames
            // clears quickly.
            let earned = Duration::from_secs_f64(frame.len() as f64 / BYTES_PER_SECOND_MIN);
            let overdue = (announced + GRACE).max(granted + earned).min(heard + GRACE);
            if now >= heard + SILENCE_MAX || now >= overdue && pool.is_held_up_by_senders() {
                return Err(CloseReason::Stalled("sending a request"));
            }
            let next_check = if now < overdue { overdue } else { now + POLL_INTERVAL };
            let missing = bytes - frame.len();
            let read =
                timeout_at(next_check, self.stream.read_buf(&mut frame.limit(missing))).await;
            now = Instant::now();
            match read {
                Ok(Ok(0)) => {
                    return Err(CloseReason::Socket(std::io::ErrorKind::UnexpectedEof.into()));
                }
                Ok(Ok(_)) => heard = now,
                Ok(Err(error)) => return Err(error.into()),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

fn check_size(bytes: usize, bytes_max: usize) -> Result<(), CloseReason> {
    if bytes <= bytes_max { Ok(()) } else { Err(CloseReason::TooLarge { bytes, bytes_max }) }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    const PRODUCE: [u8; 4] = [0, 0, 0, 9];
    const METADATA: [u8; 4] = [0, 3, 0, 1];
    const MEMORY_BYTES: usize = 1 << 20;

    fn frame(api: [u8; 4], bytes: usize) -> Vec<u8> {
        let body = (0..bytes - 4).map(|index| index as u8);
        (bytes as u32).to_be_bytes().into_iter().chain(api).chain(body).collect()
    }

    #[tokio::test]
    async fn frames_come_whole_however_the_stream_is_cut() {
        let sizes = [8, 100, READ_BUFFER_BYTES - 1, READ_BUFFER_BYTES, 70_000, 9, 8193, 200_000, 8];
        let sent = sizes.map(|bytes| frame(PRODUCE, bytes));
        let memory = Memory::new(MEMORY_BYTES);
        for piece_bytes in [1, 7, 5000, MEMORY_BYTES] {
            let (mut client, server) = duplex(piece_bytes);
            let stream = sent.concat();
            tokio::spawn(async move { client.write_all(&stream).await });
            let mut frames = FrameReader::new(server, &memory, usize::MAX);
            for frame in &sent {
                assert!(frames.next(|_| Ok(())).await.unwrap().unwrap().1 == frame[4..]);
            }
            assert!(frames.next(|_| Ok(())).await.unwrap().is_none());
            assert_eq!(memory.records.free_bytes(), memory.records.capacity());
        }
    }

    #[tokio::test]
    async fn nonsense_is_refused_from_its_first_bytes() {
        let memory = Memory::new(MEMORY_BYTES);
        let starts = [
            &b"GET / HTTP/1"[..],
            &[0xff; 4],
            &[0, 0, 0, 1],
            &frame([0x7f, 0, 0, 0], 100)[..12],
            &frame([0, 0, 0, 2], 100)[..12],
            &frame(METADATA, MEMORY_BYTES / 8)[..12],
        ];
        for start in starts {
            assert!(
                FrameReader::new(start, &memory, 100 << 20).next(|_| Ok(())).await.is_err(),
                "{start:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_sender_blocks_no_small_request_and_makes_way_for_a_large_one() {
        let memory = Memory::new(MEMORY_BYTES);
        let (mut staller, stalled) = duplex(MEMORY_BYTES);
        staller.write_all(&frame(PRODUCE, memory.records.capacity())[..10_000]).await.unwrap();
        let began = Instant::now();
        let time_to_read = async |frame: Vec<u8>| {
            FrameReader::new(&frame[..], &memory, usize::MAX)
                .next(|_| Ok(()))
                .await
                .unwrap()
                .unwrap();
            began.elapsed()
        };

        let mut stalled = FrameReader::new(stalled, &memory, usize::MAX);
        let (reason, large, small, query) = futures::join!(
            stalled.next(|_| Ok(())),
            time_to_read(frame(PRODUCE, 10_000)),
            time_to_read(frame(PRODUCE, 100)),
            time_to_read(frame(METADATA, 100)),
        );
        assert!(matches!(reason, Err(CloseReason::Stalled(_))));
        assert_eq!((query, small, large), (Duration::ZERO, Duration::ZERO, GRACE));
    }
}
