//! Writes the reference page from the tables, and keeps the one in the manual equal to it.

use super::foreign::{FIXED, INERT};
use super::table::{self, PARTITIONS_MAX, Preset};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");

fn code(text: &str) -> String {
    if text.is_empty() { "empty".into() } else { format!("`{text}`") }
}

fn settings() -> String {
    let rows = table::all().map(|setting| {
        let default = match setting.default {
            Preset::Value(value) => code(value),
            Preset::Derived(how) => how.into(),
        };
        let topic = setting.topic_name.map(code).unwrap_or_default();
        let (name, values, help) = (setting.name, setting.kind.describe(), setting.help);
        format!("| `{name}` | {topic} | {values} | {default} | {help} |\n")
    });
    rows.collect()
}

fn fixed() -> String {
    let rows = FIXED.iter().map(|fixed| {
        let topic = fixed.topic_name.map(code).unwrap_or_default();
        let value = fixed.values.first().map_or("none".into(), |value| code(value));
        let otherwise = if fixed.vital { "stops the start" } else { "warns" };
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
    include_str!("reference.md")
        .replace("{settings}\n", &settings())
        .replace("{fixed}\n", &fixed())
        .replace("{inert}\n", &inert())
        .replace("{partitions}", &PARTITIONS_MAX.to_string())
}

#[test]
fn reference_page_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, page()).unwrap();
    }
    let current = std::fs::read_to_string(PATH).unwrap() == page();
    assert!(current, "run: UPDATE_DOCS=1 cargo test --workspace --lib reference_page");
}
