//! The node-wide metrics. To add one, add a field here and a row to `docs/metrics.md`.

use metrics::{Counter, Gauge, Histogram, Key, Level, Metadata, Recorder};
use metrics_exporter_prometheus::PrometheusRecorder;

/// Declares [`Metrics`]. Each field's name, with the prefix `flushline_`, is the metric's name, and
/// its doc comment is the exported help text.
macro_rules! handles {
    ($($(#[doc = $help:literal])+ $name:ident: $kind:ident,)+) => {
        #[derive(Clone)]
        pub(crate) struct Metrics {
            $($(#[doc = $help])+ pub(crate) $name: $kind,)+
        }

        impl Metrics {
            pub(super) fn register(recorder: &PrometheusRecorder) -> Self {
                Self {
                    $($name: Handle::register(
                        recorder,
                        Key::from_static_name(concat!("flushline_", stringify!($name))),
                        concat!($($help),+).trim_start(),
                    ),)+
                }
            }
        }
    };
}

handles! {
    /// From a produce request's last byte to its answer.
    produce_latency_seconds: Histogram,
    /// Time to answer a fetch, without its wait for new records.
    fetch_latency_seconds: Histogram,
    /// Time to write and sync one commit round.
    sync_duration_seconds: Histogram,
    /// Records in one commit round.
    commit_records: Histogram,
    /// Bytes in one commit round.
    commit_bytes: Histogram,
    /// Time for which a full flush window held an acknowledgement back.
    acknowledgement_hold_seconds: Histogram,
    /// From the controller's decision to elect leaders until the quorum has agreed on them.
    leader_election_duration_seconds: Histogram,

    /// Records appended, without duplicates.
    records_in_total: Counter,
    /// Bytes of the batches appended, as stored.
    bytes_in_total: Counter,
    /// Bytes of the batches fetched.
    bytes_out_total: Counter,
    /// Times that a consumer's fetch looked at a partition.
    fetch_partition_checks_total: Counter,
    /// Fetch sessions that were evicted for lack of slots or memory.
    fetch_session_evictions_total: Counter,
    /// Batches that were answered with an error.
    produce_errors_total: Counter,
    /// HTTP requests answered.
    http_requests_total: Counter,
    /// HTTP requests answered with an error.
    http_errors_total: Counter,
    /// Posted records that were left out under on_error=skip.
    http_skipped_records_total: Counter,
    /// Batches that a producer sent again, and that were not stored again.
    duplicate_batches_total: Counter,
    /// Forward gaps in a producer's sequence that were allowed after a lost flush window.
    sequence_gaps_total: Counter,
    /// Syncs of files and directories.
    syncs_total: Counter,
    /// Bytes written to disk.
    disk_written_bytes_total: Counter,
    /// Checkpoints completed.
    checkpoints_total: Counter,
    /// Bytes of records that were moved out of journal files and sorted files.
    moved_bytes_total: Counter,
    /// Compaction passes completed, each over one partition.
    compactions_total: Counter,
    /// Connections that the broker closed for a bad request or login, a stall or a limit.
    connections_dropped_total: Counter,
    /// Times that a connection moved to the core that gets most of its writes.
    connections_moved_total: Counter,
    /// Logins that were refused for a wrong name or password.
    failed_logins_total: Counter,
    /// Things that a caller asked for and the ACLs refused.
    denials_total: Counter,
    /// Bytes of the batches that this broker copied from leaders.
    replicated_bytes_total: Counter,
    /// Stored bytes that were read to check them.
    scrubbed_bytes_total: Counter,
    /// Damaged places that the scrubber or a reader has found.
    damage_found_total: Counter,
    /// Damaged segments that were replaced by whole ones.
    mended_segments_total: Counter,
    /// Bytes of the batches that this broker copied from other replicas to mend its logs.
    mend_fetched_bytes_total: Counter,
    /// Offsets that a repair took out, and that were given up because no replica has them.
    given_up_offsets_total: Counter,
    /// Partitions that got a new leader while this node was the active controller.
    leader_elections_total: Counter,
    /// Those of the elections that may have lost acknowledged records.
    unclean_leader_elections_total: Counter,

    /// 1 while the broker serves clients, 0 while it starts or stops.
    serving: Gauge,
    /// Consumers' fetch sessions.
    fetch_sessions: Gauge,
    /// Partitions in those sessions.
    fetch_session_partitions: Gauge,
    /// Memory that those sessions take.
    fetch_session_bytes: Gauge,
    /// Records whose acknowledgement waits for a sync or for followers.
    waiting_records: Gauge,
    /// Records that are acknowledged and not yet durable.
    unsynced_records: Gauge,
    /// Time since the oldest record that is not yet durable was acknowledged.
    unsynced_age_seconds: Gauge,
    /// The most unsynced records since the start: the sum of each core's peak.
    unsynced_records_peak: Gauge,
    /// The most unsynced records in any one partition since the start.
    partition_unsynced_records_peak: Gauge,
    /// The widest time bound of any partition's flush window; 0 if none has a window.
    flush_window_seconds: Gauge,
    /// The widest record bound of any partition's flush window; 0 if none has such a bound.
    flush_window_records: Gauge,
    /// Partitions on this broker.
    partitions: Gauge,
    /// Partitions that this broker leads.
    leader_partitions: Gauge,
    /// Partitions that this broker leads and that have a replica out of sync.
    under_replicated_partitions: Gauge,
    /// Partitions that this broker leads and that have fewer than min.insync.replicas in sync.
    under_min_isr_partitions: Gauge,
    /// Partitions of the cluster that have no leader, as far as this node knows.
    offline_partitions: Gauge,
    /// Partitions of the cluster, each counted once.
    cluster_partitions: Gauge,
    /// Brokers of the cluster that have stopped or gone silent, as far as this node knows.
    fenced_brokers: Gauge,
    /// 1 on the node that leads the metadata quorum.
    active_controller: Gauge,
    /// The most records that any follower lacks of a partition that this broker leads.
    replica_lag_records: Gauge,
    /// Partitions that refuse reads and writes after a storage failure.
    offline_logs: Gauge,
    /// Partitions with damage that has not been mended yet.
    damaged_logs: Gauge,
    /// The share of the scrubber's current pass that is done, on the core that is furthest behind.
    scrub_progress_ratio: Gauge,
    /// The longest that any stored byte may have gone unchecked.
    scrub_age_seconds: Gauge,
    /// The time within which the scrubber is to check every stored byte.
    scrub_interval_seconds: Gauge,
    /// 1 while no majority of the voters answers this node.
    cut_off: Gauge,
    /// Cores whose journal failed, with all their partitions.
    offline_cores: Gauge,
    /// 1 while writes are refused for lack of disk space.
    disk_full: Gauge,
    /// Journal bytes that are not yet checkpointed.
    journal_used_bytes: Gauge,
    /// How near the fullest core's journal is to the backlog at which writes wait for moves.
    journal_backlog_ratio: Gauge,
    /// The disk space of journal files and sorted files.
    shared_file_bytes: Gauge,
    /// For how long some such file has held bytes that were deleted or moved.
    deleted_bytes_age_seconds: Gauge,
    /// Open Kafka and HTTP connections.
    connections: Gauge,
}

pub(super) trait Handle {
    fn register(recorder: &PrometheusRecorder, key: Key, help: &'static str) -> Self;
}

macro_rules! handle {
    ($kind:ty, $describe:ident, $register:ident) => {
        impl Handle for $kind {
            fn register(recorder: &PrometheusRecorder, key: Key, help: &'static str) -> Self {
                recorder.$describe(key.name().to_owned().into(), None, help.into());
                recorder.$register(&key, &Metadata::new(module_path!(), Level::INFO, None))
            }
        }
    };
}

handle!(Counter, describe_counter, register_counter);
handle!(Gauge, describe_gauge, register_gauge);
handle!(Histogram, describe_histogram, register_histogram);
