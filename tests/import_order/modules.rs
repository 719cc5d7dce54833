//! Parses a crate into its modules: the names that each one declares, and the paths by which it
//! refers to the rest of the crate. Code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ImplItem, Item, Meta, Token, TraitItem, UseTree};

/// The segments of a Rust path. A module's own path starts below the crate's root, which is `[]`.
pub(crate) type Segments = Vec<String>;

#[derive(Default)]
pub(crate) struct Module {
    /// The names of the items that it defines, other than modules.
    pub(crate) items: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub(crate) uses: BTreeMap<String, Segments>,
    /// The `path` of each `use path::*`.
    pub(crate) globs: Vec<Segments>,
    pub(crate) imports: Vec<Import>,
}

/// A path that starts with `crate`, `super` or `self`, in a `use` or anywhere else.
pub(crate) struct Import {
    pub(crate) file: PathBuf,
    pub(crate) line: usize,
    pub(crate) path: Segments,
}

pub(crate) struct Crate {
    pub(crate) modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Returns `None` if `source` has neither a `lib.rs` nor a `main.rs`.
    pub(crate) fn parse(source: &Path) -> Option<Self> {
        let roots = ["lib.rs", "main.rs"].map(|name| source.join(name));
        let root = roots.iter().find(|file| file.exists())?;
        let mut parsed = Self { modules: BTreeMap::new() };
        parsed.add_file(Vec::new(), root, source);
        Some(parsed)
    }

    /// The names of the modules that `parent` declares.
    pub(crate) fn children(&self, parent: &[String]) -> Vec<&str> {
        let splits = self.modules.keys().filter_map(|path| path.split_last());
        splits.filter(|(_, above)| *above == parent).map(|(name, _)| name.as_str()).collect()
    }

    /// `directory` holds the files of the module's children.
    fn add_file(&mut self, path: Segments, file: &Path, directory: &Path) {
        let shown = file.display();
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{shown}: {error}"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{shown}: {error}"));
        if !is_test_only(&syntax.attrs) {
            self.add_module(path, &syntax.items, file, directory);
        }
    }

    fn add_module(&mut self, path: Segments, items: &[Item], file: &Path, directory: &Path) {
        let mut module = Module::default();
        for item in items.iter().filter(|item| !is_test_only(attributes(item))) {
            let Item::Mod(child) = item else {
                module.declare(item);
                ImportFinder { file, imports: &mut module.imports }.visit_item(item);
                continue;
            };
            let name = child.ident.to_string();
            let child_directory = directory.join(&name);
            let child_path = [&path[..], &[name]].concat();
            if let Some((_, items)) = &child.content {
                self.add_module(child_path, items, file, &child_directory);
            } else {
                let flat = child_directory.with_extension("rs");
                let child_file = if flat.exists() { flat } else { child_directory.join("mod.rs") };
                self.add_file(child_path, &child_file, &child_directory);
            }
        }
        self.modules.insert(path, module);
    }
}

impl Module {
    fn declare(&mut self, item: &Item) {
        let name = match item {
            Item::Const(it) => &it.ident,
            Item::Enum(it) => &it.ident,
            Item::Fn(it) => &it.sig.ident,
            Item::Macro(syn::ItemMacro { ident: Some(ident), .. }) => ident,
            Item::Static(it) => &it.ident,
            Item::Struct(it) => &it.ident,
            Item::Trait(it) => &it.ident,
            Item::Type(it) => &it.ident,
            Item::Union(it) => &it.ident,
            Item::Use(it) => return self.declare_uses(&it.tree),
            _ => return,
        };
        self.items.insert(name.to_string());
    }

    fn declare_uses(&mut self, tree: &UseTree) {
        for UseLeaf { path, name, .. } in use_leaves(&[], tree) {
            if let Some(name) = name {
                self.uses.insert(name, path);
            } else {
                self.globs.push(path);
            }
        }
    }
}

/// One path of a `use` tree.
struct UseLeaf {
    path: Segments,
    /// The name that it brings in. A glob has none.
    name: Option<String>,
    line: usize,
}

fn use_leaves(prefix: &[String], tree: &UseTree) -> Vec<UseLeaf> {
    let extended = |ident: &Ident| [prefix, &[ident.to_string()]].concat();
    let leaf = |ident: &Ident, alias: Option<&Ident>| {
        let path = if ident == "self" { prefix.to_vec() } else { extended(ident) };
        let name = alias.map(Ident::to_string).or(path.last().cloned());
        vec![UseLeaf { path, name, line: ident.span().start().line }]
    };
    match tree {
        UseTree::Path(it) => use_leaves(&extended(&it.ident), &it.tree),
        UseTree::Group(it) => it.items.iter().flat_map(|tree| use_leaves(prefix, tree)).collect(),
        UseTree::Name(it) => leaf(&it.ident, None),
        UseTree::Rename(it) => leaf(&it.ident, Some(&it.rename)),
        UseTree::Glob(it) => {
            let line = it.star_token.span.start().line;
            vec![UseLeaf { path: prefix.to_vec(), name: None, line }]
        }
    }
}

/// Collects the [`Import`]s of an item.
struct ImportFinder<'a> {
    file: &'a Path,
    imports: &'a mut Vec<Import>,
}

impl ImportFinder<'_> {
    /// Any other path starts with an external crate, or with a name whose `use` is an import.
    fn add(&mut self, path: Segments, line: usize) {
        if path.first().is_some_and(|first| ["crate", "super", "self"].contains(&first.as_str())) {
            self.imports.push(Import { file: self.file.into(), line, path });
        }
    }

    fn add_use_tree(&mut self, prefix: &[String], tree: &UseTree) {
        for leaf in use_leaves(prefix, tree) {
            self.add(leaf.path, leaf.line);
        }
    }

    /// Finds `a::b` and `a::{b, c}` among the tokens of a macro or an attribute.
    fn add_tokens(&mut self, tokens: &TokenStream) {
        let tokens: Vec<_> = tokens.clone().into_iter().collect();
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            match token {
                TokenTree::Group(group) => self.add_tokens(&group.stream()),
                TokenTree::Ident(first) => rest = self.add_token_path(first, rest),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }

    /// Adds the path that starts with `first` and goes on in `rest`. Returns the tokens after it.
    fn add_token_path<'t>(&mut self, first: &Ident, mut rest: &'t [TokenTree]) -> &'t [TokenTree] {
        let mut path = vec![first.to_string()];
        while let [TokenTree::Punct(one), TokenTree::Punct(two), next, after @ ..] = rest
            && [one.as_char(), two.as_char()] == [':', ':']
        {
            if let TokenTree::Ident(segment) = next {
                path.push(segment.to_string());
                rest = after;
            } else if let Ok(tree) = syn::parse2(next.clone().into()) {
                self.add_use_tree(&path, &tree);
                return after;
            } else {
                break;
            }
        }
        // A lone `self`, `super` or `crate` is a receiver or a visibility.
        if path.len() > 1 {
            self.add(path, first.span().start().line);
        }
        rest
    }
}

/// Defines a method of [`Visit`] that passes over a node under `#[cfg(test)]`.
macro_rules! unless_test_only {
    ($method:ident, $node:ty, $attributes:expr) => {
        fn $method(&mut self, node: &'ast $node) {
            let attributes: fn(&$node) -> &[Attribute] = $attributes;
            if !is_test_only(attributes(node)) {
                visit::$method(self, node);
            }
        }
    };
}

impl<'ast> Visit<'ast> for ImportFinder<'_> {
    unless_test_only!(visit_item, Item, attributes);
    unless_test_only!(visit_impl_item, ImplItem, impl_item_attributes);
    unless_test_only!(visit_trait_item, TraitItem, trait_item_attributes);
    unless_test_only!(visit_expr, Expr, expression_attributes);
    unless_test_only!(visit_arm, syn::Arm, |it| &it.attrs);
    unless_test_only!(visit_field, syn::Field, |it| &it.attrs);
    unless_test_only!(visit_field_value, syn::FieldValue, |it| &it.attrs);
    unless_test_only!(visit_local, syn::Local, |it| &it.attrs);
    unless_test_only!(visit_stmt_macro, syn::StmtMacro, |it| &it.attrs);
    unless_test_only!(visit_variant, syn::Variant, |it| &it.attrs);

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.add_use_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.segments.len() > 1 {
            let line = path.segments[0].ident.span().start().line;
            self.add(path.segments.iter().map(|it| it.ident.to_string()).collect(), line);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(&call.tokens);
    }

    fn visit_meta_list(&mut self, list: &'ast syn::MetaList) {
        self.add_tokens(&list.tokens);
    }

    /// `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}
}

/// Whether one of the attributes is `#[cfg(test)]`, or another `cfg` that holds only in tests.
fn is_test_only(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.filter_map(|it| it.parse_args().ok()).any(|condition| requires_test(&condition))
}

fn requires_test(condition: &Meta) -> bool {
    let Meta::List(list) = condition else { return condition.path().is_ident("test") };
    let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
    list.path.is_ident("all") && parts.is_ok_and(|parts| parts.iter().any(requires_test))
}

/// Defines a function that returns the attributes of the listed kinds of node. Other kinds count as
/// having none, so the check looks at too much code, never at too little.
macro_rules! attributes_of {
    ($function:ident, $node:ident: $($kind:ident)*) => {
        fn $function(node: &$node) -> &[Attribute] {
            match node {
                $($node::$kind(it) => &it.attrs,)*
                _ => &[],
            }
        }
    };
}

attributes_of!(attributes, Item: Const Enum Fn Impl Macro Mod Static Struct Trait Type Union Use);
attributes_of!(impl_item_attributes, ImplItem: Const Fn Macro Type);
attributes_of!(trait_item_attributes, TraitItem: Const Fn Macro Type);
attributes_of!(expression_attributes, Expr: Assign Block Call ForLoop If Macro Match MethodCall);
