//! Plots figures against the loss window, as inline SVG. Only numbers and our own names go in.

use flushline_bench::page::{COLOURS, svg_text as text};
use flushline_bench::summary::{Spread, figure};

use crate::Findings;
use crate::sweep::Outcome;

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 310.0;
const LEFT: f64 = 80.0;
const TOP: f64 = 32.0;
const BOTTOM: f64 = 250.0;

/// A line's name, and its figure for each setting.
pub(crate) type Series = (&'static str, fn(&Outcome) -> Spread);

/// A vertical axis from zero, with round steps.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn up_to(max: f64) -> Self {
        let power = 10f64.powf((max / 5.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|round| round * power).into_iter().find(|step| max / step <= 5.0);
        let step = step.unwrap_or(10.0 * power);
        Self { step, steps: (max / step).ceil() as u32 }
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value / (self.step * f64::from(self.steps))
    }
}

/// Settings stand evenly spaced in the order of their windows, which span orders of magnitude and
/// start at zero. A point is a median, and its bar runs from the worst repeat to the best.
pub(crate) fn svg(
    findings: &Findings<'_>,
    unit: &str,
    series: &[Series],
    goal: Option<f64>,
) -> String {
    let outcomes = &findings.settings;
    let slot = (WIDTH - LEFT) / outcomes.len() as f64;
    let x = |index: usize| LEFT + slot * (index as f64 + 0.5);
    let highest = series.iter().flat_map(|(_, of)| outcomes.iter().map(|outcome| of(outcome).max));
    let highest = highest.fold(1e-6, f64::max);
    // A goal far out of reach would flatten the data.
    let goal = goal.filter(|&goal| goal <= 3.0 * highest);
    let axis = Axis::up_to(goal.map_or(highest, |goal| goal.max(highest)));

    let mut shapes = vec![text(LEFT - 8.0, 14.0, "end", unit)];
    for (index, outcome) in outcomes.iter().enumerate() {
        if findings.advice.recommended == Some(outcome.setting) {
            let (left, height) = (x(index) - slot / 2.0, HEIGHT - TOP);
            shapes.push(format!(r#"<rect class="chosen" x="{left:.1}" y="{TOP}" width="{slot:.1}" height="{height}"/>"#));
        }
        let window = if outcome.setting.is_strict() {
            "no loss".into()
        } else {
            figure(outcome.window_ms) + " ms"
        };
        let mut names = outcome.setting.topic_lines();
        names.resize(names.len().max(1), "default".into());
        shapes.push(text(x(index), BOTTOM + 19.0, "middle window", &window));
        shapes.extend((2..).zip(names).map(|(line, name)| {
            text(x(index), BOTTOM + 6.0 + 15.0 * f64::from(line), "middle name", &name)
        }));
    }
    for value in (0..=axis.steps).map(|step| f64::from(step) * axis.step) {
        shapes.push(rule("grid", axis.y(value)));
        shapes.push(text(LEFT - 8.0, axis.y(value) + 4.0, "end", &figure(value)));
    }
    if let Some(goal) = goal {
        shapes.extend([
            rule("goal", axis.y(goal)),
            text(WIDTH - 4.0, axis.y(goal) - 5.0, "end", "goal"),
        ]);
    }
    for (turn, ((name, of), colour)) in (0..).zip(series.iter().zip(COLOURS)) {
        let key = LEFT + 16.0 + 220.0 * f64::from(turn);
        shapes.push(format!(
            r#"<g stroke="{colour}" fill="{colour}"><circle cx="{key}" cy="10" r="4"/>"#
        ));
        let mut points = Vec::new();
        for (index, spread) in outcomes.iter().map(of).enumerate() {
            // Side by side, so that bars do not hide each other.
            let x = x(index) + 7.0 * (f64::from(turn) - (series.len() - 1) as f64 / 2.0);
            let [y, low, high] = [spread.median, spread.min, spread.max].map(|value| axis.y(value));
            points.push(format!("{x:.1},{y:.1}"));
            shapes.push(format!(
                r#"<path d="M{x:.1} {low:.1}V{high:.1}"/><circle cx="{x:.1}" cy="{y:.1}" r="4"><title>{spread} {unit}</title></circle>"#
            ));
        }
        shapes.push(format!(r#"<polyline points="{}"/></g>"#, points.join(" ")));
        shapes.push(text(key + 10.0, 14.0, "start", name));
    }
    format!(
        r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{unit} against the loss window">{}</svg>"#,
        shapes.join("\n")
    )
}

fn rule(class: &str, y: f64) -> String {
    format!(r#"<path class="{class}" d="M{LEFT} {y:.1}H{WIDTH}"/>"#)
}

#[test]
fn axis_ends_at_the_first_round_step_above_the_data() {
    for (max, step, steps) in
        [(4.2, 1.0, 5), (7.0, 2.0, 4), (130_000.0, 50_000.0, 3), (30.0, 10.0, 3)]
    {
        let axis = Axis::up_to(max);
        assert_eq!((axis.step, axis.steps), (step, steps));
    }
}
