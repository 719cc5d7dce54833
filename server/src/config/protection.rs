//! The TLS and SASL settings of one listener. Each may be given for a single listener, as
//! `listener.name.NAME.SETTING`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use flushline_wire::sasl::{Jaas, Mechanism};

use super::setting::for_one_listener;
use super::table::{self, PROTOCOLS};
use super::{PrincipalMapping, SettingsError, Sources, list};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ListenerSecurity {
    pub(crate) tls: Option<Tls>,
    pub(crate) sasl: Option<Sasl>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tls {
    pub(crate) keystore: PathBuf,
    pub(crate) truststore: Option<PathBuf>,
    pub(crate) client_auth: ClientAuth,
    pub(crate) principal_mapping: PrincipalMapping,
    pub(crate) versions: Vec<&'static rustls::SupportedProtocolVersion>,
    pub(crate) checks_host: bool,
}

/// `ssl.client.auth`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientAuth {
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

impl ListenerSecurity {
    /// The settings of the listener `name`. Its protocol comes from
    /// `listener.security.protocol.map`, or else is its name.
    pub(super) fn of(sources: &Sources, name: &str) -> Result<Self, SettingsError> {
        let protocol = protocol_of(sources, name)?.ok_or_else(|| {
            let problem = format!(
                "{name} has no protocol; add {name}:PLAINTEXT to listener.security.protocol.map"
            );
            sources.invalid("listeners", problem)
        })?;
        Scope { sources, listeners: &[name] }.protection(protocol)
    }

    /// The settings of the controller listener `name`. If it has no protocol of its own, it
    /// inherits those of the inter-broker listener.
    pub(super) fn of_quorum(
        sources: &Sources,
        name: &str,
        peer_name: &str,
        peer: &Self,
    ) -> Result<Self, SettingsError> {
        match protocol_of(sources, name)? {
            Some(_) => Self::of(sources, name),
            None => Scope { sources, listeners: &[name, peer_name] }.protection(peer.protocol()),
        }
    }

    /// Whether every client must authenticate, by SASL or by certificate.
    pub(crate) fn authenticates(&self) -> bool {
        let needs_certificate = |tls: &Tls| tls.client_auth == ClientAuth::Required;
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

/// Looks settings up under the prefix of each of `listeners` in turn, and then without a prefix.
pub(super) struct Scope<'a> {
    pub(super) sources: &'a Sources,
    pub(super) listeners: &'a [&'a str],
}

impl Scope<'_> {
    pub(super) fn protection(&self, protocol: &str) -> Result<ListenerSecurity, SettingsError> {
        let protocol = protocol.to_uppercase();
        let sasl = protocol.starts_with("SASL").then(|| self.sasl()).transpose()?;
        let tls = protocol.ends_with("SSL").then(|| self.tls(sasl.is_some())).transpose()?;
        Ok(ListenerSecurity { tls, sasl })
    }

    /// The full names under which the first listener that sets `setting` does so, or else `setting`
    /// itself.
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
        let value = known.expect("it is in the table").kind.normalize(self.sources.text(&name));
        value.and_then(|it| parse(&it)).map_err(|problem| self.sources.invalid(&name, problem))
    }

    fn tls(&self, has_sasl: bool) -> Result<Tls, SettingsError> {
        let is_general = self.names("ssl.client.auth") == ["ssl.client.auth"];
        let client_auth = self.parse("ssl.client.auth", |value| match value {
            _ if has_sasl && is_general => Ok(ClientAuth::Ignored),
            "required" => Ok(ClientAuth::Required),
            "requested" => Ok(ClientAuth::Requested),
            _ => Ok(ClientAuth::Ignored),
        })?;
        let listener = self.listeners[0];
        let keystore = self.parse("ssl.keystore.location", |path| match path {
            "" => Err(format!(
                "of the listeners, {listener} has TLS; name a PEM file of key and certificate"
            )),
            path => Ok(path.into()),
        })?;
        let truststore = self.parse("ssl.truststore.location", |path| match path {
            "" if client_auth == ClientAuth::Ignored => Ok(None),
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
        let principal_mapping = self.parse("ssl.principal.mapping.rules", str::parse)?;
        let checks_host =
            self.parse("ssl.endpoint.identification.algorithm", |it| Ok(!it.is_empty()))?;
        Ok(Tls { keystore, truststore, client_auth, principal_mapping, versions, checks_host })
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
