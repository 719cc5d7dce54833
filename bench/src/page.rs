//! What the pages of `bench suite` and `tune` share. A page loads nothing and runs no script.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
pub use html_escape::encode_text;

pub const STYLE: &str = include_str!("page.css");
/// Distinguishable with any kind of colour blindness.
pub const COLOURS: [&str; 3] = ["#0072b2", "#d55e00", "#009e73"];

/// The inside of an HTML table. The first row is the headings.
pub fn table_rows(rows: &[Vec<String>]) -> String {
    let row = |(index, cells): (usize, &Vec<String>)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", encode_text(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    rows.iter().enumerate().map(row).collect()
}

/// A label in an SVG plot.
pub fn svg_text(x: f64, y: f64, class: &str, text: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, encode_text(text))
}

/// Finds out now whether [`save`] could write `path`, which the option `flag` names.
///
/// # Errors
/// It could not.
pub fn check_writable(flag: &str, path: &Path) -> anyhow::Result<()> {
    draft_beside(flag, path).map(drop)
}

/// Replaces the file at `path` in one step.
///
/// # Errors
/// The file or its directory cannot be written.
pub fn save(flag: &str, path: &Path, text: &str) -> anyhow::Result<()> {
    let mut draft = draft_beside(flag, path)?;
    let failure = || format!("cannot write {flag} {}", path.display());
    draft.write_all(text.as_bytes()).with_context(failure)?;
    draft.persist(path).map(drop).with_context(failure)
}

/// A new file that can take the place of `path`.
fn draft_beside(flag: &str, path: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    ensure!(!path.is_dir(), "{flag} {} is a directory; name a file", path.display());
    let is_special = path.exists() && !path.is_file();
    ensure!(!is_special, "{flag} {} is a device or a pipe; name a file", path.display());
    let directory = path.parent().unwrap_or(Path::new("."));
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory);
    draft.with_context(|| format!("cannot write {flag} {}", path.display()))
}
