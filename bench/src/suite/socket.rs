//! What the loopback network costs with no broker behind it. One thread on the broker's CPU takes
//! the broker's part, and the load generator's CPU has the other end of each socket.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_launcher::cpus::with_affinity;
use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::{JoinHandle, spawn_blocking};

use super::cpu_clock;
use super::figures::{Figures, Quantity};
use crate::Workload;
use crate::load::Latencies;
use crate::summary::MIB;

const REQUEST_BYTES: usize = 1 << 20;
/// About a produce request with one small record.
const SMALL_REQUEST_BYTES: usize = 256;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// The speed and the CPU time of a thread that reads large requests and does nothing with them.
pub(super) async fn read_cost(duration: Duration) -> anyhow::Result<Figures> {
    let (mut near, mut far) = connected_pair()?;
    let started = Instant::now();
    let writing = spawn_blocking(move || {
        let request = vec![1; REQUEST_BYTES];
        while started.elapsed() < duration {
            near.write_all(&request)?;
        }
        io::Result::Ok(())
    });
    let reading = spawn_on_brokers_cpu(move || {
        let (mut request, mut requests) = (vec![0; REQUEST_BYTES], 0u32);
        while far.read_exact(&mut request).is_ok() {
            requests += 1;
        }
        Ok(requests)
    });
    writing.await??;
    let (requests, cpu) = reading.await??;
    let mib = f64::from(requests) * REQUEST_BYTES as f64 / MIB;
    Ok(Figures::from([
        (Quantity::MibPerSecond, mib / started.elapsed().as_secs_f64()),
        (Quantity::CpuSecondsPerGib, cpu.as_secs_f64() / (mib / 1024.0)),
    ]))
}

/// The CPU time of a thread that writes each batch of `workload` to each of `readers` sockets, on
/// the workload's schedule. Like a broker, it puts all that is due for a socket in one write.
pub(super) async fn write_cost(
    workload: &Workload,
    readers: u32,
    duration: Duration,
) -> anyhow::Result<Figures> {
    let records = workload.records_per_batch();
    let rate = workload.rate.context("the load has no fixed rate")?;
    let period = Duration::from_secs_f64(f64::from(records) / f64::from(rate));
    let batch_bytes = (records * workload.record_size) as usize;
    let (near, mut far) = connected_pairs(readers)?;
    let buffer = vec![1; REQUEST_BYTES];
    let writing = spawn_on_brokers_cpu(move || {
        let started = Instant::now();
        let (mut due, mut written) = (started, 0);
        while written == 0 || started.elapsed() < duration {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let waiting = 1 + due.elapsed().div_duration_f64(period) as usize;
            let batches = waiting.min(buffer.len() / batch_bytes);
            for socket in &mut far {
                socket.write_all(&buffer[..batches * batch_bytes])?;
                written += batches * batch_bytes;
            }
            due += period * batches as u32;
        }
        Ok(written)
    });
    let read: usize = try_join_all(near.into_iter().map(discard)).await?.iter().sum();
    let (written, cpu) = writing.await??;
    ensure!(read == written, "{written} bytes were written, and {read} read");
    Ok([(Quantity::CpuSecondsPerGibRead, cpu.as_secs_f64() / (read as f64 / MIB / 1024.0))].into())
}

/// The CPU time of a one-threaded echo server, with a small request in flight on each connection.
pub(super) async fn echo_cost(connections: u32, duration: Duration) -> anyhow::Result<Figures> {
    let (near, far) = connected_pairs(connections)?;
    let serving = spawn_on_brokers_cpu(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let tasks: Vec<_> = far.into_iter().map(|socket| runtime.spawn(echo(socket))).collect();
        runtime.block_on(try_join_all(tasks))?.into_iter().collect::<io::Result<()>>()
    });
    let started = Instant::now();
    let ask = async |socket| {
        let (mut socket, mut requests) = (registered(socket)?, 0_u64);
        let mut message = [0; SMALL_REQUEST_BYTES];
        while requests == 0 || started.elapsed() < duration {
            socket.write_all(&message).await?;
            socket.read_exact(&mut message).await?;
            requests += 1;
        }
        io::Result::Ok(requests)
    };
    let requests: u64 = try_join_all(near.into_iter().map(ask)).await?.iter().sum();
    let ((), cpu) = serving.await??;
    Ok([(Quantity::CpuMicrosPerRecord, 1e6 * cpu.as_secs_f64() / requests as f64)].into())
}

/// The time for a small message to be echoed.
pub(super) async fn round_trip(duration: Duration) -> anyhow::Result<Figures> {
    let (mut near, mut far) = connected_pair()?;
    spawn_on_brokers_cpu(move || {
        let mut message = [0; SMALL_REQUEST_BYTES];
        while far.read_exact(&mut message).and_then(|()| far.write_all(&message)).is_ok() {}
        Ok(())
    });
    let timing = spawn_blocking(move || {
        let (mut message, latencies) = ([0; SMALL_REQUEST_BYTES], Latencies::default());
        let start = Instant::now();
        while start.elapsed() < duration {
            let sent = Instant::now();
            near.write_all(&message)?;
            near.read_exact(&mut message)?;
            latencies.record(sent.elapsed());
        }
        latencies.summary().context("no round trip fitted in --duration")
    });
    Ok([(Quantity::P50Ms, timing.await??.p50_ms)].into())
}

/// A read that does not fill the buffer shows that the socket is empty, so a request costs one read
/// and one write.
async fn echo(socket: TcpStream) -> io::Result<()> {
    let (mut socket, mut buffer) = (registered(socket)?, [0; 2 * SMALL_REQUEST_BYTES]);
    while let length @ 1.. = socket.read(&mut buffer).await? {
        socket.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

/// Reads to the end, and returns the count of bytes.
async fn discard(socket: TcpStream) -> io::Result<usize> {
    let (mut socket, mut buffer, mut read) = (registered(socket)?, vec![0; READ_BUFFER_BYTES], 0);
    while let length @ 1.. = socket.read(&mut buffer).await? {
        read += length;
    }
    Ok(read)
}

/// Gives the result of `work`, and the CPU time that it took.
fn spawn_on_brokers_cpu<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> JoinHandle<io::Result<(T, Duration)>> {
    let timed = || {
        let before = cpu_clock::of_this_thread();
        work().map(|result| (result, cpu_clock::of_this_thread() - before))
    };
    spawn_blocking(|| with_affinity(0..1, timed)?)
}

/// Hands `socket` to this thread's runtime.
fn registered(socket: TcpStream) -> io::Result<tokio::net::TcpStream> {
    socket.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(socket)
}

fn connected_pairs(count: u32) -> io::Result<(Vec<TcpStream>, Vec<TcpStream>)> {
    (0..count).map(|_| connected_pair()).collect()
}

fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let pair = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    pair.0.set_nodelay(true)?;
    pair.1.set_nodelay(true)?;
    Ok(pair)
}
