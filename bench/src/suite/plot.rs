//! The result's plots, as inline SVG.

use super::report::{Line, PeerCell};
use super::table::{shown, times};
use crate::page::{COLOURS, encode_text, svg_text};

const BASELINE_COLOUR: &str = "#888";
const KAFKA_NAMES: [&str; 2] = ["Kafka", "Kafka synced"];
const ROW_HEIGHT: f64 = 22.0;

/// One row's figures as bars from zero. A whisker spans the repeats.
pub(super) fn bars(line: &Line) -> String {
    const LEFT: f64 = 98.0;
    const LENGTH: f64 = 130.0;
    let mut bars = vec![("Flushline", COLOURS[0], line.flushline, &line.verdict)];
    for (name, colour, cell) in kafka_modes(line) {
        bars.push((name, colour, cell.figure, &cell.verdict));
    }
    if line.baseline_name.is_some() {
        bars.push(("baseline", BASELINE_COLOUR, line.baseline, &line.verdict));
    }
    let highest = bars.iter().filter_map(|bar| Some(bar.2?.max)).fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| LEFT + LENGTH * (value / highest);

    let mut shapes = String::new();
    for (index, &(name, colour, spread, verdict)) in (0..).zip(&bars) {
        let y = ROW_HEIGHT * (f64::from(index) + 0.5);
        shapes += &svg_text(LEFT - 6.0, y + 4.0, "end", name);
        if let Some(spread) = spread {
            let [end, low, high] = [spread.median, spread.min, spread.max].map(x);
            shapes += &format!(
                r#"<path stroke="{colour}" stroke-width="14" d="M{LEFT} {y}H{end:.1}"/><path class="whisker" d="M{low:.1} {y}H{high:.1}"/>"#
            );
        }
        let label_x = x(spread.map_or(0.0, |spread| spread.max)) + 5.0;
        shapes += &svg_text(label_x, y + 4.0, "start", &shown(spread, verdict));
    }
    format!(
        r#"<figure><figcaption>{}<br><span class="note">{}; {} is better</span></figcaption><svg viewBox="0 0 324 {}" role="img">{shapes}</svg></figure>"#,
        encode_text(&line.work),
        encode_text(&line.unit),
        if line.is_speed() { "more" } else { "less" },
        ROW_HEIGHT * bars.len() as f64,
    )
}

/// How far Flushline is ahead of each form of Kafka, or behind it, on a logarithmic axis. `None`
/// if no row has both brokers' figures.
pub(super) fn leads<'a>(lines: impl Iterator<Item = &'a Line>) -> Option<String> {
    const LEFT: f64 = 380.0;
    const RIGHT: f64 = 930.0;
    const TOP: f64 = 44.0;
    let lead = |line: &Line, cell: &PeerCell| {
        let ratio = cell.ratio.filter(|ratio| (1e-6..1e6).contains(ratio))?;
        Some(if line.is_speed() { ratio } else { ratio.recip() })
    };
    let leads = |line: &'a Line| {
        kafka_modes(line).filter_map(move |(_, colour, cell)| Some((colour, lead(line, cell)?)))
    };
    let lines: Vec<_> = lines.filter(|line| leads(line).next().is_some()).collect();
    let powers = || lines.iter().flat_map(|line| leads(line)).map(|(_, lead)| lead.log10());
    let first = powers().reduce(f64::min)?.floor().min(-1.0);
    let last = powers().reduce(f64::max)?.ceil().max(1.0);
    let x = |lead: f64| LEFT + (RIGHT - LEFT) * (lead.log10() - first) / (last - first);
    let bottom = TOP + ROW_HEIGHT * lines.len() as f64;

    let mut shapes = String::new();
    for (turn, (name, colour)) in (0..).zip(KAFKA_NAMES.iter().zip(&COLOURS[1..])) {
        let key = LEFT + 200.0 * f64::from(turn);
        shapes += &format!(r#"<circle fill="{colour}" cx="{key}" cy="10" r="5"/>"#);
        shapes += &svg_text(key + 10.0, 14.0, "start", &format!("against {name}"));
    }
    for power in first as i32..=last as i32 {
        let (lead, class) = (10f64.powi(power), if power == 0 { "goal" } else { "grid" });
        shapes += &format!(r#"<path class="{class}" d="M{:.1} {TOP}V{bottom}"/>"#, x(lead));
        shapes += &svg_text(x(lead), TOP - 6.0, "middle", &format!("{lead}x"));
    }
    for (index, line) in (0..).zip(&lines) {
        let y = TOP + ROW_HEIGHT * (f64::from(index) + 0.5);
        shapes += &svg_text(LEFT - 16.0, y + 4.0, "end", &format!("{}: {}", line.work, line.unit));
        shapes += &format!(r#"<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>"#);
        for (colour, lead) in leads(line) {
            shapes += &format!(
                r#"<circle fill="{colour}" cx="{:.1}" cy="{y}" r="5"><title>{}</title></circle>"#,
                x(lead),
                times(Some(lead))
            );
        }
    }
    Some(format!(
        r#"<svg viewBox="0 0 960 {bottom}" role="img" aria-label="Flushline's lead over Kafka">{shapes}</svg>"#
    ))
}

/// Each form's name, colour and cell.
fn kafka_modes(line: &Line) -> impl Iterator<Item = (&'static str, &'static str, &PeerCell)> {
    let forms = KAFKA_NAMES.into_iter().zip(&COLOURS[1..]).zip([&line.kafka, &line.kafka_synced]);
    forms.filter_map(|((name, colour), cell)| Some((name, *colour, cell.as_ref()?)))
}
