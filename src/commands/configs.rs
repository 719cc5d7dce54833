//! `flushline configs`, with the flags and output of Kafka's `kafka-configs.sh`.

use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::ArgGroup;
use flushline_client::{Client, ClientError, Connection, admin};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::protocol::StrBytes;

use super::output::print;
use super::{Connect, users};

/// Keeps a request, and the answer to it, well within the limits of both ends.
pub(super) const NAMES_PER_REQUEST: usize = 1000;

/// Show the settings of topics and brokers, change those of a topic, or manage users' passwords
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)))]
#[command(group(ArgGroup::new("entity").required(true)))]
#[command(group(ArgGroup::new("changes").multiple(true).conflicts_with("describe")))]
pub(crate) struct Command {
    #[command(flatten)]
    connect: Connect,
    /// Print the settings that were set while running
    #[arg(long, group = "action")]
    describe: bool,
    /// With --describe, print every setting
    #[arg(long, conflicts_with = "alter")]
    all: bool,
    /// Change settings, all or none
    #[arg(long, group = "action", requires = "changes")]
    alter: bool,
    /// What has the settings
    #[arg(long, group = "entity", value_name = "TYPE")]
    entity_type: Option<Entity>,
    /// A topic's or user's name, or a broker's id [default for --describe: each in turn]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["topic", "broker", "user", "entity_default"])]
    entity_name: Option<String>,
    /// The defaults for all brokers
    #[arg(long, conflicts_with_all = ["topic", "broker"])]
    entity_default: bool,
    /// Short for --entity-type topics --entity-name NAME
    #[arg(long, group = "entity", value_name = "NAME")]
    topic: Option<String>,
    /// Short for --entity-type brokers --entity-name ID
    #[arg(long, group = "entity", value_name = "ID")]
    broker: Option<String>,
    /// Short for --entity-type users --entity-name NAME
    #[arg(long, group = "entity", value_name = "NAME")]
    user: Option<String>,
    /// Settings to set, with commas between; a list goes in brackets: a=1,b=[x,y]. For a user:
    /// SCRAM-SHA-512=[password=WORD]
    #[arg(long, group = "changes", value_name = "KEY=VALUE")]
    add_config: Vec<String>,
    /// A properties file of settings to set
    #[arg(long, group = "changes", value_name = "FILE")]
    add_config_file: Option<PathBuf>,
    /// Settings that are to follow their default again, with commas between
    #[arg(long, group = "changes", value_name = "KEYS", value_delimiter = ',')]
    delete_config: Vec<String>,
}

/// The discriminants are Kafka's resource types.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Entity {
    Topics = 2,
    Brokers = 4,
    /// They have requests of their own.
    Users = 0,
}

/// Where a value comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Topic,
    Broker,
    AllBrokers,
    Static,
    Default,
    Unknown,
}

impl Source {
    pub(super) fn of(setting: &DescribeConfigsResourceResult) -> Self {
        Self::named(setting.config_source).0
    }

    fn named(number: i8) -> (Self, &'static str) {
        match number {
            1 => (Self::Topic, "DYNAMIC_TOPIC_CONFIG"),
            2 => (Self::Broker, "DYNAMIC_BROKER_CONFIG"),
            3 => (Self::AllBrokers, "DYNAMIC_DEFAULT_BROKER_CONFIG"),
            4 => (Self::Static, "STATIC_BROKER_CONFIG"),
            5 => (Self::Default, "DEFAULT_CONFIG"),
            _ => (Self::Unknown, "UNKNOWN"),
        }
    }
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let implied = if self.topic.is_some() { Entity::Topics } else { Entity::Brokers };
        let entity =
            self.entity_type.unwrap_or(if self.user.is_some() { Entity::Users } else { implied });
        ensure!(
            entity == Entity::Brokers || !self.entity_default,
            "only brokers have defaults of their own; give --entity-name"
        );
        let names = [&self.topic, &self.broker, &self.user, &self.entity_name];
        let name = names.into_iter().find_map(Clone::clone);
        let name = name.or(self.entity_default.then(String::new)).map(StrBytes::from);
        let mut client = self.connect.client()?;
        let connection = client.any_connection().await?;
        if self.alter {
            let name = name.context("--alter needs --entity-name")?;
            // A broker answers only for itself.
            let connection = if entity == Entity::Brokers && !name.is_empty() {
                broker(&mut client, &name).await?
            } else {
                connection
            };
            return self.alter(&connection, entity, name).await;
        }

        let names = match name {
            _ if entity == Entity::Users => return users::describe(&connection, name).await,
            Some(name) => vec![name],
            None => all_names(&connection, entity).await?,
        };
        // A broker describes only itself.
        let per_request = if entity == Entity::Brokers { 1 } else { NAMES_PER_REQUEST };
        for names in names.chunks(per_request) {
            let connection = match &*names[0] {
                id if entity == Entity::Brokers && !id.is_empty() => {
                    broker(&mut client, id).await?
                }
                _ => connection.clone(),
            };
            let mut text = String::new();
            for (name, settings) in names.iter().zip(describe(&connection, entity, names).await?) {
                self.write(&mut text, entity, name, &settings)?;
            }
            print(&text)?;
        }
        Ok(())
    }

    async fn alter(
        &self,
        connection: &Connection,
        entity: Entity,
        name: StrBytes,
    ) -> anyhow::Result<()> {
        let mut pairs = self.add_config_file.as_deref().map_or(Ok(Vec::new()), read_properties)?;
        if entity == Entity::Users {
            let in_file = pairs.iter().map(|(mechanism, options)| format!("{mechanism}={options}"));
            let added = Vec::from_iter(in_file.chain(self.add_config.clone()));
            return users::alter(connection, name, &added, &self.delete_config).await;
        }
        for setting in self.add_config.iter().flat_map(|list| split_settings(list)) {
            pairs.push(assignment(&setting)?);
        }
        let set = pairs.into_iter().map(|(name, value)| admin::set_config(name, value));
        let deleted = self.delete_config.iter().map(|name| name.trim().to_owned().into());
        let changes = set.chain(deleted.map(admin::delete_config)).collect();
        let subject = entity.describe(&name);
        let action = |_: &str| format!("to change {subject}");
        admin::alter_configs(connection, entity as i8, vec![name], changes, &action).await?;
        print(&format!("Completed updating config for {subject}.\n"))
    }

    fn write(
        &self,
        text: &mut String,
        entity: Entity,
        name: &str,
        settings: &[DescribeConfigsResourceResult],
    ) -> std::fmt::Result {
        let (own, scope) = match entity {
            Entity::Topics | Entity::Users => (Source::Topic, "Dynamic"),
            Entity::Brokers if name.is_empty() => (Source::AllBrokers, "Default"),
            Entity::Brokers => (Source::Broker, "Dynamic"),
        };
        let scope = if self.all { "All" } else { scope };
        writeln!(text, "{scope} configs for {} are:", entity.describe(name))?;
        for setting in settings.iter().filter(|setting| self.all || Source::of(setting) == own) {
            let synonyms = setting.synonyms.iter().map(|synonym| {
                let value = synonym.value.as_deref().unwrap_or("null");
                format!("{}:{}={value}", Source::named(synonym.source).1, synonym.name)
            });
            writeln!(
                text,
                "  {}={} sensitive={} synonyms={{{}}}",
                setting.name,
                setting.value.as_deref().unwrap_or("null"),
                setting.is_sensitive,
                synonyms.collect::<Vec<_>>().join(", "),
            )?;
        }
        Ok(())
    }
}

impl Entity {
    fn describe(self, name: &str) -> String {
        match self {
            Self::Topics => format!("topic {name}"),
            Self::Users => format!("user {name}"),
            Self::Brokers if name.is_empty() => "brokers in the cluster".into(),
            Self::Brokers => format!("broker {name}"),
        }
    }
}

async fn broker(client: &mut Client, id: &str) -> anyhow::Result<Connection> {
    let id = id.parse().ok().with_context(|| format!("a broker's id is a number, not {id:?}"))?;
    let address = client.brokers_by_id().await?.remove(&id);
    let address = address.with_context(|| format!("no running broker has the id {id}"))?;
    Ok(client.connection(&address).await?)
}

async fn all_names(connection: &Connection, entity: Entity) -> anyhow::Result<Vec<StrBytes>> {
    let metadata = admin::all_metadata(connection).await?;
    let mut names: Vec<StrBytes> = match entity {
        Entity::Topics => metadata.topics.into_iter().filter_map(|t| Some(t.name?.0)).collect(),
        Entity::Users => Vec::new(),
        Entity::Brokers => {
            metadata.brokers.iter().map(|b| b.node_id.0.to_string().into()).collect()
        }
    };
    names.sort_unstable();
    Ok(names)
}

/// For each of `names` in order, its settings sorted by name.
pub(super) async fn describe(
    connection: &Connection,
    entity: Entity,
    names: &[StrBytes],
) -> anyhow::Result<Vec<Vec<DescribeConfigsResourceResult>>> {
    let resources = names.iter().map(|name| {
        let resource = DescribeConfigsResource::default().with_resource_type(entity as i8);
        resource.with_resource_name(name.clone()).with_configuration_keys(None)
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.collect());
    let mut results = connection.send(&request.with_include_synonyms(true)).await?.results;
    let take = |name: &StrBytes| {
        let found = results.iter_mut().find(|result| result.resource_name == *name);
        let found = found.ok_or(ClientError::Incomplete("some settings"))?;
        let subject = || format!("to describe {}", entity.describe(name));
        ClientError::check(found.error_code, found.error_message.as_ref(), subject)?;
        found.configs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(std::mem::take(&mut found.configs))
    };
    names.iter().map(take).collect()
}

/// Splits at commas. A piece with no `=` continues the list value before it, bracketed or not.
fn split_settings(text: &str) -> Vec<String> {
    let mut settings: Vec<String> = Vec::new();
    for piece in text.split(',').filter(|piece| !piece.trim().is_empty()) {
        match settings.last_mut() {
            Some(list) if !piece.contains('=') => list.extend([",", piece]),
            _ => settings.push(piece.into()),
        }
    }
    settings
}

pub(super) fn assignment(setting: &str) -> anyhow::Result<(StrBytes, StrBytes)> {
    let (name, value) = setting
        .split_once('=')
        .with_context(|| format!("the setting {setting} has no value; write KEY=VALUE"))?;
    let value = value.trim().trim_start_matches('[').trim_end_matches(']');
    Ok((name.trim().to_owned().into(), value.to_owned().into()))
}

fn read_properties(path: &Path) -> anyhow::Result<Vec<(StrBytes, StrBytes)>> {
    let read = || {
        let pairs =
            flushline_wire::properties::read(File::open(path)?).map_err(anyhow::Error::msg)?;
        anyhow::Ok(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    };
    read().with_context(|| format!("cannot read settings from {}", path.display()))
}
