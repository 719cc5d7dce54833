//! Finds what a path leads to, through `use` declarations and globs, as seen from one directory.

use crate::modules::{Crate, Segments};

pub(crate) enum Target {
    /// The path enters this module of the directory. That module's re-exports are not followed.
    Child(String),
    /// The path names this module, which is the directory itself or lies outside it.
    Module(Segments),
    /// The path names an item of the directory's `lib.rs` or `mod.rs`, or one outside the directory.
    Item,
}

pub(crate) struct Resolver<'a> {
    parsed: &'a Crate,
    /// Resolution stops at the modules of this directory. Without one, it goes to the definition.
    directory: Option<&'a [String]>,
    /// The names that are being looked up, each with its module. Globs may form a cycle.
    pending: Vec<(Segments, String)>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(parsed: &'a Crate, directory: &'a [String]) -> Self {
        Self { parsed, directory: Some(directory), pending: Vec::new() }
    }

    /// Resolves `path` as written in the module `scope`. Returns `None` if it leaves the crate.
    pub(crate) fn resolve(&mut self, scope: &[String], path: &[String]) -> Option<Target> {
        if let Some((first, rest)) = path.split_first() {
            match first.as_str() {
                "crate" => return self.resolve(&[], rest),
                "self" => return self.resolve(scope, rest),
                "super" => return self.resolve(scope.split_last()?.1, rest),
                _ => {}
            }
        }
        if let Some(directory) = self.directory
            && let Some([child, ..]) = scope.strip_prefix(directory)
        {
            return Some(Target::Child(child.clone()));
        }
        let Some((name, rest)) = path.split_first() else {
            return Some(Target::Module(scope.to_vec()));
        };
        match self.look_up(scope, name)? {
            Target::Module(module) => self.resolve(&module, rest),
            target => Some(target),
        }
    }

    fn look_up(&mut self, scope: &[String], name: &str) -> Option<Target> {
        let key = (scope.to_vec(), name.to_owned());
        if self.pending.contains(&key) {
            return None;
        }
        self.pending.push(key);
        let target = self.declared(scope, name).or_else(|| self.globbed(scope, name));
        self.pending.pop();
        target
    }

    fn declared(&mut self, scope: &[String], name: &str) -> Option<Target> {
        let child = [scope, &[name.to_owned()]].concat();
        if self.parsed.modules.contains_key(&child) {
            return self.resolve(&child, &[]);
        }
        let module = &self.parsed.modules[scope];
        if module.items.contains(name) {
            return Some(Target::Item);
        }
        self.resolve(scope, module.uses.get(name)?)
    }

    fn globbed(&mut self, scope: &[String], name: &str) -> Option<Target> {
        let parsed = self.parsed;
        for glob in &parsed.modules[scope].globs {
            // To learn whether the glob has the name, look inside the directory's modules too.
            let mut unbounded = Resolver { parsed, directory: None, pending: self.pending.clone() };
            if let Some(Target::Module(source)) = unbounded.resolve(scope, glob)
                && unbounded.look_up(&source, name).is_some()
            {
                return self.resolve(&source, &[name.to_owned()]);
            }
        }
        None
    }
}
