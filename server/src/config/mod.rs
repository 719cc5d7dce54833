//! Broker and topic settings, under Kafka's names. `table.rs` lists them all.
//!
//! - Static settings travel `Sources -> Settings::new -> Settings`, once, at startup. A
//!   [`Settings`] exists only if every value is valid.
//! - Dynamic settings are a topic's overrides. They travel `Settings::edit -> metadata log ->
//!   Overrides -> TopicConfig`, and take effect with the next metadata snapshot.

mod alter;
mod budget;
mod cluster;
mod consistency;
mod describe;
mod environment;
mod groups;
mod java_options;
mod kind;
mod listeners;
mod overrides;
mod principal_mapping;
mod protection;
mod providers;
#[cfg(test)]
mod reference;
mod security;
mod setting;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod transactions;
mod unsupported;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use alter::{Edit, Operation};
pub(crate) use budget::Budget;
pub use budget::Machine;
pub(crate) use cluster::{ClusterSettings, ElectionRules};
use describe::StaticValues;
pub(crate) use describe::{ConfigEntry, ConfigSource};
use flushline_engine::Backend;
pub(crate) use groups::GroupSettings;
pub(crate) use kind::Kind;
pub(crate) use listeners::{Endpoint, Listener, ListenerRole};
pub(crate) use overrides::Overrides;
pub(crate) use principal_mapping::PrincipalMapping;
pub(crate) use protection::{ClientAuth, ListenerSecurity, Tls};
pub(crate) use security::{PeerSecurity, SecuritySettings};
pub use sources::Sources;
pub(crate) use table::PARTITIONS_MAX;
pub(crate) use topic::{FlushRule, TopicConfig};
pub(crate) use transactions::TransactionSettings;
use unsupported::Handling;

/// Where consumer groups keep their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Where the coordinators of transactions keep their state.
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub(crate) const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

/// Why the settings cannot start a broker, with the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

/// The broker's static settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) node_id: i32,
    pub(crate) data_dir: PathBuf,
    pub(crate) allows_volatile: bool,
    pub(crate) io_backend: Backend,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) cluster: ClusterSettings,
    pub(crate) security: SecuritySettings,
    pub(crate) http_listener: Option<Endpoint>,
    pub(crate) http_timeout: Duration,
    pub(crate) metrics_listener: Option<Endpoint>,
    pub(crate) partition_metrics: bool,
    pub(crate) budget: Budget,
    pub(crate) topic_defaults: TopicConfig,
    pub(crate) cleaner: CleanerSettings,
    pub(crate) groups: GroupSettings,
    pub(crate) transactions: TransactionSettings,
    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topics: bool,
    pub(crate) partitions_default: i32,
    pub(crate) request_bytes_max: usize,
    pub(crate) fetch_bytes_max: usize,
    pub(crate) fetch_sessions: FetchSessionLimits,
    pub(crate) connections_max: Option<usize>,
    pub(crate) idle_max: Duration,
    given: StaticValues,
    warnings: Vec<String>,
}

/// The bounds of a node's cache of fetch sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FetchSessionLimits {
    pub(crate) count_max: usize,
    pub(crate) bytes_max: usize,
    pub(crate) eviction_time: Duration,
}

/// The intervals of background work: retention, compaction, scrubbing and producer expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CleanerSettings {
    pub(crate) retention_interval: Duration,
    pub(crate) backoff: Duration,
    pub(crate) scrub_interval: Duration,
    pub(crate) producer_interval: Duration,
    pub(crate) producer_idle_ms: i64,
}

impl Settings {
    /// Validates `sources`, and derives the remaining defaults from `machine`.
    ///
    /// # Errors
    /// If a value is invalid, or asks for security or durability that the broker does not provide.
    pub fn new(sources: &Sources, machine: Machine) -> Result<Self, SettingsError> {
        let mut sources = sources.resolved()?;
        listeners::derive(&mut sources)?;
        let sources = &sources;
        let (given, mut warnings) = validate(sources)?;
        let budget = Budget::divide(sources, machine)?;
        if budget.cores > machine.cpus {
            warnings.push(format!(
                "num.cores={} is more than the {} CPU(s) that this process may use; cores will \
                 share CPUs",
                budget.cores, machine.cpus
            ));
        }
        let topic_defaults = TopicConfig::of_broker(&given, &budget);
        topic_defaults.check().map_err(SettingsError)?;
        if let rule @ FlushRule::Window { .. } = topic_defaults.flush_rule() {
            warnings.push(format!("a flush window is set: {rule}"));
        }
        let is_on = |name| sources.text(name).eq_ignore_ascii_case("true");
        let interval = |name| sources.number(name).map(|ms: u64| Duration::from_millis(ms.max(1)));
        let idle_ms: i64 = sources.number("connections.max.idle.ms")?;
        let listeners = listeners::kafka(sources)?;
        let cluster = ClusterSettings::new(sources, &listeners)?;
        let security = SecuritySettings::new(sources, &listeners, &cluster)?;
        consistency::check(sources, &listeners, &cluster, &security)?;
        if security.hides_names {
            warnings.push(
                "clients must log in, so /metrics names no topic or group to other machines; to \
                 export those series too, set metrics.listener"
                    .into(),
            );
        }
        Ok(Self {
            node_id: sources.number("node.id")?,
            data_dir: data_dir(sources)?,
            allows_volatile: is_on("log.dirs.allow.volatile"),
            io_backend: if sources.text("io.backend").eq_ignore_ascii_case("threads") {
                Backend::Threads
            } else {
                Backend::IoUring
            },
            cluster,
            security,
            listeners,
            http_listener: listeners::optional(sources, "http.listener", 8082)?,
            http_timeout: interval("http.timeout.ms")?,
            metrics_listener: listeners::optional(sources, "metrics.listener", 9644)?,
            partition_metrics: is_on("metrics.partitions.enable"),
            budget,
            topic_defaults,
            cleaner: CleanerSettings {
                retention_interval: interval("log.retention.check.interval.ms")?,
                backoff: interval("log.cleaner.backoff.ms")?,
                scrub_interval: interval("log.scrub.interval.ms")?,
                producer_interval: interval("producer.id.expiration.check.interval.ms")?,
                producer_idle_ms: sources.number("producer.id.expiration.ms")?,
            },
            groups: GroupSettings::new(sources, &budget)?,
            transactions: TransactionSettings::new(sources, &budget)?,
            auto_create_topics: is_on("auto.create.topics.enable"),
            delete_topics: is_on("delete.topic.enable"),
            partitions_default: sources.number("num.partitions")?,
            request_bytes_max: sources.number("socket.request.max.bytes")?,
            fetch_bytes_max: sources.number("fetch.max.bytes")?,
            fetch_sessions: FetchSessionLimits {
                count_max: sources.number("max.incremental.fetch.session.cache.slots")?,
                bytes_max: budget.fetch_session_bytes,
                eviction_time: Duration::from_millis(
                    sources.number("min.incremental.fetch.session.eviction.ms")?,
                ),
            },
            connections_max: sources.given("max.connections")?,
            idle_max: u64::try_from(idle_ms).map_or(Duration::MAX, Duration::from_millis),
            given,
            warnings,
        })
    }

    /// An internal topic's replication factor, once the cluster has that many brokers.
    pub(crate) fn internal_factor(&self, topic: &str) -> usize {
        match topic {
            TRANSACTIONS_TOPIC => self.transactions.factor,
            _ => self.cluster.offsets_factor,
        }
    }

    /// Whether `sasl.jaas.config` gives this user's password, for any listener.
    pub(crate) fn has_account(&self, user: &str) -> bool {
        let kafka = self.listeners.iter().chain(&self.cluster.controller_listener);
        let all = kafka.map(|it| &it.protection).chain([&self.security.http]);
        all.filter_map(|it| it.sasl.as_ref())
            .flat_map(|sasl| sasl.accounts.others.iter().chain(&sasl.accounts.own))
            .any(|account| account.user == user)
    }

    /// Warnings about settings that have no effect, or that put records at risk.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Validates each given value on its own. Warnings never quote a value, which may be a secret.
fn validate(sources: &Sources) -> Result<(StaticValues, Vec<String>), SettingsError> {
    let mut given = StaticValues::new();
    let mut warnings = Vec::new();
    let mut ignored = Vec::new();
    for (name, value, origin) in sources.iter() {
        if let Some(setting) = table::find(name) {
            if value.starts_with(['"', '\'']) {
                return Err(sources.invalid(name, "quotes are part of a value; remove them"));
            }
            let value = setting.kind.normalize(value).map_err(|why| sources.invalid(name, why))?;
            if !matches!(setting.kind, Kind::Secret) {
                given.insert(setting.name, value);
            }
            continue;
        }
        match unsupported::classify(name, value) {
            Handling::Satisfied => {}
            Handling::Ignored => ignored.push(name),
            Handling::NotApplied(why) => warnings.push(format!("{name} is not applied: {why}")),
            Handling::Refused(why) => {
                return Err(sources.invalid(name, format!("{why}; remove the setting")));
            }
            Handling::Misspelled(meant) => {
                let problem = format!("there is no such setting; write {meant}, or remove it");
                return Err(sources.invalid(name, problem));
            }
            Handling::Unknown(hint) => {
                warnings.push(format!("ignoring unknown setting {name:?} (from {origin}){hint}"));
            }
        }
    }
    if !ignored.is_empty() {
        let names = ignored.join(", ");
        warnings.push(format!("ignoring Kafka settings that have no meaning here: {names}"));
    }
    Ok((given, warnings))
}

fn data_dir(sources: &Sources) -> Result<PathBuf, SettingsError> {
    let [directory] = list(sources.text("log.dirs")).collect::<Vec<_>>()[..] else {
        return Err(
            sources.invalid("log.dirs", "name exactly one directory; stripe disks below it")
        );
    };
    let real = |directory: &str| std::fs::canonicalize(directory).ok();
    let holds_other_data = |other: &&str| {
        flushline_engine::is_data_directory(other.as_ref()) && real(other) != real(directory)
    };
    match sources.overruled_dir.iter().flat_map(|it| list(it)).find(holds_other_data) {
        Some(other) => {
            let problem = format!(
                "log.dir={other} holds records; keep only the setting that names your data"
            );
            Err(sources.invalid("log.dirs", problem))
        }
        None => Ok(directory.into()),
    }
}

/// The items of a comma-separated list.
fn list(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}
