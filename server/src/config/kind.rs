//! The types of settings. Validation also normalizes a value, so later code compares exact strings.

use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Boolean,
    Integer {
        min: i64,
        max: i64,
    },
    /// From 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// Any number of the words, separated by commas.
    AnyOf(&'static [&'static str]),
    Text,
    /// Text that is never shown.
    Secret,
}

impl Kind {
    /// The canonical spelling of `value`, or a message that says what was expected.
    pub(super) fn normalize(self, value: &str) -> Result<String, String> {
        let among = |words: &[&'static str], word: &str| {
            words.iter().copied().find(|known| known.eq_ignore_ascii_case(word))
        };
        let normalized = match self {
            Self::Boolean => among(&["true", "false"], value).map(String::from),
            Self::Integer { min, max } => {
                value.parse().ok().filter(|n| (min..=max).contains(n)).map(|n| n.to_string())
            }
            Self::Ratio => {
                let ratio = value.parse::<f64>().ok();
                ratio.filter(|ratio| (0.0..=1.0).contains(ratio)).map(|ratio| format!("{ratio:?}"))
            }
            Self::OneOf(words) => among(words, value).map(String::from),
            Self::AnyOf(words) => {
                let given: Option<Vec<_>> = super::list(value).map(|it| among(words, it)).collect();
                given.map(|mut given| {
                    let mut seen = BTreeSet::new();
                    given.retain(|&word| seen.insert(word));
                    given.join(",")
                })
            }
            Self::Text | Self::Secret => Some(value.into()),
        };
        normalized.ok_or_else(|| format!("expected {}", self.describe()))
    }

    pub(super) fn describe(self) -> String {
        match self {
            Self::Boolean => "true or false".into(),
            Self::Integer { min: i64::MIN, max: i64::MAX } => "a whole number".into(),
            Self::Integer { min, max: i64::MAX } => format!("a whole number, {min} or more"),
            Self::Integer { min, max } => format!("a whole number from {min} to {max}"),
            Self::Ratio => "a number from 0 to 1, such as 0.5".into(),
            Self::OneOf(words) => {
                let words = words.iter().map(|&word| if word.is_empty() { "empty" } else { word });
                format!("one of {}", words.collect::<Vec<_>>().join(", "))
            }
            Self::AnyOf(words) => format!("any of {}, separated by commas", words.join(" and ")),
            Self::Text | Self::Secret => "text".into(),
        }
    }
}

pub(super) const fn integer(min: i64, max: i64) -> Kind {
    Kind::Integer { min, max }
}
