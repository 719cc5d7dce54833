//! Predicts the watched topic's rate after each change, from a replay.
//!
//! A replay's own rates say little: it may run on another machine, or share one with the watched
//! broker. So the observed rate is scaled by the ratio of a changed run to the unchanged run of the
//! same repeat, and then capped.

use flushline_bench::summary::Spread;

use super::diagnosis::Limit;
use crate::sweep::{Outcome, Repeat};

/// A topic that keeps this share of its rate during a run does not compete with the run.
const UNDISTURBED_SHARE: f64 = 0.85;

/// The first of `outcomes` is the observed shape.
pub(super) fn predict(outcomes: &mut [Outcome], observed: f64, limit: Limit) {
    let Some((baseline, changed)) = outcomes.split_first_mut() else { return };
    baseline.predicted_records_per_second = Spread::of([observed]);
    for outcome in changed {
        let rates = outcome.repeats.iter().zip(&baseline.repeats).map(|(run, unchanged)| {
            let scaled = observed * run.records_per_second / unchanged.records_per_second;
            scaled.min(cap(run, unchanged, observed, limit))
        });
        outcome.predicted_records_per_second = Spread::of(rates);
    }
}

/// The most that the change of `run` can give.
///
/// If it or the `unchanged` run slowed the watched topic, the two compete, and the ratio flatters a change
/// that avoids the competition or wins more of it. The change is then credited with no more than
/// its run and the watched topic reached together.
fn cap(run: &Repeat, unchanged: &Repeat, observed: f64, limit: Limit) -> f64 {
    let watched = |run: &Repeat| run.watched_records_per_second.unwrap_or(observed);
    if limit == Limit::Producers {
        observed
    } else if watched(run).min(watched(unchanged)) < UNDISTURBED_SHARE * observed {
        run.records_per_second + watched(run)
    } else {
        f64::INFINITY
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::Change;
    use crate::examples::{in_flight, outcome};

    /// The topic had 1,000 records a second, and kept `watched` during the changed runs.
    fn predicted(unchanged: [f64; 3], changed: [f64; 3], watched: f64, limit: Limit) -> Spread {
        let mut outcomes = [outcome(Change::default(), unchanged), outcome(in_flight(5), changed)];
        for repeat in &mut outcomes[1].repeats {
            repeat.watched_records_per_second = Some(watched);
        }
        predict(&mut outcomes, 1000.0, limit);
        assert_eq!(outcomes[0].rate().median, 1000.0);
        outcomes[1].rate()
    }

    #[test]
    fn drift_between_repeats_cancels_out() {
        let rate = predicted([100.0, 200.0, 400.0], [300.0, 600.0, 1200.0], 1000.0, Limit::Sync);
        assert_eq!((rate.min, rate.max), (3000.0, 3000.0));
    }

    #[test]
    fn larger_share_of_a_full_disk_is_no_gain() {
        assert_eq!(predicted([500.0; 3], [750.0; 3], 250.0, Limit::DiskBandwidth).median, 1000.0);
    }

    #[test]
    fn producers_that_ask_for_no_more_get_no_more() {
        assert_eq!(predicted([5e3; 3], [5e4; 3], 1000.0, Limit::Producers).median, 1000.0);
    }
}
