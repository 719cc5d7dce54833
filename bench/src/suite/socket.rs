//! What the loopback network costs with no broker behind it: two threads and blocking sockets.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Context;
use flushline_launcher::cpus::with_affinity;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::{JoinHandle, spawn_blocking};

use super::figures::{Figures, Quantity};
use crate::load::Latencies;
use crate::summary::MIB;

const REQUEST_BYTES: usize = 1 << 20;
/// About a produce request with one small record.
const SMALL_REQUEST_BYTES: usize = 256;

/// The speed and the CPU time of a thread that reads large requests and does nothing with them.
pub(super) async fn read_cost(duration: Duration) -> anyhow::Result<Figures> {
    let (mut near, mut far) = connected_pair()?;
    let started = Instant::now();
    let writing = spawn_blocking(move || {
        let (request, start) = (vec![1; REQUEST_BYTES], Instant::now());
        while start.elapsed() < duration {
            near.write_all(&request)?;
        }
        io::Result::Ok(())
    });
    let reading = spawn_on_brokers_cpu(move || {
        let (mut request, mut requests) = (vec![0; REQUEST_BYTES], 0u32);
        let before = clock_gettime(ClockId::ThreadCPUTime);
        while far.read_exact(&mut request).is_ok() {
            requests += 1;
        }
        (requests, Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - before))
    });
    writing.await??;
    let (requests, cpu) = reading.await??;
    let mib = f64::from(requests) * REQUEST_BYTES as f64 / MIB;
    Ok(Figures::from([
        (Quantity::MibPerSecond, mib / started.elapsed().as_secs_f64()),
        (Quantity::CpuSecondsPerGib, cpu?.as_secs_f64() / (mib / 1024.0)),
    ]))
}

/// The time for a small message to be echoed.
pub(super) async fn round_trip(duration: Duration) -> anyhow::Result<Figures> {
    let (mut near, mut far) = connected_pair()?;
    spawn_on_brokers_cpu(move || {
        let mut message = [0; SMALL_REQUEST_BYTES];
        while far.read_exact(&mut message).and_then(|()| far.write_all(&message)).is_ok() {}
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

fn spawn_on_brokers_cpu<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<io::Result<T>> {
    spawn_blocking(|| with_affinity(0..1, work))
}

fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let pair = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    pair.0.set_nodelay(true)?;
    pair.1.set_nodelay(true)?;
    Ok(pair)
}
