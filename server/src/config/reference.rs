//! Generates `docs/settings.md` from `reference.md` and the tables, and tests that the page is
//! current.

use super::setting::{DefaultValue, Section};
use super::table::{self, PARTITIONS_MAX};
use super::unsupported::{FIXED, INERT};

const TEMPLATE: &str = include_str!("reference.md");
const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");

fn code(text: &str) -> String {
    if text.is_empty() { "empty".into() } else { format!("`{text}`") }
}

/// The table of one section. It has a column for topic settings only if any setting is dynamic.
fn settings(section: Section) -> String {
    let settings = table::all().filter(|setting| setting.section == section);
    let has_dynamic = settings.clone().any(|setting| setting.topic_name.is_some());
    let mut text = String::from(if has_dynamic {
        "| Broker setting (static) | Topic setting (dynamic) | Values | Default | Description |\n\
         |---|---|---|---|---|\n"
    } else {
        "| Broker setting (static) | Values | Default | Description |\n|---|---|---|---|\n"
    });
    for setting in settings {
        let default = match setting.default {
            DefaultValue::Value(value) => code(value),
            DefaultValue::Derived(how) => how.into(),
        };
        text += &format!("| `{}` ", setting.name);
        if has_dynamic {
            text += &format!("| {} ", setting.topic_name.map(code).unwrap_or_default());
        }
        text += &format!("| {} | {default} | {} |\n", setting.kind.describe(), setting.help);
    }
    text
}

fn fixed() -> String {
    let rows = FIXED.iter().map(|fixed| {
        let topic = fixed.topic_name.map(code).unwrap_or_default();
        let value = fixed.values.first().map_or("none".into(), |value| code(value));
        let otherwise = if fixed.is_fatal { "does not start" } else { "warns" };
        format!("| `{}` | {topic} | {value} | {otherwise}: {} |\n", fixed.name, fixed.reason)
    });
    rows.collect()
}

fn inert() -> String {
    let rows = INERT.chunk_by(|a, b| a.3 == b.3).map(|alike| {
        let names: Vec<_> = alike.iter().map(|(name, ..)| code(name)).collect();
        format!("| {} | {} |\n", names.join(", "), alike[0].3)
    });
    rows.collect()
}

fn page() -> String {
    let mut page = TEMPLATE.to_owned();
    for setting in table::all() {
        let placeholder = format!("{{{:?}}}\n", setting.section);
        assert!(TEMPLATE.contains(&placeholder), "add {placeholder} to reference.md");
        page = page.replace(&placeholder, &settings(setting.section));
    }
    page.replace("{fixed}\n", &fixed())
        .replace("{inert}\n", &inert())
        .replace("{partitions}", &PARTITIONS_MAX.to_string())
}

#[test]
fn reference_page_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, page()).unwrap();
    }
    let current = std::fs::read_to_string(PATH).unwrap() == page();
    assert!(current, "run: UPDATE_DOCS=1 cargo test -p flushline-server --lib reference_page");
}
