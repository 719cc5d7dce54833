//! Validates changes to a topic's overrides, for CreateTopics and (Incremental)AlterConfigs
//! (KIP-339).
//!
//! A change is applied as a whole or rejected as a whole.

use std::collections::BTreeSet;

use super::unsupported::{FIXED, INERT};
use super::{Kind, Overrides, Settings, list, table};
use crate::api_error::ApiError;

const VALUE_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Set,
    /// Removes the override, so that the broker's default applies.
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
    pub(crate) fn edit(
        &self,
        mut overrides: Overrides,
        edits: &[Edit],
    ) -> Result<Overrides, ApiError> {
        let mut seen = BTreeSet::new();
        for &Edit { operation, name, value } in edits {
            let name = name.trim();
            let invalid = |problem| {
                let value = value.map(|value| format!("={value:.100}")).unwrap_or_default();
                ApiError::InvalidSetting(format!("cannot use {name:.100}{value}: {problem}"))
            };
            if !seen.insert(name) {
                return Err(ApiError::Repeated(format!("the setting {name:.100}")));
            }
            // An unknown name is accepted here, because MirrorMaker 2 deletes every setting that
            // its source topic lacks.
            if operation == Operation::Delete {
                overrides.remove(name);
                continue;
            }
            let kind = kind_of(name).map_err(invalid)?;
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
                (_, Some(items)) => kind
                    .normalize(items)
                    .map(|items| self.combine(&overrides, name, operation, &items)),
            };
            overrides.insert(
                name.into(),
                value.and_then(|v| normalize(name, kind, &v)).map_err(invalid)?,
            );
        }
        self.topic_defaults.with(&overrides).check().map_err(ApiError::InvalidSetting)?;
        Ok(overrides)
    }

    /// The list that is in force, with or without `items`.
    fn combine(
        &self,
        overrides: &Overrides,
        name: &str,
        operation: Operation,
        items: &str,
    ) -> String {
        let described = self.describe_topic(overrides).into_iter().find(|one| one.name == name);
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

fn normalize(name: &str, kind: Kind, value: &str) -> Result<String, String> {
    match FIXED.iter().find(|fixed| fixed.topic_name == Some(name)) {
        Some(fixed) if fixed.allows(value) => Ok(fixed.values[0].into()),
        Some(fixed) => Err(format!("{}; leave it out or use {}", fixed.reason, fixed.values[0])),
        None if name == "compression.gzip.level" && value.parse() == Ok(0) => {
            Err("expected -1, or a level from 1 to 9".into())
        }
        None => kind.normalize(value),
    }
}
