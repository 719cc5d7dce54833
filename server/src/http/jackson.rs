//! Writes JSON as Jackson does, and so as the Confluent REST Proxy stores a key.
//!
//! A key's bytes decide its partition and what compaction keeps, so all spellings of one JSON
//! value must give the same bytes, and those that the proxy would have given.

use std::fmt::Write;

use super::cursor::unquote;
use super::failure::Failure;

/// Valid `json` without white space, and with one spelling for each string and number. Members keep
/// their order.
pub(super) fn respell(json: &[u8]) -> Result<Vec<u8>, Failure> {
    let json = String::from_utf8_lossy(json);
    let (mut rest, mut written) = (&*json, String::with_capacity(json.len()));
    while let Some(first) = rest.chars().next() {
        let token = &rest[..token_len(rest, first)];
        match first {
            '"' => write_string(&unquote(token)?, &mut written),
            '-' | '0'..='9' => write_number(token, &mut written),
            _ => written.push_str(token.trim_ascii()),
        }
        rest = &rest[token.len()..];
    }
    Ok(written.into())
}

fn token_len(text: &str, first: char) -> usize {
    let end = match first {
        '"' => {
            let mut is_escaped = true;
            let is_closing = |byte: u8| {
                let is_closing = byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                is_closing
            };
            text.bytes().position(is_closing).map(|at| at + 1)
        }
        '-' | '0'..='9' => text.find(|it| !matches!(it, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')),
        _ => Some(first.len_utf8()),
    };
    end.unwrap_or(text.len())
}

fn write_string(text: &str, written: &mut String) {
    written.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => written.extend(['\\', character]),
            '\u{8}' => written.push_str("\\b"),
            '\u{c}' => written.push_str("\\f"),
            '\n' | '\r' | '\t' => written.extend(character.escape_default()),
            ' '..='\u{ffff}' => written.push(character),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(written, "\\u{unit:04X}").expect("writing to memory");
                }
            }
        }
    }
    written.push('"');
}

/// A number with a fraction or an exponent is a Java `double`.
fn write_number(token: &str, written: &mut String) {
    let double = token.parse::<f64>().ok().filter(|it| it.is_finite());
    match double.filter(|_| token.contains(['.', 'e', 'E'])) {
        None if token == "-0" => written.push('0'),
        None => written.push_str(token),
        Some(double) if double == 0.0 || (1e-3..1e7).contains(&double.abs()) => {
            written.push_str(&format!("{double:?}"));
        }
        Some(double) => {
            let text = format!("{double:E}");
            written.push_str(&if text.contains('.') { text } else { text.replace('E', ".0E") });
        }
    }
}

#[test]
fn json_is_written_as_jackson_writes_it() {
    for (given, expected) in [
        ("{ \"b\" :\t7,\r\n\"a\": [true, false, null] }", r#"{"b":7,"a":[true,false,null]}"#),
        (
            "[1.50, 1e2, 1E7, 0.001, 0.0001, 12345678.9]",
            "[1.5,100.0,1.0E7,0.001,1.0E-4,1.23456789E7]",
        ),
        ("[-0, -0.0, 123456789012345678901234567890]", "[0,-0.0,123456789012345678901234567890]"),
        (r#""\u00e9 \/\u001f\b\n😀""#, r#""é /\u001F\b\n\uD83D\uDE00""#),
        (r#"["a\\", " \" b"]"#, r#"["a\\"," \" b"]"#),
    ] {
        let written = respell(given.as_bytes()).ok().map(String::from_utf8);
        assert_eq!(written, Some(Ok(expected.into())));
    }
}
