//! The ACLs, evaluated by Kafka's rules: a denial wins, and whatever no ACL allows is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api_error::Resource;

pub(super) const ACLS_MAX: usize = 50_000;
/// The name of the cluster resource.
pub(crate) const CLUSTER: &str = "kafka-cluster";
const WILDCARD: &str = "*";
const EVERYONE: &str = "User:*";

/// Declares an enum with the codes of Kafka's protocol. The metadata stores a variant's name or
/// position, never its code.
macro_rules! numbered {
    ($name:ident { $($variant:ident = $code:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub(crate) enum $name { $($variant = $code),+ }

        impl $name {
            pub(crate) fn from_code(code: i8) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|it| *it as i8 == code)
            }
        }
    };
}

numbered!(Pattern { Literal = 3, Prefixed = 4 });
numbered!(Permission { Deny = 2, Allow = 3 });
numbered!(Action {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ActAsNode = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Acl {
    pub(crate) resource: Resource,
    pub(crate) pattern: Pattern,
    pub(crate) name: Arc<str>,
    pub(crate) rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub(crate) principal: Arc<str>,
    /// `None` matches every address.
    pub(crate) host: Option<IpAddr>,
    pub(crate) action: Action,
    pub(crate) permission: Permission,
}

/// A request to be authorized: who asks, from where, and for which operation.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub(crate) principal: &'a str,
    pub(crate) host: IpAddr,
    pub(crate) action: Action,
}

type ByName = BTreeMap<Arc<str>, Arc<BTreeSet<Rule>>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Acls {
    rules: BTreeMap<Resource, BTreeMap<Pattern, ByName>>,
    count: usize,
}

impl Rule {
    /// As in Kafka, allowing an operation implies allowing `Describe` or `DescribeConfigs`. A
    /// denial implies nothing.
    fn covers(&self, Attempt { principal, host, action }: Attempt) -> bool {
        use Action::{All, Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
        let is_implied = matches!(
            (self.action, action),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        ([All, action].contains(&self.action) || is_implied && self.permission == Permission::Allow)
            && [EVERYONE, principal].contains(&&*self.principal)
            && self.host.is_none_or(|only| only == host)
    }
}

impl Acl {
    pub(crate) fn applies_to(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => [WILDCARD, name].contains(&&*self.name),
            Pattern::Prefixed => name.starts_with(&*self.name),
        }
    }
}

impl Acls {
    /// Whether the attempt is allowed. `None` if no ACL matches the resource at all.
    pub(crate) fn judge(&self, attempt: Attempt, resource: Resource, name: &str) -> Option<bool> {
        let literal = self.named(resource, Pattern::Literal).into_iter();
        let literal = literal.flat_map(|all| [name, WILDCARD].map(|it| all.get(it))).flatten();
        let prefixed = self.named(resource, Pattern::Prefixed).into_iter();
        let mut mentions = literal.chain(prefixed.flat_map(|all| prefixes(all, name))).peekable();
        mentions.peek()?;
        let rules = mentions.flat_map(|rules| rules.iter()).filter(|rule| rule.covers(attempt));
        Some(rules.map(|rule| rule.permission).min() == Some(Permission::Allow))
    }

    /// Whether the attempt is allowed on some resource of this kind.
    pub(crate) fn allows_some(&self, attempt: Attempt, resource: Resource) -> bool {
        let all = self.rules.get(&resource).into_iter().flat_map(|it| it.values()).flatten();
        let mut mentions = all.filter(|(_, rules)| rules.iter().any(|rule| rule.covers(attempt)));
        mentions.any(|(name, _)| self.judge(attempt, resource, name) == Some(true))
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Acl> {
        self.rules.iter().flat_map(|(&resource, patterns)| {
            patterns.iter().flat_map(move |(&pattern, names)| {
                let rules =
                    names.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it)));
                rules.map(move |(name, rule)| Acl {
                    resource,
                    pattern,
                    name: name.clone(),
                    rule: rule.clone(),
                })
            })
        })
    }

    pub(super) fn insert(&mut self, Acl { resource, pattern, name, rule }: Acl) {
        let names = self.rules.entry(resource).or_default().entry(pattern).or_default();
        self.count += usize::from(Arc::make_mut(names.entry(name).or_default()).insert(rule));
    }

    pub(super) fn remove(&mut self, Acl { resource, pattern, name, rule }: &Acl) {
        let names = self.rules.get_mut(resource).and_then(|it| it.get_mut(pattern));
        let Some(names) = names else { return };
        let Some(rules) = names.get_mut(name) else { return };
        self.count -= usize::from(Arc::make_mut(rules).remove(rule));
        if rules.is_empty() {
            names.remove(name);
        }
    }

    fn named(&self, resource: Resource, pattern: Pattern) -> Option<&ByName> {
        self.rules.get(&resource)?.get(&pattern)
    }
}

/// The rules of every key in `all` that is a prefix of `name`, longest first. Each look-up skips
/// the keys that cannot be a prefix.
fn prefixes<'a>(all: &'a ByName, name: &str) -> impl Iterator<Item = &'a Arc<BTreeSet<Rule>>> {
    let mut longest = name;
    std::iter::from_fn(move || {
        while !longest.is_empty() {
            let (key, rules) = all.range::<str, _>((Unbounded, Included(longest))).next_back()?;
            let shared = key.bytes().zip(longest.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == key.len();
            longest = &name[..name.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some(rules);
            }
        }
        None
    })
}

#[test]
fn verdict_is_that_of_reading_every_acl_in_turn() {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    for seed in 0..300 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let name = |random: &mut SmallRng| -> String {
            let letters = random.random_range(1..4);
            (0..letters).map(|_| ['a', 'b', 'é', 'è', '*'].choose(random).unwrap()).collect()
        };
        let (mut acls, mut model) = (Acls::default(), BTreeSet::new());
        for _ in 0..30 {
            let rule = Rule {
                principal: (*["User:a", "User:b", EVERYONE].choose(random).unwrap()).into(),
                host: *[None, Some([1; 4].into()), Some([2; 4].into())].choose(random).unwrap(),
                action: Action::from_code(random.random_range(2..5)).unwrap(),
                permission: Permission::from_code(random.random_range(2..6).min(3)).unwrap(),
            };
            let pattern = Pattern::from_code(random.random_range(3..5)).unwrap();
            let acl = Acl { resource: Resource::Topic, pattern, name: name(random).into(), rule };
            acls.insert(acl.clone());
            model.insert(acl);
        }
        if let Some(acl) = model.pop_first() {
            acls.remove(&acl);
        }
        assert!(acls.iter().eq(model.iter().cloned()) && acls.len() == model.len(), "seed {seed}");

        let attempt = Attempt { principal: "User:a", host: [1; 4].into(), action: Action::Read };
        for name in (0..30).map(|_| name(random)) {
            let mentions = || model.iter().filter(|acl| acl.applies_to(&name)).map(|it| &it.rule);
            let has = |it| mentions().any(|rule| rule.permission == it && rule.covers(attempt));
            let expected =
                mentions().next().map(|_| has(Permission::Allow) && !has(Permission::Deny));
            assert_eq!(
                acls.judge(attempt, Resource::Topic, &name),
                expected,
                "seed {seed}: {name}"
            );
            assert_eq!(acls.judge(attempt, Resource::Group, &name), None);
        }
    }
}
