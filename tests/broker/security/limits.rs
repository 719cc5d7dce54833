//! Limits on connections, memory, topics and partitions, under clients that stall or flood.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use flushline_wire::request;
use kafka_protocol::ResponseError::{PolicyViolation, TopicAlreadyExists};
use kafka_protocol::messages::FindCoordinatorRequest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;
use crate::admin::calls::create_partitions_request;

fn is_closed(mut stream: TcpStream) -> bool {
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let error = stream.read_to_end(&mut Vec::new()).err();
    error.is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
}

#[test]
fn five_thousand_stalled_connections_and_malformed_frames_leave_a_producer_working() {
    const BUDGET_KIB: u64 = 64 << 10;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let broker = Broker::new().with("memory.budget.bytes", BUDGET_KIB << 10).started();
    let (producer, address, before_kib) = (broker.client(), broker.address(), broker.peak_kib());
    producer.create_topic("t", 1, &[]);

    // Sent in full, they would take 2.5 GB.
    let large =
        request::encode(1, 9, &produce_request("t", [(0, batch(&[noise(0, 1_000_000)]))])).unwrap();
    let stall = |sent_bytes: usize| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(&large[..sent_bytes]).unwrap();
        stream
    };
    let _stalled: Vec<_> = [0, 3, 5000, 20_000].into_iter().cycle().take(5000).map(stall).collect();
    broker.await_metric("connections", |open| open > 3750.0);
    let is_over = AtomicBool::new(false);
    let offsets = std::thread::scope(|scope| {
        scope.spawn(|| {
            for tag in (0..20_000).take_while(|&tag| tag < 200 || !is_over.load(Relaxed)) {
                let mut stream = stall(0);
                let _ = stream.write_all(&[b"\0\0\0\x68\0\0\0\x09", &noise(tag, 100)[..]].concat());
                let _ = stream.shutdown(std::net::Shutdown::Write);
                assert!(is_closed(stream));
            }
        });
        let send = |tag| {
            block_on(
                producer
                    .connection
                    .send(&produce_request("t", [(0, batch(&[noise(tag, 50_000)]))])),
            )
        };
        let offsets: Vec<_> =
            (0..100).map(|tag| send(tag).ok().and_then(|it| produced(&it)[0].ok())).collect();
        is_over.store(true, Relaxed);
        offsets
    });
    assert_eq!(offsets, Vec::from_iter((0..100).map(Some)));
    // Each connection has 8 KiB of input and its own state outside the budget.
    let grown_kib = broker.peak_kib() - before_kib;
    assert!(grown_kib < BUDGET_KIB + 5000 * 24, "{grown_kib} KiB");
}

#[test]
fn large_reply_counts_against_the_budget_until_it_is_read() {
    const USED: &str = r#"memory_used_bytes{pool="responses"}"#;
    let broker = Broker::new().started();
    let keys = vec![text(&"k".repeat(1000)); 9000];
    let request = FindCoordinatorRequest::default().with_key_type(9).with_coordinator_keys(keys);
    let mut stream = TcpStream::connect(broker.address()).unwrap();
    stream.write_all(&request::encode(1, 4, &request).unwrap()).unwrap();
    broker.await_metric(USED, |bytes| bytes > 9e6);
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(is_closed(stream));
    broker.await_metric(USED, |bytes| bytes == 0.0);
}

#[test]
fn connection_that_does_not_log_in_is_closed_and_one_address_gets_only_its_share() {
    let limited = Broker::new().with("connection.login.timeout.ms", 2000);
    let secured = SecuredBroker::new(limited.with("max.connections.per.ip", 8));
    let (address, alice) = (secured.broker.address(), secured.client(ALICE));
    let mut after_tls = block_on(secured.authority.dialer(ADMIN).dial(&address)).unwrap();
    assert!(is_closed(TcpStream::connect(&address).unwrap()));
    assert!(!matches!(block_on(after_tls.read(&mut [0])), Ok(1)));
    assert!(alice.topics().is_empty());

    secured.broker.await_metric("connections", |open| open == 1.0);
    let mut others: Vec<_> = (1..8).map(|_| secured.client(ALICE)).collect();
    let login = secured.authority.login("PLAIN", ALICE);
    assert!(connect(&secured.broker, &login).is_err());
    assert_mentions(
        &secured.broker.log(),
        &["raise max.connections.per.ip", "stalled while logging in"],
    );
    others.pop();
    wait_until("room for a connection", || connect(&secured.broker, &login).is_ok());
}

#[test]
fn links_between_nodes_leave_the_share_of_their_address_to_clients() {
    let mut cluster = Cluster::new(2).with("max.connections.per.ip", 2);
    for id in [1, 2] {
        cluster[id].spawn();
    }
    for id in [1, 2] {
        cluster[id].await_start().unwrap();
    }
    let (dialer, address) = (Dialer::default(), cluster[1].address());
    let open = || block_on(Connection::open(&dialer, &address, WAIT_TIMEOUT)).ok();
    let client = Client { connection: wait_for("room for a client", open) };

    // Each node leads one of the partitions.
    let mut create = create_request("t", 2, &[("min.insync.replicas", "2")]);
    create.topics[0].replication_factor = 2;
    wait_until("the topic", || {
        [0, TopicAlreadyExists.code()].contains(&client.call(&create).topics[0].error_code)
    });
    wait_until("a write to both nodes", || {
        (0..2).any(|partition| client.produce("t", partition, batch(&["v"])).is_ok())
    });

    let _second = wait_for("room for another client", open);
    assert!(open().is_none());
}

#[test]
fn topics_and_partitions_stop_at_their_limits() {
    let broker = Broker::new().with("topic.max.count", 2).with("partition.max.count", 5);
    let broker = broker.started();
    let client = broker.client();
    let create =
        |name, partitions| client.call(&create_request(name, partitions, &[])).topics[0].error_code;
    let full = PolicyViolation.code();
    assert_eq!(
        [create("quiet", 6), create("quiet", 1), create("busy", 1), create("third", 1)],
        [full, 0, 0, full]
    );
    assert_eq!(
        [5, 4]
            .map(|count| client.call(&create_partitions_request("busy", count)).results[0]
                .error_code),
        [full, 0]
    );
}
