//! Rejects a setting that is valid by itself but has no effect with the others, such as
//! `super.users` without an authorizer.
//!
//! Each of them would leave a broker unsecured, or outside its cluster, while the operator believes
//! otherwise.

use super::setting::for_one_listener;
use super::{
    ClientAuth, ClusterSettings, Endpoint, Listener, ListenerSecurity, SecuritySettings,
    SettingsError, Sources, list, listeners,
};

pub(super) fn check(
    sources: &Sources,
    clients: &[Listener],
    cluster: &ClusterSettings,
    security: &SecuritySettings,
) -> Result<(), SettingsError> {
    let kafka = clients.iter().chain(&cluster.controller_listener);
    let all: Vec<_> =
        kafka.map(|it| (&*it.name, &it.protection)).chain([("HTTP", &security.http)]).collect();
    for (name, value, _) in sources.iter().filter(|(_, value, _)| !value.is_empty()) {
        let listener = name.strip_prefix("listener.name.").and_then(|it| it.split('.').next());
        let is_meant = |known: &str| listener.is_none_or(|it| it.eq_ignore_ascii_case(known));
        let meant: Vec<_> = all.iter().filter(|it| is_meant(it.0)).map(|it| it.1).collect();
        // The setting is for a controller listener that this node does not open.
        if meant.is_empty() {
            continue;
        }
        let setting = for_one_listener(name).unwrap_or(name);
        if let Some(problem) = problem(setting, &value.to_lowercase(), &meant, security) {
            return Err(sources.invalid(name, format!("{problem}, or remove the setting")));
        }
    }
    if cluster.voters.is_empty() { check_alone(sources) } else { Ok(()) }
}

fn problem(
    setting: &str,
    value: &str,
    listeners: &[&ListenerSecurity],
    security: &SecuritySettings,
) -> Option<&'static str> {
    let none = |has: &dyn Fn(&ListenerSecurity) -> bool| !listeners.iter().any(|it| has(it));
    let asks = |it: &ListenerSecurity| {
        it.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::Ignored)
    };
    match (setting, value) {
        ("ssl.client.auth", "required" | "requested") if none(&asks) => Some(
            "no listener would ask for a certificate; use an SSL listener, or for SASL_SSL set \
             listener.name.NAME.ssl.client.auth",
        ),
        ("ssl.keystore.location", _) if none(&|it| it.tls.is_some()) => {
            Some("it applies to no listener with TLS; use SSL or SASL_SSL in listeners")
        }
        ("sasl.jaas.config" | "sasl.enabled.mechanisms", _) if none(&|it| it.sasl.is_some()) => {
            Some("it applies to no listener with a login; use SASL_SSL in listeners")
        }
        ("security.protocol", _)
            if value != "plaintext" && none(&|it| it.protocol().eq_ignore_ascii_case(value)) =>
        {
            Some("no listener has that protocol; use it in listeners")
        }
        ("super.users", _) | ("allow.everyone.if.no.acl.found", "false")
            if security.authorizer.is_none() =>
        {
            Some(
                "without an authorizer every user may do everything; set \
                 authorizer.class.name=StandardAuthorizer",
            )
        }
        _ => None,
    }
}

/// A node without `controller.quorum.voters` forms its own cluster, so reject any setting that says
/// it should join one.
fn check_alone(sources: &Sources) -> Result<(), SettingsError> {
    const REMEDY: &str = "list the nodes in controller.quorum.voters, as in \
                          1@HOST:9093,2@HOST:9093,3@HOST:9093; for a single node, remove the setting";
    const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
    if !sources.text("zookeeper.connect").is_empty() {
        let problem = format!("ZooKeeper is not used, so this node would be alone; {REMEDY}");
        return Err(sources.invalid("zookeeper.connect", problem));
    }
    let mut own = listeners::named(sources, "listeners")?;
    own.extend(listeners::named(sources, "advertised.listeners")?);
    let machine = rustix::system::uname();
    let is_own = |server: Endpoint| {
        let is_named = |host: &str| host.eq_ignore_ascii_case(&server.host);
        let is_here = ["localhost", "127.0.0.1", "::1"].into_iter().any(is_named)
            || is_named(&machine.nodename().to_string_lossy())
            || own.iter().any(|(_, it)| is_named(&it.host));
        is_here && own.iter().any(|(_, it)| it.port == server.port)
    };
    if list(sources.text(BOOTSTRAP)).all(|server| Endpoint::parse(server).is_some_and(is_own)) {
        return Ok(());
    }
    Err(sources.invalid(BOOTSTRAP, format!("it names another node; {REMEDY}")))
}
