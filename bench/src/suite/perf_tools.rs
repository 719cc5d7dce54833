//! Kafka's own `ProducerPerformance` and `ConsumerPerformance`, and then the same work from this
//! load generator on the same broker, as a check on it.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::backlog;
use super::figures::{Figures, Quantity, figures};
use super::java::Jars;
use super::subject::BrokerUnderTest;
use super::workloads::JAVA_PRODUCER;
use crate::load::payload::Payload;
use crate::process::{Process, ScratchDir};

/// The tools take a count of records and not a time, so a second stands for this many.
const RECORDS_PER_SECOND: f64 = 50_000.0;
const PAYLOAD_FILE: &str = "values";
const TIME_MAX: Duration = Duration::from_secs(600);

pub(super) async fn run(
    subject: &BrokerUnderTest<'_>,
    jars: &Jars,
    scratch: &ScratchDir,
) -> anyhow::Result<Figures> {
    let mut target = subject.topic(None, &JAVA_PRODUCER, &[]).await?;
    let (address, topic) = (crate::node::addresses(subject.nodes()), target.topic_name());
    let records_max = u64::from(subject.timing.max_mib) * 256;
    let count =
        |time: Duration| ((time.as_secs_f64() * RECORDS_PER_SECOND) as u64).clamp(1, records_max);
    let warm_up = count(subject.timing.warm_up);
    let records = warm_up + count(subject.timing.duration) + 1;
    // Left to itself, the producer spends most of its time making random values.
    let mut payload = Payload::new(JAVA_PRODUCER.record_size);
    let values: Vec<_> = (0..256).map(|_| payload.next_value().to_vec()).collect();
    std::fs::write(scratch.path().join(PAYLOAD_FILE), values.join(&b'\n'))?;
    let tool = async |class: &str, options: &str| {
        let mut command = jars.tool(&format!(
            "org.apache.kafka.tools.{class} --bootstrap-server {address} --topic {topic} \
             --num-records {records} {options}"
        ));
        let running = Process::spawn(&mut command, scratch)?.finish();
        tokio::time::timeout(TIME_MAX, running).await.with_context(|| format!("{class} hangs"))?
    };
    subject.settle().await?;

    let options =
        format!("--warmup-records {warm_up} --throughput -1 --payload-file {PAYLOAD_FILE}");
    let output = tool("ProducerPerformance", &options).await?;
    let produced = producer_speed(&output).with_context(|| format!("no result in: {output}"))?;
    let stored = target.growth().await?;
    ensure!(
        stored == records,
        "ProducerPerformance stored {stored} of {records} records: {output}"
    );

    let output = tool("ConsumerPerformance", &format!("--group {topic}")).await?;
    let column = |name| column(&output, name).with_context(|| format!("no {name} in: {output}"));
    let read = column("data.consumed.in.nMsg")?;
    ensure!(read >= records as f64, "ConsumerPerformance read {read} of {records} records");
    let consumed = column("fetch.MB.sec")?;

    let drained = backlog::drain(&target, vec![records as i64]).await?;
    let mut run = figures(target.produce(subject.plan(&JAVA_PRODUCER)).await?);
    run.extend([
        (Quantity::ToolMibPerSecond, produced),
        (Quantity::ToolReadMibPerSecond, consumed),
        (Quantity::ReadMibPerSecond, drained),
    ]);
    Ok(run)
}

/// The MiB/s after the warm-up. Kafka calls them MB.
fn producer_speed(output: &str) -> Option<f64> {
    let line = output.lines().rfind(|line| line.contains("steady state records sent"))?;
    line.split_once('(')?.1.split_once(" MB/sec")?.0.parse().ok()
}

/// A number in the consumer's table of one row.
fn column(output: &str, name: &str) -> Option<f64> {
    let headings = output.lines().find(|line| line.starts_with("start.time"))?;
    let at = headings.split(", ").position(|heading| heading == name)?;
    output.lines().next_back()?.split(", ").nth(at)?.trim().parse().ok()
}
