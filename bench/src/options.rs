//! The options that `bench`, its suite and `tune` share, and their limits.

use std::num::NonZeroU16;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use flushline_launcher::cpus;
use flushline_records::batch::Codec;
use serde::{Serialize, Serializer};

/// Stock producers send requests of this size at most.
pub const REQUEST_BYTES_USUAL: u32 = 1 << 20;
/// Every request in flight is held in memory, ready to send.
const IN_FLIGHT_BYTES_MAX: u128 = 1 << 30;
/// What a batch adds to a request, and a record to a batch, at most.
const FRAMING_BYTES: u128 = 80;

/// What to send. The defaults are those of one stock producer.
#[derive(Clone, Debug, clap::Args, Serialize)]
#[command(next_help_heading = "Workload")]
pub struct Workload {
    /// Partitions to write to
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub partitions: u32,
    /// Replicas of each partition; a broker that is started here gets as many nodes
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=16))]
    pub replication_factor: Option<u16>,
    /// Bytes in each record's value
    #[arg(long, default_value_t = 1024, value_name = "BYTES", value_parser = value_parser!(u32).range(1..=64 << 20))]
    pub record_size: u32,
    /// Bytes of values in each batch, before compression; a batch has at least one record
    #[arg(long, default_value_t = 16384, value_name = "BYTES", value_parser = value_parser!(u32).range(0..=64 << 20))]
    pub batch_size: u32,
    /// Batches in each request, each for another partition [default: as many as fit in 1 MiB]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub batches_per_request: Option<u32>,
    /// Connections to each broker
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pub connections: u32,
    /// Requests in flight on each connection
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pub in_flight: u32,
    /// What a request waits for
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    pub acks: Acks,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, default_value_t = Codec::None, value_name = "CODEC")]
    #[serde(serialize_with = "as_text")]
    pub compression: Codec,
    /// Make each connection an idempotent producer
    #[arg(long)]
    pub idempotent: bool,
    /// Give each record a 16-byte key
    #[arg(long)]
    pub keyed: bool,
    /// Send this many records a second in all; latency then counts from the intended send time
    #[arg(long, value_name = "RECORDS", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
}

/// Kafka's `acks`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

impl Workload {
    /// How many nodes a broker gets that is started for this workload.
    pub fn nodes(&self) -> u16 {
        self.replication_factor.unwrap_or(1)
    }

    pub fn records_per_batch(&self) -> u32 {
        (self.batch_size / self.record_size).max(1)
    }

    pub fn batches_per_request(&self) -> u32 {
        let that_fit = REQUEST_BYTES_USUAL / (self.records_per_batch() * self.record_size);
        self.batches_per_request.unwrap_or(that_fit.clamp(1, self.partitions))
    }

    /// # Errors
    /// The options contradict each other, or need too much memory.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.batches_per_request() <= self.partitions,
            "a request holds one batch for each partition; raise --partitions to {}",
            self.batches_per_request()
        );
        ensure!(!self.idempotent || self.acks == Acks::All, "--idempotent needs --acks all");
        let factors = [
            self.records_per_batch(),
            self.batches_per_request(),
            self.in_flight,
            self.connections,
        ];
        let records: u128 = factors.map(u128::from).iter().product();
        let bytes = records * (u128::from(self.record_size) + FRAMING_BYTES);
        ensure!(
            bytes <= IN_FLIGHT_BYTES_MAX,
            "that is about {} MiB in flight, and the limit is {} MiB; lower --connections, \
             --in-flight or --batch-size",
            bytes >> 20,
            IN_FLIGHT_BYTES_MAX >> 20
        );
        Ok(())
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { partitions, record_size, connections, in_flight, acks, compression, .. } = self;
        let counted = |count: u32, one: &str, many: &str| {
            format!("{count} {}", if count == 1 { one } else { many })
        };
        write!(
            f,
            "{record_size}-byte records, {} a batch, {} a request, {}, {} with {in_flight} in flight, acks={}",
            self.records_per_batch(),
            counted(self.batches_per_request(), "batch", "batches"),
            counted(*partitions, "partition", "partitions"),
            counted(*connections, "connection", "connections"),
            if *acks == Acks::All { "all".into() } else { (*acks as i16).to_string() },
        )?;
        if let Some(factor) = self.replication_factor {
            write!(f, ", replication factor {factor}")?;
        }
        if *compression != Codec::None {
            write!(f, ", {compression}")?;
        }
        if self.idempotent {
            write!(f, ", idempotent")?;
        }
        if self.keyed {
            write!(f, ", keyed")?;
        }
        self.rate.map_or(Ok(()), |rate| write!(f, ", {rate} records/s"))
    }
}

/// How long a run lasts.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Length of a run")]
pub struct Timing {
    /// Seconds to measure for
    #[arg(long, default_value = "10", value_name = "SECONDS", value_parser = seconds)]
    pub(crate) duration: Duration,
    /// Seconds of load before measuring starts
    #[arg(long, default_value = "1", value_name = "SECONDS", value_parser = seconds)]
    pub(crate) warm_up: Duration,
    /// End early once this many MiB are sent, or half the free space of a broker started here
    #[arg(long, default_value_t = 16384, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_mib: u32,
}

/// The broker to start for a run.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The broker that is started")]
pub struct BrokerOptions {
    /// A directory on the disk to measure. Data goes in a new subdirectory, removed afterwards
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// Each node's cores [default: an equal share of all but one, which sends the load]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(crate) cores: Option<u32>,
    /// A broker setting; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// Keep even a single node, with all its threads, on its share of the CPUs.
    #[arg(skip)]
    pub(crate) is_confined: bool,
}

impl BrokerOptions {
    /// The same broker with more settings.
    #[must_use]
    pub fn with(&self, settings: impl IntoIterator<Item: Into<String>>) -> Self {
        let mut broker = self.clone();
        broker.overrides.extend(settings.into_iter().map(Into::into));
        broker
    }

    /// The CPUs of one of `count` nodes: one for each of its cores.
    pub(crate) fn cpus(&self, index: usize, count: u16) -> Range<usize> {
        let overridden = self.overrides.iter().rev().find_map(|setting| {
            let (_, value) =
                setting.split_once('=').filter(|(key, _)| key.trim() == "num.cores")?;
            value.trim().parse::<NonZeroU16>().ok()
        });
        let cores = match overridden.map(|cores| cores.get().into()).or(self.cores) {
            Some(cores) => cores as usize,
            None => ((cpus::count() - 1) / usize::from(count)).max(1),
        };
        index * cores..(index + 1) * cores
    }
}

/// Parses the value of an option that is a time.
///
/// # Errors
/// It is no number of seconds, or out of range.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.filter(|seconds| (0.0..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0 to 10000000")
}

fn as_text<S: Serializer>(codec: &Codec, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(codec)
}
