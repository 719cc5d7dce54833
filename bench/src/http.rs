//! Load for HTTP ingest: each connection posts one body of JSON lines, with one request in
//! flight. It does so again and again, to one partition after another, or once and slowly.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use flushline_client::{Dial, Dialer, Stream};
use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::MissedTickBehavior;

use crate::load::payload::Payload;
use crate::load::{self, Counts, Meter, Pipeline};
use crate::{Measurement, Plan, Target, Workload};

/// A log event, whose message is as long as the record's size needs.
const EVENT_START: &[u8] =
    br#"{"time":"2026-01-01T00:00:00.000Z","level":"info","status":200,"message":""#;
const EVENT_END: &[u8] = br#""}"#;
const ANSWER_TIME_MAX: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: usize = 1 << 20;
const SLOW_WRITES_PER_SECOND: u32 = 20;
const SLOW_REFUSALS_MAX: u32 = 10;
const SLOW_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Slow posts that all began at once would end as one burst, so their starts are spread over this.
const SLOW_START_SPAN: Duration = Duration::from_secs(1);

struct HttpPipeline<'a> {
    stream: Box<dyn Stream>,
    /// A whole header line, or nothing.
    authorization: &'a str,
    address: &'a str,
    topic: &'a str,
    workload: &'a Workload,
    partition: u32,
    body: Bytes,
    unsent: Chain<Bytes, Bytes>,
    answer: Vec<u8>,
}

/// Runs the load against the HTTP listener at `address`, of the broker that has `target`.
pub(crate) async fn post(
    address: &str,
    target: &mut Target,
    plan: Plan<'_>,
) -> anyhow::Result<Measurement> {
    let (workload, topic) = (plan.workload, target.topic_name());
    assert_eq!(workload.in_flight, 1, "an HTTP connection holds one request");
    let (body, mut pipelines) = (json_lines(workload), Vec::new());
    let account = target.dialer().login().map(|login| login.account());
    let secret = account.map(|it| STANDARD.encode(format!("{}:{}", it.user, it.password)));
    let authorization =
        secret.map(|it| format!("Authorization: Basic {it}\r\n")).unwrap_or_default();
    for index in 0..workload.connections {
        let stream = target.dialer().dial(address).await;
        let stream = stream.with_context(|| format!("cannot connect to {address}"))?;

        pipelines.push(HttpPipeline {
            stream,
            address,
            authorization: &authorization,
            topic: &topic,
            workload,
            partition: index % workload.partitions,
            body: body.clone(),
            unsent: Bytes::new().chain(Bytes::new()),
            answer: Vec::new(),
        });
    }
    let meter = Meter::default();
    let measurement = load::measure(pipelines, plan, &meter).await?;
    let (stored, acknowledged) = (target.growth().await?, meter.total().records);
    ensure!(
        stored >= acknowledged,
        "{acknowledged} records got a 200, and the topic grew by {stored}"
    );
    Ok(measurement)
}

/// Each connection of `workload` posts one body at `bytes_per_second`, without TLS or a login. A
/// post that gets a 429 is sent again. Returns how many did, once all have got a 200.
pub(crate) async fn post_slowly(
    address: &str,
    topic: &str,
    workload: &Workload,
    bytes_per_second: u32,
) -> anyhow::Result<u32> {
    let body = json_lines(workload);
    let post = async |index: u32| {
        tokio::time::sleep(SLOW_START_SPAN * index / workload.connections).await;
        let mut refusals = 0;
        loop {
            let stream = Dialer::default().dial(address).await;
            let mut pipeline = HttpPipeline {
                stream: stream.with_context(|| format!("cannot connect to {address}"))?,
                address,
                authorization: "",
                topic,
                workload,
                partition: index % workload.partitions,
                body: body.clone(),
                unsent: Bytes::new().chain(Bytes::new()),
                answer: Vec::new(),
            };
            let sent =
                tokio::time::timeout(ANSWER_TIME_MAX, pipeline.send_slowly(bytes_per_second));
            sent.await?.with_context(|| format!("posting to {address}"))?;
            let outcome = pipeline.acknowledged(Instant::now()).await;
            if !pipeline.answer.starts_with(b"HTTP/1.1 429 ") || refusals == SLOW_REFUSALS_MAX {
                return outcome.map(|()| refusals);
            }
            refusals += 1;
            tokio::time::sleep(SLOW_RETRY_PAUSE).await;
        }
    };
    Ok(try_join_all((0..workload.connections).map(post)).await?.iter().sum())
}

impl HttpPipeline<'_> {
    /// Writes a request piece by piece, and gives up the rest if the broker answers early.
    async fn send_slowly(&mut self, bytes_per_second: u32) -> std::io::Result<()> {
        self.send();
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / SLOW_WRITES_PER_SECOND);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let piece_bytes = bytes_per_second.div_ceil(SLOW_WRITES_PER_SECOND) as usize;
        while self.unsent.has_remaining() {
            tokio::select! {
                biased;
                read = self.stream.read_buf(&mut self.answer) => {
                    read?;
                    self.unsent.advance(self.unsent.remaining());
                }
                _ = ticks.tick() => {
                    self.stream.write_all_buf(&mut (&mut self.unsent).take(piece_bytes)).await?;
                }
            }
        }
        Ok(())
    }
}

/// A record that is too small for an event is a number.
fn json_lines(workload: &Workload) -> Bytes {
    let message_len =
        workload.record_size.checked_sub((EVENT_START.len() + EVENT_END.len()) as u32);
    let mut messages = message_len.map(Payload::new);
    let mut line = || match &mut messages {
        Some(messages) => [EVENT_START, messages.next_value(), EVENT_END].concat(),
        None => vec![b'1'; workload.record_size as usize],
    };
    let lines: Vec<_> = (0..workload.records_per_batch()).map(|_| line()).collect();
    lines.join(&b'\n').into()
}

impl Pipeline for HttpPipeline<'_> {
    fn per_request(&self) -> Counts {
        Counts { records: self.workload.records_per_batch().into(), batches: 1 }
    }

    fn send(&mut self) {
        let Self { address, authorization, topic, partition, .. } = self;
        let head = format!(
            "POST /topics/{topic}/partitions/{partition} HTTP/1.1\r\nHost: {address}\r\n\
             {authorization}Content-Type: application/x-ndjson\r\nContent-Length: {}\r\n\r\n",
            self.body.len()
        );
        self.unsent = Bytes::from(head).chain(self.body.clone());
        self.partition = (self.partition + 1) % self.workload.partitions;
    }

    async fn acknowledged(&mut self, _due: Instant) -> anyhow::Result<()> {
        let exchange = async {
            self.stream.write_all_buf(&mut self.unsent).await?;
            self.stream.flush().await?;
            // The broker's reply is one line of JSON after the head.
            while !self.answer.ends_with(b"}\n") {
                self.answer.reserve(1024);
                let read = self.stream.read_buf(&mut self.answer).await?;
                ensure!(read > 0 && self.answer.len() < ANSWER_BYTES_MAX, "no reply came");
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(ANSWER_TIME_MAX, exchange).await;
        outcome
            .unwrap_or_else(|late| Err(late.into()))
            .with_context(|| format!("posting to {}", self.address))?;
        ensure!(
            self.answer.starts_with(b"HTTP/1.1 200 "),
            "the broker answered {}",
            String::from_utf8_lossy(&self.answer).lines().last().unwrap_or_default()
        );
        self.answer.clear();
        Ok(())
    }
}
