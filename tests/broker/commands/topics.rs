//! `flushline topics` and `flushline configs`, run as a user runs Kafka's scripts.

use crate::harness::*;

#[test]
fn topic_is_created_described_grown_and_deleted() {
    let broker = Broker::new().started();
    let topics = |line: &str| command(&broker, &format!("topics {line}")).unwrap();
    let create = "--create --topic my_topic --replication-factor 1 --partitions 3 \
                  --config cleanup.policy=compact";
    assert_eq!(topics(create), "Created topic my_topic.\n");
    assert_eq!(topics(&format!("{create} --if-not-exists")), "");
    topics("--create --topic my.topic --replica-assignment 1,1");
    topics("--create --topic other");
    assert_eq!(topics("--list"), "my.topic\nmy_topic\nother\n");
    assert_eq!(topics("--list --topic my.*"), "my.topic\nmy_topic\n");

    topics("--alter --topic my_topic --partitions 4");
    let described = topics("--describe --topic my_topic");
    let lines = Vec::from_iter(described.lines());
    let id = lines[0].split('\t').nth(1).unwrap().strip_prefix("TopicId: ").unwrap();
    let head = format!(
        "Topic: my_topic\tTopicId: {id}\tPartitionCount: 4\tReplicationFactor: 1\t\
         Configs: cleanup.policy=compact"
    );
    let last = "\tTopic: my_topic\tPartition: 3\tLeader: 1\tReplicas: 1\tIsr: 1\tElr: N/A\t\
                LastKnownElr: N/A";
    assert_eq!((lines.len(), lines[0], lines[4]), (5, &*head, last));
    assert_eq!(topics(&format!("--describe --topic-id {id}")), described);
    assert_eq!(topics("--describe --topics-with-overrides"), head + "\n");
    assert_eq!(topics("--describe --under-replicated-partitions"), "");
    assert_eq!(topics("--describe --at-min-isr-partitions").lines().count(), 7);

    topics("--delete --topic my.topic");
    topics("--delete --topic my.topic2 --if-exists");
    assert_eq!(topics("--list"), "my_topic\nother\n");
    topics("--delete --topic my_topic,oth.*");
    assert_eq!(topics("--list"), "");
}

#[test]
fn settings_are_altered_and_described() {
    let broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[("segment.ms", "5000")]);
    let configs = |line: &str| command(&broker, &format!("configs {line}")).unwrap();
    let altered = configs(
        "--alter --entity-type topics --entity-name t --delete-config segment.ms \
         --add-config cleanup.policy=[compact,delete],flush.ms=100",
    );
    assert_eq!(altered, "Completed updating config for topic t.\n");
    let described = "Dynamic configs for topic t are:\n  \
        cleanup.policy=compact,delete sensitive=false synonyms={\
        DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete, DEFAULT_CONFIG:log.cleanup.policy=delete}\n  \
        flush.ms=100 sensitive=false synonyms={\
        DYNAMIC_TOPIC_CONFIG:flush.ms=100, DEFAULT_CONFIG:log.flush.interval.ms=9223372036854775807}\n";
    assert_eq!(configs("--describe --topic t"), described);
    assert_eq!(configs("--describe --entity-type topics"), described);

    let file = "\u{feff}# Saved on Windows\r\nflush.ms = 7 \r\n";
    std::fs::write(broker.scratch().join("more.properties"), file).unwrap();
    configs("--alter --topic t --add-config-file more.properties");
    let all = configs("--describe --topic t --all");
    assert_mentions(
        &all,
        &["All configs for topic t are:\n", " flush.ms=7 ", " segment.ms=604800000 "],
    );
    let all = configs("--describe --broker 1 --all");
    assert_mentions(
        &all,
        &["num.cores=2 sensitive=false synonyms={STATIC_BROKER_CONFIG:num.cores=2}"],
    );
}

#[test]
fn mistakes_are_named_with_their_remedy_and_change_nothing() {
    let broker = Broker::new().started();
    broker.client().create_topic("t", 2, &[]);
    for (line, cause) in [
        ("topics --create --topic u --replication-factor 3", "use a replication factor of 1"),
        ("topics --create --topic u --partitions 0", "--partitions"),
        ("topics --create --topic u --config retention.ms", "KEY=VALUE"),
        ("topics --create --topic u --config retention.ms=1d", "retention.ms=1d"),
        ("topics --create --topic u --replica-assignment 1:x", "--replica-assignment"),
        ("topics --create --topic a/b", "a-z A-Z 0-9"),
        ("topics --create --topic t", "exists already"),
        ("topics --create", "--topic"),
        ("topics --alter --topic t --partitions 1", "has 2 already"),
        ("topics --alter --topic t --config retention.ms=1", "flushline configs"),
        ("topics --delete --topic absent", "does not exist"),
        ("topics --delete --topic (", "regular expression"),
        ("topics --delete", "--topic"),
        ("topics --list --delete --topic t", "cannot be used with"),
        ("configs --alter --topic t", "--add-config"),
        ("configs --alter --entity-type topics --add-config flush.ms=1", "--entity-name"),
        ("configs --alter --topic t --add-config flush.ms", "KEY=VALUE"),
        ("configs --alter --broker 1 --add-config log.retention.ms=1", "when it starts"),
        ("configs --describe --topic absent", "no such topic"),
    ] {
        assert_mentions(&command(&broker, line).expect_err(line), &[cause]);
    }
    assert_eq!(broker.client().topics(), ["t"]);
    assert!(broker.client().dynamic_configs("t").is_empty());
}
