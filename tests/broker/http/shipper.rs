//! syslog-ng delivers a file, with the configuration that the manual gives.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use tokio::net::TcpSocket;

use crate::harness::*;

#[test]
#[ignore = "needs syslog-ng-core and syslog-ng-mod-http"]
fn syslog_ng_delivers_a_file_across_restarts() {
    let reservation = TcpSocket::new_v4().unwrap();
    reservation.set_reuseaddr(true).unwrap();
    reservation.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reservation.local_addr().unwrap().to_string();
    let mut broker = Broker::new().with("http.listener", &address).started();

    let directory = scratch();
    let path = |name| directory.path().join(name);
    let manual = include_str!("../../../docs/http.md");
    let configuration =
        manual.split("```").find_map(|block| block.strip_prefix("syslog-ng\n")).unwrap();
    assert_mentions(configuration, &["/var/log/app.log", "127.0.0.1:8082"]);
    let configuration = configuration
        .replace("/var/log/app.log", path("app.log").to_str().unwrap())
        .replace("127.0.0.1:8082", &address);
    fs::write(path("conf"), configuration).unwrap();
    let mut file = File::create(path("app.log")).unwrap();
    let mut command = Command::new("/usr/sbin/syslog-ng");
    command.args(["--foreground", "--stderr", "--no-caps"]);
    for (option, name) in [("-f", "conf"), ("-R", "persist"), ("-p", "pid"), ("-c", "control")] {
        command.arg(option).arg(path(name));
    }
    let _shipper = Process::spawn(command.stderr(File::create(path("stderr")).unwrap()));
    let failures =
        || fs::read_to_string(path("stderr")).unwrap().matches("error sending HTTP").count();

    let lines: Vec<_> =
        (0..60_000).map(|n| format!("<{n}> line {n}: \"Grüße\" $HOST \\n")).collect();
    let mut parts = lines.chunks(15_000);
    let mut write_part = || writeln!(file, "{}", parts.next().unwrap().join("\n")).unwrap();
    for end in [Broker::kill, Broker::stop] {
        write_part();
        broker.await_metric("records_in_total", |count| count > 1000.0);
        let known = failures();
        end(&mut broker);
        write_part();
        wait_until("syslog-ng to miss the broker", || failures() > known);
        broker.start();
    }

    let client = broker.client();
    wait_until("the last line", || {
        let end = client.offset_at("logs", 0, LATEST).unwrap();
        let newest = decode(&client.fetch("logs", 0, end - 1).unwrap()).pop().unwrap();
        newest.value.unwrap() == lines[lines.len() - 1]
    });
    let stored = client.values("logs", 0);
    let mut seen = BTreeSet::new();
    let without_repeats: Vec<_> =
        stored.iter().filter(|&value| seen.insert(value)).cloned().collect();
    assert!(without_repeats == lines, "{} of {} lines arrived", without_repeats.len(), lines.len());
    println!("{} lines were stored twice", stored.len() - lines.len());
}
