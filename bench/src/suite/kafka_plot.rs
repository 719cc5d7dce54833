//! `--plot`: the comparison with Kafka as one SVG file, which loads nothing.
//!
//! Rows are chosen by their kind, never by their result. The plot paints its own background, so it
//! is legible even where the viewer's colour scheme differs from the page's.

use anyhow::ensure;
use clap::ValueEnum;

use super::figures::Quantity;
use super::groups::Group;
use super::report::Line;
use super::table::times;
use crate::page::{COLOURS, svg_text};
use crate::summary::{Spread, figure};

const STYLE: &str = include_str!("kafka_plot.css");
/// In the order of [`COLOURS`], each with the left edge of its key.
const BROKERS: [(&str, f64); 3] = [
    ("Flushline: syncs every write", MARGIN),
    ("Kafka's defaults: no sync", 290.0),
    ("Kafka with flush.messages=1", 540.0),
];
const WIDTH: f64 = 840.0;
const MARGIN: f64 = 20.0;
const BARS_LEFT: f64 = 330.0;
const BAR_LENGTH_MAX: f64 = 350.0;
const LINE_HEIGHT: f64 = 15.0;
const NOTE_CHARS_MAX: usize = 120;

/// The shapes so far, and where the next ones begin.
struct Canvas {
    shapes: String,
    y: f64,
}

/// Every throughput at full speed, and the latency at half of Kafka's peak.
pub(super) fn svg(lines: &[Line]) -> anyhow::Result<String> {
    let (mut speeds, mut latencies) = (Vec::new(), Vec::new());
    for line in lines.iter().filter(|line| matches!(spreads(line), [Some(_), Some(_), _])) {
        let group = Group::from_str(&line.group, false).ok();
        if line.is_speed() && !group.is_some_and(Group::has_fixed_rate) {
            speeds.push(line);
        } else if group == Some(Group::KafkaHalfLoad)
            && line.unit == Quantity::EndToEndP99Ms.label()
        {
            latencies.push(line);
        }
    }
    ensure!(
        !speeds.is_empty() || !latencies.is_empty(),
        "--plot needs a result in which both brokers ran at full speed; measure one with --kafka DIR"
    );

    let mut canvas = Canvas { shapes: String::new(), y: MARGIN };
    canvas.legend();
    canvas.section("Throughput: more is better", &speeds);
    canvas.section("Latency from producer to consumer: less is better", &latencies);
    canvas.y += LINE_HEIGHT / 2.0;
    canvas.note(
        "Bars are medians, and whiskers span the repeats. Each row has its own scale, from zero.",
    );
    canvas.note(&lines[0].conditions);

    let (shapes, height) = (canvas.shapes, canvas.y + MARGIN);
    let (inner_width, inner_height) = (WIDTH - 1.0, height - 1.0);
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>Flushline beside Apache Kafka</title>
<style>
{STYLE}</style>
<rect class="page" x="0.5" y="0.5" width="{inner_width}" height="{inner_height}" rx="6"/>
{shapes}</svg>
"#
    ))
}

/// In the order of [`BROKERS`].
fn spreads(line: &Line) -> [Option<Spread>; 3] {
    let [kafka, synced] = [&line.kafka, &line.kafka_synced].map(|cell| cell.as_ref()?.figure);
    [line.flushline, kafka, synced]
}

impl Canvas {
    fn add(&mut self, shape: &str) {
        self.shapes += shape;
        self.shapes.push('\n');
    }

    /// XML forbids some of the white space that a result's texts may have.
    fn text(&mut self, x: f64, y: f64, class: &str, text: &str) {
        self.add(&svg_text(x, y, class, &text.replace(char::is_whitespace, " ")));
    }

    fn legend(&mut self) {
        let y = self.y;
        for ((name, x), colour) in BROKERS.into_iter().zip(COLOURS) {
            self.add(&format!(r#"<rect fill="{colour}" x="{x}" y="{y}" width="12" height="12"/>"#));
            self.text(x + 18.0, y + 11.0, "key", name);
        }
        self.y += LINE_HEIGHT;
    }

    fn section(&mut self, title: &str, lines: &[&Line]) {
        if lines.is_empty() {
            return;
        }
        self.y += 2.0 * LINE_HEIGHT;
        self.text(MARGIN, self.y, "strong", title);
        self.text(WIDTH - MARGIN, self.y, "note end", "Flushline ÷ Kafka's defaults");
        self.y += 8.0;
        for line in lines {
            self.row(line);
        }
    }

    fn row(&mut self, line: &Line) {
        let (top, right) = (self.y, WIDTH - MARGIN);
        self.add(&format!(r#"<path class="rule" d="M{MARGIN} {top}H{right}"/>"#));
        self.text(MARGIN, top + 20.0, "work", &line.work);
        self.text(MARGIN, top + 20.0 + LINE_HEIGHT, "note", &line.unit);
        let ratio = times(line.kafka.as_ref().and_then(|cell| cell.ratio));
        self.text(right, top + 27.0, "strong end", &ratio);

        let spreads = spreads(line);
        let highest = spreads.iter().flatten().map(|it| it.max).fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| BARS_LEFT + BAR_LENGTH_MAX * (value / highest);
        for (spread, colour) in spreads.into_iter().zip(COLOURS) {
            let Some(Spread { median, min, max }) = spread else { continue };
            self.y += LINE_HEIGHT;
            let (y, [end, low, high]) = (self.y - 2.0, [median, min, max].map(x));
            self.add(&format!(
                r#"<path stroke="{colour}" stroke-width="12" d="M{BARS_LEFT} {y}H{end:.1}"/><path class="whisker" d="M{low:.1} {y}H{high:.1}"/>"#
            ));
            self.text(high + 6.0, y + 4.0, "value", &figure(median));
        }
        self.y += 11.0;
    }

    /// A paragraph, wrapped at spaces.
    fn note(&mut self, text: &str) {
        let mut lines = Vec::<String>::new();
        for word in text.split_whitespace() {
            match lines.last_mut() {
                Some(line) if line.len() + word.len() < NOTE_CHARS_MAX => {
                    *line += &format!(" {word}")
                }
                _ => lines.push(word.into()),
            }
        }
        for line in lines {
            self.y += LINE_HEIGHT;
            self.text(MARGIN, self.y, "note", &line);
        }
    }
}

#[test]
fn plot_has_full_speed_and_half_load_rows_and_keeps_text_as_text() {
    let line = |group: &str, work, unit| Line {
        group: group.into(),
        ..super::report::example(work, unit, [10.0, 20.0, 40.0])
    };
    let lines = [
        line("bulk", "<script>\x0c&", "MiB/s"),
        line("kafka-half-load", "timed", "end-to-end p99 ms"),
        line("tail", "left out", "records/s"),
        line("bulk", "left out", "p99 ms"),
        Line { kafka: None, ..line("tls", "left out", "MiB/s") },
    ];
    let plot = svg(&lines).unwrap();
    assert!(plot.contains(">&lt;script&gt; &amp;<") && plot.contains(">timed<"), "{plot}");
    assert!(!plot.contains("left out"), "{plot}");
    // The medians are a half and a quarter of the highest repeat.
    assert_eq!([r#"H505.0""#, r#"H417.5"/><"#].map(|end| plot.matches(end).count()), [2, 2]);
    assert!(svg(&lines[2..]).is_err());
}
