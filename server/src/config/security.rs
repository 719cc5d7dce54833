//! The settings of TLS, SASL and ACLs. Once a listener for clients asks who is calling, no other
//! way in may be left open: HTTP follows that listener, and an open port for nodes stops the start.

use std::collections::BTreeSet;
use std::time::Duration;

use flushline_wire::sasl::Mechanism;

use super::kind::{Kind, integer};
use super::protection::{PROTOCOLS, Protection, Scope};
use super::table::Preset::{Derived, Value};
use super::table::{INT_MAX, Setting};
use super::{Cluster, Listener, SettingsError, Sources, list};

const STORE_TYPES: Kind = Kind::OneOf(&["PEM", "JKS", "PKCS12"]);

pub(super) const SETTINGS: &[Setting] = &[
    Setting::new(
        "http.security.protocol",
        Kind::OneOf(PROTOCOLS),
        Derived("that of the most secure listener for clients"),
        "SSL means HTTPS, and SASL a Basic login. See [security](security.md).",
    ),
    Setting::new(
        "http.allowed.hosts",
        Kind::Text,
        Value(""),
        "Further host names, separated by commas, that the HTTP and metrics listeners take in a \
         [`Host` or `Origin`](security.md#web-pages) header.",
    ),
    Setting::new(
        "config.providers",
        Kind::Text,
        Value(""),
        "Any of `file`, `directory` and `env`, which [fill in placeholders](security.md#secrets) \
         in other settings.",
    ),
    Setting::new(
        "ssl.keystore.location",
        Kind::Text,
        Value(""),
        "A PEM file with this node's private key and certificate chain. A change to it or to the \
         trust store takes effect within two seconds.",
    ),
    Setting::new("ssl.keystore.type", STORE_TYPES, Value("PEM"), "Only a PEM file can be read."),
    Setting::new(
        "ssl.truststore.location",
        Kind::Text,
        Value(""),
        "A PEM file of the authorities that sign the certificates of clients and other nodes.",
    ),
    Setting::new("ssl.truststore.type", STORE_TYPES, Value("PEM"), "Only a PEM file can be read."),
    Setting::new(
        "ssl.client.auth",
        Kind::OneOf(&["none", "requested", "required"]),
        Value("none"),
        "Whether SSL listeners ask for a client's certificate. As on Kafka, a SASL_SSL listener \
         does only if this is set for that listener.",
    ),
    Setting::new(
        "ssl.principal.mapping.rules",
        Kind::Text,
        Value("DEFAULT"),
        "Turns a certificate's subject into a user's name: `RULE:^CN=([^,]+).*$/$1/L,DEFAULT`.",
    ),
    Setting::new(
        "ssl.enabled.protocols",
        Kind::Text,
        Value("TLSv1.2,TLSv1.3"),
        "The versions that listeners take. Older ones are never enabled.",
    ),
    Setting::new(
        "ssl.endpoint.identification.algorithm",
        Kind::OneOf(&["https", ""]),
        Value("https"),
        "Empty lets another node's certificate name any host.",
    ),
    Setting::new(
        "sasl.enabled.mechanisms",
        Kind::Text,
        Value("PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
        "How users may log in. All three check the same stored credentials.",
    ),
    Setting::new(
        "sasl.jaas.config",
        Kind::Secret,
        Value(""),
        "`ScramLoginModule required username=\"admin\" password=\"...\";` is the nodes' own \
         account, and the first user. It may do everything. Each `user_NAME=\"...\"` adds an \
         ordinary one.",
    ),
    Setting::new(
        "sasl.mechanism.inter.broker.protocol",
        Kind::Text,
        Derived("the strongest that is enabled"),
        "How this node logs in to other brokers.",
    ),
    Setting::new(
        "sasl.mechanism.controller.protocol",
        Kind::Text,
        Derived("the strongest that is enabled"),
        "How this node logs in to the voters.",
    ),
    Setting::new(
        "authorizer.class.name",
        Kind::OneOf(&[
            "",
            "StandardAuthorizer",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "kafka.security.authorizer.AclAuthorizer",
        ]),
        Value(""),
        "Any but empty turns ACLs on. Without them, whoever gets in may do everything.",
    ),
    Setting::new(
        "super.users",
        Kind::Text,
        Value(""),
        "`User:NAME` of those whom no ACL binds, with semicolons between.",
    ),
    Setting::new(
        "allow.everyone.if.no.acl.found",
        Kind::Boolean,
        Value("false"),
        "Open to everyone what no ACL mentions.",
    ),
    Setting::new(
        "security.metadata.max.age.ms",
        integer(1000, INT_MAX),
        Value("300000"),
        "A node that has not reached the quorum for this long serves nobody by its copy of the \
         users and ACLs.",
    ),
    Setting::new(
        "connection.login.timeout.ms",
        integer(100, INT_MAX),
        Value("10000"),
        "Close a connection whose TLS handshake, or whose SASL login, takes longer.",
    ),
    Setting::new(
        "connection.failed.authentication.delay.ms",
        integer(0, INT_MAX),
        Value("100"),
        "A wrong password is answered after this long.",
    ),
    Setting::new(
        "max.connections.per.ip",
        integer(1, INT_MAX),
        Value("2147483647"),
        "Kafka and HTTP connections from one address; a further one is closed at once.",
    ),
    Setting::new(
        "topic.max.count",
        integer(1, super::PARTITIONS_MAX as i64),
        Value("100000"),
        "This node creates no topic for a client while the cluster has this many.",
    ),
    Setting::new(
        "partition.max.count",
        integer(1, super::PARTITIONS_MAX as i64),
        Value("100000"),
        "This node adds no partition for a client that would take the cluster past this many.",
    ),
    Setting::new(
        "producer.id.max.count",
        integer(1, INT_MAX),
        Value("1000000"),
        "Idempotent producers that this node's partitions remember together. Past it, new ones \
         are refused until others expire.",
    ),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Security {
    pub(crate) http: Protection,
    /// How to call the voters, and the other brokers. A node on its own calls nobody.
    pub(crate) to_controller: Dialing,
    pub(crate) to_broker: Dialing,
    pub(crate) authorizer: Option<Authorizer>,
    /// In lower case.
    pub(crate) allowed_hosts: Vec<String>,
    /// Whether `/metrics` keeps the names of topics and groups from other machines. It does if
    /// clients must log in, and only the container image has opened that listener.
    pub(crate) hides_names: bool,
    pub(crate) metadata_age_max: Duration,
    pub(crate) login_time_max: Duration,
    pub(crate) failure_delay: Duration,
    pub(crate) connections_per_address_max: u32,
    pub(crate) topics_max: usize,
    pub(crate) partitions_max: usize,
    pub(crate) producers_max: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dialing {
    /// That of the listener at the other end.
    pub(crate) protection: Protection,
    pub(crate) mechanism: Option<Mechanism>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Authorizer {
    /// Each as `User:NAME`.
    pub(crate) super_users: BTreeSet<String>,
    pub(crate) allows_unmentioned: bool,
}

impl Security {
    pub(super) fn new(
        sources: &Sources,
        clients: &[Listener],
        cluster: &Cluster,
    ) -> Result<Self, SettingsError> {
        check_listener_names(sources, clients)?;
        let rank = |it: &&Listener| (it.protection.authenticates(), it.protection.tls.is_some());
        let model = clients.iter().rev().max_by_key(rank).expect("there is a listener for clients");
        let is_closed = model.protection.authenticates();
        let (to_controller, to_broker) = match cluster.voters.is_empty() {
            true => Default::default(),
            false => dialings(sources, clients, cluster, is_closed)?,
        };
        let duration = |name| sources.number(name).map(Duration::from_millis);
        let mut security = Self {
            http: http(sources, model)?,
            to_controller,
            to_broker,
            authorizer: None,
            allowed_hosts: allowed_hosts(sources)?,
            hides_names: is_closed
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
        cluster: &Cluster,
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
        let needs_naming = |it: &&Protection| match it.authenticates() {
            true => it.sasl.is_none() && super_users.is_empty(),
            false => !super_users.contains("User:ANONYMOUS"),
        };
        if !cluster.voters.is_empty() && to_nodes.iter().any(needs_naming) {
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

/// A mistyped name would leave a listener without what was meant for it.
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

fn http(sources: &Sources, model: &Listener) -> Result<Protection, SettingsError> {
    const NAME: &str = "http.security.protocol";
    let protocol = match sources.text(NAME) {
        "" => model.protection.protocol(),
        given => given,
    };
    let protection = Scope { sources, listeners: &["HTTP", &model.name] }.protection(protocol)?;
    let is_a_way_around = model.protection.authenticates() && !protection.authenticates();
    if is_a_way_around && !sources.text("http.listener").is_empty() {
        let problem = format!(
            "that would let anyone around the listener {}; use SASL_SSL, or an empty http.listener",
            model.name
        );
        return Err(sources.invalid(NAME, problem));
    }
    Ok(protection)
}

fn dialings(
    sources: &Sources,
    clients: &[Listener],
    cluster: &Cluster,
    is_closed: bool,
) -> Result<(Dialing, Dialing), SettingsError> {
    let peer = clients.iter().find(|it| it.name == cluster.peer_listener);
    let peer = peer.expect("the listener for brokers is one of those for clients");
    let quorum = list(sources.text("controller.listener.names")).next().unwrap_or("CONTROLLER");
    let dialing = |name: &str, protection: Protection, setting| {
        if is_closed && !protection.authenticates() {
            let problem = format!(
                "clients must log in, and anyone could call as a node at the listener {name}; map \
                 it to SASL_SSL, to SASL_PLAINTEXT, or to SSL with ssl.client.auth=required"
            );
            return Err(sources.invalid("listener.security.protocol.map", problem));
        }
        let Some(sasl) = &protection.sasl else {
            return Ok(Dialing { protection, mechanism: None });
        };
        if sasl.accounts.own.is_none() {
            let problem = format!("nodes log in to each other at {name}; give them a username");
            return Err(sources.invalid("sasl.jaas.config", problem));
        }
        let wanted = sources.text(setting);
        let mut enabled = sasl.mechanisms.iter().copied();
        let mechanism = enabled.rfind(|it| wanted.is_empty() || wanted.parse() == Ok(*it));
        match mechanism {
            Some(_) => Ok(Dialing { protection, mechanism }),
            None => Err(sources.invalid(setting, "name one of sasl.enabled.mechanisms")),
        }
    };
    let of_quorum = Protection::of_quorum(sources, quorum, peer)?;
    Ok((
        dialing(quorum, of_quorum, "sasl.mechanism.controller.protocol")?,
        dialing(&peer.name, peer.protection.clone(), "sasl.mechanism.inter.broker.protocol")?,
    ))
}
