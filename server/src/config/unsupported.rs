//! Kafka's settings that are not in the table, and how each is handled.
//!
//! A setting that asks for security or durability is never ignored: it is a startup error.

use super::kind::{Kind, integer};
use super::setting::for_one_listener;
use super::table::{self, INT_MAX};

/// A setting that cannot be changed here. `values` are those that describe what the broker does.
pub(super) struct Fixed {
    pub(super) name: &'static str,
    pub(super) topic_name: Option<&'static str>,
    pub(super) values: &'static [&'static str],
    pub(super) reason: &'static str,
    /// Whether another value is a startup error, or only a warning. A topic is rejected either way.
    pub(super) is_fatal: bool,
}

const OWN_THROTTLE: &str = "reassignment.throttle.bytes.per.second throttles new replicas";
const NO_JAVA: &str = "the broker loads no Java class";
const ONLY_FILES: &str = "keys and certificates are read from the stores' locations";
const DEFAULT_PRINCIPAL_BUILDER: &str =
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";
const SAME_FOR_ALL: &str = "all listeners have the same value";
const NO_TIERS: &str = "there is no tiered storage";
const ONE_FORMAT: &str = "every batch has record format 2";
const ONE_LEVEL: &str = "the broker compresses at each codec's default level";
const OWN_FILES: &str = "the broker lays out and removes its files in its own way";

pub(super) const FIXED: &[Fixed] = &[
    Fixed::fatal("connections.max.reauth.ms", None, &["0"], "a login lasts for its connection"),
    Fixed::fatal("max.connections.per.ip.overrides", None, &[""], "all addresses have one limit"),
    Fixed::fatal("alter.config.policy.class.name", None, &[""], NO_JAVA),
    Fixed::fatal("create.topic.policy.class.name", None, &[""], NO_JAVA),
    Fixed::fatal("principal.builder.class", None, &["", DEFAULT_PRINCIPAL_BUILDER], NO_JAVA),
    Fixed::fatal("security.providers", None, &[""], NO_JAVA),
    Fixed::fatal("sasl.server.callback.handler.class", None, &[""], NO_JAVA),
    Fixed::fatal("ssl.cipher.suites", None, &[""], "the ciphers are AES-GCM and ChaCha20-Poly1305"),
    Fixed::fatal("ssl.keystore.key", None, &[""], ONLY_FILES),
    Fixed::fatal("ssl.truststore.certificates", None, &[""], ONLY_FILES),
    Fixed::warning("log.cleaner.enable", None, &["true"], "compacted topics are always compacted"),
    Fixed::warning(
        "max.decompressed.message.bytes",
        Some("max.decompressed.message.bytes"),
        &["2147483639"],
        "message.max.bytes limits what a batch decompresses to",
    ),
    Fixed::warning(
        "remote.log.storage.system.enable",
        Some("remote.storage.enable"),
        &["false"],
        NO_TIERS,
    ),
];

/// Kafka's topic settings that are accepted and have no effect: name, type, Kafka 4's default, and
/// the reason.
pub(super) const INERT: &[(&str, Kind, Option<&str>, &str)] = &[
    ("leader.replication.throttled.replicas", Kind::Text, Some(""), OWN_THROTTLE),
    ("follower.replication.throttled.replicas", Kind::Text, Some(""), OWN_THROTTLE),
    ("segment.index.bytes", integer(4, INT_MAX), Some("10485760"), OWN_FILES),
    ("index.interval.bytes", integer(0, INT_MAX), Some("4096"), OWN_FILES),
    ("preallocate", Kind::Boolean, Some("false"), OWN_FILES),
    ("file.delete.delay.ms", integer(0, i64::MAX), Some("60000"), OWN_FILES),
    (
        "segment.jitter.ms",
        integer(0, i64::MAX),
        Some("0"),
        "starting many segments at once is cheap",
    ),
    ("compression.gzip.level", integer(-1, 9), Some("-1"), ONE_LEVEL),
    ("compression.lz4.level", integer(1, 17), Some("9"), ONE_LEVEL),
    ("compression.zstd.level", integer(-131_072, 22), Some("3"), ONE_LEVEL),
    ("message.format.version", Kind::Text, None, ONE_FORMAT),
    ("message.downconversion.enable", Kind::Boolean, None, ONE_FORMAT),
    ("local.retention.ms", integer(-2, i64::MAX), Some("-2"), NO_TIERS),
    ("local.retention.bytes", integer(-2, i64::MAX), Some("-2"), NO_TIERS),
    ("remote.copy.lag.ms", integer(-1, i64::MAX), Some("0"), NO_TIERS),
    ("remote.copy.lag.bytes", integer(-1, i64::MAX), Some("-1"), NO_TIERS),
    (
        "errors.deadletterqueue.group.enable",
        Kind::Boolean,
        Some("false"),
        "there are no share groups",
    ),
    ("remote.log.copy.disable", Kind::Boolean, Some("false"), NO_TIERS),
    ("remote.log.delete.on.disable", Kind::Boolean, Some("false"), NO_TIERS),
];

impl Fixed {
    const fn fatal(
        name: &'static str,
        topic_name: Option<&'static str>,
        values: &'static [&'static str],
        reason: &'static str,
    ) -> Self {
        Self { name, topic_name, values, reason, is_fatal: true }
    }

    const fn warning(
        name: &'static str,
        topic_name: Option<&'static str>,
        values: &'static [&'static str],
        reason: &'static str,
    ) -> Self {
        Self { name, topic_name, values, reason, is_fatal: false }
    }

    pub(super) fn allows(&self, value: &str) -> bool {
        let value = value.replace(' ', "");
        self.values.iter().any(|allowed| allowed.eq_ignore_ascii_case(&value))
    }
}

/// Names, and prefixes that end in a dot, of Kafka's settings that have no meaning here.
const IGNORED: &[&str] = &[
    "background.threads",
    "broker.",
    "cluster.id",
    "confluent.",
    "controlled.shutdown.",
    "controller.",
    "delegation.token.",
    "group.",
    "inter.broker.",
    "leader.imbalance.",
    "log.cleaner.",
    "log.flush.offset.checkpoint.interval.ms",
    "log.flush.scheduler.interval.ms",
    "log.index.",
    "log.message.",
    "log.preallocate",
    "log.segment.delete.delay.ms",
    "metadata.",
    "metric.reporters",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
    "offsets.",
    "queued.max.",
    "replica.",
    "replica.selector.class",
    "sasl.kerberos.",
    "sasl.login.",
    "sasl.mechanism",
    "sasl.oauthbearer.",
    "sasl.server.max.receive.size",
    "security.protocol",
    "share.coordinator.",
    "socket.listen.backlog.size",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "ssl.allow.",
    "ssl.key.password",
    "ssl.keymanager.algorithm",
    "ssl.keystore.password",
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.password",
    "transaction.",
    "transactional.",
    "zookeeper.",
];

/// Settings that protect access or records. A near miss of one of these names is a startup error.
const CRITICAL: &[&str] = &[
    "allow.everyone.if.no.acl.found",
    "alter.config.policy.class.name",
    "authorizer.class.name",
    "controller.quorum.voters",
    "create.topic.policy.class.name",
    "default.replication.factor",
    "delete.topic.enable",
    "http.listener",
    "http.security.protocol",
    "listener.security.protocol.map",
    "listeners",
    "log.cleanup.policy",
    "log.dirs",
    "log.retention.hours",
    "log.retention.minutes",
    "log.retention.ms",
    "min.insync.replicas",
    "offsets.topic.replication.factor",
    "sasl.enabled.mechanisms",
    "sasl.jaas.config",
    "security.inter.broker.protocol",
    "ssl.client.auth",
    "super.users",
    "transaction.state.log.replication.factor",
];

/// An unknown name that has one of these words asks for security.
const SECURITY_WORDS: &[&str] =
    &["acl", "acls", "auth", "authentication", "authorizer", "jaas", "sasl", "ssl", "tls"];

/// The variables from which Bitnami's image creates accounts, such as `KAFKA_CLIENT_USERS`.
const IMAGE_ACCOUNTS: &[&str] =
    &["broker.user", "client.users", "controller.user", "inter.broker.user"];

pub(super) enum Handling {
    /// The broker already does what the setting asks.
    Satisfied,
    Ignored,
    NotApplied(&'static str),
    Refused(&'static str),
    /// The name is a near miss of this one, from [`CRITICAL`].
    Misspelled(&'static str),
    /// With a hint at what was meant.
    Unknown(String),
}

pub(super) fn classify(name: &str, value: &str) -> Handling {
    if let Some(setting) = for_one_listener(name) {
        let is_per_listener =
            ["ssl.", "sasl.enabled.", "sasl.jaas."].map(|it| setting.starts_with(it));
        return match table::find(setting) {
            Some(_) if is_per_listener.contains(&true) => Handling::Satisfied,
            Some(_) if CRITICAL.contains(&setting) => Handling::Refused(SAME_FOR_ALL),
            Some(_) => Handling::NotApplied(SAME_FOR_ALL),
            None => classify(setting, value),
        };
    }
    if let Some(fixed) = FIXED.iter().find(|fixed| fixed.name == name) {
        return match (fixed.allows(value), fixed.is_fatal) {
            (true, _) => Handling::Satisfied,
            (false, true) => Handling::Refused(fixed.reason),
            (false, false) => Handling::NotApplied(fixed.reason),
        };
    }
    if name == "controller.quorum.bootstrap.servers" {
        let alone = super::list(value).count() <= 1;
        let why = "a cluster lists its voters, each with its id, in controller.quorum.voters";
        return if alone { Handling::Satisfied } else { Handling::Refused(why) };
    }
    // In a line pasted from a shell script or a YAML list, the name is the second word.
    let second_word =
        value.split(['=', ':', ' ']).next().filter(|_| ["export", "env", "-"].contains(&name));
    if let Some(meant) = misspelled_critical(&second_word.unwrap_or(name).to_lowercase()) {
        return Handling::Misspelled(meant);
    }
    if name.strip_prefix("log.").unwrap_or(name).starts_with("retention.")
        && table::all().all(|it| it.topic_name != Some(name))
    {
        return Handling::Refused(
            "retention is given in log.retention.ms, .minutes, .hours or .bytes",
        );
    }
    let is_class = [".class", ".class.name", ".classes"].iter().any(|it| name.ends_with(it));
    if is_class && !value.is_empty() && !IGNORED.contains(&name) {
        return Handling::Refused(NO_JAVA);
    }
    if IMAGE_ACCOUNTS.contains(&name) && !value.is_empty() {
        return Handling::Refused("accounts are given in sasl.jaas.config");
    }
    let covers = |entry: &&str| *entry == name || entry.ends_with('.') && name.starts_with(entry);
    if IGNORED.iter().any(covers) {
        return Handling::Ignored;
    }
    if let Some(setting) = table::all().find(|setting| setting.topic_name == Some(name)) {
        return Handling::Unknown(format!("; that is a topic's name for {}", setting.name));
    }
    let is_off = ["", "false", "none"].iter().any(|it| value.eq_ignore_ascii_case(it));
    if !is_off && name.split(['.', '_', '-']).any(|word| SECURITY_WORDS.contains(&word)) {
        return Handling::Refused(
            "it asks for security, and is not among those in docs/settings.md",
        );
    }
    let ours = table::all().map(|setting| setting.name);
    Handling::Unknown(table::suggest(name, ours.chain(FIXED.iter().map(|fixed| fixed.name))))
}

/// The critical setting whose broker or topic name differs from `name` only by punctuation or a
/// typo.
fn misspelled_critical(name: &str) -> Option<&'static str> {
    let letters = |name: &str| name.replace(|it: char| !it.is_alphanumeric(), "");
    let given = letters(name);
    let given =
        ["kafkacfg", "kafka"].iter().find_map(|it| given.strip_prefix(it)).unwrap_or(&given);
    let distances = CRITICAL.iter().flat_map(|&critical| {
        let for_topic = table::find(critical).and_then(|setting| setting.topic_name);
        let names = [critical].into_iter().chain(for_topic);
        names.map(|it| (strsim::osa_distance(given, &letters(it)), critical)).collect::<Vec<_>>()
    });
    let edits_max = if given.len() < 12 { 1 } else { 2 };
    distances.min().filter(|&(edits, _)| edits <= edits_max).map(|(_, critical)| critical)
}
