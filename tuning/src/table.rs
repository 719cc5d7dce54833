//! The findings as rows of cells, for the terminal and the page alike.

use flushline_bench::summary::{columns, figure};

use crate::Findings;
use crate::sweep::{Outcome, Percentiles};

const LEGEND: &str = "Figures are medians; ± is the repeat furthest from its median. \
    Latencies are p50 / p99 / p99.9.\nThe window is what a crash may lose, as a time at the \
    highest rate measured.\nUnsynced and lost records are the worst of the repeats.";

pub(crate) fn legend(findings: &Findings<'_>) -> String {
    match findings.nodes_killed {
        1 => LEGEND.into(),
        nodes => format!(
            "{LEGEND}\nThe kill takes all {nodes} nodes at once. They share this machine and disk; \
             syncs, CPU and unsynced records are their sum."
        ),
    }
}

/// What each setting gives, under a row of headings.
pub(crate) fn speed(findings: &Findings<'_>) -> Vec<Vec<String>> {
    let latency = |of: Percentiles| {
        format!("{} / {} / {}", figure(of.p50_ms.median), of.p99_ms, figure(of.p999_ms.median))
    };
    let headings = ["setting", "records/s", "MiB/s", "acknowledged, ms", "consumed, ms", "verdict"];
    rows(findings, headings, |outcome| {
        let is_recommended = findings.advice.recommended == Some(outcome.setting);
        let verdict = if is_recommended { "recommended" } else { "more risk than needed" };
        [
            outcome.setting.to_string(),
            outcome.records_per_second.to_string(),
            figure(outcome.mib_per_second.median),
            latency(outcome.acknowledgement),
            latency(outcome.produce_to_consume),
            findings.goals.objection(outcome, &findings.settings[0]).unwrap_or(verdict).into(),
        ]
    })
}

/// What each setting risks and uses, under a row of headings.
pub(crate) fn cost(findings: &Findings<'_>) -> Vec<Vec<String>> {
    let headings =
        ["setting", "window, ms", "peak unsynced", "lost to kill -9", "syncs/s", "I/O wait", "CPU"];
    rows(findings, headings, |outcome| {
        [
            outcome.setting.to_string(),
            figure(outcome.window_ms),
            figure(outcome.unsynced_records_peak.max),
            figure(outcome.lost_records.max),
            outcome.syncs_per_second.to_string(),
            format!("{:.0}%", outcome.io_wait_percent.median),
            format!("{:.0}%", outcome.cpu_percent.median),
        ]
    })
}

fn rows<const N: usize>(
    findings: &Findings<'_>,
    headings: [&str; N],
    cells: impl Fn(&Outcome) -> [String; N],
) -> Vec<Vec<String>> {
    let rows = [headings.map(String::from)].into_iter().chain(findings.settings.iter().map(cells));
    rows.map(Vec::from).collect()
}

/// The lines to paste, as they would stand in a file. Empty for the default.
pub(crate) fn lines_to_paste(findings: &Findings<'_>) -> String {
    let (broker, topic) = (&findings.advice.broker_lines, &findings.advice.topic_lines);
    if broker.is_empty() {
        return String::new();
    }
    format!(
        "# In server.properties; for one topic, set {} on it instead.\n{}\n",
        topic.join(" and "),
        broker.join("\n")
    )
}

pub(crate) fn text(findings: &Findings<'_>) -> String {
    let Findings { dir, workload, repeats, advice, .. } = findings;
    let (speed, cost, lines) =
        (columns(&speed(findings)), columns(&cost(findings)), lines_to_paste(findings));
    let text = format!(
        "{workload}\n{repeats} repeats in {dir}\n\n{speed}\n{cost}\n{}\n\n{}\n\n{lines}",
        legend(findings),
        advice.reason
    );
    text.trim_end().to_owned() + "\n"
}
