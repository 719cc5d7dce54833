//! Inputs that the tests of several modules share.

use flushline_bench::summary::Spread;
use flushline_bench::{Acks, Workload};
use flushline_records::batch::Codec;

use crate::change::{Change, Producer};
use crate::setting::Setting;
use crate::sweep::{Outcome, Repeat};

/// One record of 1 KiB in flight.
pub(crate) fn single_records() -> Workload {
    Workload {
        partitions: 1,
        replication_factor: None,
        record_size: 1024,
        batch_size: 0,
        batches_per_request: None,
        connections: 1,
        in_flight: 1,
        acks: Acks::All,
        compression: Codec::None,
        idempotent: false,
        keyed: false,
        rate: None,
    }
}

pub(crate) fn window(ms: u32) -> Change {
    Change::of_setting(Setting { flush_ms: Some(ms), flush_messages: None })
}

pub(crate) fn in_flight(requests: u32) -> Change {
    let producer = Producer { in_flight: Some(requests), ..Producer::default() };
    Change { producer, ..Change::default() }
}

/// Three repeats with these rates. Latency is their inverse.
pub(crate) fn outcome(change: Change, rates: [f64; 3]) -> Outcome {
    let repeat =
        |records_per_second| Repeat { records_per_second, watched_records_per_second: None };
    let mut outcome = Outcome {
        change,
        records_per_second: Spread::of(rates).unwrap(),
        repeats: rates.map(repeat).to_vec(),
        ..Outcome::default()
    };
    outcome.acknowledgement.p99_ms = Spread::of(rates.map(|rate| 1000.0 / rate)).unwrap();
    outcome
}
