//! Plots a figure against the guaranteed loss window, as inline SVG. A stepped line is the
//! frontier: the best figure that any change reaches within each window.

use flushline_bench::page::{COLOURS, svg_text as text};
use flushline_bench::summary::{Spread, figure};

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 360.0;
const LEFT: f64 = 80.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 310.0;
/// Between the points of one column, so that their bars do not hide each other.
const POINT_GAP: f64 = 9.0;
const LABEL_HEIGHT: f64 = 12.0;
/// Figures that span more than this factor get a logarithmic axis.
const LINEAR_SPAN_MAX: f64 = 10.0;

pub(crate) struct Plot {
    pub(crate) title: &'static str,
    pub(crate) unit: &'static str,
    /// Picks the better of two figures.
    pub(crate) better: fn(f64, f64) -> f64,
    pub(crate) goal: Option<f64>,
    pub(crate) points: Vec<Point>,
}

/// A median, with a bar from the worst repeat to the best.
pub(crate) struct Point {
    pub(crate) window_ms: u32,
    pub(crate) label: String,
    pub(crate) value: Spread,
    pub(crate) changes_producer: bool,
    pub(crate) is_chosen: bool,
}

/// The points with one window. Windows span orders of magnitude and start at zero, so their columns
/// stand side by side, and not to scale.
struct Column<'a> {
    window_ms: u32,
    left: f64,
    right: f64,
    points: Vec<&'a Point>,
}

/// A vertical axis with round steps.
struct Axis {
    /// At least two, rising.
    ticks: Vec<f64>,
    is_logarithmic: bool,
}

impl Axis {
    fn linear(max: f64) -> Self {
        let power = 10f64.powf((max / 5.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|round| round * power).into_iter().find(|step| max / step <= 5.0);
        let step = step.unwrap_or(10.0 * power);
        let ticks = (0..=(max / step).ceil() as u32).map(|index| f64::from(index) * step);
        Self { ticks: ticks.collect(), is_logarithmic: false }
    }

    fn logarithmic(min: f64, max: f64) -> Self {
        let powers = (min.log10().floor() as i32)..=(max.log10().ceil() as i32);
        let rounds = |power: i32| [1.0, 2.0, 5.0].map(|round: f64| round * 10f64.powi(power));
        let all: Vec<f64> = powers.flat_map(rounds).collect();
        let first = all.iter().rposition(|&tick| tick <= min).unwrap_or(0);
        let last = all.iter().position(|&tick| tick >= max).unwrap_or(all.len() - 1);
        Self { ticks: all[first..=last].to_vec(), is_logarithmic: true }
    }

    fn y(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let (low, high) = (scaled(self.ticks[0]), scaled(self.ticks[self.ticks.len() - 1]));
        BOTTOM - (BOTTOM - TOP) * (scaled(value) - low) / (high - low)
    }
}

impl Plot {
    pub(crate) fn svg(&self) -> String {
        let (axis, goal) = self.axis();
        let columns = self.columns();
        let scale = if axis.is_logarithmic { ", logarithmic" } else { "" };
        let mut shapes = vec![
            text(0.0, 16.0, "start", &format!("{}{scale}", self.unit)),
            text(
                LEFT.midpoint(WIDTH),
                HEIGHT - 6.0,
                "middle",
                "the most that a power cut may lose",
            ),
        ];
        for &tick in &axis.ticks {
            shapes.push(rule("grid", axis.y(tick)));
            shapes.push(text(LEFT - 8.0, axis.y(tick) + 4.0, "end", &figure(tick)));
        }
        if let Some(goal) = goal {
            shapes.push(rule("goal", axis.y(goal)));
            shapes.push(text(WIDTH - 4.0, axis.y(goal) - 5.0, "end", "goal"));
        }
        if self.points.iter().any(|point| point.changes_producer) {
            shapes.push(key(450.0, true, "best with a changed producer"));
            shapes.push(self.frontier(&columns, &axis, true));
        }
        shapes.push(key(210.0, false, "best with the producer as it is"));
        shapes.push(self.frontier(&columns, &axis, false));
        if self.points.iter().any(|point| point.is_chosen) {
            shapes.push(ring(690.0, 12.0) + &text(704.0, 16.0, "start", "recommended"));
        }
        for column in &columns {
            shapes.extend(column.shapes(&axis));
        }
        format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{}">{}</svg>"#,
            self.title,
            shapes.join("\n")
        )
    }

    /// The axis, and the goal if it is on the axis. One that is far off would flatten the data.
    fn axis(&self) -> (Axis, Option<f64>) {
        let max = self.points.iter().map(|point| point.value.max).fold(1e-6_f64, f64::max);
        let min = self.points.iter().map(|point| point.value.min).fold(max, f64::min);
        let goal = self.goal.filter(|&goal| goal <= 3.0 * max);
        let top = max.max(goal.unwrap_or(max));
        if min > 0.0 && max > LINEAR_SPAN_MAX * min {
            let goal = goal.filter(|&goal| goal >= min / 3.0);
            (Axis::logarithmic(min.min(goal.unwrap_or(min)), top), goal)
        } else {
            (Axis::linear(top), goal)
        }
    }

    fn columns(&self) -> Vec<Column<'_>> {
        let mut windows: Vec<u32> = self.points.iter().map(|point| point.window_ms).collect();
        windows.sort_unstable();
        windows.dedup();
        // The changes of the producer have long labels.
        let weight = |window: u32| -> f64 {
            let is_wide =
                self.points.iter().any(|it| it.window_ms == window && it.changes_producer);
            if is_wide { 2.2 } else { 1.0 }
        };
        let unit = (WIDTH - LEFT) / windows.iter().map(|&window| weight(window)).sum::<f64>();
        let (mut columns, mut left) = (Vec::new(), LEFT);
        for window_ms in windows {
            let right = left + unit * weight(window_ms);
            let points = self.points.iter().filter(|point| point.window_ms == window_ms).collect();
            columns.push(Column { window_ms, left, right, points });
            left = right;
        }
        columns
    }

    fn frontier(&self, columns: &[Column<'_>], axis: &Axis, may_change_producer: bool) -> String {
        let (mut corners, mut best) = (Vec::new(), None::<f64>);
        for Column { left, right, points, .. } in columns {
            let eligible = points.iter().filter(|it| may_change_producer || !it.changes_producer);
            best = eligible.map(|point| point.value.median).chain(best).reduce(self.better);
            if let Some(y) = best.map(|best| axis.y(best)) {
                corners.push(format!("{left:.1},{y:.1} {right:.1},{y:.1}"));
            }
        }
        let (colour, corners) = (colour(may_change_producer), corners.join(" "));
        format!(r#"<polyline class="frontier" stroke="{colour}" points="{corners}"/>"#)
    }
}

impl Column<'_> {
    fn shapes(&self, axis: &Axis) -> Vec<String> {
        let (left, middle) = (self.left, self.left.midpoint(self.right));
        let window = match self.window_ms {
            0 => "nothing".to_owned(),
            ms => format!("{} ms", figure(ms.into())),
        };
        let mut shapes = vec![
            format!(r#"<path class="grid" d="M{left:.1} {TOP}V{}"/>"#, BOTTOM + 24.0),
            text(middle, BOTTOM + 19.0, "middle window", &window),
        ];
        let x_at = |index: usize| left + 16.0 + POINT_GAP * index as f64;
        let label_x = x_at(self.points.len()) + 6.0;
        let ys: Vec<f64> = self.points.iter().map(|point| axis.y(point.value.median)).collect();
        for (index, (point, label_y)) in self.points.iter().zip(label_ys(&ys)).enumerate() {
            let (x, y, colour) = (x_at(index), ys[index], colour(point.changes_producer));
            let (low, high) = (axis.y(point.value.min), axis.y(point.value.max));
            shapes.push(format!(
                r#"<path class="grid" d="M{x:.1} {y:.1}L{label_x:.1} {label_y:.1}"/><g stroke="{colour}" fill="{colour}"><path d="M{x:.1} {low:.1}V{high:.1}"/><circle cx="{x:.1}" cy="{y:.1}" r="4"><title>{}</title></circle></g>"#,
                point.value
            ));
            if point.is_chosen {
                shapes.push(ring(x, y));
            }
            shapes.push(text(label_x + 2.0, label_y + 3.0, "name", &point.label));
        }
        shapes
    }
}

/// Where the labels of points at `ys` go: just above the frontier that may run through a point, and
/// never on each other or below the plot.
fn label_ys(ys: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..ys.len()).collect();
    order.sort_unstable_by(|&a, &b| ys[a].total_cmp(&ys[b]));
    let (mut placed, mut free) = (ys.to_vec(), f64::MIN);
    for &index in &order {
        placed[index] = (ys[index] - 8.0).max(free);
        free = placed[index] + LABEL_HEIGHT;
    }
    free = BOTTOM - 6.0;
    for &index in order.iter().rev() {
        placed[index] = placed[index].min(free);
        free = placed[index] - LABEL_HEIGHT;
    }
    placed
}

fn colour(changes_producer: bool) -> &'static str {
    COLOURS[usize::from(changes_producer)]
}

fn key(x: f64, changes_producer: bool, name: &str) -> String {
    let colour = colour(changes_producer);
    let line = format!(r#"<path class="frontier" stroke="{colour}" d="M{x} 12h20"/>"#);
    line + &text(x + 26.0, 16.0, "start", name)
}

fn ring(x: f64, y: f64) -> String {
    format!(r#"<circle class="ring" cx="{x:.1}" cy="{y:.1}" r="8"/>"#)
}

fn rule(class: &str, y: f64) -> String {
    format!(r#"<path class="{class}" d="M{LEFT} {y:.1}H{WIDTH}"/>"#)
}

#[test]
fn axis_ends_at_the_first_round_step_beyond_the_data() {
    assert_eq!(Axis::linear(7.0).ticks, [0.0, 2.0, 4.0, 6.0, 8.0]);
    assert_eq!(Axis::linear(130_000.0).ticks, [0.0, 50_000.0, 100_000.0, 150_000.0]);
    assert_eq!(Axis::logarithmic(30.0, 400.0).ticks, [20.0, 50.0, 100.0, 200.0, 500.0]);
}

#[test]
fn frontier_never_falls_as_the_window_widens() {
    let point = |(window_ms, rate): (u32, f64)| Point {
        window_ms,
        label: String::new(),
        value: Spread { median: rate, min: rate, max: rate },
        changes_producer: false,
        is_chosen: false,
    };
    let points = [(0, 1.0), (100, 2.0), (10, 5.0), (100, 3.0)].into_iter().map(point).collect();
    let plot = Plot { title: "", unit: "", better: f64::max, goal: None, points };
    let frontier = plot.frontier(&plot.columns(), &plot.axis().0, false);
    let corners = "80.0,256.0 373.3,256.0 373.3,40.0 666.7,40.0 666.7,40.0 960.0,40.0";
    assert!(frontier.contains(corners), "{frontier}");
}

#[test]
fn labels_stay_apart_and_inside_the_plot() {
    assert_eq!(label_ys(&[100.0, 99.0]), [103.0, 91.0]);
    assert_eq!(label_ys(&[309.0, 310.0]), [292.0, 304.0]);
}
