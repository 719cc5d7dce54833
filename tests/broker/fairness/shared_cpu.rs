//! A core that must share its CPU stops being pinned to it.

use std::sync::Arc;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::harness::*;

fn cpus_of_first_core(broker: &Broker) -> CpuSet {
    let threads = std::fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let core = threads.map(Result::unwrap).find(|thread| {
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "core-0\n")
    });
    let id = core.unwrap().file_name().to_str().unwrap().parse().unwrap();
    sched_getaffinity(Pid::from_raw(id)).unwrap()
}

#[test]
fn core_may_use_every_cpu_once_other_programs_keep_its_own_busy() {
    let broker = Broker::new().with("num.cores", 1).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let (own, allowed) = (cpus_of_first_core(&broker), sched_getaffinity(None).unwrap());

    let test_runs = Arc::new(());
    for _ in 0..3 {
        let test_runs = Arc::downgrade(&test_runs);
        std::thread::spawn(move || {
            sched_setaffinity(None, &own).unwrap();
            while test_runs.strong_count() > 0 {
                std::hint::spin_loop();
            }
        });
    }
    let request = produce_request("t", [(0, batch(&["x"]))]);
    wait_until("the core to be unpinned", || {
        for response in Vec::from_iter((0..200).map(|_| client.connection.send(&request))) {
            block_on(response).unwrap();
        }
        cpus_of_first_core(&broker) == allowed
    });
}
