//! The value of each setting and where it comes from, for DescribeConfigs.

use std::collections::BTreeMap;

use super::setting::{DefaultValue, Setting};
use super::table::{self, COARSER};
use super::unsupported::{FIXED, INERT};
use super::{Kind, Overrides, Settings};

/// The normalized values that the broker was started with, without secrets.
pub(super) type StaticValues = BTreeMap<&'static str, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConfigSource {
    Topic,
    Broker,
    Default,
}

/// One source of a value for a setting: a config synonym (KIP-226).
pub(crate) struct Synonym {
    pub(crate) name: &'static str,
    pub(crate) value: String,
    pub(crate) origin: ConfigSource,
}

pub(crate) struct ConfigEntry {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) help: &'static str,
    /// `None` for a secret, and for a broker setting that is unset and has no fixed default.
    pub(crate) value: Option<String>,
    /// In order of precedence.
    pub(crate) synonyms: Vec<Synonym>,
}

impl ConfigEntry {
    pub(super) fn new(setting: &'static Setting, given: &StaticValues) -> Self {
        let coarser = COARSER.iter().filter(|(fine, ..)| *fine == setting.name);
        let names = [setting.name].into_iter().chain(coarser.map(|&(_, coarse, _)| coarse));
        let layer = |name, value: &str, origin| Synonym { name, value: value.into(), origin };
        let set = names
            .clone()
            .filter_map(|name| Some(layer(name, given.get(name)?, ConfigSource::Broker)));
        let defaults = names.filter_map(|name| match table::find(name)?.default {
            DefaultValue::Value(value) => Some(layer(name, value, ConfigSource::Default)),
            DefaultValue::Derived(_) => None,
        });
        let synonyms: Vec<_> = set.chain(defaults).collect();

        let value = synonyms.first().map(|first| {
            let unit = COARSER
                .iter()
                .find(|&&(fine, coarse, _)| (fine, coarse) == (setting.name, first.name));
            match (unit, first.value.parse::<i64>()) {
                (Some((.., unit_ms)), Ok(count @ 0..)) => (count * unit_ms).to_string(),
                _ => first.value.clone(),
            }
        });
        Self { name: setting.name, kind: setting.kind, help: setting.help, value, synonyms }
    }

    fn without_sources(
        name: &'static str,
        kind: Kind,
        help: &'static str,
        default: Option<&str>,
    ) -> Self {
        let value = default.map(String::from);
        let synonyms =
            value.clone().map(|value| Synonym { name, value, origin: ConfigSource::Default });
        Self { name, kind, help, value, synonyms: synonyms.into_iter().collect() }
    }

    pub(crate) fn origin(&self) -> ConfigSource {
        self.synonyms.first().map_or(ConfigSource::Default, |layer| layer.origin)
    }
}

impl Settings {
    pub(crate) fn describe_broker(&self) -> Vec<ConfigEntry> {
        let ours = table::all().map(|setting| {
            let mut described = ConfigEntry::new(setting, &self.given);
            let derived = self.budget.derived(setting.name).or(self.cluster.derived(setting.name));
            described.value = described.value.or(derived.map(|value| value.to_string()));
            if matches!(setting.kind, Kind::Secret) {
                (described.value, described.synonyms) = (None, Vec::new());
            }
            described
        });
        let fixed = FIXED.iter().map(|fixed| {
            ConfigEntry::without_sources(
                fixed.name,
                Kind::Text,
                fixed.reason,
                fixed.values.first().copied(),
            )
        });
        ours.chain(fixed).collect()
    }

    /// A setting that Kafka 4 has dropped, and that has no effect here, is listed only if it is
    /// set.
    pub(crate) fn describe_topic(&self, overrides: &Overrides) -> Vec<ConfigEntry> {
        let ours = table::all().filter_map(|setting| {
            Some(ConfigEntry {
                name: setting.topic_name?,
                ..ConfigEntry::new(setting, &self.given)
            })
        });
        let fixed = FIXED.iter().filter_map(|fixed| {
            let default = fixed.values.first().copied();
            Some(ConfigEntry::without_sources(fixed.topic_name?, Kind::Text, fixed.reason, default))
        });
        let inert = INERT
            .iter()
            .filter(|(name, _, default, _)| default.is_some() || overrides.contains_key(*name));
        let inert = inert.map(|&(name, kind, default, reason)| {
            ConfigEntry::without_sources(name, kind, reason, default)
        });

        let mut all: Vec<_> = ours.chain(fixed).chain(inert).collect();
        for described in &mut all {
            if let Some(value) = overrides.get(described.name) {
                let own = Synonym {
                    name: described.name,
                    value: value.clone(),
                    origin: ConfigSource::Topic,
                };
                described.synonyms.insert(0, own);
                described.value = Some(value.clone());
            }
        }
        all
    }
}
