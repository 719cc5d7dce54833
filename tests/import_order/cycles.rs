//! Finds import cycles among sibling modules, in every directory of a crate.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::Crate;
use crate::resolve::{Resolver, Target};

/// The siblings that each module of one directory imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The path of each module that imports itself by way of its siblings.
pub(crate) fn modules_in_cycles(parsed: &Crate) -> Vec<String> {
    let mut found = Vec::new();
    for directory in parsed.modules.keys() {
        let imports = sibling_imports(parsed, directory);
        for module in imports.keys().filter(|module| reaches_itself(&imports, module)) {
            found.push([&directory[..], std::slice::from_ref(module)].concat().join("::"));
        }
    }
    found
}

fn sibling_imports(parsed: &Crate, directory: &[String]) -> Imports {
    let (mut resolver, mut imports) = (Resolver::new(parsed, directory), Imports::new());
    for (scope, module) in &parsed.modules {
        let Some([importer, ..]) = scope.strip_prefix(directory) else { continue };
        for import in &module.imports {
            if let Some(Target::Child(imported)) = resolver.resolve(scope, &import.path)
                && imported != *importer
            {
                imports.entry(importer.clone()).or_default().insert(imported);
            }
        }
    }
    imports
}

fn reaches_itself(imports: &Imports, start: &String) -> bool {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(module) = pending.pop() {
        pending.extend(imports.get(module).into_iter().flatten().filter(|it| reached.insert(*it)));
    }
    reached.contains(start)
}

#[test]
fn cycle_in_a_nested_directory_is_found_through_a_reexport() {
    let source = tempfile::tempdir().unwrap();
    let lib = "mod outer {
        pub use a::A;
        mod a { pub struct A; use super::b::B; }
        mod b { pub struct B; use super::A; }
        mod c { use super::A; }
    }";
    std::fs::write(source.path().join("lib.rs"), lib).unwrap();
    assert_eq!(modules_in_cycles(&Crate::parse(source.path()).unwrap()), ["outer::a", "outer::b"]);
}
