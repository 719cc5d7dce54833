//! Finds the broker that leads each partition, and keeps one connection to each broker.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FindCoordinatorRequest, InitProducerIdRequest, ListOffsetsRequest, MetadataRequest,
    ProduceRequest, TopicName,
};
use uuid::Uuid;

use crate::{Backoff, Call, ClientError, Connection, DEFAULT_TIMEOUT, Dialer, admin, text};

/// The protocol's default for CreateTopics.
const CREATE_TIMEOUT_MS: i32 = 60_000;

/// A client of one cluster.
pub struct Client {
    dialer: Dialer,
    /// The server that answered last comes first.
    bootstrap: Vec<String>,
    connections: HashMap<String, Connection>,
    /// As on the wire: 0 is read_uncommitted, and 1 read_committed.
    pub(super) isolation_level: i8,
}

/// A topic, and where its partitions were led when it was looked up.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
    /// The leader's address, indexed by partition. Never empty.
    pub leaders: Vec<Arc<str>>,
}

/// One end of a partition, as ListOffsets names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpec {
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

    /// A request with `acks=all` and no timeout, of one record batch for each partition given.
    pub fn produce_request(&self, batches: Vec<(i32, Bytes)>) -> ProduceRequest {
        let partitions = batches.into_iter().map(|(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        });
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(partitions.collect());
        ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
    }

    /// Names a partition in a message.
    pub fn describe(&self, partition: i32) -> String {
        format!("partition {partition} of topic {:?}", self.name.as_str())
    }
}

impl Client {
    /// `bootstrap` is one or more `host:port`, with commas between. It connects when first used.
    pub fn new(bootstrap: &str, dialer: Dialer) -> Self {
        // Kafka's clients take a listener as it is printed, with its scheme.
        let listed = bootstrap.split(',').map(str::trim);
        let bootstrap =
            listed.map(|it| it.split_once("://").map_or(it, |url| url.1).to_owned()).collect();
        Self { dialer, bootstrap, connections: HashMap::new(), isolation_level: 0 }
    }

    /// From now on, offsets and fetches stop at the first open transaction.
    pub fn read_committed(&mut self) {
        self.isolation_level = 1;
    }

    /// A pacer for retries, which gives up after [`DEFAULT_TIMEOUT`].
    pub fn backoff(&self) -> Backoff {
        Backoff::new(DEFAULT_TIMEOUT)
    }

    /// The connection to `address`, opened anew if it has closed.
    ///
    /// # Errors
    /// Those of [`Connection::open`].
    pub fn connection<'a>(&'a mut self, address: &'a str) -> Call<'a, Connection> {
        Box::pin(async move {
            if let Some(open) = self.connections.get(address).filter(|known| !known.is_closed()) {
                return Ok(open.clone());
            }
            let connection = self.new_connection(address).await.map_err(|error| match error {
                // This dialer has connected before, so its settings are right: the broker died or
                // hangs.
                ClientError::NotKafka { .. } | ClientError::Tls { .. }
                    if !self.connections.is_empty() =>
                {
                    ClientError::Disconnected { address: address.into(), cause: error.to_string() }
                }
                error => error,
            })?;
            self.connections.insert(address.to_owned(), connection.clone());
            Ok(connection)
        })
    }

    /// A connection to `address` that this client does not use itself.
    ///
    /// # Errors
    /// Those of [`Connection::open`].
    pub fn new_connection<'a>(&'a self, address: &'a str) -> Call<'a, Connection> {
        Connection::open(&self.dialer, address, DEFAULT_TIMEOUT)
    }

    /// A connection to the first bootstrap server that answers.
    ///
    /// # Errors
    /// The last server's error, if none answers.
    pub fn any_connection(&mut self) -> Call<'_, Connection> {
        Box::pin(async move {
            let mut outcome = Err(ClientError::Incomplete("a broker"));
            for _ in 0..self.bootstrap.len() {
                outcome = self.first_bootstrap_connection().await;
                if outcome.is_ok() {
                    break;
                }
                self.bootstrap.rotate_left(1);
            }
            outcome
        })
    }

    async fn first_bootstrap_connection(&mut self) -> Result<Connection, ClientError> {
        let address = self.bootstrap[0].clone();
        let is_new = self.connections.get(&address).is_none_or(Connection::is_closed);
        let connection = self.connection(&address).await?;
        // A node that has not joined its cluster completes the handshake, and answers nothing else.
        if is_new && self.bootstrap.len() > 1 {
            connection.send(&MetadataRequest::default().with_topics(Some(Vec::new()))).await?;
        }
        Ok(connection)
    }

    /// The address of every broker.
    ///
    /// # Errors
    /// No broker can be reached.
    pub fn brokers(&mut self) -> Call<'_, Vec<Arc<str>>> {
        Box::pin(async move { Ok(self.brokers_by_id().await?.into_values().collect()) })
    }

    /// The address of every broker, by node id.
    ///
    /// # Errors
    /// As [`Self::brokers`].
    pub fn brokers_by_id(&mut self) -> Call<'_, BTreeMap<i32, Arc<str>>> {
        Box::pin(async move {
            let request = MetadataRequest::default().with_topics(Some(Vec::new()));
            let metadata = admin::metadata(&self.any_connection().await?, request).await?;
            let mut brokers = BTreeMap::new();
            for broker in &metadata.brokers {
                brokers.insert(broker.node_id.0, address(&broker.host, broker.port));
            }
            Ok(brokers)
        })
    }

    /// The id and address of the broker that coordinates a group.
    ///
    /// # Errors
    /// The broker's error, once retries are spent.
    pub fn coordinator<'a>(&'a mut self, group: &'a str) -> Call<'a, (i32, Arc<str>)> {
        Box::pin(async move {
            let request =
                FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
            let mut backoff = self.backoff();
            loop {
                let mut answer = self.any_connection().await?.send(&request).await?;
                let found =
                    answer.coordinators.pop().ok_or(ClientError::Incomplete("the group"))?;
                let subject = || format!("group {group:?}");
                match ClientError::check(found.error_code, found.error_message.as_ref(), subject) {
                    Ok(()) => return Ok((found.node_id.0, address(&found.host, found.port))),
                    Err(error) => backoff.wait(error).await?,
                }
            }
        })
    }

    /// Looks a topic up, and waits until all its partitions have leaders. With `create`, asks for
    /// it to be created if it is missing.
    ///
    /// # Errors
    /// The topic does not exist, or no broker can be reached.
    pub fn topic<'a>(&'a mut self, name: &'a str, create: bool) -> Call<'a, Topic> {
        Box::pin(async move {
            let mut backoff = self.backoff();
            // Kafka calls a topic unknown while it is creating it, and also when it never will.
            let mut creation = Backoff::new(Duration::from_secs(if create { 2 } else { 0 }));
            loop {
                match self.look_up(name, create).await {
                    Err(error) => match error.broker_error() {
                        Some(ResponseError::UnknownTopicOrPartition) => {
                            creation.wait(error).await?
                        }
                        Some(_) => backoff.wait(error).await?,
                        None => return Err(error),
                    },
                    found => return found,
                }
            }
        })
    }

    async fn look_up(&mut self, name: &str, create: bool) -> Result<Topic, ClientError> {
        let name = TopicName(text(name));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name.clone()))]))
            .with_allow_auto_topic_creation(create);
        let mut metadata = admin::metadata(&self.any_connection().await?, request).await?;
        let mut topic = metadata.topics.pop().ok_or(ClientError::Incomplete("the topic"))?;
        let check = |code| ClientError::check(code, None, || format!("topic {:?}", name.as_str()));
        check(topic.error_code)?;

        let brokers: HashMap<_, _> = (metadata.brokers.iter())
            .map(|broker| (broker.node_id, address(&broker.host, broker.port)))
            .collect();
        topic.partitions.sort_unstable_by_key(|partition| partition.partition_index);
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
    /// The broker's error, such as `TopicAlreadyExists`.
    pub fn create_topic<'a>(
        &'a mut self,
        name: &'a str,
        partitions: i32,
        factor: Option<i16>,
        configs: &'a [(&'a str, &'a str)],
    ) -> Call<'a, ()> {
        Box::pin(async move {
            let configs = configs.iter().map(|(name, value)| {
                CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
            });
            let topic = CreatableTopic::default()
                .with_name(TopicName(text(name)))
                .with_num_partitions(partitions)
                .with_replication_factor(factor.unwrap_or(-1))
                .with_configs(configs.collect());
            admin::create_topic(&self.any_connection().await?, topic, CREATE_TIMEOUT_MS).await
        })
    }

    /// The id and epoch of a new idempotent producer.
    ///
    /// # Errors
    /// The broker's error, once retries are spent.
    pub fn init_producer_id(&mut self) -> Call<'_, (i64, i16)> {
        Box::pin(async move {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let mut backoff = self.backoff();
            loop {
                let answer = self.any_connection().await?.send(&request).await?;
                match ClientError::check(answer.error_code, None, || "a producer id".into()) {
                    Ok(()) => return Ok((answer.producer_id.0, answer.producer_epoch)),
                    Err(error) => backoff.wait(error).await?,
                }
            }
        })
    }

    /// The offset at one end of each partition, indexed by partition. It follows a change of leader.
    ///
    /// # Errors
    /// A leader cannot be reached, or refuses, once retries are spent.
    pub fn offsets<'a>(&'a mut self, topic: &'a Topic, spec: OffsetSpec) -> Call<'a, Vec<i64>> {
        self.offsets_at(topic, spec as i64)
    }

    /// For each partition, the offset of its first record with this timestamp or a later
    /// one, or -1.
    ///
    /// # Errors
    /// As [`Self::offsets`].
    pub fn offsets_at<'a>(&'a mut self, topic: &'a Topic, timestamp_ms: i64) -> Call<'a, Vec<i64>> {
        Box::pin(async move {
            let (mut current, mut backoff) = (topic.clone(), self.backoff());
            loop {
                match self.list_offsets(&current, timestamp_ms).await {
                    Ok(offsets) => return Ok(offsets),
                    Err(error) => backoff.wait(error).await?,
                }
                let found = self.topic(topic.name.as_str(), false).await?;
                // The caller expects the partitions that it knows, though there may be more by now.
                for (leader, new_leader) in current.leaders.iter_mut().zip(found.leaders) {
                    *leader = new_leader;
                }
            }
        })
    }

    fn list_offsets<'a>(&'a mut self, topic: &'a Topic, timestamp_ms: i64) -> Call<'a, Vec<i64>> {
        Box::pin(async move {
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
            let by_index = (0..).take(topic.leaders.len()).map(|index| offsets.remove(&index));
            by_index.collect::<Option<_>>().ok_or(ClientError::Incomplete("a partition"))
        })
    }
}

fn address(host: &str, port: i32) -> Arc<str> {
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}
