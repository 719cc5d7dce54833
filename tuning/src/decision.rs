//! Chooses among measured changes. No change is recommended for a gain within the noise, and no
//! window where a change that risks nothing will do.

use flushline_bench::summary::figure;
use serde::Serialize;

use crate::change::Change;
use crate::goals::Goals;
use crate::sweep::Outcome;

/// A change's worst repeat must beat the baseline's best by this factor.
const MARGIN: f64 = 1.05;
/// Without a goal, a smaller gain is not worth a change.
const GAIN_MIN: f64 = 1.25;
/// Without a goal, the smallest change is chosen that reaches this share of the best rate.
const SHARE_OF_BEST: f64 = 0.7;
/// Repeats that lie further than this from their median make a figure rough.
const NOISE_MAX: f64 = 0.25;
const WITHIN_NOISE: &str = "gain within the noise";
const QUIETER: &str = "Measure on a quieter machine, or with a longer --duration.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    NoGoals,
    Met,
    Undecided,
    Unmet,
}

#[derive(Debug)]
pub(crate) struct Decision {
    pub(crate) verdict: Verdict,
    /// It may be the baseline, which changes nothing.
    pub(crate) chosen: Option<Change>,
    /// A window, for a producer that cannot change.
    pub(crate) alternative: Option<Change>,
    pub(crate) reason: String,
    pub(crate) noise_warning: Option<String>,
}

/// Holds outcomes against the goals, and against the baseline.
pub(crate) struct Judge<'a> {
    /// In the order of preference. The first is the baseline.
    pub(crate) outcomes: &'a [Outcome],
    pub(crate) goals: Goals,
}

impl<'a> Judge<'a> {
    pub(crate) fn decide(&self) -> Decision {
        let baseline = self.baseline();
        let (chosen, alternative) = if self.has_need() {
            let first = |is_eligible: fn(&Outcome) -> bool| {
                self.outcomes.iter().find(|&it| is_eligible(it) && self.objection(it).is_none())
            };
            let chosen = first(|_| true);
            let changes_producer = chosen.is_some_and(|it| it.change.producer.is_changed());
            let window = first(|it| !it.change.producer.is_changed());
            (chosen, window.filter(|_| changes_producer))
        } else {
            (self.smallest_near_best(true).or(Some(baseline)), self.smallest_near_best(false))
        };
        let doubt = self.doubt(chosen, alternative);
        let verdict = match (chosen, &doubt) {
            _ if self.goals.is_empty() => Verdict::NoGoals,
            (_, Some(_)) if self.has_need() => Verdict::Undecided,
            (Some(_), _) => Verdict::Met,
            (None, _) => Verdict::Unmet,
        };
        Decision {
            verdict,
            chosen: chosen.map(|outcome| outcome.change),
            alternative: alternative.map(|outcome| outcome.change),
            reason: self.reason(chosen, alternative),
            noise_warning: doubt.or_else(|| self.roughness(chosen)),
        }
    }

    /// What became of `outcome`, in a few words.
    pub(crate) fn remark(&self, outcome: &Outcome, decision: &Decision) -> &'static str {
        if decision.chosen == Some(outcome.change) {
            "recommended"
        } else if decision.alternative == Some(outcome.change) {
            "alternative"
        } else if let Some(objection) = self.objection(outcome) {
            objection
        } else if outcome.change == self.baseline().change {
            "baseline"
        } else if !self.has_need() && !self.is_worthwhile(outcome) {
            "no clear gain"
        } else if outcome.change.producer.is_changed() {
            "gains less, or changes more"
        } else {
            "more risk than needed"
        }
    }

    fn baseline(&self) -> &'a Outcome {
        &self.outcomes[0]
    }

    fn has_need(&self) -> bool {
        self.goals.asks_for_speed() || !self.goals.allow(self.baseline().change.setting)
    }

    fn gain(&self, outcome: &Outcome) -> f64 {
        outcome.rate().median / self.baseline().rate().median
    }

    fn is_clearly_faster(&self, outcome: &Outcome) -> bool {
        let baseline = self.baseline();
        outcome.records_per_second.min > MARGIN * baseline.records_per_second.max
            && outcome.rate().min > MARGIN * baseline.rate().max
    }

    fn is_worthwhile(&self, outcome: &Outcome) -> bool {
        self.is_clearly_faster(outcome) && self.gain(outcome) >= GAIN_MIN
    }

    /// Whether `outcome` gains beyond the noise, for each goal that the baseline misses.
    fn is_clear_gain(&self, outcome: &Outcome) -> bool {
        let (rate, p99) = (self.baseline().rate(), self.baseline().p99_ms());
        (self.goals.allow_rate(rate.median) || self.is_clearly_faster(outcome))
            && (self.goals.allow_p99(p99.median) || MARGIN * outcome.p99_ms().max < p99.min)
    }

    fn objection(&self, outcome: &Outcome) -> Option<&'static str> {
        if !self.goals.allow(outcome.change.setting) {
            Some("may lose too much")
        } else if !self.goals.allow_rate(outcome.rate().median) {
            Some("throughput too low")
        } else if !self.goals.allow_p99(outcome.p99_ms().median) {
            Some("p99 too high")
        } else if !self.is_clear_gain(outcome) {
            Some(WITHIN_NOISE)
        } else {
            None
        }
    }

    /// Among the changes of the producer, or else among the windows.
    fn smallest_near_best(&self, changes_producer: bool) -> Option<&'a Outcome> {
        let is_eligible = |outcome: &&Outcome| {
            outcome.change.producer.is_changed() == changes_producer
                && self.goals.allow(outcome.change.setting)
                && self.is_worthwhile(outcome)
        };
        let eligible: Vec<&'a Outcome> = self.outcomes.iter().filter(is_eligible).collect();
        let best = eligible.iter().map(|outcome| outcome.rate().median).fold(0.0, f64::max);
        eligible.into_iter().find(|outcome| outcome.rate().median >= SHARE_OF_BEST * best)
    }

    /// Why another run could well decide otherwise.
    fn doubt(&self, chosen: Option<&Outcome>, alternative: Option<&Outcome>) -> Option<String> {
        let cause = match chosen {
            None => {
                let near =
                    self.outcomes.iter().find(|it| self.objection(it) == Some(WITHIN_NOISE))?;
                format!("{} met your goals, but its gain is within the noise", near.change)
            }
            Some(chosen)
                if !self.goals.allow_rate(chosen.rate().min)
                    || !self.goals.allow_p99(chosen.p99_ms().max) =>
            {
                format!("{} met your goals in the median, but not in every repeat", chosen.change)
            }
            Some(chosen) => {
                let is_kept = chosen.change == self.baseline().change && alternative.is_none();
                if self.has_need() || !is_kept {
                    return None;
                }
                let is_near = |it: &&Outcome| {
                    self.goals.allow(it.change.setting) && self.gain(it) >= GAIN_MIN
                };
                let near = self.outcomes.iter().find(is_near)?;
                format!("{} was faster in the median, but not in every repeat", near.change)
            }
        };
        Some(format!("The noise is too high to decide: {cause}. {QUIETER}"))
    }

    fn roughness(&self, chosen: Option<&Outcome>) -> Option<String> {
        let rates = [self.baseline()].into_iter().chain(chosen).map(|it| it.records_per_second);
        let noise = rates.map(|rate| rate.furthest() / rate.median).fold(0.0, f64::max);
        let percent = 100.0 * noise;
        (noise > NOISE_MAX).then(|| {
            format!("The figures are rough: a repeat lay {percent:.0}% from its median. {QUIETER}")
        })
    }

    fn reason(&self, chosen: Option<&Outcome>, alternative: Option<&Outcome>) -> String {
        let baseline = self.baseline().change;
        let Some(chosen) = chosen else {
            let is_near = self.outcomes.iter().any(|it| self.objection(it) == Some(WITHIN_NOISE));
            let reason = if is_near {
                "No change clearly meets your goals, so change nothing yet."
            } else {
                "No change of the producer or the flush setting meets your goals. More partitions \
                 and cores, or a faster disk, may; otherwise relax a goal."
            };
            return reason.into();
        };
        let Change { setting, producer } = chosen.change;
        let name = if setting.is_strict() {
            "syncing every acknowledgement".into()
        } else {
            setting.to_string()
        };
        let gives = |outcome: &Outcome| {
            let (rate, gain) = (figure(outcome.rate().median), self.gain(outcome));
            format!("gives {rate} records/s, {gain:.1} times as many")
        };
        let action = if chosen.change == baseline && self.has_need() {
            format!("Keep {name}: it meets your goals.")
        } else if chosen.change == baseline && alternative.is_some() {
            format!("Keep {name}: no change of the producer is clearly faster.")
        } else if chosen.change == baseline {
            format!("Keep {name}: nothing that was tried would help.")
        } else if producer.is_changed() {
            let verb = if setting == baseline.setting { "Keep" } else { "Change to" };
            format!(
                "{verb} {name}, and change the producer: {producer}. That {}, if the application \
                 has that many to send.",
                gives(chosen)
            )
        } else {
            format!(
                "Change to {name}, the safest setting that meets your goals. It {}.",
                gives(chosen)
            )
        };
        let is_safe = setting.is_strict();
        let mut reason = if is_safe { action } else { format!("{action} {}", setting.risk()) };
        if let Some(window) = alternative {
            let (change, risk) = (window.change, window.change.setting.risk());
            let condition = if producer.is_changed() {
                "If the producer cannot change"
            } else {
                "If you can accept a loss window"
            };
            reason += &format!(" {condition}, {change} {}. {risk}", gives(window));
        }
        reason
    }
}

impl Decision {
    pub(crate) fn headline(&self, baseline: Change) -> String {
        let change = self.chosen.filter(|&chosen| chosen != baseline);
        match (self.verdict, change) {
            (Verdict::NoGoals, Some(change)) => format!("Faster at no risk: {change}"),
            (Verdict::NoGoals, None) => "No change is recommended".into(),
            (Verdict::Met, Some(change)) => format!("Your goals are met with {change}"),
            (Verdict::Met, None) => "Your goals are met without a change".into(),
            (Verdict::Undecided, _) => "Too noisy to say whether your goals are met".into(),
            (Verdict::Unmet, _) => "Your goals are not met".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{in_flight, outcome, window};

    /// The default, then windows of 10 and 100 ms, with these rates.
    fn windows(rates: [[f64; 3]; 3]) -> Vec<Outcome> {
        let changes = [Change::default(), window(10), window(100)];
        changes.into_iter().zip(rates).map(|(change, rates)| outcome(change, rates)).collect()
    }

    fn clear() -> Vec<Outcome> {
        windows([[90.0, 100.0, 110.0], [190.0, 200.0, 210.0], [390.0, 400.0, 410.0]])
    }

    fn decide(outcomes: &[Outcome], goals: Goals) -> Decision {
        Judge { outcomes, goals }.decide()
    }

    fn at_least(records: f64) -> Goals {
        Goals { min_throughput: Some(records), ..Goals::default() }
    }

    #[test]
    fn safest_setting_that_meets_the_goals_is_chosen() {
        let prompt = Goals { max_p99_ms: Some(3.0), ..Goals::default() };
        for (goals, chosen, verdict) in [
            (Goals::default(), Some(Change::default()), Verdict::NoGoals),
            (at_least(80.0), Some(Change::default()), Verdict::Met),
            (at_least(150.0), Some(window(10)), Verdict::Met),
            (at_least(195.0), Some(window(10)), Verdict::Undecided),
            (prompt, Some(window(100)), Verdict::Met),
            (at_least(500.0), None, Verdict::Unmet),
        ] {
            let decision = decide(&clear(), goals);
            assert_eq!((decision.chosen, decision.verdict), (chosen, verdict), "{goals}");
        }
    }

    #[test]
    fn change_that_risks_nothing_is_preferred_to_a_faster_window() {
        let mut outcomes = clear();
        outcomes.insert(1, outcome(in_flight(5), [160.0, 170.0, 180.0]));
        let decision = decide(&outcomes, at_least(150.0));
        assert_eq!((decision.chosen, decision.alternative), (Some(in_flight(5)), Some(window(10))));
        assert_eq!(decide(&outcomes, at_least(300.0)).chosen, Some(window(100)));

        outcomes[1].batch_wait_ms = 20.0;
        let prompt = Goals { max_p99_ms: Some(7.0), ..Goals::default() };
        assert_eq!(decide(&outcomes, prompt).chosen, Some(window(10)));
    }

    #[test]
    fn without_goals_the_smallest_change_near_the_best_is_chosen() {
        let rates = [(2, 150.0), (3, 800.0), (4, 1000.0)];
        let mut outcomes = vec![outcome(Change::default(), [100.0; 3])];
        outcomes.extend(rates.map(|(requests, rate)| outcome(in_flight(requests), [rate; 3])));
        assert_eq!(decide(&outcomes, Goals::default()).chosen, Some(in_flight(3)));

        let flat = decide(&windows([[100.0; 3], [110.0; 3], [115.0; 3]]), Goals::default());
        assert_eq!((flat.chosen, flat.alternative), (Some(Change::default()), None));
        assert!(flat.reason.contains("nothing that was tried would help"), "{}", flat.reason);
        assert_eq!(flat.noise_warning, None);
    }

    #[test]
    fn loss_goal_is_held_against_the_guarantee() {
        let brief = Goals { max_loss_ms: Some(99), ..at_least(300.0) };
        assert_eq!(decide(&clear(), brief).chosen, None);
        // No run lost anything, but a window in time puts no bound on records.
        let few_records = Goals { max_loss_records: Some(1_000_000), ..at_least(150.0) };
        assert_eq!(decide(&clear(), few_records).chosen, None);
        let widest = crate::setting::Setting::candidates(&few_records).pop().unwrap();
        assert_eq!((widest.flush_messages, few_records.allow(widest)), (Some(1_000_001), true));
    }

    #[test]
    fn window_is_not_recommended_for_a_gain_within_the_noise() {
        let noisy = windows([[90.0, 100.0, 130.0], [115.0, 125.0, 140.0], [131.0, 132.0, 133.0]]);
        for goals in [at_least(120.0), Goals { max_p99_ms: Some(9.0), ..Goals::default() }] {
            let decision = decide(&noisy, goals);
            assert_eq!((decision.chosen, decision.verdict), (None, Verdict::Undecided));
            assert!(decision.noise_warning.unwrap().contains("within the noise"));
        }
        let warning = decide(&noisy, Goals::default()).noise_warning.unwrap();
        assert!(warning.contains("too high to decide"), "{warning}");
    }
}
