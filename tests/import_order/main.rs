//! Modules import each other only in the order that `docs/architecture.md` states.
//!
//! The page has a block for each directory that is checked; [`layers`] describes its form. A module
//! may import only modules on lower lines, so the modules of a directory have no import cycle.

mod check;
mod cycles;
mod examples;
mod layers;
mod modules;
mod resolve;

use std::fs;
use std::path::Path;

const PAGE: &str = "docs/architecture.md";

/// The page must have a block for each of these, so that the check cannot pass by finding none.
const REQUIRED: [&str; 2] = ["engine/src", "server/src"];

#[test]
fn imports_follow_the_order_that_the_architecture_page_states() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join(PAGE)).unwrap();
    let violations = check::violations(root, &page, &REQUIRED);
    assert!(violations.is_empty(), "the code and {PAGE} disagree:\n{}", violations.join("\n"));
}

#[test]
fn no_directory_of_the_engine_or_the_server_has_an_import_cycle() {
    for source in REQUIRED {
        let parsed = modules::Crate::parse(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source));
        assert_eq!(cycles::modules_in_cycles(&parsed.unwrap()), [""; 0], "in {source}");
    }
}
