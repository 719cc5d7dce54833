//! Kafka's config providers (KIP-297, KIP-421): `${NAME:PATH:KEY}` in a value stands for text from
//! a properties file, a directory or the environment.
//!
//! A placeholder that cannot be resolved stops the start, so it never becomes a password.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::unsupported::{self, Handling};
use super::{list, table};

const FILE_BYTES_MAX: u64 = 1 << 20;

/// `${...}`, and a whole quoted value that a shell, Kubernetes or a template should have replaced.
const PLACEHOLDER: &str = r#"\$\{([^}]*)\}|"(?:\$[A-Z][A-Z_]+|\$\(\w+\)|\{\{[^"]*\}\})""#;

pub(super) struct Providers {
    by_name: BTreeMap<String, Provider>,
    placeholder: Regex,
    variables_read: BTreeSet<String>,
}

pub(super) enum Provider {
    /// With `allowed.paths`. If that is empty, every path is allowed.
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    /// With `allowlist.pattern`.
    Environment(Regex),
}

impl Providers {
    pub(super) fn new(by_name: BTreeMap<String, Provider>) -> Self {
        let placeholder = Regex::new(PLACEHOLDER).expect("the pattern is valid");
        Self { by_name, placeholder, variables_read: BTreeSet::new() }
    }

    /// The value of `setting` with its placeholders replaced, or `None` if it has none. A
    /// provider's output is not searched for more placeholders.
    pub(super) fn resolve(&mut self, setting: &str, value: &str) -> Result<Option<String>, String> {
        let (mut resolved, mut copied) = (String::new(), 0);
        for found in self.placeholder.captures_iter(value) {
            let whole = found.get(0).expect("group 0 is the whole match");
            let parts = found.get(1).and_then(|inner| inner.as_str().split_once(':'));
            let Some((name, rest)) = parts else {
                if setting.ends_with("jaas.config") {
                    return Err("it holds a placeholder that nothing has replaced; set \
                                config.providers=env, and write ${env:NAME}"
                        .into());
                }
                continue;
            };
            let (path, key) = rest.split_once(':').unwrap_or(("", rest));
            let Some(provider) = self.by_name.get(&name.to_lowercase()) else {
                let is_used = table::find(setting).is_some()
                    || matches!(unsupported::classify(setting, value), Handling::Satisfied);
                if is_used {
                    return Err("it holds a placeholder whose provider is not in \
                                config.providers; add it there"
                        .into());
                }
                continue;
            };
            resolved += &value[copied..whole.start()];
            resolved += &provider.get(path, key).map_err(|why| format!("{}: {why}", &found[0]))?;
            copied = whole.end();
            if matches!(provider, Provider::Environment(_)) {
                self.variables_read.insert(key.into());
            }
        }
        Ok((copied > 0).then(|| resolved + &value[copied..]))
    }

    /// Whether a placeholder has named this environment variable.
    pub(super) fn has_read(&self, variable: &str) -> bool {
        self.variables_read.contains(variable)
    }
}

impl Provider {
    /// `text` looks a setting up. An error is the name of a setting and what is wrong with it.
    pub(super) fn new<'a>(
        name: &str,
        text: impl Fn(&str) -> &'a str,
    ) -> Result<Self, (String, String)> {
        let [class, paths, pattern] = ["class", "param.allowed.paths", "param.allowlist.pattern"]
            .map(|setting| format!("config.providers.{name}.{setting}"));
        let paths = list(text(&paths)).map(PathBuf::from).collect();
        match (text(&class).rsplit('.').next().unwrap_or_default(), name) {
            ("FileConfigProvider", _) | ("", "file") => Ok(Self::File(paths)),
            ("DirectoryConfigProvider", _) | ("", "directory") => Ok(Self::Directory(paths)),
            ("EnvVarConfigProvider", _) | ("", "env") => {
                let allowed = Some(text(&pattern)).filter(|it| !it.is_empty());
                Regex::new(&format!("^(?:{})$", allowed.unwrap_or(".*")))
                    .map(Self::Environment)
                    .map_err(|error| (pattern, error.to_string()))
            }
            _ => Err((
                class,
                "expected FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider"
                    .into(),
            )),
        }
    }

    fn get(&self, path: &str, key: &str) -> Result<String, String> {
        match self {
            Self::File(allowed) => {
                let file = File::open(allow(allowed, Path::new(path))?);
                let file = file.map_err(|error| format!("cannot read it: {error}"))?;
                // The parser's error could quote a secret.
                let pairs = flushline_wire::properties::read(file)
                    .or(Err("it is not a properties file of less than 1 MiB"))?;
                let found = pairs.into_iter().rfind(|(name, _)| name == key);
                Ok(found.ok_or("the file has no such key")?.1)
            }
            Self::Directory(_) if key.contains('/') => Err("a key is the name of a file".into()),
            Self::Directory(allowed) => {
                let text = read_text(&allow(allowed, Path::new(path))?.join(key))?;
                Ok(text.trim_end_matches(['\r', '\n']).into())
            }
            Self::Environment(allowed) if allowed.is_match(key) => {
                std::env::var(key).or(Err("the variable is not set, or is not UTF-8".into()))
            }
            Self::Environment(_) => Err("it does not match allowlist.pattern".into()),
        }
    }
}

fn allow<'a>(allowed: &[PathBuf], path: &'a Path) -> Result<&'a Path, String> {
    let real = path.canonicalize().map_err(|error| format!("cannot read it: {error}"))?;
    let holds = |root: &PathBuf| root.canonicalize().is_ok_and(|root| real.starts_with(root));
    if allowed.is_empty() || allowed.iter().any(holds) {
        Ok(path)
    } else {
        Err("it is outside allowed.paths".into())
    }
}

/// A small text file, without its byte order mark.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|it| it.take(FILE_BYTES_MAX).read_to_string(&mut text));
    if read.map_err(|error| format!("cannot read it: {error}"))? as u64 == FILE_BYTES_MAX {
        return Err("it is 1 MiB or larger".into());
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}
