//! Finds the broker that leads each partition, and keeps one connection to each broker.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, FindCoordinatorRequest, InitProducerIdRequest, ListOffsetsRequest,
    MetadataRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{ClientError, Connection, DEFAULT_TIMEOUT, Dial, Dialer, Patience};

/// A client of one cluster.
pub struct Client<D = Dialer> {
    dial: D,
    bootstrap: String,
    timeout: Duration,
    connections: HashMap<String, Connection>,
    /// As requests state it.
    pub(super) isolation_level: i8,
}

/// A topic, and where its partitions were led when it was looked up.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
    /// The leader's address for each partition in turn. Never empty.
    pub leaders: Vec<Arc<str>>,
}

/// One end of a partition, as ListOffsets names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Earliest = -2,
    Latest = -1,
}

impl Topic {
    /// The partitions that each broker leads.
    pub fn by_leader(&self) -> BTreeMap<Arc<str>, Vec<i32>> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for (partition, leader) in (0..).zip(&self.leaders) {
            led.entry(leader.clone()).or_default().push(partition);
        }
        led
    }

    /// Names a partition in a message.
    pub fn describe(&self, partition: i32) -> String {
        format!("partition {partition} of topic {:?}", self.name.as_str())
    }
}

impl Client {
    /// A client with the default timeout. It connects when first used.
    pub fn new(bootstrap: &str, dialer: Dialer) -> Self {
        Self::with_dial(dialer, bootstrap, DEFAULT_TIMEOUT)
    }
}

impl<D: Dial> Client<D> {
    /// `bootstrap` is one or more `host:port`, with commas between.
    pub(crate) fn with_dial(dial: D, bootstrap: &str, timeout: Duration) -> Self {
        Self {
            dial,
            bootstrap: bootstrap.to_owned(),
            timeout,
            connections: HashMap::new(),
            isolation_level: 0,
        }
    }

    /// From now on, offsets and fetches stop at the first open transaction.
    pub fn read_committed(&mut self) {
        self.isolation_level = 1;
    }

    /// A pacer for retries, which gives up after this client's timeout.
    pub fn patience(&self) -> Patience {
        Patience::new(self.timeout)
    }

    /// The connection to `address`, opened anew if it has closed.
    ///
    /// # Errors
    /// Those of [`Connection::open`].
    pub async fn connection(&mut self, address: &str) -> Result<Connection, ClientError> {
        if let Some(open) = self.connections.get(address).filter(|known| !known.is_closed()) {
            return Ok(open.clone());
        }
        let connection = self.new_connection(address).await.map_err(|error| match error {
            // The same dialer has got in before, so this is a broker that died or hangs.
            ClientError::NotKafka { .. } | ClientError::Tls { .. }
                if !self.connections.is_empty() =>
            {
                ClientError::Disconnected { address: address.into(), cause: error.to_string() }
            }
            error => error,
        })?;
        self.connections.insert(address.to_owned(), connection.clone());
        Ok(connection)
    }

    /// A connection to `address` that this client does not use itself.
    ///
    /// # Errors
    /// Those of [`Connection::open`].
    pub async fn new_connection(&self, address: &str) -> Result<Connection, ClientError> {
        Connection::open(&self.dial, address, self.timeout).await
    }

    /// A connection to the first bootstrap server that answers.
    ///
    /// # Errors
    /// The last one's, if none does.
    pub async fn any_connection(&mut self) -> Result<Connection, ClientError> {
        let mut outcome = Err(ClientError::Incomplete("a broker"));
        for listed in self.bootstrap.clone().split(',').map(str::trim) {
            // Kafka's clients take a listener as it is printed, with its scheme.
            outcome = self.connection(listed.split_once("://").map_or(listed, |url| url.1)).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// The address of every broker.
    ///
    /// # Errors
    /// No broker can be reached.
    pub async fn brokers(&mut self) -> Result<Vec<Arc<str>>, ClientError> {
        Ok(self.brokers_by_id().await?.into_values().collect())
    }

    /// # Errors
    /// As [`Self::brokers`].
    pub async fn brokers_by_id(&mut self) -> Result<BTreeMap<i32, Arc<str>>, ClientError> {
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let metadata = self.any_connection().await?.send(&request).await?;
        Ok(metadata.brokers.iter().map(|it| (it.node_id.0, address(&it.host, it.port))).collect())
    }

    /// The id and address of the broker that coordinates a group.
    ///
    /// # Errors
    /// The broker's refusal, once retries are spent.
    pub async fn coordinator(&mut self, group: &str) -> Result<(i32, Arc<str>), ClientError> {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
        let mut patience = self.patience();
        loop {
            let mut answer = self.any_connection().await?.send(&request).await?;
            let found = answer.coordinators.pop().ok_or(ClientError::Incomplete("the group"))?;
            let subject = || format!("group {group:?}");
            match ClientError::check(found.error_code, found.error_message.as_ref(), subject) {
                Ok(()) => return Ok((found.node_id.0, address(&found.host, found.port))),
                Err(error) => patience.after(error).await?,
            }
        }
    }

    /// Looks a topic up, and waits until all its partitions have leaders. With `create`, asks for
    /// it to be created if it is missing.
    ///
    /// # Errors
    /// The topic does not exist, or no broker can be reached.
    pub async fn topic(&mut self, name: &str, create: bool) -> Result<Topic, ClientError> {
        let mut patience = self.patience();
        // Kafka calls a topic unknown while it is creating it, and also when it never will.
        let mut creation = Patience::new(Duration::from_secs(if create { 2 } else { 0 }));
        loop {
            match self.look_up(name, create).await {
                Err(error) => match error.refusal() {
                    Some(ResponseError::UnknownTopicOrPartition) => creation.after(error).await?,
                    Some(_) => patience.after(error).await?,
                    None => return Err(error),
                },
                found => return found,
            }
        }
    }

    async fn look_up(&mut self, name: &str, create: bool) -> Result<Topic, ClientError> {
        let name = TopicName(text(name));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name.clone()))]))
            .with_allow_auto_topic_creation(create);
        let mut metadata = self.any_connection().await?.send(&request).await?;
        let mut topic = metadata.topics.pop().ok_or(ClientError::Incomplete("the topic"))?;
        let check = |code| ClientError::check(code, None, || format!("topic {:?}", name.as_str()));
        check(topic.error_code)?;

        let brokers: HashMap<_, _> = (metadata.brokers.iter())
            .map(|broker| (broker.node_id, address(&broker.host, broker.port)))
            .collect();
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let leaders = topic.partitions.iter().map(|partition| brokers.get(&partition.leader_id));
        let leaders: Vec<_> = leaders.flatten().cloned().collect();
        if leaders.is_empty() || leaders.len() < topic.partitions.len() {
            check(ResponseError::LeaderNotAvailable.code())?;
        }
        Ok(Topic { name, id: topic.topic_id, leaders })
    }

    /// Creates a topic. Without a `factor`, it has the cluster's default replication factor.
    ///
    /// # Errors
    /// The broker's refusal, which is `TopicAlreadyExists` if it does.
    pub async fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        factor: Option<i16>,
        configs: &[(&str, &str)],
    ) -> Result<(), ClientError> {
        let configs = configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(TopicName(text(name)))
            .with_num_partitions(partitions)
            .with_replication_factor(factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let mut created = self.any_connection().await?.send(&request).await?;
        let topic = created.topics.pop().ok_or(ClientError::Incomplete("the topic"))?;
        let subject = || format!("to create topic {name:?}");
        ClientError::check(topic.error_code, topic.error_message.as_ref(), subject)
    }

    /// The id and epoch of a new idempotent producer.
    ///
    /// # Errors
    /// The broker's refusal, once retries are spent.
    pub async fn new_producer(&mut self) -> Result<(i64, i16), ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let mut patience = self.patience();
        loop {
            let answer = self.any_connection().await?.send(&request).await?;
            match ClientError::check(answer.error_code, None, || "a producer id".into()) {
                Ok(()) => return Ok((answer.producer_id.0, answer.producer_epoch)),
                Err(error) => patience.after(error).await?,
            }
        }
    }

    /// The offset at one end of each partition in turn.
    ///
    /// # Errors
    /// A leader cannot be reached, or refuses.
    pub async fn offsets(&mut self, topic: &Topic, edge: Edge) -> Result<Vec<i64>, ClientError> {
        self.offsets_at(topic, edge as i64).await
    }

    /// For each partition in turn, the offset of its first record with this timestamp or a later
    /// one, or -1.
    ///
    /// # Errors
    /// As [`Self::offsets`].
    pub async fn offsets_at(
        &mut self,
        topic: &Topic,
        timestamp_ms: i64,
    ) -> Result<Vec<i64>, ClientError> {
        let mut offsets = HashMap::new();
        for (leader, partitions) in topic.by_leader() {
            let partitions = partitions.into_iter().map(|index| {
                ListOffsetsPartition::default()
                    .with_partition_index(index)
                    .with_timestamp(timestamp_ms)
            });
            let asked = ListOffsetsTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(self.isolation_level)
                .with_topics(vec![asked]);
            let answer = self.connection(&leader).await?.send(&request).await?;
            for found in answer.topics.iter().flat_map(|topic| &topic.partitions) {
                ClientError::check(found.error_code, None, || {
                    topic.describe(found.partition_index)
                })?;
                offsets.insert(found.partition_index, found.offset);
            }
        }
        let in_turn = (0..).take(topic.leaders.len()).map(|index| offsets.remove(&index));
        in_turn.collect::<Option<_>>().ok_or(ClientError::Incomplete("a partition"))
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn address(host: &str, port: i32) -> Arc<str> {
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}
