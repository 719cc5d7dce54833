//! Gathers settings as text from a file, the environment and the command line. Later wins.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use super::SettingsError;
use super::table::{self, ALIASES, Preset};

/// `KAFKA_*` variables that belong to Kafka's launch scripts and images, and are no settings.
const LAUNCHER_PREFIXES: &[&str] =
    &["DEBUG", "GC_", "HEAP_", "HOME", "JMX_", "JVM_", "LOG4J_", "OPTS", "TOOLS_", "VERSION"];

/// Settings as the user wrote them, not yet checked.
#[derive(Default)]
pub struct Sources {
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    value: String,
    origin: String,
}

impl Sources {
    /// Adds a Java properties file.
    ///
    /// # Errors
    /// If the file cannot be read or is not a properties file.
    pub fn file(&mut self, path: &Path) -> Result<(), SettingsError> {
        let origin = path.display().to_string();
        File::open(path)
            .map_err(|error| error.to_string())
            .and_then(|file| self.properties(file, &origin))
            .map_err(|cause| SettingsError(format!("cannot read settings from {origin}: {cause}")))
    }

    pub(super) fn properties(&mut self, text: impl Read, origin: &str) -> Result<(), String> {
        for (name, value) in flushline_wire::properties::read(text)? {
            self.set(&name, &value, origin);
        }
        Ok(())
    }

    /// Adds the `KAFKA_*` variables among `variables`, spelled as Kafka's container images do.
    pub fn environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        for (variable, value) in variables {
            let Some(rest) = variable.strip_prefix("KAFKA_") else { continue };
            if LAUNCHER_PREFIXES.iter().any(|prefix| rest.starts_with(prefix)) {
                continue;
            }
            let name = rest.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
            self.set(&name, &value, &variable);
        }
    }

    /// Adds one `KEY=VALUE` from the command line.
    ///
    /// # Errors
    /// If there is no `=`.
    pub fn assignment(&mut self, assignment: &str) -> Result<(), SettingsError> {
        let (name, value) = assignment.split_once('=').ok_or_else(|| {
            SettingsError(format!("--override {assignment} has no value; write KEY=VALUE"))
        })?;
        self.set(name, value, "--override");
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str, origin: &str) {
        let mut name = name.trim().to_lowercase();
        if let Some(&(_, newer)) = ALIASES.iter().find(|(older, _)| *older == name) {
            if self.entries.get(newer).is_some_and(|entry| entry.origin == origin) {
                return;
            }
            name = newer.into();
        }
        self.entries.insert(name, Entry { value: value.trim().into(), origin: origin.into() });
    }

    /// Each name with its value and where that came from.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.entries.iter().map(|(name, entry)| (&**name, &*entry.value, &*entry.origin))
    }

    /// The value given, or else the table's default, which is empty where it is derived.
    pub(super) fn text(&self, name: &str) -> &str {
        match (self.entries.get(name), table::find(name).map(|setting| setting.default)) {
            (Some(entry), _) => &entry.value,
            (None, Some(Preset::Value(value))) => value,
            (None, _) => "",
        }
    }

    /// A number whose default is derived, if it was given.
    pub(super) fn given<T: FromStr>(&self, name: &str) -> Result<Option<T>, SettingsError> {
        self.entries.contains_key(name).then(|| self.number(name)).transpose()
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<T, SettingsError> {
        self.text(name).parse().map_err(|_| self.invalid(name, "expected a whole number"))
    }

    pub(super) fn invalid(&self, name: &str, problem: impl std::fmt::Display) -> SettingsError {
        let origin = self.entries.get(name).map_or("the default", |entry| &entry.origin);
        let is_secret = [".jaas.config", ".password", ".key"].iter().any(|it| name.ends_with(it));
        let value = if is_secret { String::new() } else { format!("={}", self.text(name)) };
        SettingsError(format!("cannot use {name}{value} (from {origin}): {problem}"))
    }
}
