//! Bodies with a record on each line, read as they arrive.
//!
//! A line goes straight from the connection's buffer into its batch, unless it spans two pieces.

use serde_json::value::RawValue;

use super::body::Body;
use super::cursor::cause;
use super::failure::Failure;
use super::json_syntax;
use super::media::{Format, text_start};
use super::record_sink::RecordSink;

struct Lines<'a, 'b> {
    sink: &'a mut RecordSink<'b>,
    format: Format,
    number: usize,
}

pub(super) async fn read(
    mut body: Body<'_>,
    format: Format,
    sink: &mut RecordSink<'_>,
) -> Result<(), Failure> {
    let mut lines = Lines { sink, format, number: 0 };
    let mut unfinished = Vec::new();
    while let Some(piece) = body.next(lines.sink.memory()).await? {
        let mut rest = &piece[..];
        while let Some(end) = memchr::memchr(b'\n', rest) {
            if unfinished.is_empty() {
                lines.take(&rest[..end]).await?;
            } else {
                lines.keep(&mut unfinished, &rest[..end]).await?;
                lines.take(&unfinished).await?;
                unfinished.clear();
            }
            rest = &rest[end + 1..];
        }
        lines.keep(&mut unfinished, rest).await?;
    }
    lines.take(&unfinished).await
}

impl Lines<'_, '_> {
    /// Keeps only enough of an overlong line to know that it is one.
    async fn keep(&mut self, unfinished: &mut Vec<u8>, more: &[u8]) -> Result<(), Failure> {
        let room = self.sink.value_bytes_max().saturating_sub(unfinished.len());
        let more = &more[..more.len().min(room)];
        self.sink.memory().grow_buffer(unfinished, more.len(), 0).await?;
        unfinished.extend_from_slice(more);
        Ok(())
    }

    async fn take(&mut self, line: &[u8]) -> Result<(), Failure> {
        self.number += 1;
        self.sink.note_work(line.len()).await;
        let line = if self.number == 1 { text_start(line)? } else { line };
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let taken = match self.sink.check_size(line.len()) {
            Err(failure) => Err(failure),
            Ok(()) if line.trim_ascii_start().is_empty() => return Ok(()),
            Ok(()) => match self.check_syntax(line) {
                Ok(()) => self.sink.take(line).await?,
                failed => failed,
            },
        };
        taken.or_else(|failure| self.sink.reject(failure.at(self.number)))
    }

    fn check_syntax(&self, line: &[u8]) -> Result<(), Failure> {
        if self.format == Format::TextLines || json_syntax::is_surely_valid(line) {
            return Ok(());
        }
        serde_json::from_slice::<&RawValue>(line).map(drop).map_err(|error| {
            Failure::invalid(format!(
                "invalid JSON at column {}: {}",
                error.column(),
                cause(&error)
            ))
        })
    }
}
