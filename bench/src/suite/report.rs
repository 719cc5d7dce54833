//! The suite's result: one line for each row, as the JSON has it. What could not be measured is
//! there too, with the reason.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::apache_kafka::KafkaMode;
use super::compare::Change;
use super::rows::Row;
use super::schedule::Results;
use super::trials::Run;
use crate::summary::Spread;

/// Many times what a hundred repeats of everything come to.
const FILE_BYTES_MAX: u64 = 256 << 20;
const TEXT_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", content = "reason", rename_all = "snake_case")]
pub(super) enum Verdict {
    /// The aliases are verdicts in the first release's files.
    #[serde(alias = "met", alias = "missed")]
    Measured,
    NotRun(String),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Line {
    pub(super) group: String,
    pub(super) work: String,
    pub(super) unit: String,
    pub(super) flushline: Option<Spread>,
    pub(super) baseline_name: Option<String>,
    pub(super) baseline: Option<Spread>,
    /// Flushline's median over the baseline's.
    pub(super) ratio: Option<f64>,
    /// Of Flushline and the baseline.
    #[serde(flatten)]
    pub(super) verdict: Verdict,
    pub(super) kafka: Option<PeerCell>,
    pub(super) kafka_synced: Option<PeerCell>,
    /// For each column, each repeat's `value` and its circumstances.
    #[serde(default)]
    pub(super) runs: BTreeMap<String, Vec<Sample>>,
    /// The machine, and the options that figures depend on.
    #[serde(default)]
    pub(super) conditions: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) change: Option<Change>,
}

pub(super) type Sample = BTreeMap<String, f64>;

/// One form of Kafka in one row.
#[derive(Serialize, Deserialize)]
pub(super) struct PeerCell {
    pub(super) figure: Option<Spread>,
    /// Flushline's median over Kafka's.
    pub(super) ratio: Option<f64>,
    #[serde(flatten)]
    pub(super) verdict: Verdict,
}

impl Line {
    pub(super) fn new(row: &Row, results: &Results, conditions: &str) -> Self {
        let mut runs = BTreeMap::new();
        let mut column = |name: &str, parts: Vec<Run>| {
            let samples = samples(results, &parts, row)?;
            let spread = Spread::of(samples.iter().map(|sample| sample["value"]));
            runs.insert(name.to_owned(), samples);
            spread.ok_or_else(|| Verdict::Failed("no repeat gave a figure".into()))
        };
        let ours = column("flushline", vec![row.run(None)]);
        let baseline = row.baseline.map(|_| column("baseline", row.baseline_runs().collect()));
        let ratio = |other: &Result<Spread, Verdict>| {
            let ratio = ours.as_ref().ok()?.median / other.as_ref().ok()?.median;
            ratio.is_finite().then_some(ratio)
        };
        let mut peer = |name, mode| {
            if !row.kafka_modes.contains(&mode) {
                return None;
            }
            let theirs = column(name, vec![row.run(Some(mode))]);
            let (ratio, figure) = (ratio(&theirs), theirs.as_ref().ok().copied());
            Some(PeerCell { figure, ratio, verdict: theirs.err().unwrap_or(Verdict::Measured) })
        };
        let kafka = peer("kafka", KafkaMode::Defaults);
        let kafka_synced = peer("kafka_synced", KafkaMode::Synced);
        let failure = ours.clone().err().or(baseline.clone().and_then(Result::err));
        Self {
            group: row.group.name(),
            work: row.work.into(),
            unit: row.quantity.label().into(),
            ratio: baseline.as_ref().and_then(ratio),
            flushline: ours.ok(),
            baseline_name: row.baseline.map(|(name, _)| name.into()),
            baseline: baseline.and_then(Result::ok),
            verdict: failure.unwrap_or(Verdict::Measured),
            kafka,
            kafka_synced,
            runs,
            conditions: conditions.into(),
            change: None,
        }
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = &Verdict> {
        let peers = self.kafka.iter().chain(&self.kafka_synced);
        std::iter::once(&self.verdict).chain(peers.map(|cell| &cell.verdict))
    }

    /// Whether the figure is a speed. Of every other, less is better.
    pub(super) fn is_speed(&self) -> bool {
        self.unit.split(' ').any(|word| word.ends_with("/s"))
    }
}

/// For each repeat, the row's quantity combined over `runs`, with the circumstances at their highest.
fn samples(results: &Results, runs: &[Run], row: &Row) -> Result<Vec<Sample>, Verdict> {
    let (mut samples, quantity) = (Vec::<Sample>::new(), row.quantity);
    for run in runs {
        let unreached = || Verdict::NotRun("the suite had not come to it".into());
        let repeats = results.get(run).ok_or_else(unreached)?.as_ref().map_err(Clone::clone)?;
        samples.resize(repeats.len(), Sample::new());
        for (sample, figures) in samples.iter_mut().zip(repeats) {
            let value = figures.get(&quantity).copied().filter(|value| value.is_finite());
            let value =
                value.ok_or_else(|| Verdict::Failed(format!("{run} gave no {quantity:?}")))?;
            let so_far = sample.entry("value".into());
            so_far.and_modify(|figure| *figure = (row.combine)(*figure, value)).or_insert(value);
            for (circumstance, &value) in figures.iter().filter(|(key, _)| key.is_circumstance()) {
                let highest = sample.entry(circumstance.label().into()).or_default();
                *highest = highest.max(value);
            }
        }
    }
    Ok(samples)
}

pub(super) fn json(lines: &[Line]) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(lines)? + "\n")
}

/// The result in the file `path`, which the option `flag` names.
pub(super) fn read(flag: &str, path: &Path) -> anyhow::Result<Vec<Line>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {flag} {}", path.display()))?;
    parse(&bytes).with_context(|| {
        format!(
            "{flag} {} is not a result of the suite; make one with `flushline bench suite --output FILE`",
            path.display()
        )
    })
}

fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Line>> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines: Vec<Line> = serde_json::from_slice(text)?;
    ensure!(!lines.is_empty(), "it has no rows");
    ensure!(
        is_plain(&serde_json::from_slice(text)?),
        "a text in it is too long, or has a control character"
    );
    for line in &lines {
        let peers = line.kafka.iter().chain(&line.kafka_synced).map(|cell| cell.figure);
        for spread in peers.chain([line.flushline, line.baseline]).flatten() {
            let is_ordered = [0.0, spread.min, spread.median, spread.max].is_sorted();
            ensure!(is_ordered, "a figure of {:?} is negative, or outside its range", line.work);
        }
    }
    Ok(lines)
}

/// Whether each string is fit for a terminal and a table. The reason of a failure may have lines.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            text.len() <= TEXT_BYTES_MAX
                && text.chars().all(|it| it.is_whitespace() || !it.is_control())
        }
        Value::Array(items) => items.iter().all(is_plain),
        Value::Object(fields) => fields.values().all(is_plain),
        _ => true,
    }
}

#[test]
fn result_with_an_endless_name_or_an_escape_is_refused() {
    let parsed = |work: &str| parse(&serde_json::to_vec(&[example(work, "ms", [1.0; 3])]).unwrap());
    assert!(parsed("bulk").is_ok());
    assert!(parsed(&"x".repeat(70_000)).is_err() && parsed("\x1b[2J").is_err());
}

/// A line of three repeats, in ascending order, beside a Kafka with half their median.
#[cfg(test)]
pub(super) fn example(work: &str, unit: &str, repeats: [f64; 3]) -> Line {
    let [min, median, max] = repeats;
    let half = Spread::of([median / 2.0]);
    let line = serde_json::json!({
        "group": "group", "work": work, "unit": unit, "verdict": "measured",
        "flushline": Spread { median, min, max },
        "kafka": {"figure": half, "ratio": 2.0, "verdict": "measured"},
        "runs": {"flushline": repeats.map(|value| Sample::from([("value".into(), value)]))},
    });
    serde_json::from_value(line).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite::figures::Quantity;
    use crate::suite::groups::Group;
    use crate::suite::trials::Trial;

    #[test]
    fn ratios_are_of_medians_and_what_was_not_measured_keeps_its_reason() {
        let row = Group::Bulk.rows().next().unwrap();
        let repeats = |speeds: [f64; 3]| {
            let figures = |speed| [(Quantity::MibPerSecond, speed), (Quantity::StealPercent, 2.0)];
            Ok(speeds.map(|speed| figures(speed).into()).into())
        };
        let mut results = Results::from([
            (row.run(None), repeats([10.0, 80.0, 500.0])),
            (row.run(Some(KafkaMode::Defaults)), repeats([160.0; 3])),
            (row.run(Some(KafkaMode::Synced)), Err(Verdict::Failed("it died".into()))),
        ]);
        let line = Line::new(row, &results, "");
        assert!(matches!((line.ratio, &line.verdict), (None, Verdict::NotRun(_))));

        results.insert(Run { trial: Trial::DiskSweep, kafka: None }, repeats([100.0; 3]));
        let saved = json(&[Line::new(row, &results, "")]).unwrap();
        let line = parse(saved.as_bytes()).unwrap().remove(0);
        assert_eq!((line.ratio, line.verdict), (Some(0.8), Verdict::Measured));
        assert_eq!(line.kafka.unwrap().ratio, Some(0.5));
        assert_eq!(line.kafka_synced.unwrap().verdict, Verdict::Failed("it died".into()));
        assert_eq!(line.runs["flushline"][2]["steal_percent"], 2.0);
    }

    #[test]
    fn baseline_of_two_limits_is_the_lesser_in_each_repeat() {
        let repeats = |trial, speeds: [f64; 3]| {
            let figures = speeds.map(|speed| [(Quantity::MibPerSecond, speed)].into());
            (Run { trial, kafka: None }, Ok(figures.into()))
        };
        let results = Results::from([
            repeats(Trial::Bulk, [100.0; 3]),
            repeats(Trial::DiskSweep, [150.0, 900.0, 900.0]),
            repeats(Trial::SocketRead, [800.0, 200.0, 400.0]),
        ]);
        let line = Line::new(Group::Bulk.rows().nth(1).unwrap(), &results, "");
        assert_eq!(line.baseline, Some(Spread { median: 200.0, min: 150.0, max: 400.0 }));
        assert_eq!(line.ratio, Some(0.5));
    }

    #[test]
    fn result_of_the_first_release_is_read() {
        let saved = r#"[{"group": "bulk", "work": "bulk ingest", "unit": "MiB/s", "ratio": null,
            "flushline": {"median": 2, "min": 1, "max": 3}, "baseline_name": null, "baseline": null,
            "target": ">= 0.9x", "verdict": "missed"}]"#;
        assert_eq!(parse(saved.as_bytes()).unwrap()[0].verdict, Verdict::Measured);
        assert!(parse(saved.replace("\"min\": 1", "\"min\": 5").as_bytes()).is_err());
    }
}
