//! Turns Kafka's listener settings into the list of sockets to open.

use std::fmt;

use super::{ListenerSecurity, SettingsError, Sources, list};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Endpoint {
    /// A name or an address, without brackets. Empty means every interface.
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) bind: Endpoint,
    /// An empty host means the address on which the client connected, and port 0 the bound port.
    pub(crate) advertised: Endpoint,
    pub(crate) protection: ListenerSecurity,
}

/// Which of its listeners a node offers to other nodes: the one for the quorum, or the inter-broker
/// one.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) enum ListenerRole {
    Controller,
    Broker,
}

impl Endpoint {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let legal = |c: char| c.is_ascii_alphanumeric() || ".-_:%".contains(c);
        let port = port.parse().ok()?;
        (host.len() <= 255 && host.chars().all(legal)).then(|| Self { host: host.into(), port })
    }

    fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|address: std::net::IpAddr| address.is_unspecified())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// If the environment sets only the advertised listeners, derives `listeners` from their names and
/// ports, as Kafka's container images do. The host is that of the default listener.
pub(super) fn derive(sources: &mut Sources) -> Result<(), SettingsError> {
    let variable = sources.origin("advertised.listeners").filter(|it| it.starts_with("KAFKA_"));
    let Some(variable) = variable.filter(|_| !sources.is_given("listeners")) else { return Ok(()) };
    let (variable, advertised) = (variable.to_owned(), named(sources, "advertised.listeners")?);
    if let Some((_, default)) = named(sources, "listeners")?.first()
        && !advertised.is_empty()
    {
        let derived = advertised.iter().map(|(name, Endpoint { port, .. })| {
            format!("{name}://{}", Endpoint { host: default.host.clone(), port: *port })
        });
        sources.set("listeners", &derived.collect::<Vec<_>>().join(","), &variable);
    }
    Ok(())
}

pub(super) fn kafka(sources: &Sources) -> Result<Vec<Listener>, SettingsError> {
    let bound = named(sources, "listeners")?;
    let advertised = named(sources, "advertised.listeners")?;
    for (name, endpoint) in &advertised {
        if !bound.iter().any(|(known, _)| known == name) {
            let problem = format!("listeners has none named {name}; use the same names in both");
            return Err(sources.invalid("advertised.listeners", problem));
        }
        if endpoint.is_wildcard() {
            let problem = format!("no client can connect to {endpoint}; give this host's name");
            return Err(sources.invalid("advertised.listeners", problem));
        }
    }

    let mut listeners = Vec::new();
    for (name, bind) in bound {
        let mut controllers = list(sources.text("controller.listener.names"));
        if controllers.any(|controller| controller.eq_ignore_ascii_case(&name)) {
            continue;
        }
        let protection = ListenerSecurity::of(sources, &name)?;
        let advertised = match advertised.iter().find(|(known, _)| *known == name) {
            Some((_, endpoint)) => endpoint.clone(),
            None if bind.is_wildcard() => Endpoint { host: String::new(), port: bind.port },
            None => bind.clone(),
        };
        listeners.push(Listener { name, bind, advertised, protection });
    }
    if listeners.is_empty() {
        let problem = "none is for clients; add one such as PLAINTEXT://127.0.0.1:9092";
        return Err(sources.invalid("listeners", problem));
    }
    Ok(listeners)
}

/// A voter's listener for the quorum, which the others reach at `advertised`.
pub(super) fn controller(
    sources: &Sources,
    advertised: &Endpoint,
    peer: &Listener,
) -> Result<Listener, SettingsError> {
    let wanted = list(sources.text("controller.listener.names")).next().unwrap_or_default();
    let found = named(sources, "listeners")?
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let (name, bind) = found.ok_or_else(|| {
        let problem = format!(
            "this node is a voter; add CONTROLLER://{advertised} to listeners, and set \
             controller.listener.names=CONTROLLER"
        );
        sources.invalid("controller.quorum.voters", problem)
    })?;
    let protection = ListenerSecurity::of_quorum(sources, &name, &peer.name, &peer.protection)?;
    Ok(Listener { name, bind, advertised: advertised.clone(), protection })
}

/// A listener that an empty value turns off.
pub(super) fn optional(
    sources: &Sources,
    setting: &str,
    usual_port: u16,
) -> Result<Option<Endpoint>, SettingsError> {
    match sources.text(setting) {
        "" => Ok(None),
        text => Endpoint::parse(text).map(Some).ok_or_else(|| {
            sources.invalid(setting, format!("expected HOST:PORT, such as 127.0.0.1:{usual_port}"))
        }),
    }
}

pub(super) fn named(
    sources: &Sources,
    setting: &str,
) -> Result<Vec<(String, Endpoint)>, SettingsError> {
    let mut entries: Vec<(String, Endpoint)> = Vec::new();
    for entry in list(sources.text(setting)) {
        let (name, endpoint) = entry
            .split_once("://")
            .and_then(|(name, rest)| Some((name.to_uppercase(), Endpoint::parse(rest)?)))
            .ok_or_else(|| {
                let problem = "expected NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092";
                sources.invalid(setting, problem)
            })?;
        if entries.iter().any(|(known, _)| *known == name) {
            return Err(sources.invalid(setting, format!("{name} appears twice; rename one")));
        }
        entries.push((name, endpoint));
    }
    Ok(entries)
}
