//! Stock consumers read each record once, in order, whatever happens to their fetch sessions.
//!
//! Each program follows the partitions of `t` from their start, and prints `PARTITION OFFSET VALUE`
//! for each record. At a line of input it starts over on the same client, and prints `again`.

use super::*;

const PARTITIONS: i32 = 6;

#[test]
#[ignore = "needs tests/programs/build"]
fn java_client_follows_through_evictions_leader_changes_and_a_new_topic() {
    assert_follows_with_sessions(&mut java("Follow"));
}

#[test]
#[ignore = "needs tests/programs/build"]
fn franz_go_follows_through_evictions_leader_changes_and_a_new_topic() {
    assert_follows_with_sessions(&mut Command::new(built("follow")));
}

/// librdkafka fetches by topic id, and opens no sessions. The topic is created again before any
/// election, because librdkafka does not follow a partition whose leader epoch has fallen.
#[test]
#[ignore = "needs the Python clients"]
fn librdkafka_follows_through_a_new_topic_and_leader_changes() {
    let mut consumer = Consumer::start(Command::new("python3").arg(python_program("follow.py")));
    assert_eq!(consumer.cluster.metric("fetch_sessions"), 0.0);
    consumer.create_topic_again();
    consumer.change_leaders();
}

fn assert_follows_with_sessions(program: &mut Command) {
    let mut consumer = Consumer::start(program);
    consumer.evict_sessions();
    consumer.change_leaders();
    consumer.create_topic_again();
}

struct Consumer {
    process: InteractiveProcess,
    cluster: Cluster,
    /// The offset that it must print next, for each partition.
    next: [usize; PARTITIONS as usize],
}

impl Consumer {
    fn start(program: &mut Command) -> Self {
        let cluster = three_nodes()
            .with("auto.create.topics.enable", false)
            .with("max.incremental.fetch.session.cache.slots", 1)
            .with("min.incremental.fetch.session.eviction.ms", 0)
            .started();
        cluster.create_topic("t", PARTITIONS, 3, &[]);
        let process = InteractiveProcess::start(program.arg(cluster.bootstrap()));
        let mut consumer = Self { process, cluster, next: Default::default() };
        consumer.check_round("first");
        consumer
    }

    fn evict_sessions(&mut self) {
        for id in self.cluster.ids() {
            self.cluster[id].await_metric("fetch_sessions", |count| count == 1.0);
            FetchSession::open(self.cluster[id].client(), 18, "t", 0..1);
        }
        self.check_round("evicted");
        for id in self.cluster.ids() {
            // The consumer's next session takes the slot back.
            self.cluster[id].await_metric("fetch_session_evictions_total", |count| count >= 2.0);
        }
    }

    fn change_leaders(&mut self) {
        for (id, end) in [(1, Broker::kill as fn(&mut Broker)), (2, Broker::stop)] {
            end(&mut self.cluster[id]);
            self.check_round("moved");
            self.cluster.start(&[id]);
            self.cluster.await_replicated("t");
        }
        self.check_round("back");
    }

    fn create_topic_again(&mut self) {
        self.cluster.client().delete_topic("t").unwrap();
        self.cluster.create_topic("t", PARTITIONS, 3, &[]);
        assert_eq!(self.process.ask(""), "again");
        self.next = Default::default();
        self.check_round("new");
        self.check_round("newer");
    }

    /// Writes to each partition, and has the consumer print the rest of each log and no more.
    #[track_caller]
    fn check_round(&mut self, name: &str) {
        let logs = Vec::from_iter((0..PARTITIONS).map(|partition| {
            let values = [0, 1, 2].map(|index| format!("{name}-{partition}-{index}"));
            wait_for("a leader that takes writes", || {
                let leader = self.cluster.leader_client("t", partition);
                leader.produce("t", partition, batch(&values)).ok()?;
                Some(leader.values("t", partition))
            })
        }));
        while self.next.iter().zip(&logs).any(|(&next, log)| next < log.len()) {
            let line = self.process.next_line(&format!("the records of the round {name:?}"));
            let partition: usize = line.split(' ').next().unwrap().parse().unwrap();
            let offset = self.next[partition];
            let value = logs[partition].get(offset).map(|it| str::from_utf8(it).unwrap());
            assert_eq!(line, format!("{partition} {offset} {}", value.unwrap_or("is the end")));
            self.next[partition] += 1;
        }
    }
}
