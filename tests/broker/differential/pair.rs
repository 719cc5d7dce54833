//! The two brokers, and a way to send both the same request.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::rc::Rc;

use flushline_client::{ClientError, Dialer, Login};
use flushline_wire::Checked;
use flushline_wire::sasl::{Account, Mechanism};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::draw::{Both, Draw, named};
use super::mismatch::Mismatch;
use super::records;
use super::response::{Aliases, Fields, compare};
use super::topic_ids::TopicIds;
use crate::harness::{Broker, Client, Kafka, block_on, create_request, wait_until};

const SETTINGS: &[(&str, &str)] = &[
    ("node.id", "1"),
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("super.users", "User:admin;User:ANONYMOUS"),
    ("sasl.enabled.mechanisms", "PLAIN"),
    ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
    (
        "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required \
         username=\"admin\" password=\"admin\" user_admin=\"admin\" user_alice=\"alice\";",
    ),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "2"),
    ("offsets.topic.replication.factor", "1"),
    ("transaction.state.log.num.partitions", "2"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
];

/// A topic whose setting shows how far Kafka's broker has followed its controller.
const BARRIER: &str = "barrier";

pub(super) trait Api:
    Request<Response: Checked + Debug + Clone + Any> + Debug + Any
{
}
impl<R: Request<Response: Checked + Debug + Clone + Any> + Debug + Any> Api for R {}

/// A request that both brokers have, and may not have answered yet.
pub(super) struct Sent<R: Api> {
    version: i16,
    user: &'static str,
    request: String,
    answers: Both<LocalBoxFuture<'static, Result<R::Response, ClientError>>>,
}

pub(super) struct BrokerPair {
    /// Who sends the next requests.
    pub(super) user: &'static str,
    rng: SmallRng,
    step: u64,
    clients: BTreeMap<&'static str, Both<Client>>,
    aliases: Both<Aliases>,
    topic_ids: Both<TopicIds>,
    /// The versions that both serve, by API key.
    served: BTreeMap<i16, RangeInclusive<i16>>,
    /// The versions of each API that have yet to be used in this cycle.
    pending_versions: BTreeMap<i16, Vec<i16>>,
    tried: BTreeSet<(i16, i16)>,
    mismatches: Vec<Mismatch>,
    barriers: i64,
    kafka: Kafka,
    flushline: Broker,
}

impl BrokerPair {
    pub(super) fn start(seed: u64) -> Self {
        let mut kafka = Kafka::spawn("SASL_PLAINTEXT", SETTINGS);
        let mut flushline = Broker::new();
        flushline.set("listeners", format!("SASL_PLAINTEXT://{}", flushline.address()));
        for (name, value) in SETTINGS {
            flushline.set(name, value);
        }
        flushline.start();
        kafka.await_start();
        let mut pair = Self {
            user: "admin",
            rng: SmallRng::seed_from_u64(seed),
            step: 0,
            clients: BTreeMap::new(),
            aliases: Default::default(),
            topic_ids: Default::default(),
            served: BTreeMap::new(),
            pending_versions: BTreeMap::new(),
            tried: BTreeSet::new(),
            mismatches: Vec::new(),
            barriers: 0,
            kafka,
            flushline,
        };
        let [kafka, ours] = pair.admins().each_ref().map(|admin| {
            admin.create_topic(BARRIER, 1, &[]);
            // Kafka has no block of producer ids at first.
            let init = InitProducerIdRequest::default().with_transactional_id(None);
            wait_until("producer ids", || admin.call(&init).error_code == 0);
            admin.call_version(0, &ApiVersionsRequest::default()).api_keys
        });
        for api in ours {
            if let Some(theirs) = kafka.iter().find(|it| it.api_key == api.api_key) {
                // Both advertise Produce 0 to 2, and refuse them.
                let oldest = if api.api_key == ProduceRequest::KEY { 3 } else { 0 };
                let min = api.min_version.max(theirs.min_version).max(oldest);
                pair.served.insert(api.api_key, min..=api.max_version.min(theirs.max_version));
            }
        }
        pair.await_metadata();
        pair
    }

    /// For choices that outlast one request.
    pub(super) fn draw(&mut self) -> Draw {
        Draw { rng: SmallRng::seed_from_u64(self.rng.random()), version: 0, side: 0 }
    }

    /// New connections, which log in as `user` if there is one.
    pub(super) fn connect(&self, user: Option<&str>) -> Both<Client> {
        let account = |user: &str| Account { user: user.into(), password: user.into() };
        let dialer = Dialer::new(None, user.map(|it| Login::new(Mechanism::Plain, account(it))));
        [self.kafka.address(), self.flushline.address()].map(|it| Client::dial(&it, &dialer))
    }

    /// For requests that only prepare or wait, and are not compared.
    pub(super) fn admins(&mut self) -> &Both<Client> {
        self.clients_of("admin")
    }

    fn clients_of(&mut self, user: &'static str) -> &Both<Client> {
        let is_open = |both: &Both<Client>| both.iter().all(|it| !it.connection.is_closed());
        if !self.clients.get(user).is_some_and(is_open) {
            let clients = self.connect(Some(user));
            self.clients.insert(user, clients);
        }
        &self.clients[user]
    }

    /// The user's next request goes on new connections.
    pub(super) fn reconnect(&mut self) {
        self.clients.remove(self.user);
    }

    /// Each id gets a new alias when a response next has it.
    pub(super) fn forget_ids(&mut self) {
        self.aliases = Default::default();
    }

    /// Creates a topic of two partitions on both.
    pub(super) fn create_topic(&mut self, name: &str, settings: &[(&str, &str)]) {
        self.user = "admin";
        self.change(|_| create_request(name, 2, settings).with_timeout_ms(30_000));
        for side in [0, 1] {
            let id = self.admins()[side].topic_id(name);
            self.topic_ids[side].insert(named(name), id);
        }
    }

    /// Sends what `build` draws to both, and compares the answers. It returns them unless a broker
    /// closed the connection.
    pub(super) fn ask<R: Api>(
        &mut self,
        build: impl Fn(&mut Draw) -> R,
    ) -> Option<Both<R::Response>> {
        self.ask_at(self.served[&R::KEY].clone(), build)
    }

    /// As [`Self::ask`], at one of these versions.
    pub(super) fn ask_at<R: Api>(
        &mut self,
        versions: RangeInclusive<i16>,
        build: impl Fn(&mut Draw) -> R,
    ) -> Option<Both<R::Response>> {
        let user = self.user;
        self.clients_of(user);
        let clients = self.clients.remove(user).unwrap();
        let sent = self.send(&clients, versions, build);
        self.clients.insert(user, clients);
        self.receive(sent)
    }

    /// As [`Self::ask`], for a request that may change the metadata.
    pub(super) fn change<R: Api>(
        &mut self,
        build: impl Fn(&mut Draw) -> R,
    ) -> Option<Both<R::Response>> {
        let answers = self.ask(build);
        self.await_metadata();
        answers
    }

    /// The first half of [`Self::ask_at`], on connections of the caller's.
    pub(super) fn send<R: Api>(
        &mut self,
        clients: &Both<Client>,
        versions: RangeInclusive<i16>,
        build: impl Fn(&mut Draw) -> R,
    ) -> Sent<R> {
        let (version, seed) = (self.next_version(R::KEY, versions), self.rng.random());
        let requests = [0, 1].map(|side| {
            let mut request =
                build(&mut Draw { rng: SmallRng::seed_from_u64(seed), version, side });
            if let Some(fetch) = (&mut request as &mut dyn Any).downcast_mut() {
                self.topic_ids[side].add_ids(fetch);
            }
            request
        });
        let answers = [0, 1].map(|side| {
            clients[side].connection.send_version(version, &requests[side]).boxed_local()
        });
        let request = format!("{:?}", requests[0]).replace(", unknown_tagged_fields: {}", "");
        Sent { version, user: self.user, request, answers }
    }

    pub(super) fn receive<R: Api>(&mut self, sent: Sent<R>) -> Option<Both<R::Response>> {
        let Sent { version, user, request, answers } = sent;
        let api = ApiKey::try_from(R::KEY).unwrap();
        self.step += 1;
        self.tried.insert((R::KEY, version));
        let answers = answers.map(|answer| match block_on(answer) {
            Ok(response) => Some(response),
            Err(ClientError::Disconnected { .. }) => None,
            Err(error) => panic!("{api:?} {version}: {error}\n{request}"),
        });
        let [kafka, ours] = [0, 1].map(|side| match answers[side].clone() {
            None => Fields::from([(String::new(), "a closed connection".into())]),
            Some(mut response) => {
                if let Some(fetched) = (&mut response as &mut dyn Any).downcast_mut() {
                    self.topic_ids[side].replace_ids(fetched);
                    records::normalize_batches(fetched, &self.aliases[side]);
                }
                self.aliases[side].flatten(&response, self.step)
            }
        });
        let (step, fields) = (self.step, Rc::new([kafka, ours]));
        for (path, kafka, ours) in compare(&fields[0], &fields[1]) {
            let (request, fields) = (request.clone(), fields.clone());
            let found = Mismatch { api, version, step, user, request, path, kafka, ours, fields };
            self.mismatches.push(found);
        }
        let [kafka, ours] = answers;
        Some([kafka?, ours?])
    }

    /// The versions of an API take turns, so that a short sequence has them all.
    fn next_version(&mut self, key: i16, wanted: RangeInclusive<i16>) -> i16 {
        let pending = self.pending_versions.entry(key).or_default();
        if !pending.iter().any(|version| wanted.contains(version)) {
            pending.extend(self.served[&key].clone().filter(|version| wanted.contains(version)));
            pending.shuffle(&mut self.rng);
        }
        pending.remove(pending.iter().position(|version| wanted.contains(version)).unwrap())
    }

    /// Waits until Kafka's broker has applied every change that its controller has acknowledged.
    ///
    /// The broker describes a change before it applies the change, and handles changes in order. So
    /// once it describes the second of two later changes, it has applied all that came before the
    /// first.
    pub(super) fn await_metadata(&mut self) {
        for _ in 0..2 {
            self.barriers += 1;
            let value = (1_000_000_000 + self.barriers).to_string();
            let setting = AlterableConfig::default().with_name(named("retention.ms"));
            let topic = AlterConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(named(BARRIER))
                .with_configs(vec![setting.with_value(Some(named(&value)))]);
            let change = AlterConfigsRequest::default().with_resources(vec![topic]);
            let topic = DescribeConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(named(BARRIER))
                .with_configuration_keys(Some(vec![named("retention.ms")]));
            let look = DescribeConfigsRequest::default().with_resources(vec![topic]);
            let kafka = &self.admins()[0];
            assert_eq!(kafka.call(&change).responses[0].error_code, 0);
            wait_until("Kafka to follow its controller", || {
                let shown = kafka.call(&look).results.remove(0).configs;
                shown.first().is_some_and(|it| it.value.as_deref() == Some(&value))
            });
        }
    }

    pub(super) fn mismatches(&self) -> &[Mismatch] {
        &self.mismatches
    }

    pub(super) fn untried(&self) -> Vec<(ApiKey, i16)> {
        let all = self.served.iter().flat_map(|(&key, all)| all.clone().map(move |it| (key, it)));
        let untried = all.filter(|it| !self.tried.contains(it));
        untried.map(|(key, version)| (ApiKey::try_from(key).unwrap(), version)).collect()
    }
}
