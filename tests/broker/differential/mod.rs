//! The same seeded requests go to Apache Kafka and to Flushline, and the answers are compared.
//!
//! A sequence has valid and invalid requests, from a super user and from a user whose ACLs change.
//! It reaches every version of every API that both brokers serve. Answers may differ only as
//! [`differences`] lists, and the usual sequence must show each entry there that has a rule.

/// A protocol message whose other fields have their defaults. `#[v(3..)]` sets a field only in
/// those versions.
macro_rules! message {
    ($draw:ident, $($kind:ident)::+ { $($(#[v($versions:expr)])? $field:ident: $value:expr),* $(,)? }) => {{
        let _ = &$draw;
        let mut message = $($kind)::+::default();
        $(if true $(&& ($versions).contains(&$draw.version))? {
            message.$field = $value;
        })*
        message
    }};
}

mod answer;
mod cluster;
mod configs;
mod differences;
mod draw;
mod groups;
mod judge;
mod offsets;
mod pair;
mod records;
mod security;
mod topics;
mod transactions;

use pair::Pair;

use crate::harness::{knob, seed};

const STEPS: u64 = 300;

#[test]
#[ignore = "needs Java and Kafka's jars"]
fn answers_are_those_of_kafka_but_for_the_listed_differences() {
    let (seed, steps) = (seed(), knob("FLUSHLINE_TEST_STEPS", STEPS));
    let mut pair = Pair::start(seed);
    security::run(&mut pair, steps);
    records::run(&mut pair, 2 * steps);
    groups::run(&mut pair, 3 * steps);
    transactions::run(&mut pair, 2 * steps);
    cluster::run(&mut pair, steps / 2);
    topics::run(&mut pair, steps);
    configs::run(&mut pair, steps);

    let unexplained = judge::unexplained(pair.mismatches());
    assert!(unexplained.is_empty(), "the answers differ:\n{unexplained}");
    let unseen = judge::unseen(pair.mismatches());
    // Another seed may miss the rare ones.
    assert!(
        unseen.is_empty() || (seed, steps) != (1, STEPS),
        "these listed differences did not show: {unseen:?}"
    );
    let untried = pair.untried();
    assert!(untried.is_empty(), "both brokers serve these, and no request tried them: {untried:?}");
}
