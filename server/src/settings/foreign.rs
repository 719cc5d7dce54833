//! Kafka's settings that are not in our table, and what becomes of each.
//!
//! None that asks for security or durability is ever passed over.

use super::table::{self, SETTINGS};

/// A setting of which only some values describe what this broker does.
pub(super) struct Fixed {
    pub(super) name: &'static str,
    pub(super) topic_name: Option<&'static str>,
    pub(super) values: &'static [&'static str],
    pub(super) reason: &'static str,
    /// Whether another value stops the start, or only warns. A topic is refused either way.
    pub(super) vital: bool,
}

const ONE_NODE: &str = "this broker runs as a single node";
const KEPT: &str = "records are kept for good";

pub(super) const FIXED: &[Fixed] = &[
    Fixed::vital("authorizer.class.name", None, &[""], "there is no authorization"),
    Fixed::vital("default.replication.factor", None, &["1"], ONE_NODE),
    Fixed::vital("min.insync.replicas", Some("min.insync.replicas"), &["1"], ONE_NODE),
    Fixed::vital("process.roles", None, &["broker,controller", "controller,broker"], ONE_NODE),
    Fixed::vital("security.inter.broker.protocol", None, &["PLAINTEXT"], "there is no TLS or SASL"),
    Fixed::minor("log.retention.ms", Some("retention.ms"), &["-1"], KEPT),
    Fixed::minor("log.retention.minutes", None, &["-1"], KEPT),
    Fixed::minor("log.retention.hours", None, &["-1"], KEPT),
    Fixed::minor("log.retention.bytes", Some("retention.bytes"), &["-1"], KEPT),
    Fixed::minor("log.retention.check.interval.ms", None, &[], KEPT),
    Fixed::minor("log.cleanup.policy", Some("cleanup.policy"), &["delete"], "nothing is compacted"),
    Fixed::minor(
        "compression.type",
        Some("compression.type"),
        &["producer"],
        "batches are stored as their producer compressed them",
    ),
    Fixed::minor(
        "log.message.timestamp.type",
        Some("message.timestamp.type"),
        &["CreateTime"],
        "records keep their producer's timestamps",
    ),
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

/// Settings that list the members of a cluster.
const QUORUM: &[&str] = &["controller.quorum.voters", "controller.quorum.bootstrap.servers"];

/// Names, and prefixes that end in a dot, of Kafka's settings that have no meaning here.
const IGNORED: &[&str] = &[
    "auto.leader.rebalance.enable",
    "background.threads",
    "broker.",
    "cluster.id",
    "confluent.",
    "controlled.shutdown.",
    "controller.",
    "delegation.token.",
    "delete.topic.enable",
    "group.",
    "inter.broker.",
    "leader.imbalance.",
    "listener.name.",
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
    "super.users",
    "transaction.",
    "transactional.",
    "unclean.leader.election.enable",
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
    if let Some(fixed) = FIXED.iter().find(|fixed| fixed.name == name) {
        return match (fixed.allows(value), fixed.vital) {
            (true, _) => Verdict::Met,
            (false, true) => Verdict::Refused(fixed.reason),
            (false, false) => Verdict::NotApplied(fixed.reason),
        };
    }
    if QUORUM.contains(&name) {
        let alone = super::list(value).count() <= 1;
        return if alone { Verdict::Met } else { Verdict::Refused(ONE_NODE) };
    }
    let covers = |entry: &&str| *entry == name || entry.ends_with('.') && name.starts_with(entry);
    if IGNORED.iter().any(covers) {
        return Verdict::Ignored;
    }
    if let Some(setting) = SETTINGS.iter().find(|setting| setting.topic_name == Some(name)) {
        return Verdict::Unknown(format!("; that is a topic's name for {}", setting.name));
    }
    let ours = SETTINGS.iter().map(|setting| setting.name);
    Verdict::Unknown(table::suggest(name, ours.chain(FIXED.iter().map(|fixed| fixed.name))))
}
