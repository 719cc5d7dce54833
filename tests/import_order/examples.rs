//! The check against small source trees, to show that it fails when it should.

use std::fs;

use crate::check::violations;

const PAGE: &str = "Text.\n\n```text\napp/src:\n  top\n  left right\n  bottom\n```\n";
const LIB: &str = "mod bottom; mod left; mod right; mod top;";
const UP: &str = "`bottom` imports `top`, which is above it";

/// Checks a crate with the modules of [`PAGE`]. `files` adds files to `app/src`, or replaces them.
fn check(page: &str, files: &[(&str, &str)]) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    let defaults = [
        ("lib.rs", LIB),
        ("top/mod.rs", "pub struct Top;"),
        ("left.rs", "pub struct Left;"),
        ("right.rs", "pub struct Right;"),
        ("bottom.rs", "pub struct Bottom;"),
    ];
    for (name, text) in defaults.iter().chain(files) {
        let file = root.path().join("app/src").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    violations(root.path(), page, &["app/src"])
}

#[track_caller]
fn assert_passes(page: &str, files: &[(&str, &str)]) {
    assert_eq!(check(page, files), [""; 0], "{files:?}");
}

#[track_caller]
fn assert_fails_once(page: &str, files: &[(&str, &str)], cause: &str) {
    let found = check(page, files);
    assert!(matches!(&found[..], [only] if only.contains(cause)), "{files:?}: {found:#?}");
}

#[test]
fn imports_that_point_down_or_stay_in_their_module_pass() {
    let left = "mod inner { use super::*; use crate::left::Left; use super::super::bottom::*; }
        use std::{self, top::Top};
        pub(in crate::left) struct Left;
        impl Left { pub(super) fn f(&self) { println!(\"crate::top {}\", self.top); } }";
    let top = "use crate::{bottom::Bottom, left, right::*}; use super::*;";
    assert_passes(PAGE, &[("top/mod.rs", top), ("left.rs", left)]);
}

#[test]
fn import_that_points_up_or_sideways_fails_with_its_file_line_and_path() {
    let left = "use crate::{\n    bottom::Bottom,\n    right::Right,\n    top::Top,\n};";
    assert_eq!(
        check(PAGE, &[("left.rs", left)]),
        [
            "app/src/left.rs:3: crate::right::Right: `left` imports `right`, which is beside it",
            "app/src/left.rs:4: crate::top::Top: `left` imports `top`, which is above it",
        ]
    );
}

#[test]
fn every_way_to_write_an_import_is_found() {
    for bottom in [
        "use crate::top;",
        "use crate::top::*;",
        "use crate::top::{self as other};",
        "pub use super::top::Top as Other;",
        "use self::super::top::Top;",
        "mod inner { use super::super::top::Top; }",
        "fn f() { use crate::top::Top; }",
        "fn f(_: Vec<crate::top::Top>) {}",
        "fn f() { <u8 as super::top::Trait>::f() }",
        "fn f() { let crate::top::Top { .. } = g(); }",
        "impl crate::top::Top {}",
        "crate::top::declare!();",
        "fn f() { assert!(g(&[crate::top::Top::new::<u8>()])); }",
        "macro_rules! m { () => { $crate::top::Top }; }",
        "macro_rules! m { () => { use crate::{bottom::Bottom, top::Top}; }; }",
        "struct S { #[arg(default_value_t = crate::top::DEFAULT)] field: u8 }",
        "#[cfg(not(test))] use crate::top::Top;",
        "#[cfg(any(test, feature = \"fuzzing\"))] use crate::top::Top;",
        "use super::*;",
    ] {
        let page = "```\napp/src:\n  top\n  bottom\n  left right\n```";
        assert_fails_once(page, &[("bottom.rs", bottom)], UP);
    }
}

#[test]
fn file_below_a_module_counts_as_that_module() {
    let files = [
        ("bottom.rs", "mod inner;"),
        ("bottom/inner/mod.rs", "mod deep;"),
        ("bottom/inner/deep.rs", "use super::super::super::top::Top;"),
    ];
    assert_fails_once(PAGE, &files, "app/src/bottom/inner/deep.rs:1: super::super::super::top");
}

#[test]
fn item_that_the_root_re_exports_counts_as_its_defining_module() {
    for (exports, import) in [
        ("pub use top::Top;", "use crate::Top;"),
        ("use self::top::Top as Other;", "fn f() { super::Other::new(); }"),
        ("use crate::top as other;", "use crate::other::Top;"),
        ("use top::Top as One; use One as Two;", "use crate::Two;"),
        ("use std::io::*; pub use left::*; pub use top::*;", "use crate::Top;"),
    ] {
        let lib = format!("{LIB} {exports}");
        assert_fails_once(PAGE, &[("lib.rs", &lib), ("bottom.rs", import)], UP);
    }
    let lib = format!("{LIB} pub use top::*; pub use bottom::*; pub struct Own;");
    let files = [
        ("lib.rs", &*lib),
        ("top/mod.rs", "use super::*;"),
        ("left.rs", "use crate::{Bottom, Own};"),
    ];
    assert_passes(PAGE, &files);
}

#[test]
fn directory_below_the_root_has_an_order_of_its_own() {
    let page = format!("{PAGE}```text\napp/src/top:\n  high\n  low\n```");
    let lib = format!("{LIB} pub use top::high::High;");
    let files = |low| {
        [
            ("lib.rs", &*lib),
            ("top/mod.rs", "pub mod high; mod low; pub use high::High;"),
            ("top/high.rs", "use super::low::Low; pub struct High;"),
            ("top/low.rs", low),
        ]
    };
    assert_passes(&page, &files("use crate::left::Left;"));
    for low in [
        "use super::high::High;",
        "use crate::top::high::High;",
        "use super::High;",
        "use crate::High;",
        "use crate::top;",
    ] {
        assert_fails_once(&page, &files(low), "`low` imports `high`, which is above it");
    }
}

#[test]
fn code_that_only_tests_compile_is_not_checked() {
    let bottom = "#[cfg(test)] use crate::top::Top;
        #[cfg(test)] mod tests { use crate::top::Top; }
        #[cfg(all(unix, test))] mod has_no_file;
        mod helpers;
        struct S { #[cfg(test)] top: crate::top::Top }
        impl S { #[cfg(test)] fn f(_: crate::top::Top) {} }
        fn f() { #[cfg(test)] crate::top::f(); #[cfg(test)] let _ = crate::top::Top; }";
    let lib = format!("{LIB} #[cfg(test)] mod simulation;");
    let helpers = ("bottom/helpers.rs", "#![cfg(test)] use crate::top::Top;");
    assert_passes(PAGE, &[("lib.rs", &lib), ("bottom.rs", bottom), helpers]);
}

#[test]
fn block_must_name_each_module_once_and_no_other() {
    for (bottom_layer, cause) in [
        ("", "app/src: the block lacks the module `bottom`"),
        ("bottom gone", "app/src: there is no module `gone`"),
        ("bottom top", "app/src: the block names `top` twice"),
    ] {
        assert_fails_once(&PAGE.replace("bottom", bottom_layer), &[], cause);
    }
}

#[test]
fn required_block_must_be_present_and_every_block_must_have_its_directory() {
    assert_fails_once(&PAGE.replace("```", ""), &[], "app/src: the page has no block");
    for directory in ["app/src/gone", "gone/src"] {
        let page = PAGE.replace("  bottom\n", &format!("  bottom\n\n{directory}:\n  module\n"));
        assert_fails_once(&page, &[], &format!("{directory}: there is no such module"));
    }
}
