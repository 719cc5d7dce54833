//! The one table of settings. Parsing, topic overrides and the reference page all come from it.

use super::kind::{Kind, integer};

/// Kafka's spelling of "no flush interval".
pub(super) const UNSET: i64 = i64::MAX;

pub(super) const INT_MAX: i64 = i32::MAX as i64;
const MIB: i64 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Preset {
    Value(&'static str),
    /// Worked out at the start, as the text describes.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the reference page shows it"))]
    Derived(&'static str),
}

pub(super) struct Setting {
    pub(super) name: &'static str,
    /// The name under which a topic overrides it.
    pub(super) topic_name: Option<&'static str>,
    pub(super) kind: Kind,
    pub(super) default: Preset,
    pub(super) help: &'static str,
}

impl Setting {
    pub(super) const fn new(
        name: &'static str,
        kind: Kind,
        default: Preset,
        help: &'static str,
    ) -> Self {
        Self { name, topic_name: None, kind, default, help }
    }

    pub(super) const fn per_topic(mut self, name: &'static str) -> Self {
        self.topic_name = Some(name);
        self
    }
}

/// The most partitions that a cluster holds, in all its topics together.
pub(crate) const PARTITIONS_MAX: usize = 100_000;

use Preset::{Derived, Value};

/// Every setting, in the order of the reference page.
pub(super) fn all() -> impl Iterator<Item = &'static Setting> + Clone {
    [GENERAL, super::cluster::SETTINGS, super::security::SETTINGS].into_iter().flatten()
}

const GENERAL: &[Setting] = &[
    Setting::new("node.id", integer(0, INT_MAX), Value("1"), "This broker's id."),
    Setting::new("log.dirs", Kind::Text, Value("./flushline-data"), "The one data directory."),
    Setting::new(
        "log.dirs.allow.volatile",
        Kind::Boolean,
        Value("false"),
        "Lets the data directory be on tmpfs, or mounted `nobarrier` or `volatile`, where a power \
         cut loses acknowledged records.",
    ),
    Setting::new(
        "listeners",
        Kind::Text,
        Value("PLAINTEXT://127.0.0.1:9092"),
        "Where Kafka clients connect: `NAME://HOST:PORT`, separated by commas. An empty host \
         means every IPv4 interface, and port 0 any free port.",
    ),
    Setting::new(
        "advertised.listeners",
        Kind::Text,
        Derived("each listener's host and port"),
        "The addresses that clients are told to use. A listener on every interface gives each \
         client the address at which that client reached it.",
    ),
    Setting::new(
        "listener.security.protocol.map",
        Kind::Text,
        Value(""),
        "`NAME:PROTOCOL` for each listener that is not named after its protocol: PLAINTEXT, \
         SSL, SASL_PLAINTEXT or SASL_SSL.",
    ),
    Setting::new(
        "controller.listener.names",
        Kind::Text,
        Value(""),
        "Listeners that are not for clients. A node in `controller.quorum.voters` opens the first.",
    ),
    Setting::new(
        "http.listener",
        Kind::Text,
        Value("127.0.0.1:8082"),
        "`HOST:PORT` for [HTTP ingest](http.md). Empty turns it off.",
    ),
    Setting::new(
        "http.timeout.ms",
        integer(100, INT_MAX),
        Value("75000"),
        "Close an HTTP connection that is idle, or stalls in a request or reply, for this long.",
    ),
    Setting::new(
        "metrics.listener",
        Kind::Text,
        Value("127.0.0.1:9644"),
        "`HOST:PORT` for `/metrics`, `/health/live` and `/health/ready`. Empty turns them off.",
    ),
    Setting::new(
        "metrics.partitions.enable",
        Kind::Boolean,
        Value("false"),
        "Also export each partition's size and offsets: three more series a partition.",
    ),
    Setting::new(
        "log.flush.interval.ms",
        integer(0, UNSET),
        Value("9223372036854775807"),
        "Acknowledge from memory; a crash may lose this many milliseconds of acknowledged \
         records. The default means unset, and 0 syncs before each acknowledgement.",
    )
    .per_topic("flush.ms"),
    Setting::new(
        "log.flush.interval.messages",
        integer(1, UNSET),
        Value("9223372036854775807"),
        "Acknowledge from memory; a crash may lose one less than this many acknowledged records \
         of a partition. The default means unset, and 1 syncs before each acknowledgement.",
    )
    .per_topic("flush.messages"),
    Setting::new(
        "auto.create.topics.enable",
        Kind::Boolean,
        Value("true"),
        "Create a topic when a client asks for its metadata and allows that.",
    ),
    Setting::new(
        "num.partitions",
        integer(1, PARTITIONS_MAX as i64),
        Value("1"),
        "Partitions of a topic that is created without a count.",
    ),
    Setting::new(
        "message.max.bytes",
        integer(0, 256 * MIB),
        Value("1048588"),
        "The largest record batch, as sent. A batch may decompress to 32 times this size, but \
         always to 32 MiB and never to more than 256 MiB.",
    )
    .per_topic("max.message.bytes"),
    Setting::new(
        "log.segment.bytes",
        integer(MIB, INT_MAX),
        Value("1073741824"),
        "A partition starts a new segment file at this size.",
    )
    .per_topic("segment.bytes"),
    Setting::new(
        "log.roll.ms",
        integer(1, i64::MAX),
        Derived("`log.roll.hours`"),
        "A partition starts a new segment file at this age.",
    )
    .per_topic("segment.ms"),
    Setting::new("log.roll.hours", integer(1, INT_MAX), Value("168"), "`log.roll.ms` in hours."),
    Setting::new(
        "log.cleanup.policy",
        Kind::AnyOf(&["compact", "delete"]),
        Value("delete"),
        "`delete` drops the oldest segments by age and size. `compact` keeps each key's latest \
         record, and refuses records without a key.",
    )
    .per_topic("cleanup.policy"),
    Setting::new(
        "log.retention.ms",
        integer(-1, i64::MAX),
        Derived("`log.retention.minutes`"),
        "A segment is deleted once its newest record is this old; -1 keeps it.",
    )
    .per_topic("retention.ms"),
    Setting::new(
        "log.retention.minutes",
        integer(-1, INT_MAX),
        Derived("`log.retention.hours`"),
        "`log.retention.ms` in minutes.",
    ),
    Setting::new(
        "log.retention.hours",
        integer(-1, INT_MAX),
        Value("168"),
        "`log.retention.ms` in hours.",
    ),
    Setting::new(
        "log.retention.bytes",
        integer(i64::MIN, i64::MAX),
        Value("-1"),
        "A partition's oldest segment is deleted if this much is left without it; a negative value \
         keeps it.",
    )
    .per_topic("retention.bytes"),
    Setting::new(
        "log.retention.check.interval.ms",
        integer(1, i64::MAX),
        Value("300000"),
        "How often retention is applied.",
    ),
    Setting::new(
        "log.scrub.interval.ms",
        integer(1, i64::MAX),
        Value("604800000"),
        "The scrubber reads and checks every stored byte at least once in this time.",
    ),
    Setting::new(
        "log.cleaner.min.cleanable.ratio",
        Kind::Ratio,
        Value("0.5"),
        "A partition is compacted once this share of its finished segments has not been.",
    )
    .per_topic("min.cleanable.dirty.ratio"),
    Setting::new(
        "log.cleaner.min.compaction.lag.ms",
        integer(0, i64::MAX),
        Value("0"),
        "A record is not compacted before it is this old.",
    )
    .per_topic("min.compaction.lag.ms"),
    Setting::new(
        "log.cleaner.max.compaction.lag.ms",
        integer(1, i64::MAX),
        Value("9223372036854775807"),
        "A record that was written this long ago finishes its segment and starts a compaction.",
    )
    .per_topic("max.compaction.lag.ms"),
    Setting::new(
        "log.cleaner.delete.retention.ms",
        integer(0, i64::MAX),
        Value("86400000"),
        "A tombstone stays this long after the compaction that removed its key's other records.",
    )
    .per_topic("delete.retention.ms"),
    Setting::new(
        "log.cleaner.backoff.ms",
        integer(0, i64::MAX),
        Value("15000"),
        "How long the cleaner rests when no partition is due for compaction.",
    ),
    Setting::new(
        "log.cleaner.dedupe.buffer.size",
        integer(64 << 10, 1 << 40),
        Derived("a sixteenth of the budget"),
        "The part of `memory.budget.bytes` for compaction's keys, at 30 bytes each. More keys \
         take more passes.",
    ),
    Setting::new(
        "compression.type",
        Kind::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        Value("producer"),
        "How batches are stored. `producer` leaves them as they were sent.",
    )
    .per_topic("compression.type"),
    Setting::new(
        "log.message.timestamp.type",
        Kind::OneOf(&["CreateTime", "LogAppendTime"]),
        Value("CreateTime"),
        "Whether records keep their producer's timestamps, or get the broker's.",
    )
    .per_topic("message.timestamp.type"),
    Setting::new(
        "log.message.timestamp.before.max.ms",
        integer(0, i64::MAX),
        Value("9223372036854775807"),
        "Under `CreateTime`, a record stamped more than this before the broker's time is refused.",
    )
    .per_topic("message.timestamp.before.max.ms"),
    Setting::new(
        "log.message.timestamp.after.max.ms",
        integer(0, i64::MAX),
        Value("3600000"),
        "Under `CreateTime`, a record stamped more than this after the broker's time is refused.",
    )
    .per_topic("message.timestamp.after.max.ms"),
    Setting::new(
        "log.message.timestamp.difference.max.ms",
        integer(0, i64::MAX),
        Value("9223372036854775807"),
        "Kafka 3's limit for both directions. The tighter of two limits applies.",
    )
    .per_topic("message.timestamp.difference.max.ms"),
    Setting::new(
        "producer.id.expiration.ms",
        integer(1, INT_MAX),
        Value("86400000"),
        "A partition forgets an idempotent producer that has not written for this long.",
    ),
    Setting::new(
        "producer.id.expiration.check.interval.ms",
        integer(1, INT_MAX),
        Value("600000"),
        "How often idle producers are looked for.",
    ),
    Setting::new("delete.topic.enable", Kind::Boolean, Value("true"), "Let clients delete topics."),
    Setting::new(
        "group.min.session.timeout.ms",
        integer(1, INT_MAX),
        Value("6000"),
        "The shortest `session.timeout.ms` that a consumer may ask for.",
    ),
    Setting::new(
        "group.max.session.timeout.ms",
        integer(1, INT_MAX),
        Value("1800000"),
        "The longest `session.timeout.ms` that a consumer may ask for.",
    ),
    Setting::new(
        "group.initial.rebalance.delay.ms",
        integer(0, INT_MAX),
        Value("3000"),
        "An empty group waits this long after each newcomer for more, before it assigns.",
    ),
    Setting::new(
        "group.max.size",
        integer(1, INT_MAX),
        Value("2147483647"),
        "The most members of one group.",
    ),
    Setting::new(
        "group.max.count",
        integer(1, INT_MAX),
        Value("100000"),
        "The most groups on this broker.",
    ),
    Setting::new(
        "group.memory.max.bytes",
        integer(1024, 1 << 40),
        Derived("half of `memory.budget.bytes`"),
        "Cap on what all groups, members and offsets hold. It comes on top of the budget.",
    ),
    Setting::new(
        "offset.metadata.max.bytes",
        integer(0, i16::MAX as i64),
        Value("4096"),
        "The longest text that may be committed with an offset.",
    ),
    Setting::new(
        "offsets.retention.minutes",
        integer(1, INT_MAX),
        Value("10080"),
        "How long an offset is kept once no member subscribes to its topic.",
    ),
    Setting::new(
        "offsets.retention.check.interval.ms",
        integer(1, INT_MAX),
        Value("600000"),
        "How often expired offsets and empty groups are deleted.",
    ),
    Setting::new(
        "offsets.topic.num.partitions",
        integer(1, 1000),
        Value("50"),
        "Partitions of `__consumer_offsets`, when it is created.",
    ),
    Setting::new(
        "offsets.topic.segment.bytes",
        integer(MIB, INT_MAX),
        Value("104857600"),
        "`segment.bytes` of `__consumer_offsets`, when it is created.",
    ),
    Setting::new(
        "transaction.max.timeout.ms",
        integer(1, INT_MAX),
        Value("900000"),
        "The longest `transaction.timeout.ms` that a producer may ask for.",
    ),
    Setting::new(
        "transactional.id.expiration.ms",
        integer(1, INT_MAX),
        Value("604800000"),
        "A transactional id that has had no transaction for this long is forgotten.",
    ),
    Setting::new(
        "transaction.memory.max.bytes",
        integer(1024, 1 << 40),
        Derived(
            "an eighth of the machine's or cgroup's memory, at most 512 MiB; a quarter of \
             `memory.budget.bytes` if that is set",
        ),
        "Cap on what all transactional ids hold. It comes on top of the budget.",
    ),
    Setting::new(
        "transaction.state.log.num.partitions",
        integer(1, 1000),
        Value("50"),
        "Partitions of `__transaction_state`, when it is created.",
    ),
    Setting::new(
        "transaction.state.log.segment.bytes",
        integer(MIB, INT_MAX),
        Value("104857600"),
        "`segment.bytes` of `__transaction_state`, when it is created.",
    ),
    Setting::new(
        "io.backend",
        Kind::OneOf(&["io_uring", "threads"]),
        Value("io_uring"),
        "How the disk is reached. `threads` works where io_uring is blocked, with the same files \
         and guarantees. May change between starts.",
    ),
    Setting::new(
        "num.cores",
        integer(1, 1024),
        Derived("the CPUs that the process may use, at most one for each 16 MiB of the budget"),
        "Pinned threads, each with its own partitions and journal. May change between starts.",
    ),
    Setting::new(
        "memory.budget.bytes",
        integer(16 * MIB, 1 << 40),
        Derived("512 MiB, or half of the machine's or cgroup's memory if that is less"),
        "Cap on journals, caches and buffers together; past it, clients wait.",
    ),
    Setting::new(
        "journal.bytes",
        integer(4 * MIB, 1024 * MIB),
        Derived(
            "half the budget or a sixteenth of the disk, whichever is less, over the cores; at \
             most 256 MiB, and at least what a batch needs",
        ),
        "Each core's journal, which is mirrored in memory until it is checkpointed. It bounds \
         the time of a restart, and must be at least four times the largest batch.",
    ),
    Setting::new(
        "socket.request.max.bytes",
        integer(1, INT_MAX),
        Value("104857600"),
        "The largest request of a client. One that exceeds its share of the memory budget is refused too.",
    ),
    Setting::new(
        "fetch.max.bytes",
        integer(1024, INT_MAX),
        Value("57671680"),
        "The most record bytes in one fetch response, unless its first batch is larger.",
    ),
    Setting::new(
        "max.connections",
        integer(1, INT_MAX),
        Derived("what the open-file limit leaves"),
        "Kafka and HTTP connections at one time; a further one is closed at once.",
    ),
    Setting::new(
        "connections.max.idle.ms",
        integer(-1, i64::MAX),
        Value("600000"),
        "Close a Kafka connection that has been idle this long; -1 never does.",
    ),
];

/// Older names that Kafka still reads, each with the name that wins over it.
pub(super) const ALIASES: &[(&str, &str)] = &[("broker.id", "node.id")];

/// Each time in milliseconds, a setting that stands in for it, and that one's unit. Earlier wins.
pub(super) const COARSER: &[(&str, &str, i64)] = &[
    ("log.retention.ms", "log.retention.minutes", 60_000),
    ("log.retention.ms", "log.retention.hours", 3_600_000),
    ("log.roll.ms", "log.roll.hours", 3_600_000),
];

pub(super) fn find(name: &str) -> Option<&'static Setting> {
    all().find(|setting| setting.name == name)
}

/// A hint that names the likely meaning of a mistyped name, or nothing.
pub(super) fn suggest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(100).flat_map(char::to_lowercase).collect();
    names
        .min_by_key(|name| strsim::damerau_levenshtein(&typed, name))
        .map(|name| format!("; the nearest name is {name}"))
        .unwrap_or_default()
}
