//! What the user needs, and can afford to lose. Loss goals are compared with what a setting
//! guarantees, never with what one power cut happened to take.

use flushline_bench::summary::figure;
use serde::Serialize;

use crate::setting::Setting;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args, Serialize)]
#[command(next_help_heading = "Goals")]
pub(crate) struct Goals {
    /// A power cut may lose this many milliseconds of acknowledged records at most
    #[arg(long, value_name = "MS")]
    pub(crate) max_loss_ms: Option<u32>,
    /// A power cut may lose this many acknowledged records of each partition at most
    #[arg(long, value_name = "RECORDS")]
    pub(crate) max_loss_records: Option<u32>,
    /// The 99th percentile of acknowledgement latency to stay within
    #[arg(long, value_name = "MS", value_parser = positive)]
    pub(crate) max_p99_ms: Option<f64>,
    /// Records a second to reach
    #[arg(long, value_name = "RECORDS", value_parser = positive)]
    pub(crate) min_throughput: Option<f64>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("expected a plain number above 0")
}

impl Goals {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn asks_for_speed(&self) -> bool {
        self.min_throughput.is_some() || self.max_p99_ms.is_some()
    }

    pub(crate) fn allow(&self, setting: Setting) -> bool {
        let is_within = |max| setting.loss_records_max().is_some_and(|records| records <= max);
        self.max_loss_ms.is_none_or(|max| setting.loss_ms_max() <= max)
            && self.max_loss_records.is_none_or(is_within)
    }

    pub(crate) fn allow_rate(&self, records_per_second: f64) -> bool {
        self.min_throughput.is_none_or(|min| records_per_second >= min)
    }

    pub(crate) fn allow_p99(&self, ms: f64) -> bool {
        self.max_p99_ms.is_none_or(|max| ms <= max)
    }
}

impl std::fmt::Display for Goals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let goals = [
            self.min_throughput.map(|min| format!("at least {} records/s", figure(min))),
            self.max_p99_ms.map(|max| format!("a p99 of at most {} ms", figure(max))),
            self.max_loss_ms.map(|max| format!("at most {max} ms lost to a power cut")),
            self.max_loss_records
                .map(|max| format!("at most {max} records of a partition lost to a power cut")),
        ];
        let goals: Vec<String> = goals.into_iter().flatten().collect();
        if goals.is_empty() { f.write_str("none given") } else { f.write_str(&goals.join("; ")) }
    }
}
