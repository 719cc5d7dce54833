//! A report as plain parts, with the verdict first, and its form for a terminal. The parts hold
//! raw text, which each form escapes.

use flushline_bench::summary::columns;

use crate::decision::Verdict;
use crate::plot::Plot;

pub(crate) struct Document {
    pub(crate) verdict: Verdict,
    pub(crate) headline: String,
    pub(crate) summary: Vec<String>,
    pub(crate) warning: Option<String>,
    /// Each has a name.
    pub(crate) facts: Vec<(&'static str, String)>,
    pub(crate) blocks: Vec<Block>,
}

pub(crate) enum Block {
    Heading(String),
    Subheading(String),
    Text(String),
    Note(String),
    /// Lines to paste, under a title.
    Code(&'static str, Vec<String>),
    /// The first row is the headings.
    Table(Vec<Vec<String>>),
    /// A terminal leaves it out.
    Plot(Plot),
}

impl Document {
    pub(crate) fn text(&self) -> String {
        let line = |text: &String| printable(text) + "\n";
        let lines = [&self.headline].into_iter().chain(&self.summary).chain(&self.warning);
        let mut parts: Vec<String> = lines.map(line).collect();
        let facts = self.facts.iter().map(|(name, fact)| vec![format!("{name}:"), printable(fact)]);
        parts.push(columns(&facts.collect::<Vec<_>>()));
        for block in &self.blocks {
            parts.push(match block {
                Block::Heading(text) => format!("== {} ==\n", printable(text)),
                Block::Subheading(text) => format!("-- {} --\n", printable(text)),
                Block::Text(text) | Block::Note(text) => line(text),
                Block::Code(title, lines) => {
                    format!("# {title}\n{}", lines.iter().map(line).collect::<String>())
                }
                Block::Table(rows) => {
                    let row = |row: &Vec<String>| -> Vec<String> {
                        row.iter().map(|cell| printable(cell)).collect()
                    };
                    columns(&rows.iter().map(row).collect::<Vec<_>>())
                }
                Block::Plot(_) => continue,
            });
        }
        parts.join("\n")
    }
}

/// Escapes the control characters, which a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

#[test]
fn text_stays_text_in_a_terminal_and_on_a_page() {
    let odd = || "<script>&\x1b[2J".to_owned();
    let document = Document {
        verdict: Verdict::Unmet,
        headline: odd(),
        summary: vec![odd()],
        warning: Some(odd()),
        facts: vec![("Disk", odd())],
        blocks: vec![
            Block::Heading(odd()),
            Block::Subheading(odd()),
            Block::Text(odd()),
            Block::Note(odd()),
            Block::Code("Java client", vec![odd()]),
            Block::Table(vec![vec![odd()]]),
        ],
    };
    assert_eq!(document.text().matches(r"<script>&\u{1b}[2J").count(), 10);
    let page = crate::page::html(&document);
    assert_eq!(page.matches("&lt;script&gt;&amp;").count(), 10);
    assert!(page.contains(r#"class="verdict unmet""#) && !page.contains("<script"), "{page}");
}
