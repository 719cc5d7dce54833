//! The scripts of Kafka's `bin` directory, run as a user types them.

use serde_json::{Value, json};

use super::*;
use crate::transactions::aborts::with_lost_marker;

/// Each script's class in `org.apache.kafka.tools`.
const CLASSES: [(&str, &str); 16] = [
    ("acls", "AclCommand"),
    ("broker-api-versions", "BrokerApiVersionsCommand"),
    ("cluster", "ClusterTool"),
    ("configs", "ConfigCommand"),
    ("console-consumer", "consumer.ConsoleConsumer"),
    ("console-producer", "ConsoleProducer"),
    ("consumer-groups", "consumer.group.ConsumerGroupCommand"),
    ("delete-records", "DeleteRecordsCommand"),
    ("features", "FeatureCommand"),
    ("get-offsets", "GetOffsetShell"),
    ("leader-election", "LeaderElectionCommand"),
    ("log-dirs", "LogDirsCommand"),
    ("metadata-quorum", "MetadataQuorumCommand"),
    ("reassign-partitions", "reassign.ReassignPartitionsCommand"),
    ("topics", "TopicCommand"),
    ("transactions", "TransactionsCommand"),
];

/// `tests/programs/java/src/Scripts.java`.
struct Scripts {
    jvm: InteractiveProcess,
    bootstrap: String,
    files: tempfile::TempDir,
}

impl Scripts {
    fn of(cluster: &Cluster) -> Self {
        let nodes =
            Vec::from_iter(cluster.live_nodes().into_iter().map(|id| cluster[id].address()));
        let jvm = InteractiveProcess::start(&mut java("Scripts"));
        Self { jvm, bootstrap: nodes.join(","), files: scratch() }
    }

    /// The output of `kafka-{line}`, with each run of blanks as one. `Err` if the script failed.
    #[track_caller]
    fn feed(&mut self, line: &str, input: &str) -> Result<String, String> {
        let mut words = Vec::from_iter(line.split_whitespace());
        let script = words.remove(0);
        let (_, class) = CLASSES.iter().find(|(name, _)| *name == script).unwrap();
        // Only this script has its action before the address.
        let at = usize::from(script == "cluster");
        words.splice(at..at, ["--bootstrap-server", &self.bootstrap]);
        let class = format!("org.apache.kafka.tools.{class}");
        let request = json!({"mainClass": class, "arguments": words, "input": input});
        let result: Value = serde_json::from_str(&self.jvm.ask(&request.to_string())).unwrap();
        let lines = result["output"].as_str().unwrap().lines();
        let lines = lines.map(|it| Vec::from_iter(it.split_whitespace()).join(" ") + "\n");
        let output = String::from_iter(lines);
        println!("$ kafka-{line}\n{output}");
        if result["status"] == 0 { Ok(output) } else { Err(output) }
    }

    /// Runs a script once. It has to succeed, and print each of `parts`.
    #[track_caller]
    fn does(&mut self, line: &str, parts: &[&str]) -> String {
        let output = self.feed(line, "").unwrap();
        assert_mentions(&output, parts);
        output
    }

    #[track_caller]
    fn fails(&mut self, line: &str, parts: &[&str]) {
        assert_mentions(&self.feed(line, "").unwrap_err(), parts);
    }

    /// Repeats a script that changes nothing until its output `holds`, since it may ask a node that
    /// has yet to hear of the last change.
    #[track_caller]
    fn until(&mut self, line: &str, holds: impl Fn(&str) -> bool) -> String {
        wait_for(line, || self.feed(line, "").ok().filter(|output| holds(output)))
    }

    #[track_caller]
    fn shows(&mut self, line: &str, parts: &[&str]) -> String {
        self.until(line, |output| parts.iter().all(|part| output.contains(part)))
    }

    /// The path of a file with this content.
    fn file(&self, content: &Value) -> String {
        let path = self.files.path().join("file.json");
        std::fs::write(&path, content.to_string()).unwrap();
        path.display().to_string()
    }
}

#[test]
#[ignore = "needs tests/programs/build"]
fn scripts_manage_topics_records_and_groups() {
    let cluster = three_nodes().started();
    let mut kafka = Scripts::of(&cluster);
    let create = "topics --create --topic t --partitions 1 --replication-factor 3";
    kafka.does(&format!("{create} --config retention.ms=9999999"), &["Created topic t."]);
    kafka.fails(create, &["exists already"]);
    cluster.await_replicated("t");
    kafka.does("topics --describe --topic t", &["ReplicationFactor: 3", "retention.ms=9999999"]);

    let alter = "configs --alter --topic t --add-config max.message.bytes=70000";
    kafka.does(&format!("{alter} --delete-config retention.ms"), &["Completed updating"]);
    kafka.until("configs --describe --topic t", |output| {
        output.contains("max.message.bytes=70000") && !output.contains("retention.ms")
    });

    kafka.feed("console-producer --topic t", "a\nb\nc\nd\n").unwrap();
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["a", "b", "c", "d"]);
    let consume = "console-consumer --topic t --group g --from-beginning --max-messages";
    kafka.does(&format!("{consume} 3"), &["a\nb\nc\nProcessed a total of 3 messages"]);
    kafka.shows("consumer-groups --list", &["g\n"]);
    kafka.shows("consumer-groups --describe --group g", &["g t 0 3 4 1 "]);
    let reset = "consumer-groups --reset-offsets --group g --topic t --to-offset 1 --execute";
    kafka.does(reset, &["g t 0 1"]);
    kafka.does(&format!("{consume} 1"), &["b\nProcessed"]);
    kafka.does("consumer-groups --delete --group g", &["was successful"]);
    assert_eq!(kafka.does("consumer-groups --list", &[]), "");

    let cut = kafka.file(&json!({"partitions": [{"topic": "t", "partition": 0, "offset": 2}]}));
    kafka.does(&format!("delete-records --offset-json-file {cut}"), &["t-0 low_watermark: 2"]);
    for (time, found) in [
        ("earliest", "t:0:2\n"),
        ("earliest-local", "t:0:2\n"),
        ("latest", "t:0:4\n"),
        ("latest-tiered", ""),
        ("0", "t:0:2\n"),
    ] {
        assert_eq!(kafka.does(&format!("get-offsets --topic t --time {time}"), &[]), found);
    }
    let directories = kafka.does("log-dirs --describe --topic-list t", &[]);
    assert_eq!(directories.matches(r#""partition":"t-0""#).count(), 3);

    kafka.does("topics --alter --topic t --partitions 2", &[]);
    kafka.shows("topics --describe --topic t", &["PartitionCount: 2"]);
    kafka.does("topics --delete --topic t", &[]);
    kafka.until("topics --list", |output| output == "__consumer_offsets\n");
}

#[test]
#[ignore = "needs tests/programs/build"]
fn scripts_describe_the_cluster_and_manage_users_and_acls() {
    let cluster = three_nodes().with("authorizer.class.name", "StandardAuthorizer");
    let cluster = cluster.with("super.users", "User:ANONYMOUS").started();
    let mut kafka = Scripts::of(&cluster);
    let id = cluster.client().call(&metadata_request("t")).cluster_id.unwrap();
    kafka.does("cluster cluster-id", &[&format!("Cluster ID: {id}")]);
    kafka.does(
        "cluster list-endpoints",
        &[&format!("3 {}", cluster[3].address().replace(':', " "))],
    );
    let leader = format!("LeaderId: {}", cluster.controller());
    kafka.does("metadata-quorum describe --status", &[&leader, &format!("ClusterId: {id}")]);
    let replicas = kafka.does("metadata-quorum describe --replication", &[" Leader\n"]);
    assert_eq!(replicas.matches(" Follower\n").count(), 2);
    let versions = kafka.does("broker-api-versions", &[]);
    assert_eq!(versions.matches("Fetch(1): 4 to ").count(), 3);
    let feature = "Feature: flushline.version SupportedMinVersion: 1 SupportedMaxVersion: 2 \
                   FinalizedVersionLevel: 2";
    kafka.does("features describe", &[feature]);
    kafka.does("configs --describe --broker 2 --all", &["node.id=2 "]);
    kafka.fails("configs --alter --broker 2 --add-config log.retention.ms=1", &["when it starts"]);

    let (users, alter) = ("configs --describe --entity-type users", "configs --alter --user alice");
    assert_eq!(kafka.does(users, &[]), "");
    kafka.does(&format!("{alter} --add-config SCRAM-SHA-256=[password=secret]"), &["Completed"]);
    kafka.shows(users, &["'alice'", "SCRAM-SHA-256=iterations=4096"]);
    kafka.does(&format!("{alter} --delete-config SCRAM-SHA-256"), &["Completed"]);
    kafka.until(users, str::is_empty);
    assert_eq!(kafka.does("configs --describe --entity-type clients", &[]), "");

    let acl = "--allow-principal User:alice --operation Read --topic t";
    kafka.does(&format!("acls --add {acl}"), &[]);
    kafka.shows("acls --list", &["name=t,", "principal=User:alice, host=*, operation=READ"]);
    kafka.does(&format!("acls --remove --force {acl}"), &[]);
    kafka.until("acls --list", str::is_empty);
}

#[test]
#[ignore = "needs tests/programs/build"]
fn scripts_move_replicas_and_elect_leaders() {
    const THROTTLE: &str = "reassignment.throttle.bytes.per.second";
    let cluster = three_nodes().with("auto.leader.rebalance.enable", false).started();
    let mut kafka = Scripts::of(&cluster);
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    for tag in 0..4 {
        cluster[1].client().produce("t", 0, batch(&[noise(tag, 100_000)])).unwrap();
    }
    let topics = kafka.file(&json!({"version": 1, "topics": [{"topic": "t"}]}));
    let generate = "reassign-partitions --generate --broker-list 2,3 --topics-to-move-json-file";
    kafka.does(&format!("{generate} {topics}"), &[r#""replicas":[1,2]"#, "Proposed"]);

    let plan = json!({"partitions": [{"topic": "t", "partition": 0, "replicas": [3, 1]}]});
    let reassign = format!("reassign-partitions --reassignment-json-file {}", kafka.file(&plan));
    kafka.fails(&format!("{reassign} --execute --throttle 1"), &[THROTTLE]);
    kafka.does("reassign-partitions --list", &["No partition reassignments found"]);

    // The topic config that the error names throttles the reassignment.
    kafka.does(&format!("configs --alter --topic t --add-config {THROTTLE}=1"), &[]);
    let throttled = format!("{THROTTLE}=1");
    wait_until("the throttle", || cluster[1].client().dynamic_configs("t").contains(&throttled));
    kafka.does(&format!("{reassign} --execute"), &["Successfully started"]);
    cluster.await_partition("the move", "t", 0, |it| it.replicas.len() == 3);
    kafka.does("reassign-partitions --list", &["t-0:", "adding: 3. removing: 2."]);
    kafka.does(&format!("{reassign} --verify"), &["t-0 is still in progress"]);
    kafka.does(
        &format!("{reassign} --cancel"),
        &["Successfully cancelled", "Clearing broker-level"],
    );
    cluster.await_partition("the old replicas", "t", 0, |it| it.replicas == [1, 2]);

    kafka.does(&format!("configs --alter --topic t --delete-config {THROTTLE}"), &[]);
    kafka.does(&format!("{reassign} --execute"), &["Successfully started"]);
    cluster.await_partition("the new replicas", "t", 0, |it| it.replicas == [3, 1]);
    kafka.does(&format!("{reassign} --verify"), &["t-0 is completed", "Clearing topic-level"]);

    assert_eq!(cluster.leader("t", 0), 1);
    let elect = "leader-election --election-type preferred --topic t --partition 0";
    kafka.does(elect, &["Successfully completed"]);
    cluster.await_partition("the preferred leader", "t", 0, |it| it.leader == Some(3));
    assert_eq!(cluster.leader_client("t", 0).values("t", 0).len(), 4);
}

#[test]
#[ignore = "needs tests/programs/build"]
fn transactions_script_finds_a_hanging_transaction_on_each_replica_and_aborts_it() {
    let (mut cluster, mut producer) = with_lost_marker(three_nodes());
    producer.init().unwrap();
    cluster.start(&[1]);
    cluster.await_replicated("t");
    let mut kafka = Scripts::of(&cluster);
    let id = producer.id;
    kafka.shows("transactions list", &[&format!(" {id} Empty")]);
    kafka.does("transactions describe --transactional-id p", &[&format!(" p {id} 1 Empty")]);
    kafka.does("transactions describe-producers --topic t --partition 0", &[&format!("\n{id} 0 ")]);

    let find =
        |node| format!("transactions find-hanging --broker-id {node} --max-transaction-timeout 0");
    let hanging = format!("\nt 0 {id} 0 ");
    for node in [1, 2] {
        kafka.shows(&find(node), &[&hanging]);
    }
    kafka.does("transactions abort --topic t --partition 0 --start-offset 0", &[]);
    for node in [1, 2] {
        kafka.until(&find(node), |output| !output.contains(&hanging));
    }
    let consume = "console-consumer --topic t --partition 0 --offset earliest --max-messages 1";
    kafka.does(&format!("{consume} --isolation-level read_committed"), &["behind\nProcessed"]);
}
