//! Proposes where replicas should live. A replica stays where it is unless its broker is not
//! wanted, or moving it spreads a partition over more racks or evens out the brokers' counts.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::files::Assignment;

/// The brokers to use, each with its rack.
pub(super) type Racks = BTreeMap<i32, Option<String>>;
type Counts = BTreeMap<i32, usize>;

pub(super) fn propose(current: &Assignment, racks: &Racks) -> anyhow::Result<Assignment> {
    let mut all: Vec<_> = current.values().cloned().collect();
    for replicas in &mut all {
        replicas.retain(|id| racks.contains_key(id));
    }
    let mut held = count(racks, all.iter().flatten());
    for ((partition, present), replicas) in current.iter().zip(&mut all) {
        let (factor, brokers) = (present.len(), racks.len());
        ensure!(
            factor <= brokers,
            "{partition} has {factor} replicas, and --broker-list only {brokers} broker(s); list more"
        );
        while let Some(id) = best_broker(racks, &held, replicas).filter(|_| replicas.len() < factor)
        {
            *held.entry(id).or_default() += 1;
            replicas.push(id);
        }
    }

    // Balance each topic by itself before all together, since one topic's partitions are alike in
    // size and load.
    let partitions: Vec<_> = current.keys().collect();
    let mut topics = Vec::new();
    for topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
        let start = topics.last().map_or(0, |last: &std::ops::Range<usize>| last.end);
        topics.push(start..start + topic.len());
    }
    topics.push(0..all.len());
    for span in &topics {
        even_out_replicas(racks, &mut all[span.clone()]);
    }
    for span in topics {
        even_out_leaders(racks, &mut all[span]);
    }
    let mut proposed = Assignment::new();
    proposed.extend(current.keys().cloned().zip(all));
    Ok(proposed)
}

fn count<'a>(racks: &Racks, ids: impl Iterator<Item = &'a i32>) -> Counts {
    let mut counts = Counts::new();
    for &id in racks.keys() {
        counts.insert(id, 0);
    }
    for &id in ids {
        *counts.entry(id).or_default() += 1;
    }
    counts
}

/// How many of `replicas` are in the rack of broker `id`.
fn replicas_in_rack(racks: &Racks, replicas: &[i32], id: i32) -> usize {
    replicas.iter().filter(|other| racks[other] == racks[&id]).count()
}

/// The best broker to join `replicas`.
fn best_broker(racks: &Racks, held: &Counts, replicas: &[i32]) -> Option<i32> {
    let others = racks.keys().copied().filter(|id| !replicas.contains(id));
    others.min_by_key(|&id| (replicas_in_rack(racks, replicas, id), held[&id]))
}

/// A pass moves at most one replica of each partition, so that the copying is spread.
fn even_out_replicas(racks: &Racks, all: &mut [Vec<i32>]) {
    let (mut held, mut has_moved) = (count(racks, all.iter().flatten()), true);
    while std::mem::take(&mut has_moved) {
        for replicas in all.iter_mut() {
            let gain = |index: usize| {
                let mut rest = replicas.clone();
                let old = rest.remove(index);
                let new = best_broker(racks, &held, &rest)?;
                let cost = |id, extra| (replicas_in_rack(racks, &rest, id), held[&id] + extra);
                (cost(new, 1) < cost(old, 0)).then_some((cost(old, 0), index, old, new))
            };
            if let Some((_, index, old, new)) = (0..replicas.len()).filter_map(gain).max() {
                (replicas[index], has_moved) = (new, true);
                held.entry(old).and_modify(|count| *count -= 1);
                held.entry(new).and_modify(|count| *count += 1);
            }
        }
    }
}

fn even_out_leaders(racks: &Racks, all: &mut [Vec<i32>]) {
    let (mut led, mut has_moved) = (count(racks, all.iter().filter_map(|it| it.first())), true);
    while std::mem::take(&mut has_moved) {
        for replicas in all.iter_mut() {
            let idlest = (0..replicas.len()).min_by_key(|&index| led[&replicas[index]]);
            if let Some(index) = idlest.filter(|&it| led[&replicas[it]] + 1 < led[&replicas[0]]) {
                led.entry(replicas[0]).and_modify(|count| *count -= 1);
                led.entry(replicas[index]).and_modify(|count| *count += 1);
                replicas.swap(0, index);
                has_moved = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Partition;
    use super::*;

    fn rackless(ids: &[i32]) -> Racks {
        ids.iter().map(|&id| (id, None)).collect()
    }

    /// Twelve partitions, evenly on brokers 1 to 3.
    fn even(factor: i32) -> Assignment {
        let replicas = |index: i32| (0..factor).map(|step| 1 + (index + step) % 3).collect();
        (0..12).map(|index| (Partition::new("t", index), replicas(index))).collect()
    }

    fn copies(from: &Assignment, to: &Assignment) -> usize {
        to.iter().map(|(at, new)| new.iter().filter(|id| !from[at].contains(id)).count()).sum()
    }

    #[test]
    fn new_broker_gets_its_share_and_nothing_else_is_copied() {
        let (before, racks) = (even(3), rackless(&[1, 2, 3, 4]));
        assert_eq!(propose(&before, &rackless(&[1, 2, 3])).unwrap(), before);
        let after = propose(&before, &racks).unwrap();
        assert!(count(&racks, after.values().flatten()).values().all(|&held| held == 9));
        assert!(count(&racks, after.values().map(|it| &it[0])).values().all(|&led| led == 3));
        assert_eq!(copies(&before, &after), 9);
    }

    #[test]
    fn only_the_replicas_of_a_retired_broker_move() {
        let before = even(2);
        let after = propose(&before, &rackless(&[1, 2])).unwrap();
        assert!(after.values().all(|it| it.len() == 2 && it.contains(&1) && it.contains(&2)));
        assert_eq!(copies(&before, &after), 8);
        assert!(propose(&before, &rackless(&[1])).is_err());
    }

    #[test]
    fn racks_count_for_more_than_even_numbers() {
        let racks = [(1, "a"), (2, "a"), (3, "a"), (4, "b")].map(|(id, it)| (id, Some(it.into())));
        let after = propose(&even(2), &racks.into()).unwrap();
        assert!(after.values().all(|it| it.len() == 2 && it.contains(&4)), "{after:?}");
    }

    #[test]
    fn topics_of_one_partition_are_spread_too() {
        let before = ["a", "b", "c"].map(|topic| (Partition::new(topic, 0), vec![1])).into();
        let racks = rackless(&[1, 2, 3]);
        let after = propose(&before, &racks).unwrap();
        assert!(count(&racks, after.values().flatten()).values().all(|&held| held == 1));
    }
}
