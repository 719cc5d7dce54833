//! Checks the mismatches against the list of intended differences, and the docs against that list.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use regex_lite::Regex;

use super::differences::DIFFERENCES;
use super::draw::Both;
use super::response::Fields;

pub(super) struct Difference {
    pub(super) subject: &'static str,
    pub(super) kafka: &'static str,
    pub(super) flushline: &'static str,
    /// Selects the mismatches that this difference explains. `None` if the responses of a single
    /// node cannot show the difference.
    pub(super) rule: Option<fn(&Mismatch) -> bool>,
}

/// One place in which two answers differ.
pub(super) struct Mismatch {
    pub(super) api: ApiKey,
    pub(super) version: i16,
    pub(super) step: u64,
    pub(super) user: &'static str,
    pub(super) request: String,
    pub(super) path: String,
    pub(super) kafka: String,
    pub(super) ours: String,
    /// Both answers in full.
    pub(super) fields: Rc<Both<Fields>>,
}

impl Mismatch {
    pub(super) fn is_at(&self, apis: &[ApiKey], field: &str) -> bool {
        apis.contains(&self.api) && self.path.ends_with(field)
    }

    /// Kafka's error and ours, if those are what differs. Success is `None`.
    pub(super) fn errors(&self) -> Option<Both<Option<ResponseError>>> {
        let [kafka, ours] = [&self.kafka, &self.ours].map(|code| code.parse().ok());
        let codes = [kafka?, ours?];
        self.path.ends_with("error_code").then(|| codes.map(ResponseError::try_from_code))
    }

    /// The error that each answer has for the innermost item around this place that has one.
    pub(super) fn errors_around(&self) -> Both<Option<ResponseError>> {
        self.fields.each_ref().map(|fields| {
            let items = self.path.rmatch_indices("].").map(|(at, _)| &self.path[..at + 2]);
            let mut codes =
                items.chain([""]).filter_map(|it| fields.get(&format!("{it}error_code")));
            codes.find_map(|code| ResponseError::try_from_code(code.parse().unwrap()))
        })
    }

    /// Whether only one answer has this topic, and lists no partition in it.
    pub(super) fn is_empty_topic(&self) -> bool {
        let mut below = self
            .fields
            .iter()
            .flatten()
            .filter_map(|(path, value)| Some((path.strip_prefix(&self.path)?, value)));
        self.path.ends_with("\"]")
            && below.clone().any(|(rest, value)| rest.starts_with(".partition") && value == "list")
            && below.all(|(rest, _)| !rest.contains('['))
    }
}

/// One example of each kind of mismatch that no difference explains, in the order of their steps.
pub(super) fn unexplained(mismatches: &[Mismatch]) -> String {
    let keys = Regex::new(r"\[[^\]]*\]").unwrap();
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for it in mismatches {
        if !DIFFERENCES.iter().filter_map(|difference| difference.rule).any(|rule| rule(it)) {
            let codes = it.path.ends_with("error_code").then_some((&it.kafka, &it.ours));
            kinds
                .entry((it.api as i16, keys.replace_all(&it.path, ""), codes))
                .or_default()
                .push(it);
        }
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by_key(|all| all[0].step);
    let mut text = String::new();
    for all in kinds {
        let Mismatch { api, version, step, user, request, path, kafka, ours, .. } = all[0];
        let count = all.len();
        writeln!(text, "step {step}, {api:?} {version} as {user}, {count} like it: {path}")
            .unwrap();
        writeln!(text, "  Kafka: {kafka:.200}\n  Flushline: {ours:.200}\n  {request:.900}")
            .unwrap();
    }
    text
}

/// The subjects of the differences that have a rule, and did not show.
pub(super) fn unseen(mismatches: &[Mismatch]) -> Vec<&'static str> {
    let is_unseen = |it: &&Difference| it.rule.is_some_and(|rule| !mismatches.iter().any(rule));
    DIFFERENCES.iter().filter(is_unseen).map(|it| it.subject).collect()
}

/// `UPDATE_DOCS=1` writes the table.
#[test]
fn docs_have_the_list_of_differences() {
    const HEAD: &str = "| Subject | Kafka | Flushline |\n|---|---|---|\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kafka-compatibility.md");
    let page = fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once(HEAD).unwrap();
    let (table, after) = rest.split_once("\n\n").unwrap();
    let row = |it: &Difference| format!("| {} | {} | {} |", it.subject, it.kafka, it.flushline);
    let expected = Vec::from_iter(DIFFERENCES.iter().map(row)).join("\n");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, format!("{before}{HEAD}{expected}\n\n{after}")).unwrap();
    } else {
        assert_eq!(table, expected, "run this test with UPDATE_DOCS=1");
    }
}
