//! A report as one HTML page that loads nothing and runs no script.

use flushline_bench::page::{STYLE, encode_text, table_rows};

use crate::decision::Verdict;
use crate::document::{Block, Document};

pub(crate) fn html(document: &Document) -> String {
    let fact = |(name, fact): &(&str, String)| element("dt", "", name) + &element("dd", "", fact);
    format!(
        include_str!("page.html"),
        style = STYLE,
        own_style = include_str!("page.css"),
        verdict = match document.verdict {
            Verdict::NoGoals => "neutral",
            Verdict::Met => "met",
            Verdict::Undecided => "undecided",
            Verdict::Unmet => "unmet",
        },
        headline = encode_text(&document.headline),
        summary = document.summary.iter().map(|text| element("p", "", text)).collect::<String>(),
        warning = document
            .warning
            .as_ref()
            .map_or_else(String::new, |text| { element("p", r#" class="warning""#, text) }),
        facts = document.facts.iter().map(fact).collect::<String>(),
        body = document.blocks.iter().map(block).collect::<String>(),
    )
}

fn element(tag: &str, attributes: &str, text: &str) -> String {
    format!("<{tag}{attributes}>{}</{tag}>\n", encode_text(text))
}

fn block(block: &Block) -> String {
    match block {
        Block::Heading(text) => element("h2", "", text),
        Block::Subheading(text) => element("h3", "", text),
        Block::Text(text) => element("p", "", text),
        Block::Note(text) => element("p", r#" class="note""#, text),
        Block::Code(title, lines) => {
            element("h4", "", title) + &element("pre", "", &lines.join("\n"))
        }
        Block::Table(rows) => {
            format!("<div class=\"wide\"><table>{}</table></div>\n", table_rows(rows))
        }
        Block::Plot(plot) => {
            format!("{}<div class=\"wide\">{}</div>\n", element("h2", "", plot.title), plot.svg())
        }
    }
}
