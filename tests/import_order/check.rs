//! Compares the code of a repository with the blocks of its architecture page.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::layers::{self, Block};
use crate::modules::Crate;
use crate::resolve::{Resolver, Target};

/// One line for each disagreement between `page` and the code under `root`.
pub(crate) fn violations(root: &Path, page: &str, required: &[&str]) -> Vec<String> {
    let blocks = layers::blocks(page);
    let mut violations = Vec::new();
    for directory in required {
        if !blocks.iter().any(|block| block.directory == *directory) {
            violations.push(format!("{directory}: the page has no block for this directory"));
        }
    }
    let mut crates = BTreeMap::new();
    for block in &blocks {
        let (source, directory) = block.location();
        let parsed = crates.entry(source).or_insert_with_key(|it| Crate::parse(&root.join(it)));
        match parsed {
            Some(parsed) if parsed.modules.contains_key(&directory) => {
                violations.extend(listing_errors(block, &parsed.children(&directory)));
                violations.extend(forbidden_imports(root, block, parsed, &directory));
            }
            _ => violations.push(format!("{}: there is no such module", block.directory)),
        }
    }
    violations
}

/// The block must name each of `modules` once, and nothing else.
fn listing_errors(block: &Block, modules: &[&str]) -> Vec<String> {
    let directory = block.directory;
    let (mut errors, mut listed) = (Vec::new(), BTreeSet::new());
    for name in block.layers.iter().flatten() {
        if !listed.insert(name) {
            errors.push(format!("{directory}: the block names `{name}` twice"));
        } else if !modules.contains(name) {
            errors.push(format!("{directory}: there is no module `{name}` outside tests"));
        }
    }
    for name in modules.iter().filter(|name| !listed.contains(name)) {
        errors.push(format!("{directory}: the block lacks the module `{name}`"));
    }
    errors
}

fn forbidden_imports(
    root: &Path,
    block: &Block,
    parsed: &Crate,
    directory: &[String],
) -> Vec<String> {
    let mut resolver = Resolver::new(parsed, directory);
    let mut errors = Vec::new();
    for (scope, module) in &parsed.modules {
        // The directory's own lib.rs or mod.rs may import any of its modules.
        let Some([importer, ..]) = scope.strip_prefix(directory) else { continue };
        for import in &module.imports {
            let cause = match resolver.resolve(scope, &import.path) {
                Some(Target::Child(imported)) => forbidden_edge(block, importer, &imported),
                // After `use super::*`, a bare name could come from any module of the directory.
                Some(Target::Module(named)) if named == directory => {
                    let children = parsed.children(directory);
                    let edge = children.iter().find_map(|it| forbidden_edge(block, importer, it));
                    edge.map(|edge| format!("{edge}, with the whole directory; name each item"))
                }
                _ => None,
            };
            if let Some(cause) = cause {
                let file = import.file.strip_prefix(root).unwrap().display();
                let (line, path) = (import.line, import.path.join("::"));
                errors.push(format!("{file}:{line}: {path}: {cause}"));
            }
        }
    }
    errors
}

/// Why `importer` may not import `imported`, if it may not. [`listing_errors`] reports a module
/// that the block lacks.
fn forbidden_edge(block: &Block, importer: &str, imported: &str) -> Option<String> {
    let (from, to) = (block.layer_of(importer)?, block.layer_of(imported)?);
    if importer == imported || to > from {
        return None;
    }
    let direction = if to == from { "beside" } else { "above" };
    Some(format!("`{importer}` imports `{imported}`, which is {direction} it"))
}
