//! `flushline produce`: each line of standard input becomes one record.

use anyhow::{Context, ensure};
use flushline_client::Producer;
use flushline_records::batch::Codec;
use tokio::io::AsyncReadExt;

use super::TopicOptions;
use super::properties::Properties;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const READ_BYTES: usize = 512 << 10;
/// Far above what brokers take by default; it only stops input that has no line ends.
const LINE_BYTES_MAX: usize = 64 << 20;

/// Write each line of standard input to a topic, and succeed once all are acknowledged
///
/// A line ends at LF or CRLF. Every other byte is part of the record, but for a UTF-8 byte order
/// mark at the start of the input.
#[derive(clap::Args)]
pub(crate) struct Command {
    #[command(flatten)]
    target: TopicOptions,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, alias = "compression", default_value_t = Codec::None, value_name = "CODEC")]
    compression_codec: Codec,
    /// parse.key=true takes a key from the start of each line, up to key.separator (a tab)
    #[arg(long, alias = "reader-property", value_name = "KEY=VALUE")]
    property: Vec<String>,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let properties = Properties::parse(&self.property, &["parse.key", "key.separator"])?;
        let separator = properties.is_on("parse.key")?.then_some(properties.key_separator()?);
        let (client, topic) = self.target.open(true).await?;
        let mut producer =
            Producer::new(client, topic, self.target.partition, self.compression_codec).await?;

        // Lines before a bad one are delivered, so that its number says where to resume.
        let read = send_lines(&mut producer, separator).await?;
        producer.finish().await?;
        read
    }
}

/// The outer error is the producer's, and the inner one the input's.
async fn send_lines(
    producer: &mut Producer,
    separator: Option<&str>,
) -> anyhow::Result<anyhow::Result<()>> {
    let (mut input, mut unsent, mut line_number) = (tokio::io::stdin(), Vec::new(), 0u64);
    loop {
        unsent.reserve(READ_BYTES);
        let searched = unsent.len();
        let mut chunk = (&mut input).take(READ_BYTES as u64);
        let read = match producer.drive_until(chunk.read_buf(&mut unsent)).await? {
            Ok(read) => read,
            Err(error) => return Ok(Err(error).context("cannot read standard input")),
        };
        let last_line_end = unsent[searched..].iter().rposition(|&byte| byte == b'\n');
        let takes_all = read == 0 || last_line_end.is_none() && unsent.len() > LINE_BYTES_MAX;
        let complete_len =
            if takes_all { unsent.len() } else { last_line_end.map_or(0, |at| searched + at + 1) };
        for line in unsent[..complete_len].split_inclusive(|&byte| byte == b'\n') {
            line_number += 1;
            let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            let line =
                line.strip_prefix(BYTE_ORDER_MARK).filter(|_| line_number == 1).unwrap_or(line);
            match parse(line, separator) {
                Ok((key, value)) => producer.push(key, value).await?,
                Err(fault) => {
                    return Ok(Err(fault.context(format!("stopped before line {line_number}"))));
                }
            }
        }
        if read == 0 {
            return Ok(Ok(()));
        }
        unsent.drain(..complete_len);
        producer.flush().await?;
    }
}

/// A line's key and value.
fn parse<'a>(
    line: &'a [u8],
    separator: Option<&str>,
) -> anyhow::Result<(Option<&'a [u8]>, &'a [u8])> {
    ensure!(line.len() <= LINE_BYTES_MAX, "it is longer than {} MiB", LINE_BYTES_MAX >> 20);
    let Some(separator) = separator else { return Ok((None, line)) };
    let at = line.windows(separator.len()).position(|bytes| bytes == separator.as_bytes());
    let at = at.with_context(|| format!("it has no key separator {separator:?}"))?;
    Ok((Some(&line[..at]), &line[at + separator.len()..]))
}
