//! The one table of settings. Validation, DescribeConfigs and the reference page all come from it.
//!
//! - A [`static_setting`] is read once, by `Settings::new`. Changing it needs a restart.
//! - A [`dynamic_setting`] has a second name, under which a topic overrides it at any time. The
//!   override is stored in the metadata and parsed in `overrides.rs`. The broker's own value, which
//!   is the default for topics, is still read only at startup.
//!
//! After a change, regenerate `docs/settings.md`:
//! `UPDATE_DOCS=1 cargo test -p flushline-server --lib reference_page`.

use super::kind::{Kind, integer};
use super::setting::DefaultValue::{Derived, Value};
use super::setting::{Section, Setting, dynamic_setting, static_setting};

/// The value by which Kafka says that a flush interval is not set.
pub(super) const UNSET: i64 = i64::MAX;

pub(super) const INT_MAX: i64 = i32::MAX as i64;
const MIB: i64 = 1 << 20;

/// The most partitions that a cluster holds, in all its topics together.
pub(crate) const PARTITIONS_MAX: usize = 100_000;

/// `ListenerSecurity::protocol` depends on this order.
pub(super) const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

const FACTOR: Kind = integer(1, i16::MAX as i64);
const STORE_TYPES: Kind = Kind::OneOf(&["PEM", "JKS", "PKCS12"]);

/// The rows are in the order in which DescribeConfigs lists them.
const SETTINGS: &[Setting] = &[
    static_setting(Section::Node, "node.id", integer(0, INT_MAX), Value("1"), "This node's id."),
    static_setting(
        Section::Storage,
        "log.dirs",
        Kind::Text,
        Value("./flushline-data"),
        "The data directory. Only one is supported.",
    ),
    static_setting(
        Section::Storage,
        "log.dirs.allow.volatile",
        Kind::Boolean,
        Value("false"),
        "Allows a data directory on tmpfs, or on a filesystem mounted `nobarrier` or `volatile`. \
         A power cut then loses acknowledged records.",
    ),
    static_setting(
        Section::Node,
        "listeners",
        Kind::Text,
        Value("PLAINTEXT://127.0.0.1:9092"),
        "The addresses on which the broker accepts Kafka connections, as `NAME://HOST:PORT`, \
         separated by commas. An empty host means every IPv4 interface, and port 0 picks a free \
         port.",
    ),
    static_setting(
        Section::Node,
        "advertised.listeners",
        Kind::Text,
        Derived("each listener's host and port"),
        "The addresses that the broker gives to clients. If a listener binds every interface and \
         is not listed here, each client gets the address on which it connected.",
    ),
    static_setting(
        Section::Node,
        "listener.security.protocol.map",
        Kind::Text,
        Value(""),
        "`NAME:PROTOCOL` for each listener that is not named after its protocol: PLAINTEXT, \
         SSL, SASL_PLAINTEXT or SASL_SSL.",
    ),
    static_setting(
        Section::Node,
        "controller.listener.names",
        Kind::Text,
        Value(""),
        "Listeners that are for the metadata quorum and not for clients. A node in \
         `controller.quorum.voters` opens the first of them.",
    ),
    static_setting(
        Section::Http,
        "http.listener",
        Kind::Text,
        Value("127.0.0.1:8082"),
        "`HOST:PORT` for [HTTP ingest](http.md). Empty turns it off.",
    ),
    static_setting(
        Section::Http,
        "http.timeout.ms",
        integer(100, INT_MAX),
        Value("75000"),
        "An HTTP connection is closed if it is idle, or stalls in a request or response, for \
         this long.",
    ),
    static_setting(
        Section::Metrics,
        "metrics.listener",
        Kind::Text,
        Value("127.0.0.1:9644"),
        "`HOST:PORT` for `/metrics`, `/health/live` and `/health/ready`. Empty turns them off.",
    ),
    static_setting(
        Section::Metrics,
        "metrics.partitions.enable",
        Kind::Boolean,
        Value("false"),
        "Also exports each partition's size and offsets, which adds three series for each \
         partition.",
    ),
    dynamic_setting(
        Section::Flush,
        "log.flush.interval.ms",
        "flush.ms",
        integer(0, UNSET),
        Value("9223372036854775807"),
        "Acknowledges records before the sync, so that a power cut may lose this many milliseconds \
         of acknowledged records. The default means unset, and 0 syncs before each \
         acknowledgement.",
    ),
    dynamic_setting(
        Section::Flush,
        "log.flush.interval.messages",
        "flush.messages",
        integer(1, UNSET),
        Value("9223372036854775807"),
        "With a value of N, acknowledges records before the sync, so that a power cut may lose N-1 \
         acknowledged records of each partition. The default means unset, and 1 syncs before \
         each acknowledgement.",
    ),
    static_setting(
        Section::Topics,
        "auto.create.topics.enable",
        Kind::Boolean,
        Value("true"),
        "Creates a missing topic when a client asks for its metadata and allows auto-creation.",
    ),
    static_setting(
        Section::Topics,
        "num.partitions",
        integer(1, PARTITIONS_MAX as i64),
        Value("1"),
        "The partition count of a topic that is created without one.",
    ),
    dynamic_setting(
        Section::Topics,
        "message.max.bytes",
        "max.message.bytes",
        integer(0, INT_MAX),
        Value("1048588"),
        "The largest record batch, as the producer sends it. `socket.request.max.bytes` and the \
         [memory budget](#memory) limit it too. A batch may decompress to 32 times \
         this size; that limit is at least 32 MiB and at most 256 MiB.",
    ),
    dynamic_setting(
        Section::Topics,
        "log.segment.bytes",
        "segment.bytes",
        integer(MIB, INT_MAX),
        Value("1073741824"),
        "A partition rolls a new segment when the active one reaches this size.",
    ),
    dynamic_setting(
        Section::Topics,
        "log.roll.ms",
        "segment.ms",
        integer(1, i64::MAX),
        Derived("`log.roll.hours`"),
        "A partition rolls a new segment when the active one reaches this age.",
    ),
    static_setting(
        Section::Topics,
        "log.roll.hours",
        integer(1, INT_MAX),
        Value("168"),
        "`log.roll.ms` in hours.",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.cleanup.policy",
        "cleanup.policy",
        Kind::AnyOf(&["compact", "delete"]),
        Value("delete"),
        "`delete` removes the oldest segments by age and size. `compact` keeps the latest record \
         of each key, and rejects records without a key.",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.retention.ms",
        "retention.ms",
        integer(-1, i64::MAX),
        Derived("`log.retention.minutes`"),
        "A segment is deleted once its newest record is this old; -1 means no time limit.",
    ),
    static_setting(
        Section::Cleanup,
        "log.retention.minutes",
        integer(-1, INT_MAX),
        Derived("`log.retention.hours`"),
        "`log.retention.ms` in minutes.",
    ),
    static_setting(
        Section::Cleanup,
        "log.retention.hours",
        integer(-1, INT_MAX),
        Value("168"),
        "`log.retention.ms` in hours.",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.retention.bytes",
        "retention.bytes",
        integer(i64::MIN, i64::MAX),
        Value("-1"),
        "A partition's oldest segment is deleted if at least this many bytes remain without it. \
         A negative value means no size limit.",
    ),
    static_setting(
        Section::Cleanup,
        "log.retention.check.interval.ms",
        integer(1, i64::MAX),
        Value("300000"),
        "How often the broker looks for segments to delete.",
    ),
    static_setting(
        Section::Storage,
        "log.scrub.interval.ms",
        integer(1, i64::MAX),
        Value("604800000"),
        "The scrubber reads and verifies every stored byte at least once in this interval.",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.cleaner.min.cleanable.ratio",
        "min.cleanable.dirty.ratio",
        Kind::Ratio,
        Value("0.5"),
        "A partition is compacted once this share of its closed segments is dirty (not yet \
         compacted).",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.cleaner.min.compaction.lag.ms",
        "min.compaction.lag.ms",
        integer(0, i64::MAX),
        Value("0"),
        "A record is not compacted before it is this old.",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.cleaner.max.compaction.lag.ms",
        "max.compaction.lag.ms",
        integer(1, i64::MAX),
        Value("9223372036854775807"),
        "Once an uncompacted record was written this long ago, its segment is rolled and the \
         partition is compacted.",
    ),
    dynamic_setting(
        Section::Cleanup,
        "log.cleaner.delete.retention.ms",
        "delete.retention.ms",
        integer(0, i64::MAX),
        Value("86400000"),
        "How long a tombstone is kept after the compaction that removed its key's other records.",
    ),
    static_setting(
        Section::Cleanup,
        "log.cleaner.backoff.ms",
        integer(0, i64::MAX),
        Value("15000"),
        "How long the cleaner sleeps when no partition is due for compaction.",
    ),
    static_setting(
        Section::Cleanup,
        "log.cleaner.dedupe.buffer.size",
        integer(64 << 10, 1 << 40),
        Derived("1/32 of the budget"),
        "The part of `memory.budget.bytes` for compaction's offset map, at 30 bytes a key. If a \
         partition has more keys than fit, compaction takes several passes.",
    ),
    dynamic_setting(
        Section::Topics,
        "compression.type",
        "compression.type",
        Kind::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        Value("producer"),
        "The codec with which batches are stored. `producer` keeps the producer's codec.",
    ),
    dynamic_setting(
        Section::Topics,
        "log.message.timestamp.type",
        "message.timestamp.type",
        Kind::OneOf(&["CreateTime", "LogAppendTime"]),
        Value("CreateTime"),
        "Whether records keep the producer's timestamps, or get the broker's time of append.",
    ),
    dynamic_setting(
        Section::Topics,
        "log.message.timestamp.before.max.ms",
        "message.timestamp.before.max.ms",
        integer(0, i64::MAX),
        Value("9223372036854775807"),
        "With `CreateTime`, a record is rejected if its timestamp is more than this before the \
         broker's time.",
    ),
    dynamic_setting(
        Section::Topics,
        "log.message.timestamp.after.max.ms",
        "message.timestamp.after.max.ms",
        integer(0, i64::MAX),
        Value("3600000"),
        "With `CreateTime`, a record is rejected if its timestamp is more than this after the \
         broker's time.",
    ),
    dynamic_setting(
        Section::Topics,
        "log.message.timestamp.difference.max.ms",
        "message.timestamp.difference.max.ms",
        integer(0, i64::MAX),
        Value("9223372036854775807"),
        "Kafka 3's limit for both directions. If the limit for one direction is also set, the \
         tighter one applies.",
    ),
    static_setting(
        Section::Transactions,
        "producer.id.expiration.ms",
        integer(1, INT_MAX),
        Value("86400000"),
        "A partition drops the state of an idempotent producer that has not written to it for \
         this long.",
    ),
    static_setting(
        Section::Transactions,
        "producer.id.expiration.check.interval.ms",
        integer(1, INT_MAX),
        Value("600000"),
        "How often the broker looks for expired producer ids.",
    ),
    static_setting(
        Section::Topics,
        "delete.topic.enable",
        Kind::Boolean,
        Value("true"),
        "Allows clients to delete topics.",
    ),
    static_setting(
        Section::Groups,
        "group.min.session.timeout.ms",
        integer(1, INT_MAX),
        Value("6000"),
        "The shortest `session.timeout.ms` that a consumer may ask for.",
    ),
    static_setting(
        Section::Groups,
        "group.max.session.timeout.ms",
        integer(1, INT_MAX),
        Value("1800000"),
        "The longest `session.timeout.ms` that a consumer may ask for.",
    ),
    static_setting(
        Section::Groups,
        "group.initial.rebalance.delay.ms",
        integer(0, INT_MAX),
        Value("3000"),
        "How long the first rebalance of an empty group waits for more members. Each new member \
         restarts the wait.",
    ),
    static_setting(
        Section::Groups,
        "group.max.size",
        integer(1, INT_MAX),
        Value("2147483647"),
        "The most members in one group.",
    ),
    static_setting(
        Section::Groups,
        "group.max.count",
        integer(1, INT_MAX),
        Value("100000"),
        "The most groups that this broker coordinates.",
    ),
    static_setting(
        Section::Groups,
        "group.memory.max.bytes",
        integer(1024, 1 << 40),
        Derived("an eighth of `memory.budget.bytes`"),
        "The memory limit for this broker's groups, members and committed offsets.",
    ),
    static_setting(
        Section::Groups,
        "offset.metadata.max.bytes",
        integer(0, i16::MAX as i64),
        Value("4096"),
        "The longest metadata string that may be committed with an offset.",
    ),
    static_setting(
        Section::Groups,
        "offsets.retention.minutes",
        integer(1, INT_MAX),
        Value("10080"),
        "How long a committed offset is kept once no member of its group subscribes to its \
         topic.",
    ),
    static_setting(
        Section::Groups,
        "offsets.retention.check.interval.ms",
        integer(1, INT_MAX),
        Value("600000"),
        "How often expired offsets and empty groups are deleted.",
    ),
    static_setting(
        Section::Groups,
        "offsets.topic.num.partitions",
        integer(1, 1000),
        Value("50"),
        "The partition count of `__consumer_offsets`. Used only when the topic is created.",
    ),
    static_setting(
        Section::Groups,
        "offsets.topic.segment.bytes",
        integer(MIB, INT_MAX),
        Value("104857600"),
        "`segment.bytes` of `__consumer_offsets`. Used only when the topic is created.",
    ),
    static_setting(
        Section::Transactions,
        "transaction.max.timeout.ms",
        integer(1, INT_MAX),
        Value("900000"),
        "The longest `transaction.timeout.ms` that a producer may ask for.",
    ),
    static_setting(
        Section::Transactions,
        "transactional.id.expiration.ms",
        integer(1, INT_MAX),
        Value("604800000"),
        "A transactional id expires after this long without a transaction.",
    ),
    static_setting(
        Section::Transactions,
        "transaction.memory.max.bytes",
        integer(1024, 1 << 40),
        Derived("a quarter of `memory.budget.bytes`"),
        "The memory limit for this broker's transactional ids. A job that uses a new id each \
         second, as Flink's sink does, needs 512 MiB.",
    ),
    static_setting(
        Section::Transactions,
        "transaction.state.log.num.partitions",
        integer(1, 1000),
        Value("50"),
        "The partition count of `__transaction_state`. Used only when the topic is created.",
    ),
    static_setting(
        Section::Transactions,
        "transaction.state.log.segment.bytes",
        integer(MIB, INT_MAX),
        Value("104857600"),
        "`segment.bytes` of `__transaction_state`. Used only when the topic is created.",
    ),
    static_setting(
        Section::Storage,
        "io.backend",
        Kind::OneOf(&["io_uring", "threads"]),
        Value("io_uring"),
        "The disk I/O interface. Use `threads` where io_uring is blocked; the files and \
         guarantees are the same. It can be changed on existing data.",
    ),
    static_setting(
        Section::Storage,
        "num.cores",
        integer(1, 1024),
        Derived("the CPUs that the process may use, at most one for each 16 MiB of the budget"),
        "The number of threads, each with its own partitions and journal. Each is pinned to a CPU \
         while it has that CPU to itself. It can be changed on existing data.",
    ),
    static_setting(
        Section::Storage,
        "memory.budget.bytes",
        integer(16 * MIB, 1 << 40),
        Derived(
            "1.5 GiB and 256 MiB for each core, or half of the machine's or cgroup's memory if that is less",
        ),
        "The memory limit for all that [the table below](#memory) lists. When it is reached, clients \
         wait.",
    ),
    static_setting(
        Section::Storage,
        "journal.bytes",
        integer(4 * MIB, 1024 * MIB),
        Derived(
            "256 MiB; less if the cores' journals would need over an eighth of the budget, or add up \
             to over a sixteenth of the disk",
        ),
        "The most of each core's journal (its write-ahead log) that a start has to replay. The \
         journal's files are 1 MiB to an eighth of this size, and a busy journal takes up to 5/16 \
         of it in memory.",
    ),
    static_setting(
        Section::Node,
        "socket.request.max.bytes",
        integer(1, INT_MAX),
        Value("104857600"),
        "The largest request that a client may send. A request that is larger than its share of \
         the memory budget is also rejected.",
    ),
    static_setting(
        Section::Node,
        "fetch.max.bytes",
        integer(1024, INT_MAX),
        Value("57671680"),
        "The most record bytes in one fetch response. The first batch is returned even if it is \
         larger.",
    ),
    static_setting(
        Section::Node,
        "max.incremental.fetch.session.cache.slots",
        integer(0, INT_MAX),
        Value("1000"),
        "The most fetch sessions of consumers. A consumer that gets none names all its partitions \
         in each fetch.",
    ),
    static_setting(
        Section::Node,
        "min.incremental.fetch.session.eviction.ms",
        integer(0, i64::MAX),
        Value("120000"),
        "A new fetch session that finds no room evicts one that has been unused for this long, or \
         a smaller one of this age.",
    ),
    static_setting(
        Section::Node,
        "max.connections",
        integer(1, INT_MAX),
        Derived("what the open-file limit leaves"),
        "The most Kafka and HTTP connections at one time. Further connections are closed at \
         once.",
    ),
    static_setting(
        Section::Node,
        "connections.max.idle.ms",
        integer(-1, i64::MAX),
        Value("600000"),
        "A Kafka connection that is idle for this long is closed; -1 turns the timeout off.",
    ),
    static_setting(
        Section::Cluster,
        "controller.quorum.voters",
        Kind::Text,
        Value(""),
        "`ID@HOST:PORT` of each voter's controller listener. It must be the same on every node \
         of a [cluster](replication.md). Empty means a single node.",
    ),
    static_setting(
        Section::Cluster,
        "process.roles",
        Kind::AnyOf(&["broker", "controller"]),
        Derived("`broker,controller` for a voter, else `broker`"),
        "Only checked against `controller.quorum.voters`. Every node is a broker, so \
         `controller` alone is not supported.",
    ),
    static_setting(
        Section::Cluster,
        "inter.broker.listener.name",
        Kind::Text,
        Derived("the first listener for clients"),
        "The listener on which other brokers replicate from this one.",
    ),
    static_setting(
        Section::Cluster,
        "security.inter.broker.protocol",
        Kind::OneOf(PROTOCOLS),
        Derived("that listener's"),
        "Selects the inter-broker listener by its security protocol instead of its name.",
    ),
    static_setting(
        Section::Cluster,
        "controller.quorum.force.alone",
        Kind::Boolean,
        Value("false"),
        "For recovery after a majority of the voters is lost for good. This node forgets all \
         other nodes, and becomes the only replica of its partitions. It acts once, and again \
         only after a start without it.",
    ),
    static_setting(
        Section::Cluster,
        "broker.rack",
        Kind::Text,
        Value(""),
        "This broker's rack. A partition's replicas are spread over as many racks as possible.",
    ),
    static_setting(
        Section::Cluster,
        "broker.heartbeat.interval.ms",
        integer(10, INT_MAX),
        Value("200"),
        "How often a broker sends a heartbeat to the controller.",
    ),
    static_setting(
        Section::Cluster,
        "broker.session.timeout.ms",
        integer(100, INT_MAX),
        Value("2000"),
        "The controller fences a broker that sends no heartbeat for this long, and elects new \
         leaders for its partitions. A broker whose port refuses connections is fenced at once. \
         A broker that cannot reach the quorum for twice this long sends its clients to other \
         brokers.",
    ),
    static_setting(
        Section::Cluster,
        "default.replication.factor",
        FACTOR,
        Derived("3, or the number of voters if that is less"),
        "The replication factor of a topic that is auto-created, or created without one. With \
         fewer brokers than this, the topic is rejected.",
    ),
    static_setting(
        Section::Groups,
        "offsets.topic.replication.factor",
        FACTOR,
        Value("3"),
        "The replication factor of `__consumer_offsets`. With fewer brokers, the topic starts \
         with a replica on each and gains replicas as brokers join.",
    ),
    static_setting(
        Section::Transactions,
        "transaction.state.log.replication.factor",
        FACTOR,
        Value("3"),
        "The replication factor of `__transaction_state`. With fewer brokers, the topic starts \
         with a replica on each and gains replicas as brokers join.",
    ),
    static_setting(
        Section::Transactions,
        "transaction.state.log.min.isr",
        FACTOR,
        Derived("`min.insync.replicas`"),
        "`min.insync.replicas` of `__transaction_state`. Used only when the topic is created.",
    ),
    dynamic_setting(
        Section::Cluster,
        "min.insync.replicas",
        "min.insync.replicas",
        FACTOR,
        Derived("2 for a topic with three or more replicas, else 1"),
        "With fewer in-sync replicas, `acks=all` writes are rejected and consumers see no new \
         records. The active controller's value is the default for the whole cluster.",
    ),
    static_setting(
        Section::Cluster,
        "replica.lag.time.max.ms",
        integer(100, INT_MAX),
        Value("10000"),
        "A follower that has not caught up with the leader's log end offset for this long is \
         removed from the ISR.",
    ),
    dynamic_setting(
        Section::Cluster,
        "unclean.leader.election.enable",
        "unclean.leader.election.enable",
        Kind::Boolean,
        Value("false"),
        "If no in-sync replica is running, elects an out-of-sync one, and loses the records that \
         it lacks. The active controller's value is the default for the whole cluster.",
    ),
    static_setting(
        Section::Cluster,
        "auto.leader.rebalance.enable",
        Kind::Boolean,
        Value("true"),
        "Moves each partition's leadership back to its preferred (first) replica, once that \
         replica is in sync.",
    ),
    static_setting(
        Section::Cluster,
        "leader.imbalance.check.interval.seconds",
        integer(1, INT_MAX),
        Value("300"),
        "How often leadership is moved back to preferred replicas.",
    ),
    dynamic_setting(
        Section::Cluster,
        "reassignment.throttle.bytes.per.second",
        "reassignment.throttle.bytes.per.second",
        integer(-1, i64::MAX),
        Value("-1"),
        "The highest rate at which each broker sends to the new replicas of reassigned \
         partitions, until they are in sync; -1 means no limit.",
    ),
    static_setting(
        Section::Http,
        "http.security.protocol",
        Kind::OneOf(PROTOCOLS),
        Derived("that of the most secure listener for clients"),
        "SSL means HTTPS, and SASL means Basic authentication. See [security](security.md).",
    ),
    static_setting(
        Section::Http,
        "http.allowed.hosts",
        Kind::Text,
        Value(""),
        "More host names, separated by commas, that the HTTP and metrics listeners accept in a \
         [`Host` or `Origin`](security.md#web-pages) header.",
    ),
    static_setting(
        Section::Security,
        "config.providers",
        Kind::Text,
        Value(""),
        "Any of `file`, `directory` and `env`: the providers that [resolve \
         placeholders](security.md#secrets) in other settings.",
    ),
    static_setting(
        Section::Security,
        "ssl.keystore.location",
        Kind::Text,
        Value(""),
        "A PEM file with this node's private key and certificate chain. The broker reloads this \
         file and the trust store within two seconds of a change.",
    ),
    static_setting(
        Section::Security,
        "ssl.keystore.type",
        STORE_TYPES,
        Value("PEM"),
        "Only PEM files can be read.",
    ),
    static_setting(
        Section::Security,
        "ssl.truststore.location",
        Kind::Text,
        Value(""),
        "A PEM file with the CA certificates that sign those of clients and other nodes.",
    ),
    static_setting(
        Section::Security,
        "ssl.truststore.type",
        STORE_TYPES,
        Value("PEM"),
        "Only PEM files can be read.",
    ),
    static_setting(
        Section::Security,
        "ssl.client.auth",
        Kind::OneOf(&["none", "requested", "required"]),
        Value("none"),
        "Whether SSL listeners ask for a client certificate. As on Kafka, a SASL_SSL listener \
         asks only if this is set with its `listener.name.NAME.` prefix.",
    ),
    static_setting(
        Section::Security,
        "ssl.principal.mapping.rules",
        Kind::Text,
        Value("DEFAULT"),
        "Maps a certificate's subject to a principal name, as in \
         `RULE:^CN=([^,]+).*$/$1/L,DEFAULT`.",
    ),
    static_setting(
        Section::Security,
        "ssl.enabled.protocols",
        Kind::Text,
        Value("TLSv1.2,TLSv1.3"),
        "The TLS versions that listeners accept. Versions before 1.2 are never enabled.",
    ),
    static_setting(
        Section::Security,
        "ssl.endpoint.identification.algorithm",
        Kind::OneOf(&["https", ""]),
        Value("https"),
        "Empty turns off host name verification of other nodes' certificates.",
    ),
    static_setting(
        Section::Security,
        "sasl.enabled.mechanisms",
        Kind::Text,
        Value("PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
        "The SASL mechanisms that listeners offer. All three use the same stored credentials.",
    ),
    static_setting(
        Section::Security,
        "sasl.jaas.config",
        Kind::Secret,
        Value(""),
        "`ScramLoginModule required username=\"admin\" password=\"...\";` defines the account \
         with which nodes log in to each other. It is also the first user, and a super user. \
         Each `user_NAME=\"...\"` adds an ordinary user.",
    ),
    static_setting(
        Section::Security,
        "sasl.mechanism.inter.broker.protocol",
        Kind::Text,
        Derived("the strongest that is enabled"),
        "The SASL mechanism with which this node logs in to other brokers.",
    ),
    static_setting(
        Section::Security,
        "sasl.mechanism.controller.protocol",
        Kind::Text,
        Derived("the strongest that is enabled"),
        "The SASL mechanism with which this node logs in to the voters.",
    ),
    static_setting(
        Section::Security,
        "authorizer.class.name",
        Kind::OneOf(&[
            "",
            "StandardAuthorizer",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "kafka.security.authorizer.AclAuthorizer",
        ]),
        Value(""),
        "Any of the class names turns ACLs on. Without ACLs, every client that can connect and \
         log in may do everything.",
    ),
    static_setting(
        Section::Security,
        "super.users",
        Kind::Text,
        Value(""),
        "Principals to which ACLs do not apply, as `User:NAME`, separated by semicolons.",
    ),
    static_setting(
        Section::Security,
        "allow.everyone.if.no.acl.found",
        Kind::Boolean,
        Value("false"),
        "Allows everyone to use a resource that has no ACL.",
    ),
    static_setting(
        Section::Security,
        "security.metadata.max.age.ms",
        integer(1000, INT_MAX),
        Value("300000"),
        "A node that has not reached the quorum for this long treats its copy of the users and \
         ACLs as stale, and stops serving the clients that depend on it.",
    ),
    static_setting(
        Section::Security,
        "connection.login.timeout.ms",
        integer(100, INT_MAX),
        Value("10000"),
        "A connection is closed if its TLS handshake, or its SASL login, takes longer than this.",
    ),
    static_setting(
        Section::Security,
        "connection.failed.authentication.delay.ms",
        integer(0, INT_MAX),
        Value("100"),
        "The delay before a failed login is answered.",
    ),
    static_setting(
        Section::Node,
        "max.connections.per.ip",
        integer(1, INT_MAX),
        Value("2147483647"),
        "The most Kafka and HTTP connections from one IP address. Further connections are closed \
         at once. A link between nodes counts only until its first call.",
    ),
    static_setting(
        Section::Topics,
        "topic.max.count",
        integer(1, PARTITIONS_MAX as i64),
        Value("100000"),
        "This node rejects a client's new topic if the cluster already has this many.",
    ),
    static_setting(
        Section::Topics,
        "partition.max.count",
        integer(1, PARTITIONS_MAX as i64),
        Value("100000"),
        "This node rejects a client's new partitions if the cluster would then have more than \
         this many.",
    ),
    static_setting(
        Section::Transactions,
        "producer.id.max.count",
        integer(1, INT_MAX),
        Value("1000000"),
        "The most idempotent producers for which this node's partitions together keep state. At \
         the limit, new producers are rejected until others expire.",
    ),
];

/// Older names that Kafka still reads, each with the current name, which takes precedence.
pub(super) const ALIASES: &[(&str, &str)] = &[("broker.id", "node.id")];

/// A setting in milliseconds, a setting in a coarser unit that is used if the first is unset, and
/// that unit in milliseconds. An earlier row takes precedence.
pub(super) const COARSER: &[(&str, &str, i64)] = &[
    ("log.retention.ms", "log.retention.minutes", 60_000),
    ("log.retention.ms", "log.retention.hours", 3_600_000),
    ("log.roll.ms", "log.roll.hours", 3_600_000),
];

pub(super) fn all() -> impl Iterator<Item = &'static Setting> + Clone {
    SETTINGS.iter()
}

pub(super) fn find(name: &str) -> Option<&'static Setting> {
    all().find(|setting| setting.name == name)
}

/// A suffix for an error message, which suggests the nearest of `names`. Empty if there are none.
pub(super) fn suggest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(100).flat_map(char::to_lowercase).collect();
    names
        .min_by_key(|name| strsim::damerau_levenshtein(&typed, name))
        .map(|name| format!("; the nearest name is {name}"))
        .unwrap_or_default()
}
