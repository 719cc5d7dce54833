//! The result as Markdown: a few long tables, by the kind of figure.

use super::compare::Summary;
use super::report::Line;
use super::table;

const TITLES: [&str; 4] =
    ["Throughput beside Kafka", "Latency beside Kafka", "CPU beside Kafka", "Flushline alone"];

pub(super) fn text(lines: &[Line], comparison: Option<&Summary>) -> String {
    let conditions = escape(lines.first().map_or("", |line| &line.conditions));
    let mut text = format!("{conditions}\n\n{}\n", table::LEGEND);
    for title in TITLES {
        let chosen: Vec<_> = lines.iter().filter(|line| title_for(line) == title).collect();
        if !chosen.is_empty() {
            text += &section(title, &table::cells(&chosen), &table::notes(&chosen));
        }
    }
    if let Some(Summary { rows, notes }) = comparison {
        text += &section("Changes beyond the noise", rows, notes);
    }
    text
}

fn title_for(line: &Line) -> &'static str {
    let [throughput, latency, cpu, alone] = TITLES;
    if line.kafka.is_none() {
        alone
    } else if line.is_speed() {
        throughput
    } else if line.unit.ends_with("ms") {
        latency
    } else {
        cpu
    }
}

fn section(title: &str, rows: &[Vec<String>], notes: &[String]) -> String {
    let mut text = format!("\n## {title}\n\n");
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().map(|cell| escape(cell)).collect();
        text += &format!("| {} |\n", cells.join(" | "));
        if index == 0 {
            text += &format!("|{}\n", "---|".repeat(row.len()));
        }
    }
    if !rows.is_empty() && !notes.is_empty() {
        text.push('\n');
    }
    text.extend(notes.iter().map(|note| format!("- {}\n", escape(note))));
    text
}

/// `text` on one line, with nothing that would end a cell or begin markup.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if r"\`*_[]<>|&#~".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}

#[test]
fn each_figure_is_in_the_table_of_its_kind_and_its_name_stays_in_its_cell() {
    use super::report::example;

    let mut alone = example("a|b\n<i>", "s", [1.0; 3]);
    alone.kafka = None;
    let lines = [
        alone,
        example("bulk", "CPU s/GiB", [1.0; 3]),
        example("bulk", "p99 ms", [2.0; 3]),
        example("bulk", "MiB/s", [90.0, 100.0, 105.0]),
    ];
    let text = text(&lines, None);
    let sections: Vec<Vec<_>> = text.split("## ").map(|part| part.lines().collect()).collect();
    assert_eq!(sections[1][3], "|---|---|---|---|---|---|---|");
    assert_eq!(sections[1][4], "| bulk | MiB/s | 100 ±10% | 50 | 2x |  |  |");
    assert!(sections[2][4].contains("p99 ms") && sections[3][4].contains("CPU s/GiB"), "{text}");
    assert_eq!(sections[4][4], r"| a\|b \<i\> | s | 1 |");
}
