//! Bodies of JSON: each object at the top is a record, and so is each item of an array there.
//!
//! After broken syntax nothing says where the next record begins, so a syntax error is never
//! skipped.

use super::cursor::Cursor;
use super::failure::Failure;
use super::record_sink::RecordSink;

pub(super) async fn read(text: &[u8], sink: &mut RecordSink<'_>) -> Result<(), Failure> {
    let mut cursor = Cursor::new(text, sink.value_bytes_max());
    while let Some(first) = cursor.peek() {
        if let Some(mut array) = cursor.array() {
            while cursor.has_item(&mut array)? {
                read_record(&mut cursor, sink).await?;
            }
            sink.note_work(0).await;
        } else if first == b'{' {
            read_record(&mut cursor, sink).await?;
        } else {
            return Err(cursor.expected("an object or an array"));
        }
    }
    Ok(())
}

async fn read_record(cursor: &mut Cursor<'_>, sink: &mut RecordSink<'_>) -> Result<(), Failure> {
    let value = cursor.value()?.as_bytes();
    sink.note_work(value.len()).await;
    sink.take(value).await?.or_else(|failure| sink.reject(cursor.locate(failure)))
}
