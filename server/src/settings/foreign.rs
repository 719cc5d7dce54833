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
const NO_TIERS: &str = "there is no tiered storage";
const ONE_FORMAT: &str = "every batch has record format 2";
const ONE_LEVEL: &str = "the broker compresses at each codec's default level";
const OWN_FILES: &str = "the broker lays out and removes its files in its own way";

pub(super) const FIXED: &[Fixed] = &[
    Fixed::vital("connections.max.reauth.ms", None, &["0"], "a login lasts for its connection"),
    Fixed::vital("max.connections.per.ip.overrides", None, &[""], "all addresses have one limit"),
    Fixed::vital("principal.builder.class", None, &[""], NO_JAVA),
    Fixed::vital("sasl.server.callback.handler.class", None, &[""], NO_JAVA),
    Fixed::vital("ssl.cipher.suites", None, &[""], "the ciphers are AES-GCM and ChaCha20-Poly1305"),
    Fixed::vital("ssl.keystore.key", None, &[""], ONLY_FILES),
    Fixed::vital("ssl.truststore.certificates", None, &[""], ONLY_FILES),
    Fixed::minor("log.cleaner.enable", None, &["true"], "compacted topics are always compacted"),
    Fixed::minor(
        "remote.log.storage.system.enable",
        Some("remote.storage.enable"),
        &["false"],
        NO_TIERS,
    ),
];

/// Kafka's topic settings that change nothing here, and why. A topic may have them all the same.
pub(super) const INERT: &[(&str, Kind, &str)] = &[
    ("leader.replication.throttled.replicas", Kind::Text, OWN_THROTTLE),
    ("follower.replication.throttled.replicas", Kind::Text, OWN_THROTTLE),
    ("segment.index.bytes", integer(4, INT_MAX), OWN_FILES),
    ("index.interval.bytes", integer(0, INT_MAX), OWN_FILES),
    ("preallocate", Kind::Boolean, OWN_FILES),
    ("file.delete.delay.ms", integer(0, i64::MAX), OWN_FILES),
    ("segment.jitter.ms", integer(0, i64::MAX), "starting many segments at once is cheap"),
    ("compression.gzip.level", integer(-1, 9), ONE_LEVEL),
    ("compression.lz4.level", integer(1, 17), ONE_LEVEL),
    ("compression.zstd.level", integer(-131_072, 22), ONE_LEVEL),
    ("message.format.version", Kind::Text, ONE_FORMAT),
    ("message.downconversion.enable", Kind::Boolean, ONE_FORMAT),
    ("local.retention.ms", integer(-2, i64::MAX), NO_TIERS),
    ("local.retention.bytes", integer(-2, i64::MAX), NO_TIERS),
    ("remote.log.copy.disable", Kind::Boolean, NO_TIERS),
    ("remote.log.delete.on.disable", Kind::Boolean, NO_TIERS),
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
    "sasl.",
    "share.coordinator.",
    "socket.listen.backlog.size",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "ssl.",
    "transaction.",
    "transactional.",
    "zookeeper.",
];

pub(super) enum Verdict {
    /// It asks for what the broker does anyway.
    Met,
    Ignored,
    NotApplied(&'static str),
    Refused(&'static str),
    /// With a hint at what was meant.
    Unknown(String),
}

pub(super) fn judge(name: &str, value: &str) -> Verdict {
    if let Some(setting) = super::protection::for_one_listener(name) {
        let is_per_listener =
            ["ssl.", "sasl.enabled.", "sasl.jaas."].map(|it| setting.starts_with(it));
        return match table::find(setting) {
            Some(_) if is_per_listener.contains(&true) => Verdict::Met,
            Some(_) => Verdict::NotApplied("all listeners have the same value"),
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
    let covers = |entry: &&str| *entry == name || entry.ends_with('.') && name.starts_with(entry);
    if IGNORED.iter().any(covers) {
        return Verdict::Ignored;
    }
    if let Some(setting) = table::all().find(|setting| setting.topic_name == Some(name)) {
        return Verdict::Unknown(format!("; that is a topic's name for {}", setting.name));
    }
    let ours = table::all().map(|setting| setting.name);
    Verdict::Unknown(table::suggest(name, ours.chain(FIXED.iter().map(|fixed| fixed.name))))
}
