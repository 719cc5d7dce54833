//! Three nodes on hosts and disks of their own, under faults of every kind.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;

use super::traffic::{PARTITIONS, Traffic};
use super::*;

#[test]
#[ignore = "needs root, iproute2, libfaketime, what the power cuts need, and the Python clients"]
fn stock_clients_lose_repeat_and_reorder_nothing_through_faults_of_nodes_networks_disks_and_clocks()
{
    let mut cluster = with_quick_groups(Cluster::in_namespaces(3))
        .on_volatile_disks(&[])
        .with_movable_clocks()
        .with("log.segment.bytes", 1 << 20)
        .with("log.retention.check.interval.ms", CLOCK_JUMP_MIN.as_millis() / 4)
        .with("replica.lag.time.max.ms", 2000)
        .with("leader.imbalance.check.interval.seconds", 2);
    // A partition's leader and followers are then on different cores.
    cluster[2].set("num.cores", 2);
    let mut cluster = cluster.started();

    // The clients leave a silent node sooner than by default, and never time a record out.
    let impatient = json!({
        "socket.timeout.ms": 2000,
        "socket.connection.setup.timeout.ms": 1000,
        "reconnect.backoff.max.ms": 300,
        "topic.metadata.refresh.interval.ms": 500,
        "metadata.max.age.ms": 900_000,
    });
    let (mut producing, mut consuming) = (impatient.clone(), impatient);
    producing["message.timeout.ms"] = 0.into();
    consuming["session.timeout.ms"] = 6000.into();
    consuming["heartbeat.interval.ms"] = 300.into();
    consuming["coordinator.query.interval.ms"] = 500.into();
    let traffic = Traffic::start(&cluster, &producing, &consuming);

    let kinds = [
        Fault::Kill,
        Fault::Pause,
        Fault::Partition,
        Fault::PowerCut,
        Fault::StalledDisk,
        Fault::FullDisk,
        Fault::ClockJump,
    ];
    let (mut faults, mut waits) = (Faults::new(seed(), &kinds), Vec::<Duration>::new());
    let mut failovers = BTreeMap::<Fault, Vec<Duration>>::new();
    while faults.rounds() < env_number("FLUSHLINE_TEST_CHAOS_ROUNDS", kinds.len() as u64) {
        faults.round(&mut cluster, |phase| {
            let began = Instant::now();
            if let Phase::Injected(fault @ (Fault::StalledDisk | Fault::FullDisk), id, cluster) =
                phase
                && leads_any(cluster, id)
            {
                // A full disk takes writes for as long as its journal has room.
                wait_until("other nodes to lead", || !leads_any(cluster, id));
                traffic.await_writes();
                failovers.entry(fault).or_default().push(began.elapsed());
                println!("  every partition took a write elsewhere after {:.1?}", began.elapsed());
            }
            traffic.await_progress();
            waits.push(began.elapsed());
            println!("  written, read and committed again after {:.1?}", began.elapsed());
        });
    }
    let records = traffic.finish(&cluster);
    assert_replicas_agree(&mut cluster, "t", PARTITIONS);
    waits.sort_unstable();
    let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    println!("{records} records; waits: median {median:.1?}, longest {longest:.1?}");
    println!("rounds by fault and nodes affected: {:?}", faults.counts);
    for (fault, times) in failovers {
        let (count, longest) = (times.len(), times.iter().max().unwrap());
        println!("{fault:?} of a leader, {count} times: writes resumed within {longest:.1?}");
    }
}

/// Whether node `id` leads a partition of the traffic, as another node sees it.
fn leads_any(cluster: &Cluster, id: i32) -> bool {
    cluster.partition_infos_at(1 + id % 3, "t").iter().any(|it| it.leader == Some(id))
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn power_cut_on_all_nodes_at_once_loses_nothing_but_a_flush_window() {
    let mut cluster = without_timeouts(three_nodes()).on_volatile_disks(&[]).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    cluster.create_topic_on("windowed", &[&[1, 2, 3]], &[("flush.ms", FOREVER_MS)]);
    let (mut sent, mut kept) = (Vec::new(), 0);
    for (round, keep) in [Keep::None, Keep::Some(seed())].into_iter().enumerate() {
        for number in 0..20 {
            sent.push(noise(sent.len() as u64, if number == 10 { 200_000 } else { 300 }));
            let at = sent.len() - 1;
            assert_eq!(produce(&cluster, "t", batch(&sent[at..])), at as i64);
        }
        assert_eq!(produce(&cluster, "windowed", batch(&[format!("{round}")])), kept);
        cluster.cut_power(&[1, 2, 3], keep);
        cluster.start(&[1, 2, 3]);
        assert_eq!(cluster.leader_client("t", 0).values("t", 0), sent);
        kept = cluster.leader_client("windowed", 0).read("windowed", 0).len() as i64;
    }
    assert_eq!(produce(&cluster, "windowed", batch(&["last"])), kept);
}
