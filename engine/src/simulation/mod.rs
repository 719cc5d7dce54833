//! The real engine on a simulated disk and clock, driven and judged from one seed.
//!
//! `FLUSHLINE_SEEDS=0..100000` runs more seeds, and `FLUSHLINE_SEEDS=417` replays one.

mod catch_up;
mod conversion;
mod deadlines;
mod erasure;
mod mending;
mod model;
mod scenario;
mod transactions;
mod workload;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use crate::rules::{self, Rule};

const FAILURES_SHOWN: usize = 20;

/// Each dropped rule must be caught within this many seeds.
const SEEDS_TO_CATCH: u64 = 5_000;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("FLUSHLINE_SEEDS") else { return default };
    let number =
        |text: &str| text.parse::<u64>().expect("FLUSHLINE_SEEDS is a seed, or FIRST..END");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// What the judge said, if it objected.
fn failure(seed: u64, dropped: Option<Rule>) -> Option<String> {
    objection(scenario::run, seed, dropped).or_else(|| objection(mending::run, seed, dropped))
}

fn objection(scenario: fn(u64), seed: u64, dropped: Option<Rule>) -> Option<String> {
    rules::set_dropped(dropped);
    let outcome = catch_unwind(|| scenario(seed));
    rules::set_dropped(None);
    let panic = outcome.err()?;
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    Some(text.unwrap_or_default().to_owned())
}

fn assert_passes(scenario: fn(u64), default: Range<u64>) {
    let failed =
        |seed| Some(format!("FLUSHLINE_SEEDS={seed} fails: {}", objection(scenario, seed, None)?));
    let failures = seeds(default).filter_map(failed).inspect(|failure| println!("{failure}"));
    let failures: Vec<String> = failures.take(FAILURES_SHOWN).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn no_acknowledged_record_is_lost() {
    assert_passes(scenario::run, 0..2000);
}

#[test]
fn consumers_get_all_that_was_committed_and_nothing_else() {
    assert_passes(transactions::run, 0..400);
}

#[test]
fn damaged_replicas_are_mended_from_each_other() {
    assert_passes(mending::run, 0..400);
}

#[test]
fn directory_of_format_1_opens_whole_through_crashes_at_any_step() {
    assert_passes(conversion::run, 0..40);
}

#[test]
fn deleted_records_leave_the_disk_in_the_stated_time() {
    assert_passes(erasure::run, 0..100);
}

#[test]
fn neighbouring_partitions_share_their_reads_of_the_journal() {
    assert_passes(catch_up::neighbours_share_their_reads, 0..10);
}

#[test]
fn reads_of_old_records_leave_the_disk_to_small_commits() {
    assert_passes(catch_up::reads_leave_the_disk_to_small_commits, 0..10);
}

#[test]
fn cleaning_has_no_work_before_the_time_that_it_names() {
    assert_passes(deadlines::run, 0..100);
}

#[test]
fn dropping_any_rule_is_caught() {
    for &rule in <Rule as strum::VariantArray>::VARIANTS {
        let caught = (0..SEEDS_TO_CATCH).find_map(|seed| Some((seed, failure(seed, Some(rule))?)));
        let (seed, objection) =
            caught.unwrap_or_else(|| panic!("the simulation passes without {rule:?}"));
        assert_eq!(failure(seed, None), None, "seed {seed} fails with all rules, too");
        println!(
            "without {rule:?}, seed {seed} fails: {}",
            objection.lines().next().unwrap_or_default()
        );
    }
}

#[test]
fn segment_that_is_too_old_is_compacted_in_the_sweep_that_closes_it() {
    use flushline_records::Offset;
    use flushline_records::batch::{BatchBuilder, Codec};

    use crate::{Compaction, LogConfig};

    let run = |seed| {
        let (mut world, log) = (world::World::new(seed), world::partition(0));
        world.start(None).unwrap().unwrap();
        let (store, policy) = (world.store(0), Compaction::default().lag_ms(0, 0));
        store.create(log, "t", LogConfig::default()).unwrap();
        let mut builder = BatchBuilder::new(Codec::None);
        (0..2).for_each(|_| builder.push(1, Some(b"key"), Some(b"value"), &[]));
        store.append(log, builder.finish()).unwrap();
        let is_compacted = world.finish(async move {
            store.sync(log, Offset::new(2)).await.unwrap();
            store.roll_segments(&[(log, policy)]).await;
            store.compact(log, policy, Offset::new(2)).await.unwrap()
        });
        assert!(is_compacted);
    };
    assert_passes(run, 0..20);
}
