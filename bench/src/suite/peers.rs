//! Other brokers under the same load: the same records, connections and records in flight, sent
//! from bytes encoded once. A request is as many pipelined commands as a batch has records.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::process::Command;
use std::time::Instant;

use anyhow::{bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::load::payload::Payload;
use crate::load::{self, Counts, Meter, Pipeline};
use crate::process::{Process, Readiness, ScratchDir};
use crate::{Measurement, Plan, Target, Timing, Workload};

/// Redis keeps its streams in memory as well.
const REDIS_MIB_MAX: u32 = 1024;
const ANSWER_TIME_MAX: std::time::Duration = std::time::Duration::from_secs(60);

/// NATS JetStream with `sync_interval: always`, one file-backed stream.
pub(super) async fn nats(
    scratch: &ScratchDir,
    cpus: Range<usize>,
    plan: Plan<'_>,
) -> anyhow::Result<Measurement> {
    let port = free_port()?;
    let settings = format!(
        "listen: 127.0.0.1:{port}\njetstream {{ store_dir: data, sync_interval: always }}\n"
    );
    std::fs::write(scratch.path().join("nats.conf"), settings)?;
    let _server = serve("nats-server", "--config nats.conf", port, scratch, cpus).await?;

    let mut pipelines = Vec::new();
    for index in 0..plan.workload.connections {
        let publish = |subject: &str, value: &[u8]| {
            [format!("PUB {subject} acks.{index} {}\r\n", value.len()).as_bytes(), value, b"\r\n"]
                .concat()
        };
        let mut pipeline =
            LinePipeline::connect(port, plan.workload, |value| publish("log", value), nats_reply)
                .await?;
        // Creating the stream again with the same settings succeeds.
        let stream = br#"{"name":"log","subjects":["log"],"storage":"file"}"#;
        let hello = format!("CONNECT {{\"verbose\":false}}\r\nSUB acks.{index} 1\r\n");
        pipeline.unsent.extend([hello.into(), publish("$JS.API.STREAM.CREATE.log", stream).into()]);
        pipeline.replies(1).await?;
        pipelines.push(pipeline);
    }
    load::measure(pipelines, plan, &Meter::default()).await
}

/// Redis Streams with `appendfsync always`, and no snapshots or rewrites to slow it.
pub(super) async fn redis(
    scratch: &ScratchDir,
    cpus: Range<usize>,
    plan: Plan<'_>,
) -> anyhow::Result<Measurement> {
    let port = free_port()?;
    let settings = format!(
        "bind 127.0.0.1\nport {port}\nsave \"\"\nappendonly yes\nappendfsync always\n\
         auto-aof-rewrite-percentage 0\n"
    );
    std::fs::write(scratch.path().join("redis.conf"), settings)?;
    let _server = serve("redis-server", "./redis.conf", port, scratch, cpus).await?;

    let add = |value: &[u8]| {
        let head =
            format!("*5\r\n$4\r\nXADD\r\n$3\r\nlog\r\n$1\r\n*\r\n$1\r\nv\r\n${}\r\n", value.len());
        [head.as_bytes(), value, b"\r\n"].concat()
    };
    let mut pipelines = Vec::new();
    for _ in 0..plan.workload.connections {
        pipelines.push(LinePipeline::connect(port, plan.workload, add, redis_reply).await?);
    }
    let timing = Timing { max_mib: plan.timing.max_mib.min(REDIS_MIB_MAX), ..plan.timing };
    load::measure(pipelines, Plan { timing, ..plan }, &Meter::default()).await
}

/// Tansu on SQLite, through the same Kafka producer as Flushline.
pub(super) async fn tansu(
    scratch: &ScratchDir,
    cpus: Range<usize>,
    plan: Plan<'_>,
) -> anyhow::Result<Measurement> {
    let port = free_port()?;
    let address = format!("127.0.0.1:{port}");
    let arguments = format!(
        "broker --listener-url tcp://{address} --advertised-listener-url tcp://{address} \
         --storage-engine sqlite://tansu.db"
    );
    let _server = serve("tansu", &arguments, port, scratch, cpus).await?;
    Target::open(&address, Default::default(), "log", plan.workload).await?.produce(plan).await
}

fn free_port() -> std::io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

async fn serve(
    program: &str,
    arguments: &str,
    port: u16,
    scratch: &ScratchDir,
    cpus: Range<usize>,
) -> anyhow::Result<Process> {
    let mut server =
        Process::spawn_on(cpus, Command::new(program).args(arguments.split(' ')), scratch)?;
    server.ready(Readiness::Listening((Ipv4Addr::LOCALHOST, port).into())).await?;
    Ok(server)
}

/// What one line from a server means.
enum Reply {
    Stored,
    Refused,
    /// Send these bytes back.
    Ping(&'static [u8]),
    Other,
}

/// An acknowledgement is a `MSG` line, then a line of JSON.
fn nats_reply(line: &[u8]) -> Reply {
    match line {
        [b'{', ..] if line.windows(8).any(|text| text == br#""error":"#) => Reply::Refused,
        [b'{', ..] => Reply::Stored,
        [b'-', ..] => Reply::Refused,
        b"PING\r\n" => Reply::Ping(b"PONG\r\n"),
        _ => Reply::Other,
    }
}

/// An acknowledgement is a length line, then the entry's id.
fn redis_reply(line: &[u8]) -> Reply {
    match line {
        [b'$', ..] => Reply::Other,
        [b'0'..=b'9', ..] => Reply::Stored,
        _ => Reply::Refused,
    }
}

/// A connection to a server that takes one command for each record, and replies in lines.
struct LinePipeline {
    stream: TcpStream,
    request: Bytes,
    records: u64,
    meaning: fn(&[u8]) -> Reply,
    unsent: VecDeque<Bytes>,
    unread: BytesMut,
    /// Acknowledgements that no request has claimed yet.
    stored: u64,
}

impl LinePipeline {
    async fn connect(
        port: u16,
        workload: &Workload,
        command: impl Fn(&[u8]) -> Vec<u8>,
        meaning: fn(&[u8]) -> Reply,
    ) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let (mut payload, records) =
            (Payload::new(workload.record_size), workload.records_per_batch());
        let request = (0..records).flat_map(|_| command(payload.next_value())).collect();
        let (unsent, unread) = Default::default();
        Ok(Self { stream, request, records: records.into(), meaning, unsent, unread, stored: 0 })
    }

    /// Writes and reads until `count` more records are acknowledged. Cancel-safe.
    async fn replies(&mut self, count: u64) -> anyhow::Result<()> {
        while self.stored < count {
            let (mut input, mut output) = self.stream.split();
            self.unread.reserve(16 << 10);
            tokio::select! {
                biased;
                Some(written) = async { Some(output.write_buf(self.unsent.front_mut()?).await) } => {
                    written?;
                    self.unsent.pop_front_if(|request| request.is_empty());
                }
                read = tokio::time::timeout(ANSWER_TIME_MAX, input.read_buf(&mut self.unread)) => {
                    ensure!(read?? > 0, "the server closed the connection");
                    self.take_lines()?;
                }
            }
        }
        self.stored -= count;
        Ok(())
    }

    fn take_lines(&mut self) -> anyhow::Result<()> {
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            let line = &self.unread[..=end];
            match (self.meaning)(line) {
                Reply::Stored => self.stored += 1,
                Reply::Refused => bail!("the server said {}", line.trim_ascii().escape_ascii()),
                Reply::Ping(pong) => self.unsent.push_back(pong.into()),
                Reply::Other => {}
            }
            self.unread.advance(end + 1);
        }
        Ok(())
    }
}

impl Pipeline for LinePipeline {
    fn per_request(&self) -> Counts {
        Counts { records: self.records, batches: 1 }
    }

    fn send(&mut self) {
        self.unsent.push_back(self.request.clone());
    }

    async fn acknowledged(&mut self, _due: Instant) -> anyhow::Result<()> {
        self.replies(self.records).await
    }
}
