//! Java properties files, in which Kafka's brokers and clients keep their settings.
//!
//! The syntax is that of `java.util.Properties.load`. The text is UTF-8, or UTF-16 if a byte order
//! mark says so.

use std::io::Read;

const FILE_BYTES_MAX: u64 = 1 << 20;
const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
const SEPARATORS: [char; 2] = ['=', ':'];

/// Each name with its value, in the order of the file.
///
/// # Errors
/// Why `file` cannot be read, or is not a properties file.
pub fn read(file: impl Read) -> Result<Vec<(String, String)>, String> {
    let mut bytes = Vec::new();
    file.take(FILE_BYTES_MAX).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    if bytes.len() as u64 == FILE_BYTES_MAX {
        return Err("it is 1 MiB or larger; name a .properties file".into());
    }
    let mut pairs = Vec::new();
    for (number, line) in logical_lines(&encoding_rs::UTF_8.decode(bytes).0)? {
        let line = line.trim_start_matches(BLANKS);
        if !line.is_empty() && !is_comment(line) {
            let (name, value) = split(line);
            let locate =
                |fault| format!("Malformed \\uxxxx encoding: {fault}. (line_number = {number})");
            pairs.push((unescape(name).map_err(locate)?, unescape(value).map_err(locate)?));
        }
    }
    if pairs.iter().any(|(name, _)| name.contains(char::is_control)) {
        return Err("it is not text; name a .properties file".into());
    }
    Ok(pairs)
}

/// Drops comments, and joins each line that ends in an unescaped backslash to the next. Each result
/// has the number of its first line. A comment is never continued, and may be in any encoding.
fn logical_lines(text: &str) -> Result<Vec<(usize, String)>, String> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\r', '\n'])) {
        if !is_continued && is_comment(line) {
            continue;
        }
        if line.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!("line {number} is not UTF-8 text; save the file as UTF-8"));
        }
        let continues = (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
        let content = &line[..line.len() - usize::from(continues)];
        match lines.last_mut() {
            Some((_, joined)) if is_continued => joined.push_str(content.trim_start()),
            _ => lines.push((number, content.into())),
        }
        is_continued = continues;
    }
    Ok(lines)
}

fn is_comment(line: &str) -> bool {
    line.trim_start_matches(BLANKS).starts_with(['#', '!'])
}

/// The name and the value, still escaped. The name ends at the first unescaped blank or separator.
fn split(line: &str) -> (&str, &str) {
    let mut characters = line.char_indices();
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if BLANKS.contains(&character) || SEPARATORS.contains(&character) {
            let rest = line[at..].trim_start_matches(BLANKS);
            let value = rest.strip_prefix(SEPARATORS).unwrap_or(rest);
            return (&line[..at], value.trim_start_matches(BLANKS));
        }
    }
    (line, "")
}

/// The error says what is wrong with a `\uXXXX`.
fn unescape(text: &str) -> Result<String, &'static str> {
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        match characters.next() {
            Some('t') => plain.push('\t'),
            Some('n') => plain.push('\n'),
            Some('f') => plain.push('\x0c'),
            Some('r') => plain.push('\r'),
            Some('u') => {
                let digits: String = characters.by_ref().take(4).collect();
                if digits.chars().count() < 4 {
                    return Err("not enough digits");
                }
                let code = u32::from_str_radix(&digits, 16).or(Err("not hex"))?;
                plain.push(char::from_u32(code).ok_or("invalid character")?);
            }
            other => plain.extend(other),
        }
    }
    Ok(plain)
}

#[test]
fn name_ends_at_the_first_unescaped_blank_or_separator() {
    let text = " a = 1 \nb:2\nc 3\nd\ne\\ \\:f==\\t\n\n=g\nh=\\";
    let expected =
        [("a", "1 "), ("b", "2"), ("c", "3"), ("d", ""), ("e :f", "=\t"), ("", "g"), ("h", "")];
    assert_eq!(read(text.as_bytes()).unwrap(), expected.map(|(k, v)| (k.into(), v.into())));
}

#[test]
fn utf_16_is_read_after_its_byte_order_mark() {
    for bytes in [b"\xff\xfea\0=\0\xe9\0", b"\xfe\xff\0a\0=\0\xe9"] {
        assert_eq!(read(&bytes[..]).unwrap(), [("a".into(), "é".into())]);
    }
}

#[test]
fn comments_have_no_escapes_and_no_continuation() {
    let text = "\u{feff}# C:\\users\r\n ! ends in \\\na=1,\\\r\n  #2\rb=\\\\\n#\\u\nc=\\u00e9";
    let expected = [("a", "1,#2"), ("b", "\\"), ("c", "é")];
    assert_eq!(read(text.as_bytes()).unwrap(), expected.map(|(k, v)| (k.into(), v.into())));
    assert!(read(&b"# one\ndir=C:\\users"[..]).unwrap_err().contains("line_number = 2"));
}

#[test]
fn other_encoding_is_refused_unless_only_comments_show_it() {
    assert_eq!(read(&b"# caf\xe9\na=1"[..]).unwrap().len(), 1);
    assert!(read(&b"a=1\nuser=Jos\xe9"[..]).unwrap_err().starts_with("line 2 is not UTF-8"));
}
