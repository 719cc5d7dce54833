//! Reads what the options of Kafka's JVM, such as `KAFKA_OPTS`, say about security.
//!
//! The accounts of a JAAS file take effect. Any other security property stops the start.

use std::path::Path;

use flushline_wire::sasl::{Account, Jaas};
use regex_lite::{Captures, Regex};

use super::providers::read_text;

const JAAS_FILE: &str = "-Djava.security.auth.login.config=";

/// Prefixes of options that restrict which callers Java lets in.
const RESTRICTIONS: &[&str] = &[
    "-Dcom.sun.net.ssl.checkRevocation=true",
    "-Dcom.sun.security.enableCRLDP=true",
    "-Djava.security.properties=",
    "-Djdk.tls.server.",
];

const QUOTED: &str = r#""(?:[^"\\]|\\.)*"|'[^'\n]*'"#;

/// The names and values of the settings that `options` amount to.
pub(super) fn settings(options: &str) -> Result<Vec<(String, String)>, String> {
    let mut settings = Vec::new();
    for option in options.split_whitespace().map(|it| it.trim_matches(['"', '\''])) {
        if let Some(path) = option.strip_prefix(JAAS_FILE) {
            let path = path.trim_start_matches(['=', '"', '\'']);
            let path = path.strip_prefix("file:").unwrap_or(path);
            settings = read_text(Path::new(path))
                .and_then(|text| server_sections(&text))
                .map_err(|why| format!("the JAAS file {path}: {why}"))?;
        } else if RESTRICTIONS.iter().any(|prefix| option.starts_with(prefix)) {
            return Err(format!("the broker runs no Java, so it cannot apply {option}; remove it"));
        }
    }
    Ok(settings)
}

/// The section `KafkaServer` is for every listener, and `NAME.KafkaServer` for one. Other sections
/// are for clients, and are skipped.
fn server_sections(file: &str) -> Result<Vec<(String, String)>, String> {
    let regex = |pattern: String| Regex::new(&pattern).expect("the pattern is valid");
    let comment = regex(format!(r"({QUOTED})|//[^\n]*|/\*(?s:.*?)\*/"));
    let section = regex(format!(r#"^\s*([^\s{{]+)\s*\{{((?:{QUOTED}|[^"'}}])*)\}}\s*;?"#));
    let module = regex(format!(r#"(?:{QUOTED}|[^"';])+"#));
    let file = comment.replace_all(file, |found: &Captures| {
        found.get(1).map_or(" ", |it| it.as_str()).to_owned()
    });

    let (mut rest, mut settings) = (file.trim_end(), Vec::new());
    while !rest.is_empty() {
        let found = section.captures(rest).ok_or("expected KafkaServer { MODULE OPTIONS; };")?;
        rest = &rest[found[0].len()..];
        let name = match found[1].to_lowercase().strip_suffix("kafkaserver") {
            Some("") => "sasl.jaas.config".to_owned(),
            Some(listener) if listener.ends_with('.') => {
                format!("listener.name.{listener}sasl.jaas.config")
            }
            _ => continue,
        };
        let mut accounts = Jaas::default();
        for line in module.find_iter(&found[2]) {
            let Jaas { own, others } = line.as_str().trim().parse()?;
            accounts.own = accounts.own.or(own);
            accounts.others.extend(others);
        }
        settings.push((name, one_line(&accounts)));
    }
    Ok(settings)
}

fn one_line(Jaas { own, others }: &Jaas) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let own = own.iter().map(|Account { user, password }| {
        format!(" username={} password={}", quote(user), quote(password))
    });
    let others = others.iter().map(|it| format!(" user_{}={}", it.user, quote(&it.password)));
    format!("PlainLoginModule required{};", own.chain(others).collect::<String>())
}
