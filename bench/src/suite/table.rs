//! The result as rows of cells and notes, for the terminal, Markdown and the page alike.

use std::collections::BTreeSet;

use super::compare::Summary;
use super::figures::Quantity;
use super::report::{Line, PeerCell, Sample, Verdict};
use super::schedule::STEAL_PERCENT_MAX;
use crate::summary::{Spread, columns, figure};

pub(super) const LEGEND: &str = "Figures are medians; ± is the repeat furthest from its median. \
    A ratio is Flushline's figure divided by the one to the ratio's left; for a time, less is better.\nFlushline syncs before each \
    acknowledgement. Kafka does not, and Kafka synced has flush.messages=1.";

/// Of the one CPU that it can use.
const LOAD_CPU_PERCENT_MAX: f64 = 90.0;

/// The lines of each group in turn.
pub(super) fn groups(lines: &[Line]) -> impl Iterator<Item = Vec<&Line>> {
    lines.chunk_by(|a, b| a.group == b.group).map(|group| group.iter().collect())
}

/// One table, under a row of headings. It has only the columns that it uses.
pub(super) fn cells(lines: &[&Line]) -> Vec<Vec<String>> {
    let has_kafka = lines.iter().any(|line| line.kafka.is_some());
    let has_baseline = lines.iter().any(|line| line.baseline_name.is_some());
    let mut headings = vec!["work", "unit", "Flushline"];
    if has_kafka {
        headings.extend(["Kafka", "ratio", "Kafka synced", "ratio"]);
    }
    if has_baseline {
        headings.extend(["baseline", "ratio", "the baseline is"]);
    }
    let mut rows = vec![headings.into_iter().map(String::from).collect()];
    for line in lines {
        let mut row =
            vec![line.work.clone(), line.unit.clone(), shown(line.flushline, &line.verdict)];
        if has_kafka {
            row.extend([&line.kafka, &line.kafka_synced].into_iter().flat_map(peer));
        }
        if let Some(name) = &line.baseline_name {
            row.extend([shown(line.baseline, &line.verdict), times(line.ratio), name.clone()]);
        } else if has_baseline {
            row.extend(<[String; 3]>::default());
        }
        rows.push(row);
    }
    rows
}

fn peer(cell: &Option<PeerCell>) -> [String; 2] {
    cell.as_ref()
        .map(|cell| [shown(cell.figure, &cell.verdict), times(cell.ratio)])
        .unwrap_or_default()
}

pub(super) fn shown(spread: Option<Spread>, verdict: &Verdict) -> String {
    match (spread, verdict) {
        (Some(spread), _) => spread.to_string(),
        (None, Verdict::Failed(_)) => "FAILED".into(),
        (None, _) => "not run".into(),
    }
}

pub(super) fn times(ratio: Option<f64>) -> String {
    ratio.map(|ratio| figure(ratio) + "x").unwrap_or_default()
}

/// Why cells of one table have no figure, and what a reader should know of those that have.
pub(super) fn notes(lines: &[&Line]) -> Vec<String> {
    let mut notes = BTreeSet::new();
    for verdict in lines.iter().flat_map(|line| line.verdicts()) {
        match verdict {
            Verdict::Measured => false,
            Verdict::NotRun(reason) => notes.insert(format!("not run: {reason}")),
            Verdict::Failed(reason) => notes.insert(format!("FAILED: {reason}")),
        };
    }
    let mut notes = Vec::from_iter(notes);

    let samples = || lines.iter().flat_map(|line| line.runs.values().flatten());
    let pattern = |run| {
        let (count, mib) = (of(run, Quantity::SweepInFlight)?, of(run, Quantity::SweepWriteMib)?);
        Some(format!("{count} x {mib} MiB"))
    };
    // Several rows may have the same sweep as their baseline.
    let mut patterns = lines.iter().map(|line| {
        line.runs.values().flatten().filter_map(pattern).collect::<Vec<_>>().join(", ")
    });
    if let Some(patterns) = patterns.find(|patterns| !patterns.is_empty()) {
        notes.push(format!("The disk's best in each repeat had in flight: {patterns}."));
    }
    let highest = |quantity| samples().filter_map(|run| of(run, quantity)).reduce(f64::max);
    if let Some(steal) = highest(Quantity::StealPercent) {
        notes.push(format!("Steal time was at most {steal:.0}%."));
    }
    if let Some(jit) = highest(Quantity::JitPercent).filter(|&jit| jit > 0.0) {
        notes.push(format!("Kafka's JIT took at most {jit:.0}% of a CPU."));
    }
    if let Some(cells) = cells_past(lines, Quantity::StealPercent, STEAL_PERCENT_MAX) {
        notes.push(format!("Doubtful, since steal time passed {STEAL_PERCENT_MAX}%: {cells}."));
    }
    if let Some(cells) = cells_past(lines, Quantity::LoadCpuPercent, LOAD_CPU_PERCENT_MAX) {
        notes.push(format!("The load generator's CPU was full, and may be the limit: {cells}."));
    }
    notes
}

fn of(run: &Sample, circumstance: Quantity) -> Option<f64> {
    run.get(circumstance.label()).copied()
}

/// The work and the column of each figure that has a repeat with `circumstance` above `bound`.
fn cells_past(lines: &[&Line], circumstance: Quantity, bound: f64) -> Option<String> {
    let mut cells = BTreeSet::new();
    for line in lines {
        for (column, runs) in &line.runs {
            if runs.iter().any(|run| of(run, circumstance) > Some(bound)) {
                cells.insert(format!("{} ({})", line.work, column.replace('_', " ")));
            }
        }
    }
    (!cells.is_empty()).then(|| Vec::from_iter(cells).join("; "))
}

pub(super) fn text(lines: &[Line], comparison: Option<&Summary>) -> String {
    let mut text = lines.first().map(|line| line.conditions.clone() + "\n").unwrap_or_default();
    let mut section = |title: &str, rows: &[Vec<String>], notes: &[String]| {
        text += &format!("\n[{title}]\n{}", columns(rows));
        text.extend(notes.iter().map(|note| format!("  {note}\n")));
    };
    for group in groups(lines) {
        section(&group[0].group, &cells(&group), &notes(&group));
    }
    if let Some(Summary { rows, notes }) = comparison {
        section("changes", rows, notes);
    }
    format!("{text}\n{LEGEND}\n")
}

#[test]
fn notes_name_the_figures_that_steal_or_the_load_generator_put_in_doubt() {
    let mut line = super::report::example("bulk", "MiB/s", [1.0, 2.0, 3.0]);
    line.runs.get_mut("flushline").unwrap()[0].insert("steal_percent".into(), 10.0);
    assert_eq!(notes(&[&line]), ["Steal time was at most 10%."]);

    let run = [("steal_percent".into(), 12.0), ("load_cpu_percent".into(), 99.0)];
    line.runs.insert("kafka_synced".into(), vec![run.into()]);
    let notes = notes(&[&line]);
    assert_eq!(notes[1], "Doubtful, since steal time passed 10%: bulk (kafka synced).");
    assert!(notes[2].ends_with("may be the limit: bulk (kafka synced)."), "{notes:?}");
}
