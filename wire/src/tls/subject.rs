//! A certificate's subject as Java's `X500Principal.getName()` writes it (RFC 2253).
//!
//! Kafka names principals that way, so ACLs and mapping rules that are copied from it must match.

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{self, Decode, Encode, Tag, Tagged};
use x509_cert::name::Name;

pub(super) const COMMON_NAME: &str = "2.5.4.3";

/// Any other attribute, an email address too, is written as its OID and its DER in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

const TEXT_TAGS: [Tag; 5] =
    [Tag::Utf8String, Tag::PrintableString, Tag::TeletexString, Tag::Ia5String, Tag::BmpString];

/// The subject of a certificate in DER form.
///
/// # Errors
/// It is not a certificate.
pub fn subject(certificate: &[u8]) -> Result<String, String> {
    Certificate::from_der(certificate)
        .and_then(|it| write(&it.tbs_certificate.subject))
        .map_err(|error| format!("cannot read the certificate's subject: {error}"))
}

fn write(name: &Name) -> der::Result<String> {
    let parts =
        name.0.iter().rev().map(|part| {
            Ok(part.0.iter().map(attribute).collect::<der::Result<Vec<_>>>()?.join("+"))
        });
    Ok(parts.collect::<der::Result<Vec<_>>>()?.join(","))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> der::Result<String> {
    let oid = oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    if let Some(keyword) = keyword.filter(|_| TEXT_TAGS.contains(&value.tag())) {
        // Java 17 reads every kind of string as UTF-8 here.
        return Ok(format!("{keyword}={}", escape(&String::from_utf8_lossy(value.value()))));
    }
    let hex: String = value.to_der()?.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("{}=#{hex}", keyword.unwrap_or(&oid)))
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        if character == '\0' {
            escaped += r"\00";
            continue;
        }
        if r#",=+<>#;"\"#.contains(character) || !inner.contains(&at) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Each expected text is what OpenJDK 17.0.15 printed for the same bytes.
#[test]
fn name_is_written_as_java_writes_it() {
    for (hex, java) in [
        ("300c310a30080603550409130161", "STREET=a"),
        ("300c310a30080603550405130161", "2.5.4.5=#130161"),
        ("30133111300f060a0992268993f22c640119130161", "DC=a"),
        ("30133111300f060a0992268993f22c640101130161", "UID=a"),
        ("30123110300e06092a864886f70d010901130161", "1.2.840.113549.1.9.1=#130161"),
        ("300d310b300906035504031402c3a9", "CN=é"),
        ("300d310b300906035504031e0200e9", "CN=\\00\u{fffd}"),
        ("300f310d300b06035504031a0400000061", "CN=#1a0400000061"),
        ("30163114301206035504030c0b612c3d2b3c3e233b225c62", r#"CN=a\,\=\+\<\>\#\;\"\\b"#),
        ("30123110300e06035504030c0720206120622020", r"CN=\ \ a b\ \ "),
        ("300c310a300806035504030c0120", r"CN=\ "),
        ("3010310e300c06035504030c050a610a0962", "CN=\na\n\tb"),
        ("30193117300806035504030c0162300b060355040b0c047a7a7a7a", "CN=b+OU=zzzz"),
    ] {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        assert_eq!(write(&Name::from_der(&bytes).unwrap()).unwrap(), java);
    }
}
