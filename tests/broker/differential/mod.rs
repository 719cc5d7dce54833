//! The same seeded requests go to Apache Kafka and to Flushline, and the responses are compared.
//!
//! A sequence has valid and invalid requests, from a super user and from a user whose ACLs change.
//! It reaches every version of every API that both brokers serve. Responses may differ only as
//! [`differences`] lists, and the default sequence must show each entry there that has a rule.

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

mod cluster;
mod configs;
mod differences;
mod draw;
mod fetch_sessions;
mod groups;
mod mismatch;
mod offsets;
mod pair;
mod records;
mod response;
mod security;
mod topic_ids;
mod topics;
mod transactions;

use pair::BrokerPair;

use crate::harness::{env_number, seed};

const STEPS: u64 = 300;

#[test]
#[ignore = "needs Java and Kafka's jars"]
fn answers_are_those_of_kafka_but_for_the_listed_differences() {
    let (seed, steps) = (seed(), env_number("FLUSHLINE_TEST_STEPS", STEPS));
    let mut pair = BrokerPair::start(seed);
    security::run(&mut pair, steps);
    records::run(&mut pair, 2 * steps);
    fetch_sessions::run(&mut pair, steps);
    groups::run(&mut pair, 3 * steps);
    transactions::run(&mut pair, 2 * steps);
    cluster::run(&mut pair, steps / 2);
    topics::run(&mut pair, steps);
    configs::run(&mut pair, steps);
    transactions::list_beside_a_new_id(&mut pair);

    let unexplained = mismatch::unexplained(pair.mismatches());
    assert!(unexplained.is_empty(), "the answers differ:\n{unexplained}");
    let unseen = mismatch::unseen(pair.mismatches());
    // Another seed may miss the rare ones.
    assert!(
        unseen.is_empty() || (seed, steps) != (1, STEPS),
        "these listed differences did not show: {unseen:?}"
    );
    let untried = pair.untried();
    assert!(untried.is_empty(), "both brokers serve these, and no request tried them: {untried:?}");
}
