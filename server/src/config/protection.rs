//! What one listener demands of its callers. Each setting here may be given for a single listener,
//! as `listener.name.NAME.SETTING`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use flushline_wire::sasl::{Jaas, Mechanism};

use super::{Listener, NameRules, SettingsError, Sources, list, table};

pub(super) const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Protection {
    pub(crate) tls: Option<Tls>,
    pub(crate) sasl: Option<Sasl>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tls {
    pub(crate) keystore: PathBuf,
    pub(crate) truststore: Option<PathBuf>,
    pub(crate) certificates: Certificates,
    pub(crate) name_rules: NameRules,
    pub(crate) versions: Vec<&'static rustls::SupportedProtocolVersion>,
    pub(crate) checks_host: bool,
}

/// Whether a listener asks for a client's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certificates {
    Ignored,
    Requested,
    Required,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sasl {
    /// The strongest comes last.
    pub(crate) mechanisms: Vec<Mechanism>,
    pub(crate) accounts: Jaas,
}

impl Protection {
    /// That of the listener `name`, whose protocol is mapped, or is its name.
    pub(super) fn of(sources: &Sources, name: &str) -> Result<Self, SettingsError> {
        let protocol = protocol_of(sources, name)?.ok_or_else(|| {
            let problem = format!(
                "{name} has no protocol; add {name}:PLAINTEXT to listener.security.protocol.map"
            );
            sources.invalid("listeners", problem)
        })?;
        Scope { sources, listeners: &[name] }.protection(protocol)
    }

    /// A controller listener that is not mapped is like the one at which brokers call each other.
    pub(super) fn of_quorum(
        sources: &Sources,
        name: &str,
        peer: &Listener,
    ) -> Result<Self, SettingsError> {
        match protocol_of(sources, name)? {
            Some(_) => Self::of(sources, name),
            None => Scope { sources, listeners: &[name, &peer.name] }
                .protection(peer.protection.protocol()),
        }
    }

    /// Whether nobody gets in without proving who they are.
    pub(crate) fn authenticates(&self) -> bool {
        let needs_certificate = |tls: &Tls| tls.certificates == Certificates::Required;
        self.sasl.is_some() || self.tls.as_ref().is_some_and(needs_certificate)
    }

    pub(super) fn protocol(&self) -> &'static str {
        PROTOCOLS[usize::from(self.tls.is_some()) + 2 * usize::from(self.sasl.is_some())]
    }
}

fn protocol_of(sources: &Sources, name: &str) -> Result<Option<&'static str>, SettingsError> {
    const MAP: &str = "listener.security.protocol.map";
    let known = |word: &str| PROTOCOLS.iter().copied().find(|it| it.eq_ignore_ascii_case(word));
    let is_pair = |entry: &str| entry.matches(':').count() == 1;
    if !list(sources.text(MAP)).all(is_pair) {
        return Err(sources.invalid(MAP, "expected NAME:PROTOCOL, with commas between"));
    }
    let entries = list(sources.text(MAP)).filter_map(|entry| entry.split_once(':'));
    let mut entries = entries.filter(|(listener, _)| listener.trim().eq_ignore_ascii_case(name));
    match entries.next() {
        None => Ok(known(name)),
        Some((_, first)) if entries.any(|it| !it.1.trim().eq_ignore_ascii_case(first.trim())) => {
            Err(sources.invalid(MAP, format!("{name} has two protocols; remove one")))
        }
        Some((_, mapped)) => known(mapped.trim()).map(Some).ok_or_else(|| {
            sources.invalid(MAP, format!("map {name} to one of {}", PROTOCOLS.join(", ")))
        }),
    }
}

/// The setting that `listener.name.NAME.SETTING` gives for one listener, with or without a
/// mechanism before it.
pub(super) fn for_one_listener(name: &str) -> Option<&str> {
    let (_, setting) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let is_mechanism = |(first, _): &(&str, &str)| first.parse::<Mechanism>().is_ok();
    Some(setting.split_once('.').filter(is_mechanism).map_or(setting, |(_, rest)| rest))
}

/// The settings as some listeners have them. An earlier listener's win, and the general ones lose.
pub(super) struct Scope<'a> {
    pub(super) sources: &'a Sources,
    pub(super) listeners: &'a [&'a str],
}

impl Scope<'_> {
    pub(super) fn protection(&self, protocol: &str) -> Result<Protection, SettingsError> {
        let protocol = protocol.to_uppercase();
        let sasl = protocol.starts_with("SASL").then(|| self.sasl()).transpose()?;
        let tls = protocol.ends_with("SSL").then(|| self.tls(sasl.is_some())).transpose()?;
        Ok(Protection { tls, sasl })
    }

    /// The names under which `setting` is given for the first listener that has it, or else its own.
    fn names(&self, setting: &str) -> Vec<String> {
        let of = |listener: &&str| {
            let prefix = format!("listener.name.{}.", listener.to_lowercase());
            let names = self.sources.iter().map(|(name, ..)| name);
            let names = names.filter(|it| it.starts_with(&prefix));
            let names = names.filter(|it| for_one_listener(it) == Some(setting));
            Some(names.map(String::from).collect::<Vec<_>>()).filter(|names| !names.is_empty())
        };
        self.listeners.iter().find_map(of).unwrap_or_else(|| vec![setting.into()])
    }

    fn parse<T>(
        &self,
        setting: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, SettingsError> {
        let (name, known) = (self.names(setting).remove(0), table::find(setting));
        let value = known.expect("it is in the table").kind.spell(self.sources.text(&name));
        value.and_then(|it| parse(&it)).map_err(|problem| self.sources.invalid(&name, problem))
    }

    fn tls(&self, has_sasl: bool) -> Result<Tls, SettingsError> {
        let is_general = self.names("ssl.client.auth") == ["ssl.client.auth"];
        let certificates = self.parse("ssl.client.auth", |value| match value {
            _ if has_sasl && is_general => Ok(Certificates::Ignored),
            "required" => Ok(Certificates::Required),
            "requested" => Ok(Certificates::Requested),
            _ => Ok(Certificates::Ignored),
        })?;
        let listener = self.listeners[0];
        let keystore = self.parse("ssl.keystore.location", |path| match path {
            "" => Err(format!(
                "of the listeners, {listener} has TLS; name a PEM file of key and certificate"
            )),
            path => Ok(path.into()),
        })?;
        let truststore = self.parse("ssl.truststore.location", |path| match path {
            "" if certificates == Certificates::Ignored => Ok(None),
            "" => Err("name a PEM file of the authorities that sign clients' certificates".into()),
            path => Ok(Some(path.into())),
        })?;
        let versions = self.parse("ssl.enabled.protocols", |names| {
            let all = [("TLSv1.3", &rustls::version::TLS13), ("TLSv1.2", &rustls::version::TLS12)];
            let is_named = |name| list(names).any(|it| it.eq_ignore_ascii_case(name));
            let named = all.into_iter().filter(|(name, _)| is_named(name));
            let versions: Vec<_> = named.map(|(_, version)| version).collect();
            if versions.is_empty() { Err("name TLSv1.2 or TLSv1.3".into()) } else { Ok(versions) }
        })?;
        let name_rules = self.parse("ssl.principal.mapping.rules", str::parse)?;
        let checks_host =
            self.parse("ssl.endpoint.identification.algorithm", |it| Ok(!it.is_empty()))?;
        Ok(Tls { keystore, truststore, certificates, name_rules, versions, checks_host })
    }

    fn sasl(&self) -> Result<Sasl, SettingsError> {
        let mechanisms = self.parse("sasl.enabled.mechanisms", |names| {
            let named = list(names).map(str::parse).collect::<Result<BTreeSet<_>, _>>()?;
            if named.is_empty() { Err("name a mechanism".into()) } else { Ok(named) }
        })?;
        let mut accounts = Jaas::default();
        for name in self.names("sasl.jaas.config") {
            let parsed = self.sources.text(&name).parse();
            let Jaas { own, others } = parsed.map_err(|why| self.sources.invalid(&name, why))?;
            accounts.own = accounts.own.or(own);
            accounts.others.extend(others);
        }
        Ok(Sasl { mechanisms: Vec::from_iter(mechanisms), accounts })
    }
}
