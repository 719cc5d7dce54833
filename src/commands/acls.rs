//! `flushline acls`, with the flags and output of Kafka's `kafka-acls.sh`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::ensure;
use clap::{ArgGroup, ValueEnum};
use flushline_client::{ClientError, Connection};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;

use super::Connect;
use super::output::{print, printable};

// Kafka's codes, and the names of each kind of code, in order from code 1.
const ANY: i8 = 1;
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const RESOURCES: &str = "ANY TOPIC GROUP CLUSTER TRANSACTIONAL_ID DELEGATION_TOKEN USER";
const PATTERNS: &str = "ANY MATCH LITERAL PREFIXED";
const PERMISSIONS: &str = "ANY DENY ALLOW";
const OPERATIONS: &str = "ANY ALL READ WRITE CREATE DELETE ALTER DESCRIBE CLUSTER_ACTION \
                          DESCRIBE_CONFIGS ALTER_CONFIGS IDEMPOTENT_WRITE";

/// Add, remove and list the rules of who may do what
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)))]
#[command(group(ArgGroup::new("resources").multiple(true)))]
#[command(group(ArgGroup::new("principals").multiple(true).conflicts_with("list")))]
pub(crate) struct Command {
    #[command(flatten)]
    connect: Connect,
    /// Add ACLs
    #[arg(long, group = "action", requires_all = ["resources", "principals"])]
    add: bool,
    /// Remove ACLs; without a principal, all those of the resources
    #[arg(long, group = "action", requires = "resources")]
    remove: bool,
    /// Print the ACLs of the resources, or all
    #[arg(long, group = "action")]
    list: bool,

    /// A topic, or * for all; may be repeated
    #[arg(long, group = "resources")]
    topic: Vec<String>,
    /// A consumer group, or * for all; may be repeated
    #[arg(long, group = "resources")]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, group = "resources", value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long, group = "resources")]
    cluster: bool,
    /// How the names are meant. `match` finds every ACL that applies to them
    #[arg(long, default_value = "literal", value_name = "TYPE", ignore_case = true)]
    resource_pattern_type: Pattern,

    /// Whom to allow, or User:* for everyone; may be repeated
    #[arg(long, group = "principals", value_name = "User:NAME")]
    allow_principal: Vec<String>,
    /// Whom to deny, whatever else allows them; may be repeated
    #[arg(long, group = "principals", value_name = "User:NAME")]
    deny_principal: Vec<String>,
    /// An IP address from which they are allowed; may be repeated
    #[arg(long, default_value = "*", value_name = "ADDRESS", requires = "allow_principal")]
    allow_host: Vec<String>,
    /// An IP address from which they are denied; may be repeated
    #[arg(long, default_value = "*", value_name = "ADDRESS", requires = "deny_principal")]
    deny_host: Vec<String>,
    /// What they may or may not do; may be repeated
    #[arg(long, default_value = "All", ignore_case = true, requires = "principals")]
    #[arg(conflicts_with_all = ["producer", "consumer"])]
    operation: Vec<Operation>,
    /// Short for Write, Describe and Create on topics, and the first two on transactional ids
    #[arg(long, requires_all = ["topic", "allow_principal"], conflicts_with = "deny_principal")]
    producer: bool,
    /// Short for Read and Describe on topics, and Read on groups
    #[arg(long, requires_all = ["topic", "group", "allow_principal"])]
    #[arg(conflicts_with = "deny_principal")]
    consumer: bool,
    /// With --producer: also IdempotentWrite on the cluster, which Write on a topic implies
    #[arg(long, requires = "producer")]
    idempotent: bool,
    /// With --list: only this one's ACLs; may be repeated
    #[arg(long, value_name = "User:NAME", conflicts_with_all = ["add", "remove"])]
    principal: Vec<String>,
    /// Remove without asking
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Pattern {
    Any = 1,
    Match,
    Literal,
    Prefixed,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let connection = self.connect.connection().await?;
        let resources = self.resources();
        let rules = Vec::from_iter(resources.iter().flat_map(|resource| self.rules(resource)));
        if self.add {
            add(&connection, rules).await?;
        } else if self.remove {
            let matching = listing(&connection, &rules).await?;
            ensure!(!matching.is_empty(), "no ACL matches; `flushline acls --list` shows them all");
            ensure!(
                self.force || is_confirmed(&matching)?,
                "nothing was removed; answer y, or add --force"
            );
            let request = DeleteAclsRequest::default().with_filters(rules);
            for it in connection.send(&request).await?.filter_results {
                ClientError::check(it.error_code, it.error_message.as_ref(), || {
                    "to remove ACLs".into()
                })?;
            }
        }
        let principals: Vec<_> = self.principal.iter().map(|it| Some(it.clone().into())).collect();
        let principals = if principals.is_empty() { vec![None] } else { principals };
        let shown = principals.iter().flat_map(|principal| {
            resources.iter().map(|it| it.clone().with_principal_filter(principal.clone()))
        });
        print(&listing(&connection, &Vec::from_iter(shown)).await?)
    }

    /// A filter for all the ACLs of each resource that is named, or else for all.
    fn resources(&self) -> Vec<DeleteAclsFilter> {
        let filter = |kind, name: Option<&str>, pattern: Pattern| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(kind)
                .with_resource_name_filter(name.map(|name| name.to_owned().into()))
                .with_pattern_type_filter(pattern as i8)
                .with_principal_filter(None)
                .with_host_filter(None)
                .with_operation(ANY)
                .with_permission_type(ANY)
        };
        let named = [
            (TOPIC, &self.topic),
            (GROUP, &self.group),
            (TRANSACTIONAL_ID, &self.transactional_id),
        ];
        let named = named.into_iter().flat_map(|(kind, names)| {
            names.iter().map(move |name| filter(kind, Some(name), self.resource_pattern_type))
        });
        let cluster = filter(CLUSTER, Some("kafka-cluster"), Pattern::Literal);
        let all: Vec<_> =
            named.chain((self.cluster || self.idempotent).then_some(cluster)).collect();
        if all.is_empty() { vec![filter(ANY, None, Pattern::Any)] } else { all }
    }

    /// Each of a resource's ACLs that the flags describe.
    fn rules(&self, resource: &DeleteAclsFilter) -> Vec<DeleteAclsFilter> {
        use Operation::{Create, Describe, IdempotentWrite, Read, Write};
        let (writes, reads): (&[_], &[_]) = match resource.resource_type_filter {
            TOPIC => (&[Write, Describe, Create], &[Read, Describe]),
            GROUP => (&[], &[Read]),
            TRANSACTIONAL_ID => (&[Write, Describe], &[]),
            _ => (&[IdempotentWrite], &[]),
        };
        let has_no_role = !self.producer && !self.consumer;
        let lists =
            [(self.producer, writes), (self.consumer, reads), (has_no_role, &self.operation)];
        let operations = lists.into_iter().filter(|(is_on, _)| *is_on).flat_map(|(_, list)| list);

        let mut rules = Vec::new();
        for (permission, principals, hosts) in [
            (ALLOW, &self.allow_principal, &self.allow_host),
            (DENY, &self.deny_principal, &self.deny_host),
        ] {
            for (principal, host) in
                principals.iter().flat_map(|it| hosts.iter().map(move |host| (it, host)))
            {
                rules.extend(operations.clone().map(|&operation| {
                    (resource.clone().with_permission_type(permission))
                        .with_principal_filter(Some(principal.trim().to_owned().into()))
                        .with_host_filter(Some(host.clone().into()))
                        .with_operation(operation as i8)
                }));
            }
        }
        let names_nobody = self.allow_principal.is_empty() && self.deny_principal.is_empty();
        if names_nobody { vec![resource.clone()] } else { rules }
    }
}

async fn add(connection: &Connection, rules: Vec<DeleteAclsFilter>) -> anyhow::Result<()> {
    let creations = rules.into_iter().map(|rule| {
        AclCreation::default()
            .with_resource_type(rule.resource_type_filter)
            .with_resource_name(rule.resource_name_filter.unwrap_or_default())
            .with_resource_pattern_type(rule.pattern_type_filter)
            .with_principal(rule.principal_filter.unwrap_or_default())
            .with_host(rule.host_filter.unwrap_or_default())
            .with_operation(rule.operation)
            .with_permission_type(rule.permission_type)
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    for it in connection.send(&request).await?.results {
        ClientError::check(it.error_code, it.error_message.as_ref(), || "to add an ACL".into())?;
    }
    Ok(())
}

/// The ACLs that any of `filters` matches, by resource.
async fn listing(connection: &Connection, filters: &[DeleteAclsFilter]) -> anyhow::Result<String> {
    let name = |names: &'static str, code: i8| {
        names.split(' ').nth((code as usize).wrapping_sub(1)).unwrap_or("UNKNOWN")
    };
    let shown = |text: &StrBytes| printable(text);
    let mut resources = BTreeMap::<_, BTreeSet<_>>::new();
    for filter in filters.iter().cloned() {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let found = connection.send(&request).await?;
        ClientError::check(found.error_code, found.error_message.as_ref(), || {
            "to list ACLs".into()
        })?;
        for it in found.resources {
            let key = (
                name(RESOURCES, it.resource_type),
                shown(&it.resource_name),
                name(PATTERNS, it.pattern_type),
            );
            resources.entry(key).or_default().extend(it.acls.iter().map(|acl| {
                let (principal, host) = (shown(&acl.principal), shown(&acl.host));
                (
                    principal,
                    host,
                    name(OPERATIONS, acl.operation),
                    name(PERMISSIONS, acl.permission_type),
                )
            }));
        }
    }
    let mut text = String::new();
    for ((kind, name, pattern), rules) in resources {
        let resource = format!("resourceType={kind}, name={name}, patternType={pattern}");
        writeln!(text, "Current ACLs for resource `ResourcePattern({resource})`:")?;
        for (principal, host, operation, permission) in rules {
            let what = format!("operation={operation}, permissionType={permission}");
            writeln!(text, "\t(principal={principal}, host={host}, {what})")?;
        }
        writeln!(text)?;
    }
    Ok(text)
}

fn is_confirmed(matching: &str) -> anyhow::Result<bool> {
    eprint!("{matching}Remove these ACLs? (y/n) ");
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(answer.trim().eq_ignore_ascii_case("y"))
}
