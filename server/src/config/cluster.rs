//! The settings of a node's place in its cluster, and of replication.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kind::{Kind, integer};
use super::table::Preset::{Derived, Value};
use super::table::{INT_MAX, Setting};
use super::{Endpoint, Listener, Overrides, SettingsError, Sources, list, listeners};

const FACTOR: Kind = integer(1, i16::MAX as i64);

pub(super) const SETTINGS: &[Setting] = &[
    Setting::new(
        "controller.quorum.voters",
        Kind::Text,
        Value(""),
        "`ID@HOST:PORT` of each voter's controller listener, the same on every node of a \
         [cluster](replication.md). Empty means a node on its own.",
    ),
    Setting::new(
        "process.roles",
        Kind::AnyOf(&["broker", "controller"]),
        Derived("`broker,controller` for a voter, else `broker`"),
        "Checked against `controller.quorum.voters`. Every node is a broker.",
    ),
    Setting::new(
        "inter.broker.listener.name",
        Kind::Text,
        Derived("the first listener for clients"),
        "The listener at which other brokers fetch this one's records.",
    ),
    Setting::new(
        "security.inter.broker.protocol",
        Kind::OneOf(super::protection::PROTOCOLS),
        Derived("that listener's"),
        "Picks that listener by its protocol instead.",
    ),
    Setting::new(
        "controller.quorum.force.alone",
        Kind::Boolean,
        Value("false"),
        "After most voters are lost for good: this node forgets all others, and becomes the only \
         replica of what it holds. It acts once, and again only after a start without it.",
    ),
    Setting::new(
        "broker.rack",
        Kind::Text,
        Value(""),
        "A partition's replicas are spread over as many racks as there are.",
    ),
    Setting::new(
        "broker.heartbeat.interval.ms",
        integer(10, INT_MAX),
        Value("200"),
        "How often a broker tells the controller that it is alive.",
    ),
    Setting::new(
        "broker.session.timeout.ms",
        integer(100, INT_MAX),
        Value("2000"),
        "A broker that is silent for this long loses its partitions. One whose port refuses \
         connections loses them at once. One that reaches no quorum for twice as long sends its \
         clients away.",
    ),
    Setting::new(
        "default.replication.factor",
        FACTOR,
        Derived("3, or the number of voters if that is less"),
        "Replicas of a topic that is created without a count, or on first use. With fewer \
         brokers, the topic is refused.",
    ),
    Setting::new(
        "offsets.topic.replication.factor",
        FACTOR,
        Value("3"),
        "Replicas of `__consumer_offsets`. With fewer brokers it has one on each, and gains more as \
         they join.",
    ),
    Setting::new(
        "transaction.state.log.replication.factor",
        FACTOR,
        Value("3"),
        "Replicas of `__transaction_state`. With fewer brokers it has one on each, and gains more as \
         they join.",
    ),
    Setting::new(
        "transaction.state.log.min.isr",
        FACTOR,
        Derived("`min.insync.replicas`"),
        "`min.insync.replicas` of `__transaction_state`, when it is created.",
    ),
    Setting::new(
        "min.insync.replicas",
        FACTOR,
        Derived("2 for a topic with three or more replicas, else 1"),
        "With fewer replicas in sync, `acks=all` is refused and consumers see no new records. The \
         active controller's value holds for the cluster.",
    )
    .per_topic("min.insync.replicas"),
    Setting::new(
        "replica.lag.time.max.ms",
        integer(100, INT_MAX),
        Value("10000"),
        "A follower that takes longer to reach the leader's end leaves the in-sync set.",
    ),
    Setting::new(
        "unclean.leader.election.enable",
        Kind::Boolean,
        Value("false"),
        "When no replica in sync is running, elect another, and lose what it lacks. The active \
         controller's value holds for the cluster.",
    )
    .per_topic("unclean.leader.election.enable"),
    Setting::new(
        "auto.leader.rebalance.enable",
        Kind::Boolean,
        Value("true"),
        "Hand each partition back to its first replica, once that is in sync.",
    ),
    Setting::new(
        "leader.imbalance.check.interval.seconds",
        integer(1, INT_MAX),
        Value("300"),
        "How often that is done.",
    ),
    Setting::new(
        "reassignment.throttle.bytes.per.second",
        integer(-1, i64::MAX),
        Value("-1"),
        "The most that each broker sends to the new replicas of reassigned partitions, until they \
         are in sync; -1 sets no limit.",
    )
    .per_topic("reassignment.throttle.bytes.per.second"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    /// Each voter's controller listener. Empty for a node on its own, which takes no other's calls.
    pub(crate) voters: BTreeMap<i32, Endpoint>,
    /// Only a voter has one.
    pub(crate) controller_listener: Option<Listener>,
    /// The name of the listener that other brokers call.
    pub(crate) peer_listener: String,
    pub(crate) force_alone: bool,
    pub(crate) rack: Option<String>,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) lag_max: Duration,
    pub(crate) factor_default: usize,
    pub(super) offsets_factor: usize,
    pub(crate) election_rules: ElectionRules,
    pub(crate) rebalance_interval: Option<Duration>,
}

/// What decides who may lead a partition. All nodes must go by the same, so it is in the metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ElectionRules {
    pub(crate) in_sync_min: Option<usize>,
    pub(crate) may_be_unclean: bool,
}

impl ElectionRules {
    pub(crate) fn with(self, overrides: &Overrides) -> Self {
        let in_sync_min = overrides.get("min.insync.replicas").and_then(|it| it.parse().ok());
        let unclean = overrides.get("unclean.leader.election.enable").map(|it| it == "true");
        Self {
            in_sync_min: in_sync_min.or(self.in_sync_min),
            may_be_unclean: unclean.unwrap_or(self.may_be_unclean),
        }
    }
}

impl Cluster {
    pub(super) fn new(sources: &Sources, clients: &[Listener]) -> Result<Self, SettingsError> {
        let (node, voters) = (sources.number("node.id")?, voters(sources)?);
        let is_on = |name| sources.text(name).eq_ignore_ascii_case("true");
        let duration = |name| sources.number(name).map(Duration::from_millis);
        let rebalance_seconds = sources.number("leader.imbalance.check.interval.seconds")?;
        let peer = peer_listener(sources, clients)?;
        let cluster = Self {
            controller_listener: voters
                .get(&node)
                .map(|at| listeners::controller(sources, at, peer))
                .transpose()?,
            peer_listener: peer.name.clone(),
            force_alone: is_on("controller.quorum.force.alone"),
            rack: Some(sources.text("broker.rack").to_owned()).filter(|rack| !rack.is_empty()),
            heartbeat_interval: duration("broker.heartbeat.interval.ms")?,
            session_timeout: duration("broker.session.timeout.ms")?,
            lag_max: duration("replica.lag.time.max.ms")?,
            factor_default: sources
                .given("default.replication.factor")?
                .unwrap_or(voters.len().clamp(1, 3)),
            offsets_factor: sources.number("offsets.topic.replication.factor")?,
            election_rules: ElectionRules {
                in_sync_min: sources.given("min.insync.replicas")?,
                may_be_unclean: is_on("unclean.leader.election.enable"),
            },
            rebalance_interval: is_on("auto.leader.rebalance.enable")
                .then(|| Duration::from_secs(rebalance_seconds)),
            voters,
        };
        cluster.check(sources, node).map(|()| cluster)
    }

    /// The value that was worked out for a setting of the cluster.
    pub(super) fn derived(&self, name: &str) -> Option<usize> {
        (name == "default.replication.factor").then_some(self.factor_default)
    }

    fn check(&self, sources: &Sources, node: i32) -> Result<(), SettingsError> {
        let refuse = |name, problem: &str| Err(sources.invalid(name, problem));
        let is_voter = self.voters.is_empty() || self.voters.contains_key(&node);
        let roles = sources.text("process.roles").to_lowercase();
        let has_role = |role| list(&roles).any(|it| it == role);
        if !roles.is_empty() && !has_role("broker") {
            return refuse("process.roles", "every node is a broker; use broker,controller");
        } else if !roles.is_empty() && has_role("controller") != is_voter {
            return refuse(
                "process.roles",
                match is_voter {
                    true => {
                        "list the other nodes in controller.quorum.voters, or add the role controller"
                    }
                    false => "node.id is not in controller.quorum.voters; add it, or use broker",
                },
            );
        }
        if self.session_timeout < 2 * self.heartbeat_interval {
            return refuse(
                "broker.heartbeat.interval.ms",
                "use at most half of broker.session.timeout.ms",
            );
        }
        let needs = [
            ("default.replication.factor", self.factor_default),
            ("min.insync.replicas", self.election_rules.in_sync_min.unwrap_or(1)),
        ];
        match needs.into_iter().find(|&(_, replicas)| replicas > 1 && self.voters.is_empty()) {
            Some((name, _)) => {
                refuse(name, "this is a single node; set controller.quorum.voters, or use 1")
            }
            None => Ok(()),
        }
    }
}

fn voters(sources: &Sources) -> Result<BTreeMap<i32, Endpoint>, SettingsError> {
    let invalid = |problem: String| sources.invalid("controller.quorum.voters", problem);
    let mut voters = BTreeMap::new();
    for entry in list(sources.text("controller.quorum.voters")) {
        let parts = entry.split_once('@').and_then(|(id, at)| {
            let at = Endpoint::parse(at.trim()).filter(|at| !at.host.is_empty() && at.port != 0)?;
            Some((id.trim().parse::<i32>().ok().filter(|id| *id >= 0)?, at))
        });
        let (id, at) = parts
            .ok_or_else(|| invalid("expected ID@HOST:PORT, such as 1@127.0.0.1:9093".into()))?;
        if voters.values().any(|known| *known == at) || voters.insert(id, at).is_some() {
            return Err(invalid(format!(
                "{entry} repeats an id or an address; give each voter its own"
            )));
        }
    }
    Ok(voters)
}

fn peer_listener<'a>(
    sources: &Sources,
    clients: &'a [Listener],
) -> Result<&'a Listener, SettingsError> {
    const BY_NAME: &str = "inter.broker.listener.name";
    const BY_PROTOCOL: &str = "security.inter.broker.protocol";
    let fits = |setting, value: &str| {
        let wanted = sources.text(setting);
        wanted.is_empty() || wanted.eq_ignore_ascii_case(value)
    };
    let mut named = clients.iter().filter(|it| fits(BY_NAME, &it.name)).peekable();
    let setting = if named.peek().is_some() { BY_PROTOCOL } else { BY_NAME };
    let found = named.find(|it| fits(BY_PROTOCOL, it.protection.protocol()));
    found.ok_or_else(|| sources.invalid(setting, "no listener for clients matches it"))
}
