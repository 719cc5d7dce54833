//! The changes that are tried, to the producer and to the flush setting, in the order of
//! preference: what risks nothing comes before any window.

use std::fmt;

use flushline_bench::{REQUEST_BYTES_USUAL, Workload};
use flushline_records::batch::Codec;
use serde::Serialize;

use crate::goals::Goals;
use crate::setting::Setting;

const BATCHINGS: [Batching; 3] = [
    Batching { batch_size: 16 << 10, linger_ms: 5 },
    Batching { batch_size: 128 << 10, linger_ms: 20 },
    Batching { batch_size: 512 << 10, linger_ms: 50 },
];
/// The most that an idempotent producer may have in flight.
pub(crate) const IN_FLIGHT_USUAL: u32 = 5;
/// With no more than these in flight, more are tried.
pub(crate) const IN_FLIGHT_FEW: u32 = 2;
/// A producer keeps a batch open for each partition, and is not asked to spend more on them.
const OPEN_BATCH_BYTES_MAX: u64 = 256 << 20;

/// A producer's `batch.size` and `linger.ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Batching {
    pub(crate) batch_size: u32,
    pub(crate) linger_ms: u32,
}

impl Batching {
    /// The bytes in a batch when it is sent. At a fixed rate, `linger.ms` may end it before it is
    /// full.
    fn filled_bytes(self, workload: &Workload) -> u32 {
        let Some(rate) = workload.rate else { return self.batch_size };
        let records = f64::from(rate) * f64::from(self.linger_ms) / 1e3 / open_batches(workload);
        self.batch_size.min((records * f64::from(workload.record_size)) as u32)
    }
}

fn open_batches(workload: &Workload) -> f64 {
    f64::from(workload.partitions) * f64::from(workload.connections)
}

/// What a topic rules out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Constraints {
    pub(crate) batch_bytes_max: u32,
    pub(crate) is_compressed: bool,
}

/// A change of the producer's settings. The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Producer {
    pub(crate) batching: Option<Batching>,
    pub(crate) in_flight: Option<u32>,
    pub(crate) lz4: bool,
}

impl Producer {
    /// From the smallest change to the largest. Each one includes those before it.
    pub(crate) fn candidates(workload: &Workload, constraints: Constraints) -> Vec<Self> {
        let mut candidates = Vec::new();
        let mut latest = Self::default();
        if workload.in_flight <= IN_FLIGHT_FEW {
            latest.in_flight = Some(IN_FLIGHT_USUAL);
            candidates.push(latest);
        }
        for batching in BATCHINGS {
            let larger = Self { batching: Some(batching), ..latest };
            let records = |producer: Self| producer.apply(workload).records_per_batch();
            let open_bytes = u64::from(batching.batch_size) * u64::from(workload.partitions);
            if records(larger) >= 2 * records(latest)
                && batching.batch_size <= constraints.batch_bytes_max
                && open_bytes <= OPEN_BATCH_BYTES_MAX
            {
                latest = larger;
                candidates.push(latest);
            }
        }
        if !constraints.is_compressed {
            candidates.push(Self { lz4: true, ..latest });
        }
        candidates.retain(|candidate| candidate.apply(workload).check().is_ok());
        candidates
    }

    pub(crate) fn is_changed(self) -> bool {
        self != Self::default()
    }

    /// What a producer that sent `workload` sends after the change.
    pub(crate) fn apply(self, workload: &Workload) -> Workload {
        let mut changed = workload.clone();
        if let Some(batching) = self.batching {
            changed.batch_size = batching.filled_bytes(workload);
            let that_fit = REQUEST_BYTES_USUAL / batching.batch_size;
            changed.batches_per_request = workload.batches_per_request.map(|now| now.min(that_fit));
        }
        changed.in_flight = self.in_flight.unwrap_or(workload.in_flight);
        if self.lz4 {
            changed.compression = Codec::Lz4;
        }
        changed
    }

    /// How long a batch's first record waits for the others, at this rate.
    pub(crate) fn batch_wait_ms(self, workload: &Workload, records_per_second: f64) -> f64 {
        let Some(batching) = self.batching else { return 0.0 };
        let records = f64::from(self.apply(workload).records_per_batch()) * open_batches(workload);
        (1e3 * records / records_per_second).min(batching.linger_ms.into())
    }
}

impl fmt::Display for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.batching.map(|batching| format!("{} KiB batches", batching.batch_size >> 10)),
            self.in_flight.map(|requests| format!("{requests} in flight")),
            self.lz4.then(|| "lz4".to_owned()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// A flush setting, and a change of the producer that runs under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Change {
    #[serde(flatten)]
    pub(crate) setting: Setting,
    pub(crate) producer: Producer,
}

impl Change {
    pub(crate) fn of_setting(setting: Setting) -> Self {
        Self { setting, producer: Producer::default() }
    }

    /// First no change at all, then those of the producer, then `windows` from the narrowest. If
    /// `current` may lose more than `goals` allow, the producer's changes go without a window.
    pub(crate) fn candidates(
        current: Setting,
        producers: &[Producer],
        mut windows: Vec<Setting>,
        goals: &Goals,
    ) -> Vec<Self> {
        let mut candidates = vec![Self::of_setting(current)];
        let mut setting = current;
        if !goals.allow(current) {
            setting = Setting::default();
            candidates.push(Self::of_setting(setting));
        }
        candidates.extend(producers.iter().map(|&producer| Self { setting, producer }));
        windows.retain(|window| !window.is_strict() && *window != current);
        windows.sort_unstable_by_key(|window| window.bounds());
        candidates.extend(windows.into_iter().map(Self::of_setting));
        candidates
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.producer.is_changed(), self.setting.is_strict()) {
            (false, _) => write!(f, "{}", self.setting),
            (true, true) => write!(f, "{}", self.producer),
            (true, false) => write!(f, "{}, {}", self.producer, self.setting),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::single_records;

    const FREE: Constraints = Constraints { batch_bytes_max: 1 << 20, is_compressed: false };

    fn names(workload: &Workload, constraints: Constraints) -> Vec<String> {
        Producer::candidates(workload, constraints).iter().map(Producer::to_string).collect()
    }

    #[test]
    fn only_what_the_producer_lacks_is_tried() {
        let all = names(&single_records(), FREE);
        assert_eq!(all[..2], ["5 in flight", "16 KiB batches, 5 in flight"]);
        assert_eq!(all[4..], ["512 KiB batches, 5 in flight, lz4"]);

        let bulk = Workload { batch_size: 512 << 10, in_flight: 5, ..single_records() };
        assert_eq!(names(&bulk, FREE), ["lz4"]);
        assert!(names(&bulk, Constraints { is_compressed: true, ..FREE }).is_empty());

        let small = Workload { in_flight: 5, ..single_records() };
        let tight = Constraints { batch_bytes_max: 100_000, is_compressed: true };
        assert_eq!(names(&small, tight), ["16 KiB batches"]);
    }

    #[test]
    fn batch_holds_no_more_than_arrives_within_the_linger() {
        let paced = Workload { rate: Some(1000), ..single_records() };
        let producer = Producer { batching: Some(BATCHINGS[2]), ..Producer::default() };
        assert_eq!(producer.apply(&paced).records_per_batch(), 50);
        assert_eq!(producer.batch_wait_ms(&paced, 1000.0), 50.0);
        assert_eq!(producer.batch_wait_ms(&single_records(), 512_000.0), 1.0);
    }

    #[test]
    fn windows_come_last_and_in_the_order_of_their_guarantee() {
        let (goals, producers) =
            (Goals::default(), [Producer { lz4: true, ..Producer::default() }]);
        let changes =
            Change::candidates(Setting::default(), &producers, Setting::candidates(&goals), &goals);
        let names: Vec<_> = changes.iter().map(Change::to_string).collect();
        assert_eq!(names[..3], ["default", "lz4", "flush.ms=2"]);
        assert_eq!(names[4..6], ["flush.ms=100", "flush.messages=100"]);

        let wide = Setting { flush_ms: Some(500), flush_messages: None };
        let goals = Goals { max_loss_ms: Some(10), ..goals };
        let changes = Change::candidates(wide, &producers, Setting::replayed(&goals), &goals);
        let names: Vec<_> = changes.iter().map(Change::to_string).collect();
        assert_eq!(names, ["flush.ms=500", "default", "lz4", "flush.ms=10"]);
    }
}
