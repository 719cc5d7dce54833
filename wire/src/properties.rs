//! Java properties files, in which Kafka's brokers and clients keep their settings.

use std::io::Read;

const FILE_BYTES_MAX: u64 = 1 << 20;

/// Each name with its value, in the order of the file.
///
/// # Errors
/// Why `file` cannot be read, or is not a properties file.
pub fn read(file: impl Read) -> Result<Vec<(String, String)>, String> {
    let (mut bytes, mut pairs) = (Vec::new(), Vec::new());
    file.take(FILE_BYTES_MAX).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 == FILE_BYTES_MAX {
        return Err("it is 1 MiB or larger; name a .properties file".into());
    }
    let text = without_comments(&encoding_rs::UTF_8.decode(&bytes).0);
    if let Some(line) = text.lines().position(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(format!("line {} is not UTF-8 text; save the file as UTF-8", line + 1));
    }
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| pairs.push((name, value)))
        .map_err(|error| error.to_string())?;
    match pairs.iter().any(|(name, _)| name.contains(char::is_control)) {
        true => Err("it is not text; name a .properties file".into()),
        false => Ok(pairs),
    }
}

/// Empties each comment line. The parser would read escapes in them, which Java does not.
fn without_comments(text: &str) -> String {
    let (mut kept, mut is_continued) = (String::new(), false);
    for line in text.replace("\r\n", "\n").split(['\r', '\n']) {
        if is_continued || !line.trim_ascii_start().starts_with(['#', '!']) {
            is_continued = (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
            kept.push_str(line);
        }
        kept.push('\n');
    }
    kept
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
