//! Keeps web pages from using the HTTP and metrics listeners through a visitor's browser.
//!
//! - Cross-site request forgery: a page on another site sends a POST. Its `Origin` is that site.
//! - DNS rebinding: a page points its own DNS name at this machine, and reads the responses. The
//!   request's `Host` is that name.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{ACCEPT_LANGUAGE, HOST, ORIGIN, USER_AGENT};

use crate::config::{Endpoint, ListenerSecurity, Settings};

/// Nobody can register a name under these in the public DNS.
const PRIVATE_SUFFIXES: &[&str] =
    &[".localhost", ".localdomain", ".local", ".internal", ".svc", ".home.arpa"];

/// The check for one listener.
pub(crate) struct OriginCheck {
    /// `http.allowed.hosts`.
    allowed: Vec<String>,
    /// The machine's name, and the hosts in the listeners' settings.
    own: Vec<String>,
    unknown_hosts: UnknownHosts,
}

#[derive(Clone, Copy)]
enum UnknownHosts {
    /// For a listener on loopback, which no legitimate client reaches under another name.
    Refused,
    /// For an open listener on the network, which programs may reach under any name.
    RefusedFromBrowsers,
    /// For a listener with TLS or a login. A rebound name has neither a matching certificate nor
    /// the user's credentials.
    Accepted,
}

impl OriginCheck {
    pub(crate) fn new(
        settings: &Settings,
        bind: Option<&Endpoint>,
        protection: &ListenerSecurity,
    ) -> Self {
        let is_loopback = |Endpoint { host, .. }: &Endpoint| {
            host.eq_ignore_ascii_case("localhost")
                || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        };
        let unknown_hosts = if protection.tls.is_some() || protection.sasl.is_some() {
            UnknownHosts::Accepted
        } else if bind.is_none_or(is_loopback) {
            UnknownHosts::Refused
        } else {
            UnknownHosts::RefusedFromBrowsers
        };
        let kafka = settings.listeners.iter().chain(&settings.cluster.controller_listener);
        let endpoints = kafka.flat_map(|it| [&it.bind, &it.advertised]).chain(bind);
        let machine = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let own = endpoints.map(|it| it.host.to_lowercase()).chain([machine]).collect();
        Self { allowed: settings.security.allowed_hosts.clone(), own, unknown_hosts }
    }

    /// The error says why the request is refused, and how to allow it.
    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), String> {
        const REMEDY: &str = "if that site is yours, add its name to http.allowed.hosts";
        let values = |name| {
            let all = headers.get_all(name).into_iter();
            all.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
        };
        for origin in values(ORIGIN) {
            let authority = origin.split_once("://").map_or("", |(_, rest)| rest);
            let is_same = !authority.is_empty() && values(HOST).any(|host| host == authority);
            if !is_same && !self.allowed.iter().any(|it| it == host_of(authority)) {
                return Err(format!("the request's Origin {origin:.100?} is foreign; {REMEDY}"));
            }
        }
        let is_checked = match self.unknown_hosts {
            UnknownHosts::Refused => true,
            UnknownHosts::RefusedFromBrowsers => is_from_browser(headers),
            UnknownHosts::Accepted => false,
        };
        if is_checked && let Some(host) = values(HOST).find(|it| !self.is_trusted(host_of(it))) {
            return Err(format!("the request's Host {host:.100?} is foreign; {REMEDY}"));
        }
        Ok(())
    }

    /// Whether `host` is safe from DNS rebinding. A name without a dot, such as a container's, is
    /// not in the public DNS.
    fn is_trusted(&self, host: &str) -> bool {
        !host.contains('.')
            || host.parse::<IpAddr>().is_ok()
            || PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
            || self.own.iter().chain(&self.allowed).any(|it| it == host)
    }
}

fn is_from_browser(headers: &HeaderMap) -> bool {
    let is_mozilla =
        headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla"));
    headers.contains_key(ORIGIN) || is_mozilla && headers.contains_key(ACCEPT_LANGUAGE)
}

/// The host of `authority`, without a port, brackets or a final dot.
fn host_of(authority: &str) -> &str {
    let host = match authority.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => authority.split(':').next(),
    };
    host.unwrap_or_default().trim_end_matches('.')
}
