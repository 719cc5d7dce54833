//! The value of each setting and where it comes from, for DescribeConfigs.

use std::collections::BTreeMap;

use super::setting::{DefaultValue, Setting};
use super::table::{self, COARSER};
use super::unsupported::{FIXED, INERT};
use super::{Kind, Overrides, Settings};

/// The normalized values that the broker was started with, without secrets.
pub(super) type StaticValues = BTreeMap<&'static str, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Topic,
    Broker,
    Default,
}

/// One source of a value for a setting: a config synonym (KIP-226).
pub(crate) struct Synonym {
    pub(crate) name: &'static str,
    pub(crate) value: String,
    pub(crate) origin: Origin,
}

pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) help: &'static str,
    /// `None` for a secret, and for a broker setting that is unset and has no fixed default.
    pub(crate) value: Option<String>,
    /// In order of precedence.
    pub(crate) layers: Vec<Synonym>,
}

impl Described {
    pub(super) fn new(setting: &'static Setting, given: &StaticValues) -> Self {
        let coarser = COARSER.iter().filter(|(fine, ..)| *fine == setting.name);
        let names = [setting.name].into_iter().chain(coarser.map(|&(_, coarse, _)| coarse));
        let layer = |name, value: &str, origin| Synonym { name, value: value.into(), origin };
        let set =
            names.clone().filter_map(|name| Some(layer(name, given.get(name)?, Origin::Broker)));
        let defaults = names.filter_map(|name| match table::find(name)?.default {
            DefaultValue::Value(value) => Some(layer(name, value, Origin::Default)),
            DefaultValue::Derived(_) => None,
        });
        let layers: Vec<_> = set.chain(defaults).collect();

        let value = layers.first().map(|first| {
            let unit = COARSER
                .iter()
                .find(|&&(fine, coarse, _)| (fine, coarse) == (setting.name, first.name));
            match (unit, first.value.parse::<i64>()) {
                (Some((.., unit_ms)), Ok(count @ 0..)) => (count * unit_ms).to_string(),
                _ => first.value.clone(),
            }
        });
        Self { name: setting.name, kind: setting.kind, help: setting.help, value, layers }
    }

    fn without_sources(
        name: &'static str,
        kind: Kind,
        help: &'static str,
        default: Option<&str>,
    ) -> Self {
        let value = default.map(String::from);
        let layers = value.clone().map(|value| Synonym { name, value, origin: Origin::Default });
        Self { name, kind, help, value, layers: layers.into_iter().collect() }
    }

    pub(crate) fn origin(&self) -> Origin {
        self.layers.first().map_or(Origin::Default, |layer| layer.origin)
    }
}

impl Settings {
    pub(crate) fn describe_broker(&self) -> Vec<Described> {
        let ours = table::all().map(|setting| {
            let mut described = Described::new(setting, &self.given);
            let derived = self.budget.derived(setting.name).or(self.cluster.derived(setting.name));
            described.value = described.value.or(derived.map(|value| value.to_string()));
            if matches!(setting.kind, Kind::Secret) {
                (described.value, described.layers) = (None, Vec::new());
            }
            described
        });
        let fixed = FIXED.iter().map(|fixed| {
            Described::without_sources(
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
    pub(crate) fn describe_topic(&self, overrides: &Overrides) -> Vec<Described> {
        let ours = table::all().filter_map(|setting| {
            Some(Described { name: setting.topic_name?, ..Described::new(setting, &self.given) })
        });
        let fixed = FIXED.iter().filter_map(|fixed| {
            let default = fixed.values.first().copied();
            Some(Described::without_sources(fixed.topic_name?, Kind::Text, fixed.reason, default))
        });
        let inert = INERT
            .iter()
            .filter(|(name, _, default, _)| default.is_some() || overrides.contains_key(*name));
        let inert = inert.map(|&(name, kind, default, reason)| {
            Described::without_sources(name, kind, reason, default)
        });

        let mut all: Vec<_> = ours.chain(fixed).chain(inert).collect();
        for described in &mut all {
            if let Some(value) = overrides.get(described.name) {
                let own =
                    Synonym { name: described.name, value: value.clone(), origin: Origin::Topic };
                described.layers.insert(0, own);
                described.value = Some(value.clone());
            }
        }
        all
    }
}
