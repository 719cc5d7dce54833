//! Sums up repeated measurements, and lays figures out for people.

use serde::{Deserialize, Serialize};

/// Bytes in a mebibyte.
pub const MIB: f64 = (1 << 20) as f64;

/// The median and the extremes of some repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// `None` for no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_unstable_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, min, max })
    }

    /// How far the furthest repeat lay from the median.
    pub fn furthest(&self) -> f64 {
        (self.max - self.median).max(self.median - self.min)
    }
}

/// The median, then how far the furthest repeat lay from it.
impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&figure(self.median))?;
        let furthest = self.furthest();
        if furthest > 0.0 && self.median > 0.0 {
            write!(f, " ±{:.0}%", 100.0 * furthest / self.median)?;
        }
        Ok(())
    }
}

/// A number with at least three significant digits, and commas between its thousands.
pub fn figure(number: f64) -> String {
    if number >= 100.0 || number.fract() == 0.0 {
        return indicatif::HumanCount(number.round() as u64).to_string();
    }
    format!("{number:.*}", (2.0 - number.log10().floor()).clamp(0.0, 6.0) as usize)
}

/// Rows of cells as lines, in columns.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
    };
    let line = |row: &Vec<String>| {
        let cells =
            (0..).zip(row).map(|(at, cell)| format!("{cell:<0$}  ", width(at).unwrap_or(0)));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[test]
fn spread_shows_the_median_and_the_furthest_repeat() {
    assert_eq!(Spread::of([]), None);
    assert_eq!(Spread::of([2000.0, 900.0, 1000.0]).unwrap().to_string(), "1,000 ±100%");
    assert_eq!(Spread::of([0.3, 0.1]).unwrap().to_string(), "0.200 ±50%");
}
