//! A sweep's outcomes as plots and tables, with one figure in each cell.

use flushline_bench::summary::{Spread, figure};

use crate::decision::{Decision, Judge};
use crate::document::Block;
use crate::plot::{Plot, Point};
use crate::sweep::Outcome;

/// A heading, and each outcome's figure. A column is left out if no outcome has one.
type Column = (&'static str, fn(&Outcome) -> Option<f64>);

const THROUGHPUT: [Column; 5] = [
    ("predicted records/s", |it| Some(it.predicted_records_per_second?.median)),
    ("records/s", |it| Some(it.records_per_second.median)),
    ("slowest", |it| Some(it.records_per_second.min)),
    ("fastest", |it| Some(it.records_per_second.max)),
    ("MiB/s", |it| Some(it.mib_per_second.median)),
];
const LATENCY: [Column; 7] = [
    ("batch wait", |it| Some(it.batch_wait_ms)),
    ("acked p50", |it| Some(it.acknowledgement.p50_ms.median)),
    ("acked p99", |it| Some(it.acknowledgement.p99_ms.median)),
    ("acked p99.9", |it| Some(it.acknowledgement.p999_ms.median)),
    ("consumed p50", |it| Some(it.produce_to_consume?.p50_ms.median)),
    ("consumed p99", |it| Some(it.produce_to_consume?.p99_ms.median)),
    ("consumed p99.9", |it| Some(it.produce_to_consume?.p999_ms.median)),
];
const RISK: [Column; 7] = [
    ("window, ms", |it| Some(it.window_ms)),
    ("window, records", |it| it.change.setting.loss_records_max().map(f64::from)),
    ("peak unsynced", |it| Some(it.unsynced_records_peak.max)),
    ("lost to a power cut", |it| Some(it.lost_records?.max)),
    ("syncs/s", |it| Some(it.syncs_per_second.median)),
    ("I/O wait, %", |it| Some(it.io_wait_percent.median.round())),
    ("CPU, %", |it| Some(it.cpu_percent.median.round())),
];
const LEGEND: &str = "Figures are medians of the repeats. Unsynced and lost records are the worst \
    of them. The window is what the setting guarantees; its records count for each partition.";

pub(crate) struct Results<'a> {
    pub(crate) judge: &'a Judge<'a>,
    pub(crate) decision: &'a Decision,
    /// What to call the first outcome, which changes nothing.
    pub(crate) baseline_name: &'static str,
}

impl Results<'_> {
    pub(crate) fn plots(&self) -> [Block; 2] {
        let goals = self.judge.goals;
        let is_predicted =
            self.judge.outcomes.iter().any(|it| it.predicted_records_per_second.is_some());
        let throughput = Plot {
            title: "Throughput against the guaranteed window",
            unit: if is_predicted { "predicted records/s" } else { "records/s" },
            better: f64::max,
            goal: goals.min_throughput,
            points: self.points(Outcome::rate),
        };
        let latency = Plot {
            title: "p99 latency against the guaranteed window",
            unit: "ms",
            better: f64::min,
            goal: goals.max_p99_ms,
            points: self.points(Outcome::p99_ms),
        };
        [throughput, latency].map(Block::Plot)
    }

    /// `nodes` is how many each run had.
    pub(crate) fn tables(&self, nodes: u16) -> Vec<Block> {
        let mut throughput = self.rows(&THROUGHPUT);
        let remarks = self.judge.outcomes.iter().map(|it| self.judge.remark(it, self.decision));
        for (row, remark) in throughput.iter_mut().zip(["verdict"].into_iter().chain(remarks)) {
            row.push(remark.into());
        }
        let mut blocks = vec![
            Block::Heading("Throughput".into()),
            Block::Table(throughput),
            Block::Heading("Latency, in ms".into()),
            Block::Table(self.rows(&LATENCY)),
            Block::Heading("Risk and cost".into()),
            Block::Table(self.rows(&RISK)),
            Block::Note(LEGEND.into()),
        ];
        if nodes > 1 {
            blocks.push(Block::Note(format!(
                "The {nodes} nodes of a run share this machine and disk, and a power cut takes them \
                 all. Syncs, CPU and unsynced records are their sum."
            )));
        }
        blocks
    }

    fn name(&self, index: usize, outcome: &Outcome) -> String {
        if index == 0 { self.baseline_name.into() } else { outcome.change.to_string() }
    }

    fn rows(&self, columns: &[Column]) -> Vec<Vec<String>> {
        let outcomes = self.judge.outcomes;
        let mut columns = columns.to_vec();
        columns.retain(|(_, of)| outcomes.iter().any(|outcome| of(outcome).is_some()));
        let headings = ["change"].into_iter().chain(columns.iter().map(|(heading, _)| *heading));
        let mut rows: Vec<Vec<String>> = vec![headings.map(String::from).collect()];
        for (index, outcome) in outcomes.iter().enumerate() {
            let cells = columns.iter().map(|(_, of)| of(outcome).map_or("-".into(), figure));
            rows.push([self.name(index, outcome)].into_iter().chain(cells).collect());
        }
        rows
    }

    fn points(&self, value: fn(&Outcome) -> Spread) -> Vec<Point> {
        let mut points = Vec::new();
        for (index, outcome) in self.judge.outcomes.iter().enumerate() {
            let (setting, producer) = (outcome.change.setting, outcome.change.producer);
            // The column already tells the bound in time.
            let label = match setting.loss_records_max() {
                _ if producer.is_changed() => producer.to_string(),
                Some(records @ 1..) if index > 0 => format!("≤ {} records", figure(records.into())),
                _ => self.name(index, outcome),
            };
            points.push(Point {
                window_ms: setting.loss_ms_max(),
                label,
                value: value(outcome),
                changes_producer: producer.is_changed(),
                is_chosen: self.decision.chosen == Some(outcome.change),
            });
        }
        points
    }
}

#[test]
fn setting_is_plotted_at_its_guaranteed_bound_and_empty_columns_are_left_out() {
    use crate::change::Change;
    use crate::examples::{outcome, window};

    let mut counted = window(100);
    counted.setting.flush_messages = Some(100);
    let outcomes = [outcome(Change::default(), [1e3; 3]), outcome(counted, [1e6; 3])];
    let judge = Judge { outcomes: &outcomes, goals: Default::default() };
    let results = Results { judge: &judge, decision: &judge.decide(), baseline_name: "default" };

    let points = results.points(Outcome::rate);
    assert_eq!((points[1].window_ms, points[1].label.as_str()), (100, "≤ 99 records"));
    let rows = results.rows(&THROUGHPUT);
    assert_eq!(rows[0], ["change", "records/s", "slowest", "fastest", "MiB/s"]);
    assert_eq!(rows[1][..2], ["default", "1,000"]);
}
