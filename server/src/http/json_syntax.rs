//! A quick check that a line is one JSON value.
//!
//! Most of a log event is text in strings, which this passes 32 bytes at a time. It accepts nothing
//! that serde refuses. Whatever it does not accept goes to serde, which decides, and says why.

const BLOCK_BYTES: usize = 32;
/// Each level takes a frame of the stack.
const DEPTH_MAX: u8 = 32;

pub(super) fn is_surely_valid(text: &[u8]) -> bool {
    let mut scanner = Scanner { rest: text, is_ascii: true };
    scanner.value(0).is_some()
        && scanner.token().is_none()
        && (scanner.is_ascii || str::from_utf8(text).is_ok())
}

/// Each method passes one part of the grammar, or returns `None`.
struct Scanner<'a> {
    rest: &'a [u8],
    is_ascii: bool,
}

impl Scanner<'_> {
    fn value(&mut self, depth: u8) -> Option<()> {
        match self.token()? {
            b'"' => self.string(),
            b'{' if depth < DEPTH_MAX => self.list(b'}', depth + 1),
            b'[' if depth < DEPTH_MAX => self.list(b']', depth + 1),
            b't' => self.literal(b"rue"),
            b'f' => self.literal(b"alse"),
            b'n' => self.literal(b"ull"),
            b'-' => {
                let first = self.byte()?;
                self.number(first)
            }
            first => self.number(first),
        }
    }

    /// The rest of an object or an array.
    fn list(&mut self, close: u8, depth: u8) -> Option<()> {
        self.skip_space();
        if self.skip(&[close]) {
            return Some(());
        }
        loop {
            if close == b'}' {
                self.expect(b'"')?;
                self.string()?;
                self.expect(b':')?;
            }
            self.value(depth)?;
            match self.token()? {
                b',' => {}
                other => return (other == close).then_some(()),
            }
        }
    }

    /// The rest of a string.
    fn string(&mut self) -> Option<()> {
        let is_syntax = |byte: u8| (byte == b'"') | (byte == b'\\');
        loop {
            if self.is_ascii {
                // As a signed number, a byte beyond ASCII is below the control characters.
                self.skip_until(|byte| is_syntax(byte) | (byte.cast_signed() < 0x20));
            } else {
                self.skip_until(|byte| is_syntax(byte) | (byte < 0x20));
            }
            match self.byte()? {
                b'"' => return Some(()),
                b'\\' => self.escape()?,
                0x80.. => self.is_ascii = false,
                _ => return None,
            }
        }
    }

    /// If `is_end` has no branch, the compiler turns the fold into vector instructions.
    fn skip_until(&mut self, is_end: impl Fn(u8) -> bool) {
        let mut rest = self.rest;
        while let Some((block, after)) = rest.split_first_chunk::<BLOCK_BYTES>()
            && !block.iter().fold(false, |found, &byte| found | is_end(byte))
        {
            rest = after;
        }
        self.rest = &rest[rest.iter().position(|&byte| is_end(byte)).unwrap_or(rest.len())..];
    }

    fn escape(&mut self) -> Option<()> {
        match self.byte()? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(()),
            b'u' => self.rest.split_off(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(()),
            _ => None,
        }
    }

    /// The rest of a number, whose first digit should be `first`.
    fn number(&mut self, first: u8) -> Option<()> {
        match first {
            b'0' => {}
            b'1'..=b'9' => _ = self.digits(),
            _ => return None,
        }
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        Some(())
    }

    fn digits(&mut self) -> Option<()> {
        let count = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.rest = &self.rest[count..];
        (count > 0).then_some(())
    }

    fn literal(&mut self, text: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
    }

    fn expect(&mut self, token: u8) -> Option<()> {
        (self.token()? == token).then_some(())
    }

    /// The next byte that is not white space.
    fn token(&mut self) -> Option<u8> {
        self.skip_space();
        self.byte()
    }

    fn skip_space(&mut self) {
        while let [b' ' | b'\t' | b'\r' | b'\n', after @ ..] = self.rest {
            self.rest = after;
        }
    }

    /// Passes the next byte if it is one of `any`, and returns whether it is.
    fn skip(&mut self, any: &[u8]) -> bool {
        let is_there = self.rest.first().is_some_and(|next| any.contains(next));
        self.rest = &self.rest[usize::from(is_there)..];
        is_there
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn verdict_on_a_changed_document_is_that_of_serde() {
        let long = format!(r#"{{"text": "{0}é{0}\"{0}\u00e9\ud800"}}"#, "word ".repeat(15));
        let nested = r#" {"a":[1,-0.5e+10,2E3,0,true,false,null,{},[ ]],"b":{"c":"\\\/\n"}} "#;
        let bytes = b"\"\\{}[]:,.-+eEu019aftn \t\r\n\x0c\0\x1f\x7f\x80\xc3\xa9\xff";
        let (mut random, mut valid) = (SmallRng::seed_from_u64(0), 0);
        for _ in 0..50_000 {
            let document =
                *[long.as_str(), nested, "-120.5", "[null]"].choose(&mut random).unwrap();
            let mut text = document.as_bytes().to_vec();
            for _ in 0..random.random_range(0..=3) {
                let (at, byte) = (random.random_range(0..text.len()), bytes.choose(&mut random));
                match random.random_range(0..3) {
                    0 => text[at] = *byte.unwrap(),
                    1 => text.insert(at, *byte.unwrap()),
                    _ => _ = text.remove(at),
                }
            }
            let is_valid = serde_json::from_slice::<&RawValue>(&text).is_ok();
            assert_eq!(is_surely_valid(&text), is_valid, "{}", text.escape_ascii());
            valid += usize::from(is_valid);
        }
        assert!((10_000..40_000).contains(&valid), "{valid} were valid");
    }

    #[test]
    fn deep_nesting_is_left_to_serde() {
        let nested = |depth| ["[".repeat(depth), "]".repeat(depth)].concat();
        assert!(is_surely_valid(nested(32).as_bytes()));
        assert!(!is_surely_valid(nested(1_000_000).as_bytes()));
    }
}
