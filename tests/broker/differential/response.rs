//! A response as a flat map from paths to values, with what each broker chooses freely masked.
//!
//! Items of a list are named by their key, so their order does not count:
//! `topics["t"].partitions[0].error_code`.

use std::collections::BTreeMap;
use std::fmt::Debug;

pub(super) type Fields = BTreeMap<String, String>;

/// The fields that tell one item of a list from the others.
const KEYS: &[&str] = &[
    "api_key",
    "group_id",
    "host",
    "index",
    "key",
    "mechanism",
    "member_id",
    "name",
    "operation",
    "partition",
    "partition_id",
    "partition_index",
    "pattern_type",
    "permission_type",
    "principal",
    "resource_name",
    "resource_type",
    "source",
    "topic",
    "topic_name",
    "transactional_id",
    "user",
];

/// Addresses, times, sizes and positions in the quorum's log. Only whether they are set counts.
const VARYING: &[&str] = &[
    "cluster_id",
    "documentation",
    "last_caught_up_timestamp",
    "last_fetch_timestamp",
    "last_timestamp",
    "log_append_time_ms",
    "log_dir",
    "log_end_offset",
    "port",
    "total_bytes",
    "transaction_start_time_ms",
    "usable_bytes",
];

/// Ids that each broker assigns on its own.
const IDS: &[&str] = &["leader", "member_id", "producer_id", "topic_id"];
const UNSET: &[&str] = &["-1", "None", "\"\"", "00000000-0000-0000-0000-000000000000"];

enum Node {
    Value(String),
    Struct(Vec<(String, Node)>),
    List(Vec<Node>),
}

/// The aliases of one broker's ids. An id is named after the step whose response first had it, and
/// after its topic if it has one.
#[derive(Default)]
pub(super) struct Aliases(BTreeMap<String, String>);

impl Aliases {
    pub(super) fn of(&self, id: &str) -> String {
        self.0.get(id).map_or(id, String::as_str).into()
    }

    pub(super) fn flatten(&mut self, response: &impl Debug, step: u64) -> Fields {
        let text = format!("{response:#?}");
        let mut lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        let mut root = parse(lines.next().unwrap(), &mut lines);
        self.mask(&mut root, step);
        let mut fields = Fields::new();
        collect(&root, "", &mut fields);
        fields
    }

    fn mask(&mut self, node: &mut Node, step: u64) {
        let topic = node.field("name").unwrap_or_default().to_owned();
        match node {
            Node::Value(_) => {}
            Node::List(items) => {
                for item in items {
                    self.mask(item, step);
                }
            }
            Node::Struct(fields) => {
                // The wording of errors is each broker's own.
                fields.retain(|(name, _)| !name.ends_with("error_message"));
                for (name, field) in fields {
                    match field {
                        Node::Value(value) if UNSET.contains(&value.as_str()) => {}
                        Node::Value(value) if VARYING.contains(&name.as_str()) => {
                            *value = "set".into();
                        }
                        Node::Value(value) if IDS.contains(&name.as_str()) => {
                            let alias = || format!("<id{topic} of step {step}>");
                            *value = self.0.entry(value.clone()).or_insert_with(alias).clone();
                        }
                        _ => self.mask(field, step),
                    }
                }
            }
        }
    }
}

impl Node {
    fn field(&self, wanted: &str) -> Option<&str> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find_map(|(name, field)| match field {
            Self::Value(value) if name == wanted => Some(value.as_str()),
            _ => None,
        })
    }

    fn key(&self) -> String {
        let keys: Vec<_> = KEYS.iter().filter_map(|key| self.field(key)).collect();
        match self {
            Self::Value(value) => value.clone(),
            _ if keys.is_empty() => self.field("producer_id").unwrap_or_default().into(),
            _ => keys.join(" "),
        }
    }
}

/// Reads what `{:#?}` prints, from the line that opens a value. It drops wrappers such as `Some`.
fn parse<'a>(opening: &str, lines: &mut impl Iterator<Item = &'a str>) -> Node {
    let next = |lines: &mut dyn Iterator<Item = &'a str>| {
        lines.next().filter(|line| !["}", "]", ")"].contains(line))
    };
    match opening.chars().last() {
        Some('{') => {
            let mut fields = Vec::new();
            while let Some(line) = next(lines) {
                let (name, value) = line.split_once(": ").unwrap();
                fields.push((name.into(), parse(value, lines)));
            }
            Node::Struct(fields)
        }
        Some(bracket @ ('[' | '(')) => {
            let mut items = Vec::new();
            while let Some(line) = next(lines) {
                items.push(parse(line, lines));
            }
            if bracket == '(' { items.remove(0) } else { Node::List(items) }
        }
        _ if opening == "[]" => Node::List(Vec::new()),
        _ => Node::Value(opening.into()),
    }
}

fn collect(node: &Node, path: &str, fields: &mut Fields) {
    match node {
        Node::Value(value) => drop(fields.insert(path.into(), value.clone())),
        Node::Struct(members) => {
            fields.insert(path.into(), "present".into());
            let dot = if path.is_empty() { "" } else { "." };
            for (name, member) in members {
                collect(member, &format!("{path}{dot}{name}"), fields);
            }
        }
        Node::List(items) => {
            fields.insert(path.into(), "list".into());
            let mut seen = BTreeMap::<_, usize>::new();
            for item in items {
                let key = item.key();
                let repeats = seen.entry(key.clone()).or_default();
                collect(item, &format!("{path}[{key}{}]", "'".repeat(*repeats)), fields);
                *repeats += 1;
            }
        }
    }
}

/// Each path at which the two differ, with both values. What lies below it is not listed again.
pub(super) fn compare(kafka: &Fields, ours: &Fields) -> Vec<(String, String, String)> {
    let paths: std::collections::BTreeSet<_> = kafka.keys().chain(ours.keys()).collect();
    let mut found: Vec<(String, String, String)> = Vec::new();
    for path in paths.into_iter().filter(|&path| kafka.get(path) != ours.get(path)) {
        let is_below = |(above, ..): &(String, _, _)| {
            let rest = path.strip_prefix(above.as_str());
            above.is_empty() || rest.is_some_and(|rest| rest.starts_with(['.', '[']))
        };
        if !found.iter().any(is_below) {
            let value = |fields: &Fields| fields.get(path).map_or("absent", |it| it).to_owned();
            found.push((path.clone(), value(kafka), value(ours)));
        }
    }
    found
}

#[test]
fn answers_differ_by_their_values_and_not_by_order_or_ids() {
    use kafka_protocol::messages::MetadataResponse;
    use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

    let fields = |topics: &[(&str, u128, i16)]| {
        let topics = topics.iter().map(|&(name, id, code)| {
            let topic = MetadataResponseTopic::default().with_name(Some(super::draw::named(name)));
            topic.with_topic_id(uuid::Uuid::from_u128(id)).with_error_code(code)
        });
        Aliases::default().flatten(&MetadataResponse::default().with_topics(topics.collect()), 1)
    };
    let kafka = fields(&[("a", 1, 0), ("b", 2, 0)]);
    let paths = |ours| Vec::from_iter(compare(&kafka, &ours).into_iter().map(|it| it.0));
    assert_eq!(paths(fields(&[("b", 8, 0), ("a", 9, 0)])), [""; 0]);
    assert_eq!(paths(fields(&[("a", 8, 3), ("b", 9, 0)])), [r#"topics["a"].error_code"#]);
    assert_eq!(paths(fields(&[("a", 8, 0), ("b", 8, 0)])), [r#"topics["b"].topic_id"#]);
    assert_eq!(paths(fields(&[("a", 8, 0)])), [r#"topics["b"]"#]);
}
