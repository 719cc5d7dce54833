//! The result as one HTML page.

use super::compare::Summary;
use super::report::Line;
use super::{plot, table};
use crate::page::{STYLE, encode_text, table_rows};

pub(super) fn html(lines: &[Line], comparison: Option<&Summary>) -> String {
    let mut body = String::new();
    if let Some(Summary { rows, notes }) = comparison {
        body += &section("Changes beyond the noise", "", rows, notes);
    }
    let is_p99 = |line: &&Line| line.unit.contains("p99");
    let overviews = [
        ("Speed beside Kafka", plot::leads(lines.iter().filter(|line| line.is_speed()))),
        ("p99 latency beside Kafka", plot::leads(lines.iter().filter(is_p99))),
    ];
    for (title, svg) in overviews {
        let Some(svg) = svg else { continue };
        body += &format!(
            "<h2>{title}</h2>\n<div class=\"wide\">{svg}</div>\n\
             <p class=\"note\">Right of the dashed line Flushline is ahead, and left of it behind. \
             For latency, the plot divides Kafka's by Flushline's.</p>\n"
        );
    }
    for group in table::groups(lines) {
        let has_rival = |line: &&Line| line.kafka.is_some() || line.baseline_name.is_some();
        let plots: String = group.iter().copied().filter(has_rival).map(plot::bars).collect();
        body += &section(&group[0].group, &plots, &table::cells(&group), &table::notes(&group));
    }
    format!(
        include_str!("page.html"),
        style = STYLE,
        conditions = encode_text(lines.first().map_or("", |line| &line.conditions)),
        legend = table::LEGEND,
        body = body,
    )
}

fn section(title: &str, plots: &str, rows: &[Vec<String>], notes: &[String]) -> String {
    let notes = notes.iter().map(|note| format!("<p class=\"note\">{}</p>\n", encode_text(note)));
    format!(
        "<h2>{}</h2>\n<div class=\"plots\">{plots}</div>\n<div class=\"wide\"><table>{}</table></div>\n{}",
        encode_text(title),
        table_rows(rows),
        notes.collect::<String>()
    )
}

#[test]
fn text_from_a_result_file_stays_text() {
    use super::compare;
    use super::report::{Verdict, example};

    const MARKUP: &str = "<script>&";
    let marked = |repeats| Line {
        group: MARKUP.into(),
        baseline_name: Some(MARKUP.into()),
        verdict: Verdict::Failed(MARKUP.into()),
        conditions: format!("{MARKUP} {repeats:?}"),
        ..example(MARKUP, &format!("p99 MiB/s {MARKUP}"), repeats)
    };
    let (mut lines, old) = ([marked([0.0; 3])], [marked([9.0; 3])]);
    compare::mark(&mut lines, &old);
    let page = html(&lines, Some(&compare::summary(&lines, &old)));
    assert!(!page.contains("<script") && !page.contains("NaN"), "{page}");
    assert!(page.contains("FAILED: &lt;script&gt;&amp;") && page.contains("WORSE"), "{page}");
    assert_eq!(page.matches("<svg").count(), 3);
}
