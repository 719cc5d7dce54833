//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use std::str::FromStr;

use regex_lite::Regex;

#[derive(Clone, Debug)]
pub(crate) struct PrincipalMapping {
    source: String,
    /// The first whose pattern matches the whole subject gives the name.
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    pattern: Regex,
    replacement: String,
    recase: fn(&str) -> String,
}

impl PrincipalMapping {
    pub(crate) fn apply(&self, subject: &str) -> Option<String> {
        let rule = self.rules.iter().find(|rule| rule.pattern.is_match(subject))?;
        Some((rule.recase)(&rule.pattern.replace(subject, &rule.replacement)))
    }
}

impl FromStr for PrincipalMapping {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        const PART: &str = r"((?:\\.|[^\\/])*)";
        let regex = |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string());
        let syntax = regex(&format!(r"^\s*(?:DEFAULT|RULE:{PART}/{PART}/([LU]?))\s*(?:,|$)"))?;
        let group = regex(r"\$(\d)")?;
        let (mut rest, mut rules) =
            (if source.is_empty() { "DEFAULT" } else { source }, Vec::new());
        while !rest.is_empty() {
            let found = syntax.captures(rest);
            let found = found
                .ok_or("expected RULE:PATTERN/REPLACEMENT/ or DEFAULT, with commas between")?;
            let part = |index, default| found.get(index).map_or(default, |it| it.as_str());
            rules.push(Rule {
                pattern: regex(&format!("^(?:{})$", part(1, "(?s).*").replace(r"\/", "/")))?,
                // Java's `$1a` is group 1 and then an `a`.
                replacement: group.replace_all(part(2, "$0"), "$${$1}").replace(r"\/", "/"),
                recase: match part(3, "") {
                    "L" => str::to_lowercase,
                    "U" => str::to_uppercase,
                    _ => str::to_owned,
                },
            });
            rest = &rest[found[0].len()..];
        }
        Ok(Self { source: source.into(), rules })
    }
}

impl PartialEq for PrincipalMapping {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for PrincipalMapping {}

#[test]
fn first_rule_that_matches_the_whole_subject_gives_the_name() {
    let rules = "RULE:^CN=(.*?),OU=ops$/$1_ops/U, RULE:CN=([a-z]{1,5})/$1/";
    let name = |rules: &str, subject| rules.parse::<PrincipalMapping>().unwrap().apply(subject);
    assert_eq!(name(rules, "CN=ann,OU=ops").unwrap(), "ANN_OPS");
    assert_eq!(name(rules, "CN=ann").unwrap(), "ann");
    assert_eq!(name(rules, "CN=ann,O=other"), None);
    assert_eq!(name(&format!("{rules},DEFAULT"), "CN=ann,O=other").unwrap(), "CN=ann,O=other");
    assert!(
        ["RULE:a/b", "RULE:(/b/", "a"].iter().all(|it| it.parse::<PrincipalMapping>().is_err())
    );
}
