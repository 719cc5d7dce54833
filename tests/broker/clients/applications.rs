//! franz-go, sarama, Spring Boot and Kafka Streams against three nodes.

use super::*;

#[track_caller]
fn assert_passes(go_program: &str) {
    let cluster = three_nodes().started();
    let mut program =
        InteractiveProcess::start(Command::new(built(go_program)).arg(cluster.bootstrap()));
    assert_eq!(program.finish(), ["passed"]);
}

#[test]
#[ignore = "needs tests/programs/build"]
fn franz_go_produces_consumes_transacts_and_administers() {
    assert_passes("franz");
}

#[test]
#[ignore = "needs tests/programs/build"]
fn sarama_produces_consumes_transacts_and_administers() {
    assert_passes("sarama");
}

#[test]
#[ignore = "needs tests/programs/build"]
fn spring_boot_example_creates_its_topics_and_ships_each_order() {
    let cluster = three_nodes().started();
    let mut command = jvm();
    command.arg("-jar").arg(built("orders.jar"));
    command.arg(format!("--spring.kafka.bootstrap-servers={}", cluster.bootstrap()));
    let output = InteractiveProcess::start(&mut command).finish().join("\n");
    assert_mentions(&output, &["100 orders placed", "100 orders shipped"]);

    for (topic, partitions) in [("orders", 6), ("order-statuses", 3)] {
        let infos = cluster.await_replicated(topic);
        assert_eq!(Vec::from_iter(infos.iter().map(|it| it.replicas.len())), vec![3; partitions]);
    }
    assert_eq!(cluster.client().dynamic_configs("order-statuses"), ["cleanup.policy=compact"]);
    let orders = (0..6).map(|at| cluster.leader_client("orders", at).read("orders", at).len());
    assert_eq!(orders.sum::<usize>(), 100);
}

/// Every node is killed once, and with them the controller and both coordinators.
#[test]
#[ignore = "needs tests/programs/build"]
fn kafka_streams_counts_exactly_once_while_each_node_is_killed() {
    let (mut cluster, state) = (three_nodes().started(), scratch());
    for topic in ["words", "counts"] {
        cluster.create_topic(topic, 3, 3, &[]);
    }
    let mut count = InteractiveProcess::start(
        java("ExactlyOnceCount").arg(cluster.bootstrap()).arg(state.path()),
    );
    assert_eq!(count.ask("flow"), "flowing");
    for id in cluster.ids() {
        for topic in &cluster.client().topics() {
            cluster.await_replicated(topic);
        }
        cluster[id].kill();
        assert_eq!(count.ask("flow"), "flowing");
        cluster.start(&[id]);
    }
    assert_eq!(count.ask("finish"), "exact");
}
