//! Bodies of JSON: each object at the top is a record, and so is each item of an array there.
//!
//! After broken syntax nothing says where the next record begins, so that is never skipped.

use std::borrow::Cow;

use super::cursor::{Cursor, unquote};
use super::failure::Failure;
use super::ingest::Intake;

pub(super) async fn read(text: &[u8], intake: &mut Intake<'_>) -> Result<(), Failure> {
    let mut cursor = Cursor::new(text, intake.value_bytes_max());
    while let Some(first) = cursor.peek() {
        if let Some(mut array) = cursor.array() {
            while cursor.has_item(&mut array)? {
                read_record(&mut cursor, intake).await?;
            }
            intake.note_work(0).await;
        } else if first == b'{' {
            read_record(&mut cursor, intake).await?;
        } else {
            return Err(cursor.expected("an object or an array"));
        }
    }
    Ok(())
}

async fn read_record(cursor: &mut Cursor<'_>, intake: &mut Intake<'_>) -> Result<(), Failure> {
    let value = cursor.value()?.as_bytes();
    intake.note_work(value.len()).await;
    intake.take(value).await?.or_else(|flaw| intake.reject(cursor.locate(flaw)))
}

/// The key in the member `field` of a valid `record`. A null is no key.
pub(super) fn key_of<'a>(record: &'a [u8], field: &[u8]) -> Result<Option<Cow<'a, str>>, Failure> {
    let mut cursor = Cursor::new(record, usize::MAX);
    if let Some(mut object) = cursor.object() {
        while let Some(name) = cursor.member(&mut object)? {
            let value = cursor.value()?;
            if name.as_bytes() == field {
                return (value != "null").then(|| unquote(value)).transpose();
            }
        }
    }
    let field = String::from_utf8_lossy(field);
    Err(Failure::invalid(format!("the record has no field \"{field:.80}\" to take its key from")))
}
