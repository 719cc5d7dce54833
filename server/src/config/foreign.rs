//! Kafka's settings that are not in our table, and what becomes of each.
//!
//! None that asks for security or durability is ever passed over.

use super::kind::{Kind, integer};
use super::table::{self, INT_MAX};

/// A setting of which only some values describe what this broker does.
pub(super) struct Fixed {
    pub(super) name: &'static str,
    pub(super) topic_name: Option<&'static str>,
    pub(super) values: &'static [&'static str],
    pub(super) reason: &'static str,
    /// Whether another value stops the start, or only warns. A topic is refused either way.
    pub(super) vital: bool,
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
    Fixed::vital("connections.max.reauth.ms", None, &["0"], "a login lasts for its connection"),
    Fixed::vital("max.connections.per.ip.overrides", None, &[""], "all addresses have one limit"),
    Fixed::vital("alter.config.policy.class.name", None, &[""], NO_JAVA),
    Fixed::vital("create.topic.policy.class.name", None, &[""], NO_JAVA),
    Fixed::vital("principal.builder.class", None, &["", DEFAULT_PRINCIPAL_BUILDER], NO_JAVA),
    Fixed::vital("security.providers", None, &[""], NO_JAVA),
    Fixed::vital("sasl.server.callback.handler.class", None, &[""], NO_JAVA),
    Fixed::vital("ssl.cipher.suites", None, &[""], "the ciphers are AES-GCM and ChaCha20-Poly1305"),
    Fixed::vital("ssl.keystore.key", None, &[""], ONLY_FILES),
    Fixed::vital("ssl.truststore.certificates", None, &[""], ONLY_FILES),
    Fixed::minor("log.cleaner.enable", None, &["true"], "compacted topics are always compacted"),
    Fixed::minor(
        "max.decompressed.message.bytes",
        Some("max.decompressed.message.bytes"),
        &["2147483639"],
        "message.max.bytes limits what a batch decompresses to",
    ),
    Fixed::minor(
        "remote.log.storage.system.enable",
        Some("remote.storage.enable"),
        &["false"],
        NO_TIERS,
    ),
];

/// Kafka's topic settings that change nothing here, with Kafka 4's default and the reason. A topic
/// may have them all the same.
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
    const fn vital(
        name: &'static str,
        topic_name: Option<&'static str>,
        values: &'static [&'static str],
        reason: &'static str,
    ) -> Self {
        Self { name, topic_name, values, reason, vital: true }
    }

    const fn minor(
        name: &'static str,
        topic_name: Option<&'static str>,
        values: &'static [&'static str],
        reason: &'static str,
    ) -> Self {
        Self { name, topic_name, values, reason, vital: false }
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

/// Settings that guard access or records. A name that is nearly one of these stops the start.
const GUARDS: &[&str] = &[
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

/// What Bitnami's image makes accounts from, as in `KAFKA_CLIENT_USERS`.
const IMAGE_ACCOUNTS: &[&str] =
    &["broker.user", "client.users", "controller.user", "inter.broker.user"];

pub(super) enum Verdict {
    /// It asks for what the broker does anyway.
    Met,
    Ignored,
    NotApplied(&'static str),
    Refused(&'static str),
    /// It is nearly the name of this setting, which guards access or records.
    Misspelled(&'static str),
    /// With a hint at what was meant.
    Unknown(String),
}

pub(super) fn judge(name: &str, value: &str) -> Verdict {
    if let Some(setting) = super::protection::for_one_listener(name) {
        let is_per_listener =
            ["ssl.", "sasl.enabled.", "sasl.jaas."].map(|it| setting.starts_with(it));
        return match table::find(setting) {
            Some(_) if is_per_listener.contains(&true) => Verdict::Met,
            Some(_) if GUARDS.contains(&setting) => Verdict::Refused(SAME_FOR_ALL),
            Some(_) => Verdict::NotApplied(SAME_FOR_ALL),
            None => judge(setting, value),
        };
    }
    if let Some(fixed) = FIXED.iter().find(|fixed| fixed.name == name) {
        return match (fixed.allows(value), fixed.vital) {
            (true, _) => Verdict::Met,
            (false, true) => Verdict::Refused(fixed.reason),
            (false, false) => Verdict::NotApplied(fixed.reason),
        };
    }
    if name == "controller.quorum.bootstrap.servers" {
        let alone = super::list(value).count() <= 1;
        let why = "a cluster lists its voters, each with its id, in controller.quorum.voters";
        return if alone { Verdict::Met } else { Verdict::Refused(why) };
    }
    // A line of a shell script or of a list in YAML has the name after its first word.
    let second_word =
        value.split(['=', ':', ' ']).next().filter(|_| ["export", "env", "-"].contains(&name));
    if let Some(meant) = misspelled_guard(&second_word.unwrap_or(name).to_lowercase()) {
        return Verdict::Misspelled(meant);
    }
    if name.strip_prefix("log.").unwrap_or(name).starts_with("retention.")
        && table::all().all(|it| it.topic_name != Some(name))
    {
        return Verdict::Refused(
            "retention is given in log.retention.ms, .minutes, .hours or .bytes",
        );
    }
    let is_class = [".class", ".class.name", ".classes"].iter().any(|it| name.ends_with(it));
    if is_class && !value.is_empty() && !IGNORED.contains(&name) {
        return Verdict::Refused(NO_JAVA);
    }
    if IMAGE_ACCOUNTS.contains(&name) && !value.is_empty() {
        return Verdict::Refused("accounts are given in sasl.jaas.config");
    }
    let covers = |entry: &&str| *entry == name || entry.ends_with('.') && name.starts_with(entry);
    if IGNORED.iter().any(covers) {
        return Verdict::Ignored;
    }
    if let Some(setting) = table::all().find(|setting| setting.topic_name == Some(name)) {
        return Verdict::Unknown(format!("; that is a topic's name for {}", setting.name));
    }
    let is_off = ["", "false", "none"].iter().any(|it| value.eq_ignore_ascii_case(it));
    if !is_off && name.split(['.', '_', '-']).any(|word| SECURITY_WORDS.contains(&word)) {
        return Verdict::Refused(
            "it asks for security, and is not among those in docs/settings.md",
        );
    }
    let ours = table::all().map(|setting| setting.name);
    Verdict::Unknown(table::suggest(name, ours.chain(FIXED.iter().map(|fixed| fixed.name))))
}

/// The guard whose name, or name for a topic, differs only by punctuation or a slip of the hand.
fn misspelled_guard(name: &str) -> Option<&'static str> {
    let letters = |name: &str| name.replace(|it: char| !it.is_alphanumeric(), "");
    let given = letters(name);
    let given =
        ["kafkacfg", "kafka"].iter().find_map(|it| given.strip_prefix(it)).unwrap_or(&given);
    let distances = GUARDS.iter().flat_map(|&guard| {
        let for_topic = table::find(guard).and_then(|setting| setting.topic_name);
        let names = [guard].into_iter().chain(for_topic);
        names.map(|it| (strsim::osa_distance(given, &letters(it)), guard)).collect::<Vec<_>>()
    });
    let slips_max = if given.len() < 12 { 1 } else { 2 };
    distances.min().filter(|&(slips, _)| slips <= slips_max).map(|(_, guard)| guard)
}
