//! Chooses a setting. Loss goals are compared with what a setting guarantees, never with what one
//! crash happened to lose, and no window is recommended for a gain within the noise.

use flushline_bench::summary::figure;
use serde::Serialize;

use crate::setting::Setting;
use crate::sweep::Outcome;

#[derive(Clone, Copy, Debug, Default, clap::Args, Serialize)]
#[command(next_help_heading = "Goals")]
pub(crate) struct Goals {
    /// A crash may lose this many milliseconds of acknowledged records at most
    #[arg(long, value_name = "MS")]
    pub(crate) max_loss_ms: Option<u32>,
    /// A crash may lose this many acknowledged records of each partition at most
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
    fn allow(&self, setting: Setting) -> bool {
        let is_within = |max| setting.loss_records_max().is_some_and(|records| records <= max);
        self.max_loss_ms.is_none_or(|max| setting.loss_ms_max() <= max)
            && self.max_loss_records.is_none_or(is_within)
    }

    fn meets_throughput(&self, outcome: &Outcome) -> bool {
        self.min_throughput.is_none_or(|min| outcome.records_per_second.median >= min)
    }

    fn meets_p99(&self, outcome: &Outcome) -> bool {
        self.max_p99_ms.is_none_or(|max| outcome.acknowledgement.p99_ms.median <= max)
    }

    /// Whether `window` gains on `default` beyond the noise, for each goal that `default` misses.
    /// The window's worst repeat must beat the default's best, by a margin for chance.
    fn is_clear_gain(&self, window: &Outcome, default: &Outcome) -> bool {
        const MARGIN: f64 = 1.05;
        let is_faster = window.records_per_second.min > MARGIN * default.records_per_second.max;
        let has_lower_p99 =
            MARGIN * window.acknowledgement.p99_ms.max < default.acknowledgement.p99_ms.min;
        (self.meets_throughput(default) || is_faster) && (self.meets_p99(default) || has_lower_p99)
    }

    /// What keeps `outcome` from being recommended, in a word or two.
    pub(crate) fn objection(&self, outcome: &Outcome, default: &Outcome) -> Option<&'static str> {
        if !self.allow(outcome.setting) {
            Some("may lose too much")
        } else if !self.meets_throughput(outcome) {
            Some("throughput too low")
        } else if !self.meets_p99(outcome) {
            Some("p99 too high")
        } else if !self.is_clear_gain(outcome, default) {
            Some(WITHIN_NOISE)
        } else {
            None
        }
    }
}

const WITHIN_NOISE: &str = "gain within the noise";

#[derive(Debug, Serialize)]
pub(crate) struct Advice {
    pub(crate) recommended: Option<Setting>,
    pub(crate) reason: String,
    /// For `server.properties`. Empty for the default.
    pub(crate) broker_lines: Vec<String>,
    pub(crate) topic_lines: Vec<String>,
}

impl Advice {
    /// `outcomes` run from the default to the least safe.
    pub(crate) fn new(outcomes: &[Outcome], goals: &Goals) -> Self {
        let objection = |outcome| goals.objection(outcome, &outcomes[0]);
        let recommended = outcomes.iter().find(|outcome| objection(outcome).is_none());
        let within_noise = outcomes.iter().find(|outcome| objection(outcome) == Some(WITHIN_NOISE));
        let reason = match (recommended.map(|outcome| outcome.setting), within_noise) {
            (Some(_), _) if goals.max_p99_ms.or(goals.min_throughput).is_none() => {
                "Keep the default, which loses nothing acknowledged. To see whether a loss window is \
                 worth it, state a need with --min-throughput or --max-p99-ms."
                    .into()
            }
            (Some(setting), _) if setting.is_strict() => {
                "Keep the default: it meets your goals, and loses nothing acknowledged.".into()
            }
            (Some(setting), _) => format!(
                "Use {setting}, the safest setting that meets your goals. A crash or power cut may \
                 lose up to {} ms of acknowledged records{}.",
                figure(setting.loss_ms_max().into()),
                setting.loss_records_max().map_or_else(String::new, |records| {
                    format!(", and at most {} of each partition", figure(records.into()))
                }),
            ),
            (None, Some(Outcome { setting, .. })) => format!(
                "No setting clearly meets your goals. {setting} did, but its gain over the default \
                 is within the noise; keep the default, or measure with a longer --duration."
            ),
            (None, None) => "No setting meets your goals. Larger batches, more requests in flight or \
                             a faster disk may; otherwise relax a goal."
                .into(),
        };
        let recommended = recommended.map(|outcome| outcome.setting);
        let lines = recommended.unwrap_or_default();
        Self {
            recommended,
            reason,
            broker_lines: lines.broker_lines(),
            topic_lines: lines.topic_lines(),
        }
    }
}

#[cfg(test)]
mod tests {
    use flushline_bench::summary::Spread;

    use super::*;

    /// The default, then windows of 10 and 100 ms, with these rates. Latency is their inverse.
    fn advise(rates: [[f64; 3]; 3], goals: Goals) -> Advice {
        let outcomes =
            [None, Some(10), Some(100)].into_iter().zip(rates).map(|(flush_ms, rates)| {
                let mut outcome = Outcome::default();
                outcome.setting.flush_ms = flush_ms;
                outcome.records_per_second = Spread::of(rates).unwrap();
                outcome.acknowledgement.p99_ms =
                    Spread::of(rates.map(|rate| 1000.0 / rate)).unwrap();
                outcome
            });
        Advice::new(&outcomes.collect::<Vec<_>>(), &goals)
    }

    const CLEAR: [[f64; 3]; 3] =
        [[90.0, 100.0, 110.0], [190.0, 200.0, 210.0], [390.0, 400.0, 410.0]];

    fn at_least(records: f64) -> Goals {
        Goals { min_throughput: Some(records), ..Goals::default() }
    }

    #[test]
    fn safest_setting_that_meets_the_goals_is_chosen() {
        assert_eq!(advise(CLEAR, Goals::default()).recommended, Some(Setting::default()));
        assert_eq!(advise(CLEAR, at_least(100.0)).recommended, Some(Setting::default()));
        assert_eq!(advise(CLEAR, at_least(150.0)).broker_lines, ["log.flush.interval.ms=10"]);
        let prompt = Goals { max_p99_ms: Some(3.0), ..Goals::default() };
        assert_eq!(advise(CLEAR, prompt).topic_lines, ["flush.ms=100"]);
        assert_eq!(advise(CLEAR, at_least(500.0)).recommended, None);
    }

    #[test]
    fn loss_goal_is_held_against_the_guarantee() {
        assert_eq!(
            advise(CLEAR, Goals { max_loss_ms: Some(99), ..at_least(300.0) }).recommended,
            None
        );
        // No run lost anything, but a window in time puts no bound on records.
        let few_records = Goals { max_loss_records: Some(1_000_000), ..at_least(150.0) };
        assert_eq!(advise(CLEAR, few_records).recommended, None);
        let widest = Setting::candidates(&few_records).pop().unwrap();
        assert_eq!((widest.flush_messages, few_records.allow(widest)), (Some(1_000_001), true));
    }

    #[test]
    fn window_is_not_recommended_for_a_gain_within_the_noise() {
        let noisy = [[90.0, 100.0, 130.0], [115.0, 125.0, 140.0], [131.0, 132.0, 133.0]];
        for goals in [at_least(120.0), Goals { max_p99_ms: Some(9.0), ..Goals::default() }] {
            let advice = advise(noisy, goals);
            assert_eq!(advice.recommended, None);
            assert!(advice.reason.contains("within the noise"), "{}", advice.reason);
        }
    }
}
