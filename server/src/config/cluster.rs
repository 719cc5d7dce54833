//! The static settings for a node's role in the cluster and for replication.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::overrides::TopicValue;
use super::{Endpoint, Listener, Overrides, SettingsError, Sources, list, listeners};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterSettings {
    /// Each voter's controller listener. Empty for a single node, which accepts no requests from
    /// other nodes.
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

/// `min.insync.replicas` and `unclean.leader.election.enable`. Every node must elect the same
/// leaders, so the active controller's values are stored in the metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ElectionRules {
    pub(crate) in_sync_min: Option<usize>,
    pub(crate) may_be_unclean: bool,
}

impl ElectionRules {
    pub(crate) fn with(mut self, overrides: &Overrides) -> Self {
        for value in overrides.parsed() {
            match *value {
                TopicValue::MinInsyncReplicas(count) => self.in_sync_min = Some(count),
                TopicValue::UncleanLeaderElection(is_on) => self.may_be_unclean = is_on,
                _ => {}
            }
        }
        self
    }
}

impl ClusterSettings {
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
        cluster.check(sources, node)?;
        Ok(cluster)
    }

    /// The computed default of a cluster setting, for DescribeConfigs.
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
                if is_voter {
                    "list the other nodes in controller.quorum.voters, or add the role controller"
                } else {
                    "node.id is not in controller.quorum.voters; add it, or use broker"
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
