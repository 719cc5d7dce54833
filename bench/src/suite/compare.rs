//! `--compare`: which of Flushline's figures have changed by more than their noise.

use serde::{Deserialize, Serialize};

use super::report::{Line, PeerCell};
use crate::summary::{Spread, figure};

/// A few repeats can agree by chance, so the noise is never taken to be less.
const NOISE_SHARE_MIN: f64 = 0.05;

#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    old: Spread,
    finding: Finding,
    /// How the row's baseline, or else Kafka's defaults, changed. That change is due to the
    /// machine.
    reference_percent: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Finding {
    Better,
    Worse,
    WithinNoise,
    /// One of the results has a single repeat.
    NoiseUnknown,
}

/// Notes the change in each of `lines` that `old` has a figure for.
pub(super) fn mark(lines: &mut [Line], old: &[Line]) {
    for line in lines {
        let namesakes = old.iter().filter(|old| {
            (&old.group, &old.work, &old.unit) == (&line.group, &line.work, &line.unit)
        });
        let closest = namesakes.max_by_key(|old| old.baseline_name == line.baseline_name);
        line.change = closest.and_then(|old| change(line, old));
    }
}

fn change(line: &Line, old: &Line) -> Option<Change> {
    let (now, then) = (line.flushline?, old.flushline?);
    let is_single = |line: &Line| line.runs.get("flushline").is_some_and(|runs| runs.len() < 2);
    let finding = if is_single(line) || is_single(old) {
        Finding::NoiseUnknown
    } else {
        judge(now, then, line.is_speed())
    };
    let baseline =
        line.baseline.zip(old.baseline).filter(|_| line.baseline_name == old.baseline_name);
    let kafka = |cell: &Option<PeerCell>| cell.as_ref()?.figure;
    let reference = baseline.or(kafka(&line.kafka).zip(kafka(&old.kafka)));
    let reference_percent = reference.and_then(|(now, then)| percent(now, then));
    Some(Change { old: then, finding, reference_percent })
}

/// The noise is how far the furthest repeat lay from its median, added over both results.
fn judge(now: Spread, then: Spread, is_speed: bool) -> Finding {
    let noise = (now.furthest() + then.furthest()).max(NOISE_SHARE_MIN * then.median);
    if (now.median - then.median).abs() <= noise {
        Finding::WithinNoise
    } else if (now.median > then.median) == is_speed {
        Finding::Better
    } else {
        Finding::Worse
    }
}

fn percent(now: Spread, then: Spread) -> Option<f64> {
    Some(100.0 * (now.median / then.median - 1.0)).filter(|percent| percent.is_finite())
}

/// The comparison, for the terminal and the page alike.
pub(super) struct Summary {
    /// What changed beyond the noise, under a row of headings. Empty if nothing did.
    pub(super) rows: Vec<Vec<String>>,
    pub(super) notes: Vec<String>,
}

/// `lines` have been through [`mark`].
pub(super) fn summary(lines: &[Line], old: &[Line]) -> Summary {
    let signed = |percent: Option<f64>| percent.map(|it| format!("{it:+.0}%")).unwrap_or_default();
    let mut rows = Vec::new();
    for line in lines {
        let (Some(change), Some(now)) = (&line.change, line.flushline) else { continue };
        let finding = match change.finding {
            Finding::Better => "better",
            Finding::Worse => "WORSE",
            Finding::WithinNoise | Finding::NoiseUnknown => continue,
        };
        rows.push(vec![
            line.work.clone(),
            line.unit.clone(),
            change.old.to_string(),
            now.to_string(),
            signed(percent(now, change.old)),
            finding.into(),
            signed(change.reference_percent),
        ]);
    }

    let count = |finding| {
        let findings = lines.iter().map(|line| line.change.as_ref().map(|change| change.finding));
        figure(findings.filter(|found| *found == finding).count() as f64)
    };
    let mut notes = vec![format!(
        "Beyond the noise: {} better, {} worse. Within it: {}. With one repeat, so of unknown \
         noise: {}. Without a figure in both results: {}.",
        count(Some(Finding::Better)),
        count(Some(Finding::Worse)),
        count(Some(Finding::WithinNoise)),
        count(Some(Finding::NoiseUnknown)),
        count(None),
    )];
    if let Some((line, old)) = lines.first().zip(old.first())
        && line.conditions != old.conditions
    {
        let theirs = if old.conditions.is_empty() { "not recorded." } else { &old.conditions };
        notes.push(format!("The old result has other conditions: {theirs}"));
    }
    if !rows.is_empty() {
        let headings = ["work", "unit", "old", "new", "change", "", "baseline's or Kafka's change"];
        rows.insert(0, headings.map(String::from).into());
    }
    Summary { rows, notes }
}

#[test]
fn change_counts_only_beyond_the_spread_of_both_results() {
    let around = |median, by: f64| Spread { median, min: median - by, max: median + by / 2.0 };
    assert_eq!(judge(around(119.0, 10.0), around(100.0, 10.0), true), Finding::WithinNoise);
    assert_eq!(judge(around(121.0, 10.0), around(100.0, 10.0), true), Finding::Better);
    assert_eq!(judge(around(121.0, 10.0), around(100.0, 10.0), false), Finding::Worse);
    assert_eq!(judge(around(96.0, 0.0), around(100.0, 0.0), true), Finding::WithinNoise);
    assert_eq!(judge(around(94.0, 0.0), around(100.0, 0.0), true), Finding::Worse);
}

#[test]
fn summary_lists_what_changed_and_counts_the_rest() {
    use super::report::example;

    let results = |speed, latency| {
        vec![
            example("bulk", "MiB/s", [speed; 3]),
            example("bulk", "p99 ms", [latency; 3]),
            example("noisy", "MiB/s", [1.0, speed, 900.0]),
            example("once", "MiB/s", [speed; 3]),
        ]
    };
    let (mut lines, mut old) = (results(150.0, 8.0), results(100.0, 4.0));
    old[3].runs.get_mut("flushline").unwrap().truncate(1);
    lines.push(example("new", "MiB/s", [1.0; 3]));
    mark(&mut lines, &old);

    let Summary { rows, notes } = summary(&lines, &old);
    assert_eq!(
        rows[1..],
        [
            ["bulk", "MiB/s", "100", "150", "+50%", "better", "+50%"],
            ["bulk", "p99 ms", "4", "8", "+100%", "WORSE", "+100%"],
        ]
    );
    assert_eq!(
        notes,
        ["Beyond the noise: 1 better, 1 worse. Within it: 1. With one repeat, so of unknown \
          noise: 1. Without a figure in both results: 1."]
    );
}
