//! Gathers settings as text from a file, the environment and the command line. A later source
//! overrides an earlier one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use super::environment::{DEFAULT_PREFIX, Variable};
use super::providers::{Provider, Providers};
use super::setting::DefaultValue;
use super::table::{self, ALIASES};
use super::{SettingsError, java_options, list};

/// Settings for which an empty environment variable does not override the file.
const KEPT_IF_EMPTY: [&str; 3] =
    ["authorizer.class.name", "controller.quorum.voters", "listener.security.protocol.map"];

/// Settings as the user wrote them, not yet checked.
#[derive(Clone, Default)]
pub struct Sources {
    entries: BTreeMap<String, Entry>,
    /// Each variable that holds options for Kafka's JVM, with its value.
    java_options: BTreeMap<String, String>,
    /// The value of `log.dir`, if `log.dirs` overrides it.
    pub(super) overruled_dir: Option<String>,
    /// Two variables that give one setting different values.
    conflict: Option<(String, String)>,
}

#[derive(Clone)]
struct Entry {
    value: String,
    origin: String,
    /// Whether a config provider supplied part of the value. If so, no message may quote it.
    is_provided: bool,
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
    /// Each `FLUSHLINE_DEFAULT_*` variable gives a value that every other source overrides.
    pub fn environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let mut seen = BTreeMap::<String, (String, String)>::new();
        for (variable, value) in variables {
            match Variable::classify(&variable, &value) {
                Variable::Unrelated => {}
                Variable::JavaOptions => drop(self.java_options.insert(variable, value)),
                Variable::Default(name) => self.set_default(&name, &value, &variable),
                Variable::Setting(name) => {
                    // An unset variable of a compose file or a template arrives as an empty one.
                    if value.trim().is_empty()
                        && KEPT_IF_EMPTY.contains(&&*name)
                        && self.is_given(&name)
                    {
                        continue;
                    }
                    let alias = ALIASES.iter().find(|(older, _)| *older == name);
                    if alias.is_none_or(|(_, newer)| !seen.contains_key(*newer)) {
                        self.set(&name, &value, &variable);
                    }
                    let earlier = seen.insert(name, (variable.clone(), value.clone()));
                    if let Some((other, _)) = earlier.filter(|it| it.1.trim() != value.trim()) {
                        self.conflict = Some((other, variable));
                    }
                }
            }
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

    pub(super) fn set(&mut self, name: &str, value: &str, origin: &str) {
        let mut name = name.trim().to_lowercase();
        if let Some(&(_, newer)) = ALIASES.iter().find(|(older, _)| *older == name) {
            if self.entries.get(newer).is_some_and(|entry| entry.origin == origin) {
                return;
            }
            name = newer.into();
        }
        let entry = Entry { value: value.trim().into(), origin: origin.into(), is_provided: false };
        self.entries.insert(name, entry);
    }

    fn set_default(&mut self, name: &str, value: &str, origin: &str) {
        if !self.entries.contains_key(name) {
            self.set(name, value, origin);
        }
    }

    /// These settings with the accounts of a JAAS file added, and every placeholder replaced.
    pub(super) fn resolved(&self) -> Result<Self, SettingsError> {
        if let Some((one, other)) = &self.conflict {
            let message = format!("{one} and {other} give one setting two values; remove one");
            return Err(SettingsError(message));
        }
        let mut all = self.clone();
        // `log.dirs` overrides `log.dir`, as on Kafka. `KAFKA_LOG_DIR` is ambiguous, because
        // Kafka's launch scripts use `LOG_DIR` for the application log.
        match all.entries.remove("log.dir") {
            Some(entry) if all.is_given("log.dirs") => all.overruled_dir = Some(entry.value),
            Some(entry)
                if entry.origin == "KAFKA_LOG_DIR" && all.entries.contains_key("log.dirs") =>
            {
                let message = "KAFKA_LOG_DIR may mean the data or Kafka's own log; name the data \
                               directory with KAFKA_LOG_DIRS";
                return Err(SettingsError(message.into()));
            }
            entry => all.entries.extend(entry.map(|entry| ("log.dirs".into(), entry))),
        }
        for (variable, options) in &self.java_options {
            let lines = java_options::settings(options)
                .map_err(|why| SettingsError(format!("cannot use {variable}: {why}")))?;
            for (name, value) in lines {
                all.set_default(&name, &value, &format!("the JAAS file in {variable}"));
            }
        }
        let (mut providers, mut resolved) = (all.providers()?, all.clone());
        for (name, entry) in &mut resolved.entries {
            let value = providers.resolve(name, &entry.value);
            if let Some(value) = value.map_err(|why| all.invalid(name, why))? {
                (entry.value, entry.is_provided) = (value.trim().into(), true);
            }
        }
        // Drop the variables that only hold a secret for a placeholder: they are not settings.
        resolved.entries.retain(|name, entry| {
            table::find(name).is_some()
                || !(providers.has_read(&entry.origin) || name.starts_with("config.providers."))
        });
        Ok(resolved)
    }

    /// The providers that `config.providers` names.
    fn providers(&self) -> Result<Providers, SettingsError> {
        let mut by_name = BTreeMap::new();
        for name in list(self.text("config.providers")).map(str::to_lowercase) {
            let provider = Provider::new(&name, |setting| self.text(setting))
                .map_err(|(setting, problem)| self.invalid(&setting, problem))?;
            by_name.insert(name, provider);
        }
        Ok(Providers::new(by_name))
    }

    /// Whether the user set it, as opposed to a default of the container image.
    pub(super) fn is_given(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| !entry.origin.starts_with(DEFAULT_PREFIX))
    }

    pub(super) fn origin(&self, name: &str) -> Option<&str> {
        self.entries.get(name).map(|entry| &*entry.origin)
    }

    /// Each setting's name, value and origin.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.entries.iter().map(|(name, entry)| (&**name, &*entry.value, &*entry.origin))
    }

    /// The given value, or else the table's default. Empty if that default is derived.
    pub(super) fn text(&self, name: &str) -> &str {
        match (self.entries.get(name), table::find(name).map(|setting| setting.default)) {
            (Some(entry), _) => &entry.value,
            (None, Some(DefaultValue::Value(value))) => value,
            (None, _) => "",
        }
    }

    /// A number that has a derived default: `None` unless it is set.
    pub(super) fn given<T: FromStr>(&self, name: &str) -> Result<Option<T>, SettingsError> {
        if self.entries.contains_key(name) { self.number(name).map(Some) } else { Ok(None) }
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<T, SettingsError> {
        self.text(name).parse().map_err(|_| self.invalid(name, "expected a whole number"))
    }

    pub(super) fn invalid(&self, name: &str, problem: impl std::fmt::Display) -> SettingsError {
        let origin = self.origin(name).unwrap_or("the default");
        let is_secret =
            ["jaas", "password", "secret", "credentials"].iter().any(|it| name.contains(it))
                || name.ends_with(".key")
                || self.entries.get(name).is_some_and(|entry| entry.is_provided);
        let value = if is_secret { String::new() } else { format!("={}", self.text(name)) };
        SettingsError(format!("cannot use {name}{value} (from {origin}): {problem}"))
    }
}
