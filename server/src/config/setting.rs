//! The type of a row in the table of settings, and the name of a setting for one listener.

use flushline_wire::sasl::Mechanism;

use super::kind::Kind;

pub(super) struct Setting {
    #[cfg_attr(not(test), expect(dead_code, reason = "only the reference page shows it"))]
    pub(super) section: Section,
    /// The name in `server.properties`.
    pub(super) name: &'static str,
    /// The name under which a topic overrides it. Only a dynamic setting has one.
    pub(super) topic_name: Option<&'static str>,
    pub(super) kind: Kind,
    pub(super) default: DefaultValue,
    /// Markdown, for the reference page and for DescribeConfigs.
    pub(super) help: &'static str,
}

/// Where the reference page lists a setting. `reference.md` has a placeholder for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Section {
    Node,
    Storage,
    Topics,
    Flush,
    Cleanup,
    Cluster,
    Groups,
    Transactions,
    Security,
    Http,
    Metrics,
}

#[derive(Clone, Copy)]
pub(super) enum DefaultValue {
    Value(&'static str),
    /// Computed at startup, as the text describes.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the reference page shows it"))]
    Derived(&'static str),
}

/// A setting that changes only with a restart.
pub(super) const fn static_setting(
    section: Section,
    name: &'static str,
    kind: Kind,
    default: DefaultValue,
    help: &'static str,
) -> Setting {
    Setting { section, name, topic_name: None, kind, default, help }
}

/// A setting that each topic can override, as `topic_name`, without a restart.
pub(super) const fn dynamic_setting(
    section: Section,
    name: &'static str,
    topic_name: &'static str,
    kind: Kind,
    default: DefaultValue,
    help: &'static str,
) -> Setting {
    Setting { section, name, topic_name: Some(topic_name), kind, default, help }
}

/// Extracts `SETTING` from `listener.name.NAME.SETTING` or `listener.name.NAME.MECHANISM.SETTING`.
pub(super) fn for_one_listener(name: &str) -> Option<&str> {
    let (_, setting) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let is_mechanism = |(first, _): &(&str, &str)| first.parse::<Mechanism>().is_ok();
    Some(setting.split_once('.').filter(is_mechanism).map_or(setting, |(_, rest)| rest))
}
