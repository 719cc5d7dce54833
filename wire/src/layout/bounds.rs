//! The bounds check: steps through a frame by its layout. If it succeeds, every element that the
//! frame announces is there. It takes time in proportion to the elements, and allocates nothing.

use std::ops::Range;

use super::{Field, Kind, Layout};
use crate::WireError;

pub(crate) struct BoundsCheck<'a> {
    layout: Layout,
    version: i16,
    flexible: bool,
    frame_len: usize,
    rest: &'a [u8],
    elements: usize,
    elements_max: usize,
    /// The field being read, for the error.
    field: &'static str,
    bytes_fields: Option<Vec<Range<usize>>>,
}

impl<'a> BoundsCheck<'a> {
    pub(crate) fn new(
        layout: Layout,
        frame: &'a [u8],
        version: i16,
        flexible: bool,
        elements_max: usize,
    ) -> Result<Self, WireError> {
        if !(layout.versions.min..=layout.versions.max).contains(&version) {
            return Err(WireError::UnsupportedVersion { message: layout.message, version });
        }
        Ok(Self {
            layout,
            version,
            flexible,
            frame_len: frame.len(),
            rest: frame,
            elements: 0,
            elements_max,
            field: "header",
            bytes_fields: None,
        })
    }

    pub(crate) fn request_header(&mut self) -> Result<(), WireError> {
        self.run(|check| {
            check.skip(8)?;
            // The client id keeps its old encoding in flexible versions.
            let client_id_len = i16::from_be_bytes(check.take()?);
            check.skip(null_as_empty(client_id_len.into())?)?;
            check.structure(&[])
        })
    }

    pub(crate) fn response_header(&mut self, has_tags: bool) -> Result<(), WireError> {
        self.run(|check| {
            check.skip(4)?;
            if has_tags { check.tagged_fields(&[]) } else { Some(()) }
        })
    }

    pub(crate) fn body(&mut self) -> Result<(), WireError> {
        self.run(|check| check.structure(check.layout.fields))
    }

    /// Checks the body, and returns the range of each `bytes` field in the frame, its length
    /// included.
    pub(crate) fn bytes_fields(mut self) -> Result<Vec<Range<usize>>, WireError> {
        self.bytes_fields = Some(Vec::new());
        self.body()?;
        Ok(self.bytes_fields.unwrap_or_default())
    }

    fn run(&mut self, steps: impl FnOnce(&mut Self) -> Option<()>) -> Result<(), WireError> {
        steps(self).ok_or_else(|| {
            let Self { field, elements_max, layout: Layout { message, .. }, .. } = *self;
            if self.elements > elements_max {
                WireError::TooManyElements { message, elements_max }
            } else {
                WireError::Malformed { message, field }
            }
        })
    }

    fn structure(&mut self, fields: &[Field]) -> Option<()> {
        for field in fields {
            if field.tag.is_none() && (field.is_in)(self.version) {
                self.field = field.name;
                self.value(&field.kind)?;
            }
        }
        if self.flexible { self.tagged_fields(fields) } else { Some(()) }
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Option<()> {
        self.field = "tagged fields";
        let count = self.varint()? as usize;
        self.count_elements(count)?;
        for _ in 0..count {
            let (tag, size) = (self.varint()?, self.varint()? as usize);
            let left_after = self.rest.len().checked_sub(size)?;
            match fields.iter().find(|field| field.tag == Some(tag)) {
                Some(field) if (field.is_in)(self.version) => self.value(&field.kind)?,
                Some(_) => return None,
                None => self.skip(size)?,
            }
            if self.rest.len() != left_after {
                return None;
            }
        }
        Some(())
    }

    fn value(&mut self, kind: &Kind) -> Option<()> {
        match *kind {
            Kind::Fixed(len) => self.skip(len),
            Kind::String => {
                let len = self.length(|bytes| i16::from_be_bytes(bytes).into())?;
                self.skip(len)
            }
            Kind::Bytes => {
                let start = self.frame_len - self.rest.len();
                let len = self.length(i32::from_be_bytes)?;
                self.skip(len)?;
                if let Some(found) = &mut self.bytes_fields {
                    found.push(start..self.frame_len - self.rest.len());
                }
                Some(())
            }
            Kind::Array(element) => {
                let count = self.length(i32::from_be_bytes)?;
                self.count_elements(count)?;
                for _ in 0..count {
                    self.value(element)?;
                }
                Some(())
            }
            Kind::Struct(fields) => self.structure(fields),
        }
    }

    /// Counts `count` more elements, each of which needs at least a byte.
    fn count_elements(&mut self, count: usize) -> Option<()> {
        if count > self.rest.len() {
            return None;
        }
        self.elements += count;
        (self.elements <= self.elements_max).then_some(())
    }

    /// A length or count; `classic` reads it in the versions before compact encoding.
    fn length<const N: usize>(&mut self, classic: fn([u8; N]) -> i32) -> Option<usize> {
        if self.flexible {
            Some(self.varint()?.saturating_sub(1) as usize)
        } else {
            null_as_empty(classic(self.take()?))
        }
    }

    fn varint(&mut self) -> Option<u32> {
        let mut number = 0u64;
        for group in 0..5 {
            let [byte] = self.take()?;
            number |= u64::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                return number.try_into().ok();
            }
        }
        None
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn skip(&mut self, len: usize) -> Option<()> {
        self.rest.split_off(..len).map(drop)
    }
}

fn null_as_empty(length: i32) -> Option<usize> {
    if length == -1 { Some(0) } else { length.try_into().ok() }
}
