//! The `--property KEY=VALUE` options of Kafka's console producer and consumer.

use anyhow::{Context, bail};

pub(super) struct Properties<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Properties<'a> {
    /// Refuses a key that is not `known`: ignoring one would change the data unnoticed.
    pub(super) fn parse(given: &'a [String], known: &[&str]) -> anyhow::Result<Self> {
        let parse = |property: &'a String| match property.split_once('=') {
            Some((key, value)) if known.contains(&key) => Ok((key, value)),
            _ => bail!("cannot use --property {property}; give KEY=VALUE for {}", known.join(", ")),
        };
        given.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rfind(|property| property.0 == key).map(|property| property.1)
    }

    pub(super) fn is_on(&self, key: &str) -> anyhow::Result<bool> {
        let value = self.get(key).unwrap_or("false");
        value
            .to_lowercase()
            .parse()
            .ok()
            .with_context(|| format!("{key} is true or false, not {value:?}"))
    }

    pub(super) fn key_separator(&self) -> anyhow::Result<&'a str> {
        match self.get("key.separator") {
            Some("") => bail!("key.separator cannot be empty"),
            separator => Ok(separator.unwrap_or("\t")),
        }
    }
}
