//! Settings under Kafka's names. A [`Settings`] exists only once every value has been checked.

mod budget;
mod foreign;
mod listeners;
#[cfg(test)]
mod reference;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod topic;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use budget::Budget;
pub use budget::Machine;
use foreign::Verdict;
pub(crate) use listeners::{Endpoint, Listener};
pub use sources::Sources;
pub(crate) use table::PARTITIONS_MAX;
pub(crate) use topic::{FlushRule, Overrides, TopicSettings, check_override};

/// Why the settings cannot start a broker, with the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

/// All that a broker is told at its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub(crate) node_id: i32,
    pub(crate) data_dir: PathBuf,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) metrics_listener: Option<Endpoint>,
    pub(crate) budget: Budget,
    pub(crate) topic_defaults: TopicSettings,
    pub(crate) auto_create_topics: bool,
    pub(crate) partitions_default: i32,
    pub(crate) request_bytes_max: usize,
    pub(crate) fetch_bytes_max: usize,
    pub(crate) connections_max: Option<usize>,
    pub(crate) idle_max: Duration,
    warnings: Vec<String>,
}

impl Settings {
    /// Checks what `sources` give, and derives the rest from `machine`.
    ///
    /// # Errors
    /// If a value is invalid, or asks for security or durability that the broker does not give.
    pub fn new(sources: &Sources, machine: Machine) -> Result<Self, SettingsError> {
        let mut warnings = review(sources)?;
        let budget = Budget::divide(sources, machine)?;
        if budget.cores > machine.cpus {
            warnings.push(format!(
                "num.cores={} is more than the {} CPU(s) that this process may use; cores will \
                 share CPUs",
                budget.cores, machine.cpus
            ));
        }
        let roll_hours: i64 = sources.number("log.roll.hours")?;
        let idle_ms: i64 = sources.number("connections.max.idle.ms")?;
        Ok(Self {
            node_id: sources.number("node.id")?,
            data_dir: data_dir(sources)?,
            listeners: listeners::kafka(sources)?,
            metrics_listener: listeners::metrics(sources)?,
            budget,
            topic_defaults: TopicSettings {
                flush_ms: sources.number("log.flush.interval.ms")?,
                flush_messages: sources.number("log.flush.interval.messages")?,
                max_message_bytes: sources.number("message.max.bytes")?,
                segment_bytes: sources.number("log.segment.bytes")?,
                segment_ms: sources.given("log.roll.ms")?.unwrap_or(roll_hours * 3_600_000),
            },
            auto_create_topics: sources
                .text("auto.create.topics.enable")
                .eq_ignore_ascii_case("true"),
            partitions_default: sources.number("num.partitions")?,
            request_bytes_max: sources.number("socket.request.max.bytes")?,
            fetch_bytes_max: sources.number("fetch.max.bytes")?,
            connections_max: sources.given("max.connections")?,
            idle_max: u64::try_from(idle_ms).map_or(Duration::MAX, Duration::from_millis),
            warnings,
        })
    }

    /// What the user should know about settings that were given and have no effect.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Checks each given value on its own. Warnings name no value, as one may be a secret.
fn review(sources: &Sources) -> Result<Vec<String>, SettingsError> {
    let mut warnings = Vec::new();
    let mut ignored = Vec::new();
    for (name, value, origin) in sources.iter() {
        if let Some(setting) = table::find(name) {
            if value.starts_with(['"', '\'']) {
                return Err(sources.invalid(name, "quotes are part of a value; remove them"));
            }
            setting.kind.check(value).map_err(|problem| sources.invalid(name, problem))?;
            continue;
        }
        match foreign::judge(name, value) {
            Verdict::Met => {}
            Verdict::Ignored => ignored.push(name),
            Verdict::NotApplied(why) => warnings.push(format!("{name} is not applied yet: {why}")),
            Verdict::Refused(why) => {
                return Err(sources.invalid(name, format!("{why}; remove the setting")));
            }
            Verdict::Unknown(hint) => {
                warnings.push(format!("ignoring unknown setting {name:?} (from {origin}){hint}"));
            }
        }
    }
    if !ignored.is_empty() {
        let names = ignored.join(", ");
        warnings.push(format!("ignoring Kafka settings that have no meaning here: {names}"));
    }
    Ok(warnings)
}

fn data_dir(sources: &Sources) -> Result<PathBuf, SettingsError> {
    match list(sources.text("log.dirs")).collect::<Vec<_>>()[..] {
        [directory] => Ok(directory.into()),
        _ => Err(sources.invalid("log.dirs", "name exactly one directory; stripe disks below it")),
    }
}

/// The items of a comma-separated list.
fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}
