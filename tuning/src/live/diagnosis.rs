//! Names what limits a topic, and what should help, from the watched figures alone.

use flushline_bench::summary::{MIB, figure};
use serde::Serialize;

use super::describe::TopicConfig;
use super::traffic::{ONE_IN_FLIGHT, Traffic};
use crate::change::{Change, IN_FLIGHT_FEW, Producer};
use crate::decision::{Decision, Verdict};
use crate::goals::Goals;
use crate::setting::Setting;

/// With fewer requests in the broker, even a producer that waits for each would gain less than a
/// quarter from a broker that took no time.
const IN_FLIGHT_IDLE: f64 = 0.2;
const CPU_FULL: f64 = 0.85;
/// A core that waits for its disk for this share of the time is held up by it.
const DISK_BUSY: f64 = 0.4;
/// The bytes of a larger commit take longer than its sync, on common disks.
const COMMIT_BYTES_LARGE: f64 = 262_144.0;
/// A stage or a topic with this share of the whole is a main part of it.
const MAIN_SHARE: f64 = 0.4;
/// Without a replay, batches grow to this size. Beyond it they gain little.
const BATCH_BYTES_ENOUGH: u32 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Limit {
    Producers,
    Sync,
    DiskBandwidth,
    BrokerCpu,
    Replication,
}

impl Limit {
    pub(super) fn of(traffic: &Traffic, config: &TopicConfig) -> Self {
        let (node, in_flight) = (&traffic.node, traffic.requests_in_flight);
        let (is_cpu_full, is_disk_busy) =
            (node.cpu_share >= CPU_FULL, node.disk_wait_share >= DISK_BUSY);
        let waits_for_syncs = config.setting.is_strict() && is_disk_busy;
        // Requests wait for a full core in their sockets, where they do not count as in flight.
        let fills_a_core = is_cpu_full && node.topic_share >= MAIN_SHARE;
        let waits_alone = waits_for_syncs && in_flight <= ONE_IN_FLIGHT;
        if in_flight < IN_FLIGHT_IDLE && !fills_a_core {
            Self::Producers
        } else if config.replication_factor > 1 && node.share_of(&["replication"]) >= MAIN_SHARE {
            Self::Replication
        } else if is_cpu_full && !waits_alone {
            Self::BrokerCpu
        } else if is_disk_busy && node.sync_bytes >= COMMIT_BYTES_LARGE {
            Self::DiskBandwidth
        } else if waits_for_syncs || node.share_of(&["write", "sync"]) >= MAIN_SHARE {
            Self::Sync
        } else {
            Self::BrokerCpu
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Producers => "its producers",
            Self::Sync => "the disk's sync",
            Self::DiskBandwidth => "the disk's bandwidth",
            Self::BrokerCpu => "the broker's CPU",
            Self::Replication => "replication",
        }
    }

    /// The figures that show this limit.
    pub(super) fn evidence(self, traffic: &Traffic) -> String {
        let node = &traffic.node;
        let (in_flight, request_ms) = (traffic.requests_in_flight, figure(traffic.request_ms));
        match self {
            Self::Producers => format!(
                "The broker answers in {request_ms} ms, and has no request for this topic for at \
                 least {:.0}% of the time. The producers do not ask for more.",
                100.0 * (1.0 - in_flight)
            ),
            Self::Sync => format!(
                "Requests wait for syncs of {} ms. With {in_flight:.1} in flight, a sync carries only \
                 {} KiB.",
                figure(node.sync_ms),
                figure(node.sync_bytes / 1024.0)
            ),
            Self::DiskBandwidth => format!(
                "The disk writes {} MiB/s, and is busy for {:.0}% of the time. A sync already \
                 carries {} KiB.",
                figure(node.disk_bytes_per_second / MIB),
                100.0 * node.disk_wait_share,
                figure(node.sync_bytes / 1024.0)
            ),
            Self::BrokerCpu => format!(
                "The busiest core works for {:.0}% of the time, and waits for the disk for {:.0}%. A \
                 request takes {request_ms} ms.",
                100.0 * node.cpu_share,
                100.0 * node.disk_wait_share
            ),
            Self::Replication => format!(
                "A request takes {request_ms} ms. The node's requests spend {:.0}% of their time \
                 waiting for followers.",
                100.0 * node.share_of(&["replication"])
            ),
        }
    }

    /// What helps beyond the settings that `tune` knows.
    pub(super) fn other_remedy(self) -> &'static str {
        match self {
            Self::Producers => {
                "Look at the application and its network. If it waits for each acknowledgement, \
                 sending without waiting is what helps."
            }
            Self::Sync => "Beyond settings, a disk with faster syncs helps.",
            Self::DiskBandwidth => "Beyond settings, a faster disk or more nodes help.",
            Self::BrokerCpu => {
                "Beyond settings, more cores help, with enough partitions and connections to \
                 spread over them."
            }
            Self::Replication => "Beyond settings, look at the followers' disks and network.",
        }
    }

    /// Advice that nothing has measured. `producers` are the candidates, from the smallest change.
    pub(super) fn suggest(
        self,
        traffic: &Traffic,
        current: Setting,
        producers: &[Producer],
        goals: &Goals,
    ) -> Decision {
        let is_modest = |producer: &&Producer| {
            !producer.lz4 && producer.batching.is_none_or(|it| it.batch_size <= BATCH_BYTES_ENOUGH)
        };
        let modest = producers.iter().rfind(is_modest);
        let producer = match self {
            Self::Producers => None,
            Self::Sync | Self::Replication => modest,
            Self::BrokerCpu => modest.filter(|producer| producer.batching.is_some()),
            Self::DiskBandwidth => producers.iter().find(|producer| producer.lz4),
        };
        let producer = producer.copied().unwrap_or_default();
        let is_few = traffic.requests_in_flight <= f64::from(IN_FLIGHT_FEW);
        let window = Setting::replayed(goals).first().copied();
        let window = window.filter(|_| self == Self::Sync && is_few && current.is_strict());

        let mut sentences = Vec::new();
        if producer.is_changed() {
            sentences.push(format!("Change the producer: {producer}. That adds no risk of loss."));
        }
        if let Some(window) = window {
            let risk = window.risk();
            sentences.push(format!("If the producer cannot change, use {window}. {risk}"));
        }
        let closing = match (sentences.is_empty(), self) {
            (true, Self::Producers) => "No setting of the broker would help.",
            (true, _) => "No setting of the producer or the broker would help.",
            (false, _) => "To measure the gain, add --replay, and name this topic with --topic.",
        };
        sentences.push(closing.into());
        Decision {
            verdict: Verdict::NoGoals,
            chosen: Some(Change { setting: current, producer }),
            alternative: window.map(Change::of_setting),
            reason: sentences.join(" "),
            noise_warning: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::traffic::NodeLoad;
    use super::*;
    use crate::change::Constraints;
    use crate::examples::{single_records, window};

    fn config(replication_factor: usize) -> TopicConfig {
        let setting = Setting::default();
        TopicConfig { partitions: 1, replication_factor, setting, max_message_bytes: 1 << 20 }
    }

    fn traffic(in_flight: f64, cpu_share: f64, disk_wait_share: f64, sync_bytes: f64) -> Traffic {
        let node = NodeLoad {
            topic_share: 1.0,
            cpu_share,
            disk_wait_share,
            sync_bytes,
            ..NodeLoad::default()
        };
        Traffic { requests_in_flight: in_flight, node, ..Traffic::default() }
    }

    #[test]
    fn each_limit_is_told_from_the_others() {
        for (traffic, limit) in [
            (traffic(0.1, 0.1, 0.1, 1e3), Limit::Producers),
            (traffic(0.8, 0.3, 0.7, 1e3), Limit::Sync),
            (traffic(0.8, 0.9, 0.7, 1e3), Limit::Sync),
            (traffic(8.0, 0.4, 0.95, 2e6), Limit::DiskBandwidth),
            (traffic(8.0, 0.95, 0.9, 5e4), Limit::BrokerCpu),
            (traffic(0.3, 0.95, 0.1, 5e4), Limit::BrokerCpu),
        ] {
            assert_eq!(Limit::of(&traffic, &config(1)), limit, "{traffic:?}");
        }

        let mut bystander = traffic(0.1, 0.95, 0.9, 2e6);
        bystander.node.topic_share = 0.01;
        assert_eq!(Limit::of(&bystander, &config(1)), Limit::Producers);

        let mut replicated = traffic(4.0, 0.2, 0.5, 1e4);
        replicated.node.stages_ms.extend([("sync", 1.0), ("replication", 3.0)]);
        assert_eq!(Limit::of(&replicated, &config(3)), Limit::Replication);
        assert_eq!(Limit::of(&replicated, &config(1)), Limit::Sync);
    }

    #[test]
    fn suggestion_follows_the_limit() {
        let free = Constraints { batch_bytes_max: 1 << 20, is_compressed: false };
        let producers = Producer::candidates(&single_records(), free);
        let suggest = |limit: Limit, producers: &[Producer]| {
            let traffic = traffic(0.8, 0.3, 0.7, 1e3);
            limit.suggest(&traffic, Setting::default(), producers, &Goals::default())
        };
        let sync = suggest(Limit::Sync, &producers);
        assert_eq!(sync.chosen.unwrap().to_string(), "128 KiB batches, 5 in flight");
        assert_eq!(sync.alternative, Some(window(10)));
        assert!(suggest(Limit::DiskBandwidth, &producers).chosen.unwrap().producer.lz4);

        for futile in [suggest(Limit::Producers, &producers), suggest(Limit::DiskBandwidth, &[])] {
            assert_eq!((futile.chosen, futile.alternative), (Some(Change::default()), None));
            assert!(futile.reason.starts_with("No setting"), "{}", futile.reason);
        }
    }
}
