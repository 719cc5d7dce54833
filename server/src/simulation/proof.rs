//! Shows that the simulation can fail: without any one of the safety rules, some seed objects.

use std::panic::catch_unwind;

use strum::VariantArray;

use super::themes::Theme;
use crate::rules::{DROPPED, Rule};

/// How many seeds of its theme a rule gets.
const SEEDS_MAX: usize = 80;

fn theme_for(rule: Rule) -> Theme {
    match rule {
        Rule::AllInSyncHold
        | Rule::FrozenWatermark
        | Rule::JoinCaughtUp
        | Rule::MatchByEpoch
        | Rule::ElectComplete => Theme::Crashes,
        Rule::CompareAfterCrash | Rule::LastRun | Rule::RecopyCompacted => Theme::Restore,
        Rule::LogIsWhole => Theme::JournalDamage,
        Rule::TargetInSync => Theme::Reassignment,
        Rule::DeleteEverywhere | Rule::CompactBelowAll => Theme::Deletion,
        Rule::LeaderDeletes | Rule::SteadyClock | Rule::PeerClocks => Theme::Clocks,
        Rule::SoundDiskLeads => Theme::BadDisks,
        Rule::CatchUpFirst => Theme::Permissions,
    }
}

fn fails(seed: u64, dropped: Option<Rule>) -> bool {
    DROPPED.set(dropped);
    catch_unwind(|| super::run(seed, false)).is_err()
}

#[test]
fn dropping_any_cluster_rule_is_caught() {
    let mut missed = Vec::new();
    for &rule in Rule::VARIANTS {
        let mut seeds = (0..).filter(|&seed| Theme::of(seed) == theme_for(rule)).take(SEEDS_MAX);
        match seeds.find(|&seed| fails(seed, Some(rule))) {
            Some(seed) => {
                assert!(
                    !fails(seed, None),
                    "FLUSHLINE_SEEDS={seed} fails with every rule in place"
                );
                println!("without {rule:?}, seed {seed} fails");
            }
            None => missed.push(rule),
        }
    }
    assert!(missed.is_empty(), "no seed needs {missed:?}");
}
