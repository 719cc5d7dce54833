//! Changes to a topic's own settings. What comes out is valid as a whole, or nothing does.

use std::collections::{BTreeMap, BTreeSet};

use super::foreign::{FIXED, INERT};
use super::{Kind, Settings, list, table};
use crate::api_error::ApiError;

/// A topic's own settings, by their topic names.
pub(crate) type Overrides = BTreeMap<String, String>;

const VALUE_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Set,
    /// The topic follows the broker again.
    Delete,
    /// Adds to a list.
    Append,
    Subtract,
}

#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub(crate) operation: Operation,
    pub(crate) name: &'a str,
    pub(crate) value: Option<&'a str>,
}

impl Settings {
    pub(crate) fn edit(&self, mut own: Overrides, edits: &[Edit]) -> Result<Overrides, ApiError> {
        let mut seen = BTreeSet::new();
        for &Edit { operation, name, value } in edits {
            let name = name.trim();
            let refuse = |problem| {
                let value = value.map(|value| format!("={value:.100}")).unwrap_or_default();
                ApiError::InvalidSetting(format!("cannot use {name:.100}{value}: {problem}"))
            };
            if !seen.insert(name) {
                return Err(ApiError::Repeated(format!("the setting {name:.100}")));
            }
            // Also for a name that is unknown here: MirrorMaker 2 deletes all that its source lacks.
            if operation == Operation::Delete {
                own.remove(name);
                continue;
            }
            let kind = kind_of(name).map_err(refuse)?;
            let value = match (operation, value.map(str::trim)) {
                (_, None) => Err("it has no value; give one or leave it out".into()),
                (_, Some(long)) if long.len() > VALUE_BYTES_MAX => {
                    Err(format!("a value has at most {VALUE_BYTES_MAX} bytes"))
                }
                (Operation::Set, Some(value)) => Ok(value.into()),
                (_, Some(_))
                    if !matches!(kind, Kind::AnyOf(_))
                        && !name.ends_with(".throttled.replicas") =>
                {
                    Err("only a list can be added to or subtracted from".into())
                }
                (_, Some(items)) => {
                    kind.spell(items).map(|items| self.combine(&own, name, operation, &items))
                }
            };
            own.insert(name.into(), value.and_then(|v| spell(name, kind, &v)).map_err(refuse)?);
        }
        self.topic_defaults.with(&own).check(&self.budget).map_err(ApiError::InvalidSetting)?;
        Ok(own)
    }

    /// The list that is in force, with or without `items`.
    fn combine(&self, own: &Overrides, name: &str, operation: Operation, items: &str) -> String {
        let described = self.describe_topic(own).into_iter().find(|one| one.name == name);
        let current = described.and_then(|described| described.value).unwrap_or_default();
        let mut words: Vec<_> = list(&current).chain(list(items)).collect();
        if operation == Operation::Subtract {
            words.retain(|word| list(items).all(|item| item != *word));
        }
        words.join(",")
    }
}

fn kind_of(name: &str) -> Result<Kind, String> {
    let ours = table::all().filter_map(|setting| Some((setting.topic_name?, setting.kind)));
    let fixed = FIXED.iter().filter_map(|fixed| Some((fixed.topic_name?, Kind::Text)));
    let known = ours.chain(fixed).chain(INERT.iter().map(|&(name, kind, ..)| (name, kind)));
    known.clone().find(|(known, _)| *known == name).map(|(_, kind)| kind).ok_or_else(|| {
        let hint = match table::find(name).and_then(|setting| setting.topic_name) {
            Some(meant) => format!("; that is the broker's name for {meant}"),
            None => table::suggest(name, known.map(|(name, _)| name)),
        };
        format!("this broker has no such topic setting{hint}")
    })
}

fn spell(name: &str, kind: Kind, value: &str) -> Result<String, String> {
    match FIXED.iter().find(|fixed| fixed.topic_name == Some(name)) {
        Some(fixed) if fixed.allows(value) => Ok(fixed.values[0].into()),
        Some(fixed) => Err(format!("{}; leave it out or use {}", fixed.reason, fixed.values[0])),
        None if name == "compression.gzip.level" && value.parse() == Ok(0) => {
            Err("expected -1, or a level from 1 to 9".into())
        }
        None => kind.spell(value),
    }
}
