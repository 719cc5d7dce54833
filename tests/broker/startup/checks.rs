//! The start message, and the checks that stop a start. Each error gives the cause and the remedy.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;

#[track_caller]
fn assert_refused(mut broker: Broker, parts: &[&str]) {
    assert_mentions(&broker.try_start().expect_err("the broker started"), parts);
}

#[test]
fn start_message_gives_the_addresses_and_the_guarantee() {
    let mut broker = Broker::new().started();
    assert_mentions(&broker.start_message(), &[&broker.address(), "/metrics", "sync"]);
    assert!(!broker.log().contains("flush window"));
    broker.stop();
    broker.set("log.flush.interval.ms", 250);
    broker.start();
    assert_mentions(&broker.start_message(), &["250 ms"]);
    assert_mentions(&broker.log(), &["WARN", "250 ms", "crash"]);
}

#[test]
fn bad_setting_stops_the_start() {
    for (name, value) in [
        ("num.partitions", "many"),
        ("num.cores", "0"),
        ("log.flush.interval.ms", "-1"),
        ("journal.bytes", "1"),
        ("listeners", "9092"),
        ("listeners", "SSL://127.0.0.1:0"),
        ("log.dirs", "one,two"),
    ] {
        assert_refused(Broker::new().with(name, value), &[name]);
    }
}

#[test]
fn mistyped_setting_warns_with_the_nearest_name() {
    let broker = Broker::new().with("num.partitoins", 3).started();
    assert_mentions(&broker.log(), &["num.partitoins", "num.partitions"]);
}

#[test]
fn busy_port_stops_the_start() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    for (name, scheme) in
        [("listeners", "PLAINTEXT://"), ("http.listener", ""), ("metrics.listener", "")]
    {
        let broker = Broker::new().with(name, format!("{scheme}{address}"));
        assert_refused(broker, &[&address, "in use", &format!("set {name}")]);
    }
}

#[test]
fn locked_directory_stops_the_start() {
    let holder = Broker::new().started();
    let second = Broker::new().with("log.dirs", holder.data_dir().display());
    assert_refused(second, &[&format!("process {}", holder.pid()), "log.dirs"]);
    holder.client().create_topic("unharmed", 1, &[]);
}

#[test]
fn directory_of_kafka_stops_the_start_and_stays_untouched() {
    let directory = scratch();
    fs::write(directory.path().join("meta.properties"), "version=1\nnode.id=1\n").unwrap();
    let before = DirSnapshot::of(directory.path());
    let broker = Broker::new().with("log.dirs", directory.path().display());
    assert_refused(broker, &["Kafka's own data", "log.dirs"]);
    assert_eq!(DirSnapshot::of(directory.path()), before);
}

#[test]
fn check_warns_of_a_flush_window() {
    let check = ["serve", "--check", "--override", "log.flush.interval.ms=1000"];
    let output = flushline().args(check).output().unwrap();
    assert!(output.status.success());
    assert_mentions(&String::from_utf8(output.stderr).unwrap(), &["WARN", "1000 ms", "crash"]);
}

#[test]
fn sparse_copy_gets_its_journals_and_reserves_back() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[]);
    broker.client().produce("t", 0, batch(&["kept"])).unwrap();
    broker.kill();
    let copy = broker.scratch().join("copy");
    run(Command::new("cp").args(["-a", "--sparse=always"]).arg(broker.data_dir()).arg(&copy));
    let files_with_holes = || {
        let files = fs::read_dir(copy.join("journals")).unwrap();
        let files = files.map(|file| file.unwrap().metadata().unwrap());
        files.filter(|file| file.len() >= 1 << 20 && file.blocks() * 512 < file.len()).count()
    };
    // Each of two cores has a journal file, a spare one and a reserve.
    assert_eq!(files_with_holes(), 6);
    let broker = broker.with("log.dirs", copy.display()).started();
    assert_eq!(files_with_holes(), 0);
    assert_eq!(broker.client().values("t", 0), ["kept"]);
}

#[test]
fn blocked_io_uring_stops_the_start() {
    let broker = Broker::new().without_io_uring().with("io.backend", "io_uring");
    assert_refused(broker, &["cannot use io_uring", "seccomp", "io.backend=threads"]);
}

#[test]
#[ignore = "needs root"]
fn filesystem_without_direct_io_stops_the_start() {
    struct Mount(PathBuf);
    impl Drop for Mount {
        fn drop(&mut self) {
            run(Command::new("umount").arg(&self.0));
        }
    }

    let directory = scratch();
    run(Command::new("mount").args(["-t", "ramfs", "ramfs"]).arg(directory.path()));
    let mount = Mount(directory.path().into());
    assert_refused(Broker::new().with("log.dirs", mount.0.display()), &["O_DIRECT", "ext4"]);
}

#[test]
fn directory_that_would_lose_synced_records_stops_the_start_unless_that_is_allowed() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let data = memory.path().join("data");
    let mut broker = Broker::new().with("log.dirs", data.display());
    assert_mentions(&broker.try_start().unwrap_err(), &["tmpfs", "log.dirs.allow.volatile"]);
    assert!(!data.exists());

    let mut check = flushline();
    check.args(["serve", "--check", "--override", "log.dirs.allow.volatile=true", "--override"]);
    run(check.arg(format!("log.dirs={}", data.display())));
}
