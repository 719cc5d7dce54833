//! The stages of a produce request, and a histogram for each.
//!
//! Every request is recorded once in every stage, so the stages' means add up to the mean latency.
//! A core counts into fixed buckets of its own, and a scrape sums those of all cores.

use std::time::Duration;

use super::exporter::SECONDS;
use super::page::Page;

/// A stage's number is its index in [`StageTimes`].
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Queue,
    Validation,
    Write,
    Sync,
    Replication,
    Reply,
}

impl Stage {
    pub(crate) const ALL: [Self; 6] =
        [Self::Queue, Self::Validation, Self::Write, Self::Sync, Self::Replication, Self::Reply];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Validation => "validation",
            Self::Write => "write",
            Self::Sync => "sync",
            Self::Replication => "replication",
            Self::Reply => "reply",
        }
    }
}

/// What one request spent in each of [`Stage::ALL`].
pub(crate) type StageTimes = [Duration; Stage::ALL.len()];

#[derive(Clone, Default)]
struct Histogram {
    /// One for each of [`SECONDS`], and one for longer times. They are not cumulative.
    counts: [u64; SECONDS.len() + 1],
    sum: Duration,
}

/// The produce requests that one core has answered.
#[derive(Clone, Default)]
pub(crate) struct StageHistograms([Histogram; Stage::ALL.len()]);

impl StageHistograms {
    pub(crate) fn record(&mut self, times: &StageTimes) {
        for (histogram, &time) in self.0.iter_mut().zip(times) {
            // Most stages are in the first buckets, so a scan beats a binary search.
            let seconds = time.as_secs_f64();
            let bucket = SECONDS.iter().take_while(|&&bound| bound < seconds).count();
            histogram.counts[bucket] += 1;
            histogram.sum += time;
        }
    }

    pub(crate) fn describe(page: &mut Page, cores: &[&Self]) {
        let help =
            "Time that a produce request spent in one stage. The stages make up its latency.";
        let mut family = page.histogram("flushline_produce_stage_seconds", help);
        for stage in Stage::ALL {
            let histograms = || cores.iter().map(move |core| &core.0[stage as usize]);
            let (name, mut count) = (stage.name(), 0);
            let bounds = SECONDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
            for (bucket, bound) in bounds.enumerate() {
                count += histograms().map(|it| it.counts[bucket]).sum::<u64>();
                family.add_part("_bucket", &[("stage", &name), ("le", &bound)], count);
            }
            let sum: Duration = histograms().map(|it| it.sum).sum();
            family.add_part("_sum", &[("stage", &name)], sum.as_secs_f64());
            family.add_part("_count", &[("stage", &name)], count);
        }
    }
}

#[test]
fn cores_are_summed_into_cumulative_buckets() {
    let mut cores = [StageHistograms::default(), StageHistograms::default()];
    for (core, millis) in [(0, 0), (0, 250), (1, 500), (1, 60_000)] {
        let mut times = StageTimes::default();
        times[Stage::Sync as usize] = Duration::from_millis(millis);
        cores[core].record(&times);
    }
    let mut page = Page(String::new());
    StageHistograms::describe(&mut page, &cores.each_ref());
    for series in [
        r#"bucket{stage="sync",le="0.000025"} 1"#,
        r#"bucket{stage="sync",le="0.1"} 1"#,
        r#"bucket{stage="sync",le="0.25"} 2"#,
        r#"bucket{stage="sync",le="30"} 3"#,
        r#"bucket{stage="sync",le="+Inf"} 4"#,
        r#"sum{stage="sync"} 60.75"#,
        r#"count{stage="sync"} 4"#,
        r#"bucket{stage="reply",le="0.000025"} 4"#,
    ] {
        let line = format!("flushline_produce_stage_seconds_{series}\n");
        assert!(page.0.contains(&line), "no {line} in {}", page.0);
    }
}
