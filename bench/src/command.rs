//! `flushline bench`: one run, and its report.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::builder::ArgPredicate::IsPresent;
use flushline_client::Dialer;
use serde::Serialize;

use crate::summary::{MIB, columns, figure};
use crate::{
    Acks, Broker, BrokerOptions, Consumers, Measurement, Plan, Target, Timing, Workload, http,
    suite,
};

const KAFKA_ONLY: [&str; 8] = [
    "acks",
    "batches_per_request",
    "compression",
    "consume",
    "idempotent",
    "in_flight",
    "keyed",
    "verify",
];

/// Measure a broker's throughput and latency: one that it starts, or any that speaks Kafka's protocol
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(mut_arg("in_flight", |arg| arg.default_value_if("http", IsPresent, "1")))]
#[command(mut_arg("batches_per_request", |arg| arg.default_value_if("http", IsPresent, "1")))]
pub struct Command {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    /// Measure this running broker instead of starting one
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["dir", "cores", "overrides"])]
    bootstrap_server: Option<String>,
    /// A file of Kafka client properties, for TLS and SASL; with --http, for TLS and a Basic login
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    command_config: Option<PathBuf>,
    /// Post JSON lines, a batch in each request; with --bootstrap-server, name its HTTP listener
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = KAFKA_ONLY)]
    http: Option<Option<String>>,
    /// The topic to write to. It is created if missing, and left in place
    #[arg(long, default_value = "flushline-bench")]
    topic: String,
    /// Also consume the first partition, and time records from producer to consumer
    #[arg(long)]
    consume: bool,
    /// Afterwards, read everything back and check it against what was acknowledged
    #[arg(long)]
    verify: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Suite(suite::Command),
}

#[derive(Serialize)]
struct Report<'a> {
    protocol: &'static str,
    workload: &'a Workload,
    #[serde(flatten)]
    measurement: Measurement,
    verified_records: Option<u64>,
}

impl Command {
    /// # Errors
    /// The options are wrong, a request fails, or what is read back differs.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(Subcommand::Suite(suite)) = self.subcommand {
            return suite.run();
        }
        let report = crate::run_until_interrupted(self.measure())?;
        let text =
            if self.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.table() };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }

    async fn measure(&self) -> anyhow::Result<Report<'_>> {
        let Self { workload, timing, consume, verify, .. } = self;
        workload.check()?;
        ensure!(
            workload.acks != Acks::None || !(*consume || *verify),
            "--consume and --verify go by acknowledged offsets, and --acks 0 gets none"
        );
        ensure!(
            self.http.as_ref().is_none_or(|http| http.is_some() == self.bootstrap_server.is_some()),
            "--http HOST:PORT and --bootstrap-server go together, and name the same broker"
        );
        let dialer = Dialer::from_command_config(self.command_config.as_deref())
            .map_err(anyhow::Error::msg)?;
        let progress = crate::progress_bar(1 + u64::from(*verify));
        let (broker, address) = match &self.bootstrap_server {
            Some(address) => (None, address.clone()),
            None => {
                let broker = Broker::start(&self.broker, workload.nodes()).await?;
                let address = broker.address();
                (Some(broker), address)
            }
        };
        let mut target = Target::open(&address, dialer, &self.topic, workload).await?;
        if *verify {
            target.stamp_batches();
        }
        let own_http = broker.as_ref().map(Broker::http_address).transpose()?;
        let http_address =
            self.http.as_ref().and_then(|given| given.as_ref().or(own_http.as_ref()));
        crate::announce(&progress, format!("writing to {}", http_address.unwrap_or(&address)));
        let plan = Plan::new(workload, *timing, &progress);
        let consumers = if *consume { Consumers::FirstPartition } else { Consumers::None };
        let plan = Plan { broker: broker.as_ref(), consumers, ..plan };
        let (protocol, measurement) = match http_address {
            Some(address) => ("http", http::post(address, &mut target, plan).await?),
            None => ("kafka", target.produce(plan).await?),
        };
        let mut verified_records = None;
        if *verify {
            progress.inc(1);
            crate::announce(&progress, "reading back".into());
            verified_records = Some(target.verify().await?);
        }
        Ok(Report { protocol, workload, measurement, verified_records })
    }
}

impl Report<'_> {
    fn table(&self) -> String {
        let (workload, run) = (self.workload, &self.measurement);
        let mut rows = Vec::new();
        let mut row = |name: &str, text: String| rows.push(vec![name.to_owned(), text]);
        row("protocol", self.protocol.into());
        row("workload", workload.to_string());
        let [records, mib, seconds] =
            [run.records_per_second, run.mib_per_second, run.seconds].map(figure);
        row("throughput", format!("{records} records/s, {mib} MiB/s, over {seconds} s"));
        let awaited =
            if workload.acks == Acks::None { "written to socket" } else { "acknowledged" };
        row(awaited, run.acknowledgement.to_string());
        if let Some(latency) = run.produce_to_consume {
            row("consumed", latency.to_string());
        }
        if let Some(used) = run.broker {
            if let nodes @ 2.. = workload.nodes() {
                row(
                    "nodes",
                    format!("{nodes} on this machine and disk; their use of it is summed"),
                );
            }
            let [syncs, per_100] =
                [used.syncs as f64, 100.0 * used.syncs as f64 / run.batches as f64].map(figure);
            row("syncs", format!("{syncs}, or {per_100} for 100 batches"));
            let written = used.written_bytes as f64;
            let [mib, ratio] = [written / MIB, written / run.bytes as f64].map(figure);
            row("written to disk", format!("{mib} MiB, or {ratio} for each byte of records"));
            let [cpu, share] =
                [used.cpu_seconds, 100.0 * used.cpu_seconds / run.seconds].map(figure);
            row("broker's CPU", format!("{cpu} s, or {share}% of a core"));
            row(
                "broker's memory",
                format!("{} MiB at its peak", figure(used.peak_rss_bytes as f64 / MIB)),
            );
        }
        if let Some(records) = self.verified_records {
            row("verified", format!("all {} records, warm-up included", figure(records as f64)));
        }
        if run.ended_early {
            row("note", "ended early, at --max-mib or half the disk's free space".into());
        }
        if workload.rate.is_some_and(|rate| run.records_per_second < 0.95 * f64::from(rate)) {
            row(
                "note",
                "this is less than --rate; a backlog makes latency grow with the run".into(),
            );
        }
        columns(&rows)
    }
}
