//! Shows that the simulation can fail: without any one of the safety rules, some seed fails.

use std::panic::catch_unwind;

use strum::VariantArray;

use super::themes::Theme;
use crate::rules::{DROPPED, Rule};

/// How many seeds of its theme a rule gets.
const SEEDS_MAX: usize = 80;

fn theme_for(rule: Rule) -> Theme {
    match rule {
        Rule::AllInSyncHold | Rule::JoinCaughtUp | Rule::MatchByEpoch | Rule::ElectComplete => {
            Theme::Crashes
        }
        Rule::CompareAfterCrash | Rule::SharedRecords | Rule::LastRun | Rule::RecopyCompacted => {
            Theme::Restore
        }
        Rule::LogIsWhole => Theme::JournalDamage,
        Rule::TargetInSync => Theme::Reassignment,
        Rule::FrozenWatermark | Rule::DeleteEverywhere | Rule::CompactBelowAll => Theme::Deletion,
        Rule::LeaderDeletes | Rule::SteadyClock | Rule::PeerClocks => Theme::Clocks,
        Rule::SoundDiskLeads => Theme::BadDisks,
        Rule::CatchUpFirst => Theme::Permissions,
    }
}

/// The rule that also stops each simulated schedule that `rule` stops, so that both must be
/// dropped.
fn backup_of(rule: Rule) -> Option<Rule> {
    (rule == Rule::LogIsWhole).then_some(Rule::SharedRecords)
}

fn fails(seed: u64, dropped: [Option<Rule>; 2]) -> bool {
    DROPPED.set(dropped);
    catch_unwind(|| super::run(seed, false)).is_err()
}

#[test]
fn dropping_any_cluster_rule_is_caught() {
    let mut missed = Vec::new();
    for &rule in Rule::VARIANTS {
        let mut seeds = (0..).filter(|&seed| Theme::of(seed) == theme_for(rule)).take(SEEDS_MAX);
        let backup = backup_of(rule);
        let needs_it =
            |&seed: &u64| fails(seed, [backup, Some(rule)]) && !fails(seed, [backup, None]);
        match seeds.find(needs_it) {
            Some(seed) => println!("without {rule:?}, seed {seed} fails"),
            None => missed.push(rule),
        }
    }
    assert!(missed.is_empty(), "no seed needs {missed:?}");
}
