//! `flushline consume`: each record becomes one line of standard output, byte for byte.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, ensure};
use flushline_client::{Fetched, OffsetSpec, Reader};
use flushline_records::Offset;
use flushline_records::batch::{self, Aborted, AbortedTxnFilter, Header, Record, Records};

use super::TopicOptions;
use super::properties::Properties;

const DECOMPRESSED_BYTES_MAX: usize = 1 << 30;

/// Print a topic's records, one a line, and wait for more
#[derive(clap::Args)]
pub(crate) struct Command {
    #[command(flatten)]
    target: TopicOptions,
    /// Start at the oldest record instead of the next one written
    #[arg(long)]
    from_beginning: bool,
    /// Start at a number (with --partition), earliest or latest
    #[arg(long, conflicts_with = "from_beginning", value_parser = start)]
    offset: Option<Start>,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Exit after the records that the topic holds now
    #[arg(long, short)]
    exit_at_end: bool,
    /// Exit once no record has come for this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u32>,
    /// read_committed leaves out aborted transactions, and waits for open ones
    #[arg(long, value_enum, ignore_case = true, default_value_t, value_name = "LEVEL")]
    isolation_level: Isolation,
    /// print.timestamp, print.partition, print.offset or print.key=true; key.separator (a tab)
    #[arg(long, alias = "formatter-property", value_name = "KEY=VALUE")]
    property: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Isolation {
    #[default]
    ReadUncommitted,
    ReadCommitted,
}

#[derive(Clone, Copy)]
enum Start {
    OffsetSpec(OffsetSpec),
    Offset(i64),
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text.to_lowercase().as_str() {
        "earliest" => Ok(Start::OffsetSpec(OffsetSpec::Earliest)),
        "latest" => Ok(Start::OffsetSpec(OffsetSpec::Latest)),
        number => {
            number.parse().map(Start::Offset).or(Err("expected a number, earliest or latest"))
        }
    }
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        match self.print().await {
            // The reader of standard output has closed it, as `head` does.
            Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => Ok(()),
            outcome => outcome,
        }
    }

    async fn print(&self) -> anyhow::Result<()> {
        let mut printer = Printer::new(&self.property, self.max_messages)?;
        let (mut reader, stops) = self.open().await?;
        let idle_max = self.timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms.into()));
        while printer.left > 0 && !reader.is_finished() {
            let Ok(fetched) = tokio::time::timeout(idle_max, next_records(&mut reader)).await
            else {
                break;
            };
            for fetched in fetched? {
                let Fetched { partition, position, .. } = fetched;
                let stop = stops[partition as usize];
                let next = printer.print_batches(&fetched, stop).with_context(|| {
                    format!("cannot print partition {partition} from offset {position}")
                })?;
                if next < stop { reader.seek(partition, next) } else { reader.unassign(partition) }
            }
            printer.output.flush()?;
        }
        Ok(())
    }

    /// A reader at the start, and the offset at which to stop in each partition.
    async fn open(&self) -> anyhow::Result<(Reader, Vec<i64>)> {
        let default = if self.from_beginning { OffsetSpec::Earliest } else { OffsetSpec::Latest };
        let start = self.offset.unwrap_or(Start::OffsetSpec(default));
        let only = self.target.partition;
        ensure!(
            matches!(start, Start::OffsetSpec(_)) || only.is_some(),
            "a numbered --offset needs --partition"
        );

        let (mut client, topic) = self.target.open(false).await?;
        let firsts = client.offsets(&topic, OffsetSpec::Earliest).await?;
        let lasts = client.offsets(&topic, OffsetSpec::Latest).await?;
        let mut ends = lasts.clone();
        if self.isolation_level == Isolation::ReadCommitted {
            client.read_committed();
            ends = client.offsets(&topic, OffsetSpec::Latest).await?;
        }
        let stops = if self.exit_at_end { ends.clone() } else { vec![i64::MAX; ends.len()] };
        let mut reader = Reader::new(client, topic);
        for (partition, (first, end)) in (0..).zip(firsts.into_iter().zip(ends)) {
            if only.is_some_and(|only| only != partition) {
                continue;
            }
            let offset = match start {
                Start::OffsetSpec(OffsetSpec::Earliest) => first,
                Start::OffsetSpec(OffsetSpec::Latest) => end,
                Start::Offset(offset) => offset,
            };
            let last = lasts[partition as usize].max(end);
            ensure!(
                (first..=last).contains(&offset),
                "partition {partition} has no offset {offset}; give one from {first} to {last}"
            );
            if offset < stops[partition as usize] {
                reader.seek(partition, offset);
            }
        }
        Ok((reader, stops))
    }
}

async fn next_records(reader: &mut Reader) -> anyhow::Result<Vec<Fetched>> {
    loop {
        let fetched = reader.fetch().await?;
        if !fetched.is_empty() {
            return Ok(fetched);
        }
    }
}

/// Writes records as Kafka's console consumer does.
struct Printer<'a> {
    output: BufWriter<io::StdoutLock<'static>>,
    /// Records still to print.
    left: u64,
    separator: &'a str,
    timestamp: bool,
    partition: bool,
    offset: bool,
    key: bool,
}

impl<'a> Printer<'a> {
    fn new(properties: &'a [String], records_max: Option<u64>) -> anyhow::Result<Self> {
        let known =
            ["print.timestamp", "print.partition", "print.offset", "print.key", "key.separator"];
        let properties = Properties::parse(properties, &known)?;
        Ok(Self {
            output: BufWriter::with_capacity(256 << 10, io::stdout().lock()),
            left: records_max.unwrap_or(u64::MAX),
            separator: properties.key_separator()?,
            timestamp: properties.is_on("print.timestamp")?,
            partition: properties.is_on("print.partition")?,
            offset: properties.is_on("print.offset")?,
            key: properties.is_on("print.key")?,
        })
    }

    /// Prints the records before offset `stop`, and returns the offset to fetch next.
    fn print_batches(&mut self, fetched: &Fetched, stop: i64) -> anyhow::Result<i64> {
        // A first batch that is not whole would be fetched again for ever.
        Header::new(&fetched.batches)?;
        let aborted =
            fetched.aborted.iter().map(|&(id, first)| Aborted::new(id, Offset::new(first)));
        let (mut filter, mut next) = (AbortedTxnFilter::new(aborted.collect()), None);
        for bytes in batch::split(&fetched.batches) {
            batch::verify_crc(bytes)?;
            let header = Header::new(bytes)?;
            next = Some(header.next_offset().get());
            if !filter.passes(header) {
                continue;
            }
            for record in Records::new(bytes, DECOMPRESSED_BYTES_MAX)?.iter() {
                let record = record?;
                if self.left > 0 && (fetched.position..stop).contains(&record.offset().get()) {
                    self.print_record(fetched.partition, header, &record)?;
                }
            }
        }
        next.context("the broker sent only part of a batch")
    }

    fn print_record(
        &mut self,
        partition: i32,
        batch: Header<'_>,
        record: &Record<'_>,
    ) -> io::Result<()> {
        let Self { output, separator, .. } = self;
        if self.timestamp {
            let kind = if batch.has_log_append_time() { "LogAppendTime" } else { "CreateTime" };
            write!(output, "{kind}:{}{separator}", record.timestamp())?;
        }
        if self.partition {
            write!(output, "Partition:{partition}{separator}")?;
        }
        if self.offset {
            write!(output, "Offset:{}{separator}", record.offset())?;
        }
        if self.key {
            output.write_all(record.key().unwrap_or(b"null"))?;
            output.write_all(separator.as_bytes())?;
        }
        output.write_all(record.value().unwrap_or(b"null"))?;
        self.left -= 1;
        output.write_all(b"\n")
    }
}
