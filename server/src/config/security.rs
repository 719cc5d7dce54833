//! The node's settings for TLS, SASL, ACLs and client limits.
//!
//! If any client listener requires authentication, nothing may bypass it: HTTP inherits that
//! listener's settings, and an unauthenticated listener for other nodes is a startup error.

use std::collections::BTreeSet;
use std::time::Duration;

use flushline_wire::sasl::Mechanism;

use super::protection::{ListenerSecurity, Scope};
use super::{ClusterSettings, Listener, SettingsError, Sources, list};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SecuritySettings {
    pub(crate) http: ListenerSecurity,
    /// How this node connects to the voters, and to other brokers. A single node uses neither.
    pub(crate) to_controller: PeerSecurity,
    pub(crate) to_broker: PeerSecurity,
    pub(crate) authorizer: Option<Authorizer>,
    /// In lower case.
    pub(crate) allowed_hosts: Vec<String>,
    /// Whether `/metrics` hides topic and group names from other machines. It does if clients must
    /// authenticate and the listener is public only by the container image's default.
    pub(crate) hides_names: bool,
    pub(crate) metadata_age_max: Duration,
    pub(crate) login_time_max: Duration,
    pub(crate) failure_delay: Duration,
    pub(crate) connections_per_address_max: u32,
    pub(crate) topics_max: usize,
    pub(crate) partitions_max: usize,
    pub(crate) producers_max: usize,
}

/// How this node authenticates to one listener of other nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PeerSecurity {
    /// The settings of the listener at the other end.
    pub(crate) protection: ListenerSecurity,
    pub(crate) mechanism: Option<Mechanism>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Authorizer {
    /// Each as `User:NAME`.
    pub(crate) super_users: BTreeSet<String>,
    /// `allow.everyone.if.no.acl.found`
    pub(crate) allows_unmentioned: bool,
}

impl SecuritySettings {
    pub(super) fn new(
        sources: &Sources,
        clients: &[Listener],
        cluster: &ClusterSettings,
    ) -> Result<Self, SettingsError> {
        check_listener_names(sources, clients)?;
        let rank = |it: &&Listener| (it.protection.authenticates(), it.protection.tls.is_some());
        let strictest =
            clients.iter().rev().max_by_key(rank).expect("there is a listener for clients");
        let requires_authentication = strictest.protection.authenticates();
        let (to_controller, to_broker) = if cluster.voters.is_empty() {
            Default::default()
        } else {
            peer_security(sources, clients, cluster, requires_authentication)?
        };
        let duration = |name| sources.number(name).map(Duration::from_millis);
        let mut security = Self {
            http: http(sources, strictest)?,
            to_controller,
            to_broker,
            authorizer: None,
            allowed_hosts: allowed_hosts(sources)?,
            hides_names: requires_authentication
                && !sources.is_given("metrics.listener")
                && sources.text("metrics.listener").starts_with("0.0.0.0:"),
            metadata_age_max: duration("security.metadata.max.age.ms")?,
            login_time_max: duration("connection.login.timeout.ms")?,
            failure_delay: duration("connection.failed.authentication.delay.ms")?,
            connections_per_address_max: sources.number("max.connections.per.ip")?,
            topics_max: sources.number("topic.max.count")?,
            partitions_max: sources.number("partition.max.count")?,
            producers_max: sources.number("producer.id.max.count")?,
        };
        if !sources.text("authorizer.class.name").is_empty() {
            security.authorizer = Some(security.authorizer(sources, clients, cluster)?);
        }
        Ok(security)
    }

    fn authorizer(
        &self,
        sources: &Sources,
        clients: &[Listener],
        cluster: &ClusterSettings,
    ) -> Result<Authorizer, SettingsError> {
        let listed = sources.text("super.users").split(';').map(str::trim);
        let mut super_users: BTreeSet<_> =
            listed.filter(|it| !it.is_empty()).map(String::from).collect();
        if super_users.iter().any(|name| !name.starts_with("User:") || name.contains(",User:")) {
            return Err(sources.invalid("super.users", "expected User:NAME;User:NAME"));
        }
        let to_nodes = [&self.to_controller.protection, &self.to_broker.protection];
        let all = clients.iter().map(|it| &it.protection).chain(to_nodes).chain([&self.http]);
        let own = all.filter_map(|it| it.sasl.as_ref()?.accounts.own.as_ref());
        let lacks_super_user = |it: &&ListenerSecurity| {
            if it.authenticates() {
                it.sasl.is_none() && super_users.is_empty()
            } else {
                !super_users.contains("User:ANONYMOUS")
            }
        };
        if !cluster.voters.is_empty() && to_nodes.iter().any(lacks_super_user) {
            let problem = "only a super user may call as a node; use SASL between nodes, or list \
                           the subjects of their certificates here";
            return Err(sources.invalid("super.users", problem));
        }
        super_users.extend(own.map(|account| format!("User:{}", account.user)));
        let allows_unmentioned =
            sources.text("allow.everyone.if.no.acl.found").eq_ignore_ascii_case("true");
        Ok(Authorizer { super_users, allows_unmentioned })
    }
}

/// Rejects `listener.name.NAME.*` for an unknown listener. A typo there would silently leave a
/// listener without its security settings.
fn check_listener_names(sources: &Sources, clients: &[Listener]) -> Result<(), SettingsError> {
    let known = clients.iter().map(|it| &*it.name).chain(["http"]);
    let known = known.chain(list(sources.text("controller.listener.names")));
    for (name, ..) in sources.iter() {
        let parts = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
        if parts.is_some_and(|(meant, _)| !known.clone().any(|it| it.eq_ignore_ascii_case(meant))) {
            return Err(
                sources.invalid(name, "there is no such listener; correct it, or remove it")
            );
        }
    }
    Ok(())
}

fn allowed_hosts(sources: &Sources) -> Result<Vec<String>, SettingsError> {
    const NAME: &str = "http.allowed.hosts";
    let hosts = list(sources.text(NAME));
    let is_legal = |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it);
    if !hosts.clone().all(|host| host.chars().all(is_legal)) {
        return Err(sources.invalid(NAME, "expected host names, with no scheme, port or wildcard"));
    }
    Ok(hosts.map(|host| host.trim_end_matches('.').to_lowercase()).collect())
}

fn http(sources: &Sources, strictest: &Listener) -> Result<ListenerSecurity, SettingsError> {
    const NAME: &str = "http.security.protocol";
    let protocol = match sources.text(NAME) {
        "" => strictest.protection.protocol(),
        given => given,
    };
    let protection =
        Scope { sources, listeners: &["HTTP", &strictest.name] }.protection(protocol)?;
    let is_bypass = strictest.protection.authenticates() && !protection.authenticates();
    if is_bypass && !sources.text("http.listener").is_empty() {
        let problem = format!(
            "that would let anyone around the listener {}; use SASL_SSL, or an empty http.listener",
            strictest.name
        );
        return Err(sources.invalid(NAME, problem));
    }
    Ok(protection)
}

fn peer_security(
    sources: &Sources,
    clients: &[Listener],
    cluster: &ClusterSettings,
    requires_authentication: bool,
) -> Result<(PeerSecurity, PeerSecurity), SettingsError> {
    let peer = clients.iter().find(|it| it.name == cluster.peer_listener);
    let peer = peer.expect("the listener for brokers is one of those for clients");
    let quorum = list(sources.text("controller.listener.names")).next().unwrap_or("CONTROLLER");
    let for_listener = |name: &str, protection: ListenerSecurity, setting| {
        if requires_authentication && !protection.authenticates() {
            let problem = format!(
                "clients must log in, and anyone could call as a node at the listener {name}; map \
                 it to SASL_SSL, to SASL_PLAINTEXT, or to SSL with ssl.client.auth=required"
            );
            return Err(sources.invalid("listener.security.protocol.map", problem));
        }
        let Some(sasl) = &protection.sasl else {
            return Ok(PeerSecurity { protection, mechanism: None });
        };
        if sasl.accounts.own.is_none() {
            let problem = format!("nodes log in to each other at {name}; give them a username");
            return Err(sources.invalid("sasl.jaas.config", problem));
        }
        let wanted = sources.text(setting);
        let mut enabled = sasl.mechanisms.iter().copied();
        let mechanism = enabled.rfind(|it| wanted.is_empty() || wanted.parse() == Ok(*it));
        match mechanism {
            Some(_) => Ok(PeerSecurity { protection, mechanism }),
            None => Err(sources.invalid(setting, "name one of sasl.enabled.mechanisms")),
        }
    };
    let of_quorum = ListenerSecurity::of_quorum(sources, quorum, &peer.name, &peer.protection)?;
    Ok((
        for_listener(quorum, of_quorum, "sasl.mechanism.controller.protocol")?,
        for_listener(&peer.name, peer.protection.clone(), "sasl.mechanism.inter.broker.protocol")?,
    ))
}
