//! Whole clusters of real nodes on simulated disks, network and time, driven and checked from one
//! seed. Only sockets, threads and Kafka's framing are left out.
//!
//! `FLUSHLINE_SEEDS=0..10000` runs more seeds, and `FLUSHLINE_SEEDS=417` replays one, with its log.

mod caller;
mod checker;
mod clients;
mod dropped_rules;
mod faults;
mod inspection;
mod machine;
mod network;
mod scenario;
mod storage_faults;
mod themes;
mod transactions;

use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;

use tokio::runtime::{Builder, RngSeed, UnhandledPanic};
use tokio::task::LocalSet;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;

const FAILURES_SHOWN: usize = 10;

pub(crate) fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("FLUSHLINE_SEEDS") else { return default };
    let number = |text: &str| text.parse().expect("FLUSHLINE_SEEDS is a seed, or FIRST..END");
    let (first, end) = text.split_once("..").unwrap_or((&text, ""));
    number(first)..if end.is_empty() { number(first) + 1 } else { number(end) }
}

/// A set of tasks in which one panic stops the whole run.
fn tasks() -> Rc<LocalSet> {
    let mut tasks = LocalSet::new();
    tasks.unhandled_panic(UnhandledPanic::ShutdownRuntime);
    Rc::new(tasks)
}

/// Gives a digest of all that the clients were told, and when.
fn run(seed: u64, has_transactions: bool) -> u64 {
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    let (runtime, outside) = (runtime.build().unwrap(), tasks());
    outside.block_on(&runtime, scenario::run(seed, has_transactions, Rc::downgrade(&outside)))
}

#[test]
fn cluster_keeps_what_it_acknowledged_and_recovers_by_itself() {
    run_all(seeds(0..40), false);
}

#[test]
fn jobs_commit_each_step_exactly_once_and_leave_no_transaction_hanging() {
    run_all(seeds(0..12), true);
}

fn run_all(seeds: Range<u64>, has_transactions: bool) {
    let log = tracing_subscriber::fmt().with_test_writer().without_time().finish();
    let log = log.with(filter_fn(|event| !event.target().starts_with("openraft")));
    let _replay = (seeds.end - seeds.start == 1).then(|| tracing::subscriber::set_default(log));
    let failed = seeds.filter(|&seed| catch_unwind(|| run(seed, has_transactions)).is_err());
    let failed = failed.inspect(|seed| println!("FLUSHLINE_SEEDS={seed} fails, as shown above"));
    let failed: Vec<_> = failed.take(FAILURES_SHOWN).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn seed_replays_exactly() {
    let digests = [1, 2, 1, 2].map(|seed| run(seed, false));
    assert!(digests[..2] == digests[2..] && digests[0] != digests[1], "{digests:?}");
}
