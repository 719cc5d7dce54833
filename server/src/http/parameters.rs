//! The parameters of a request, from its path and its query. Each has one value, or none.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::failure::Failure;

#[derive(Default)]
pub(super) struct Parameters(Vec<(&'static str, Vec<u8>)>);

impl Parameters {
    /// The parameters that `path` gives to the `{names}` of `pattern`, if it fits.
    pub(super) fn matching(pattern: &'static str, path: &str) -> Option<Self> {
        let mut parameters = Self::default();
        let mut segments = path.strip_suffix('/').unwrap_or(path).split('/');
        for part in pattern.split('/') {
            let segment = segments.next()?;
            match part.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
                Some(name) => parameters.0.push((name, percent_decode_str(segment).collect())),
                None if part == segment => {}
                None => return None,
            }
        }
        segments.next().is_none().then_some(parameters)
    }

    /// A mistyped name would silently change what is stored, so only `known` ones pass.
    pub(super) fn add_query(&mut self, query: &str, known: &[&'static str]) -> Result<(), Failure> {
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (given, value) = pair.split_once('=').unwrap_or((pair, ""));
            let Some(&name) = known.iter().find(|&&name| name == given) else {
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                let message = format!("there is no parameter {given:?}; this path takes {known}");
                return Err(Failure::invalid(message));
            };
            if self.bytes(name).is_some() {
                return Err(Failure::invalid(format!("{name} is given twice; remove one")));
            }
            self.0.push((name, percent_decode_str(&value.replace('+', " ")).collect()));
        }
        Ok(())
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| &value[..])
    }

    /// A name that is not UTF-8 comes out empty, and so matches no topic.
    pub(super) fn topic(&self) -> &str {
        self.bytes("topic").and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let parse = |value: &[u8]| {
            str::from_utf8(value).ok().and_then(|text| text.parse().ok()).ok_or_else(|| {
                let value = value.escape_ascii();
                Failure::invalid(format!("cannot use {name}={value}: expected a whole number"))
            })
        };
        self.bytes(name).map(parse).transpose()
    }
}
