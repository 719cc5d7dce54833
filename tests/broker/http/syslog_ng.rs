//! syslog-ng delivers a file, with the configuration that the manual gives.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use flushline_launcher::ReservedPort;

use crate::harness::*;

/// Starts syslog-ng, and gives the file that it reads.
fn ship(directory: &Path, address: &str) -> (Process, File) {
    let path = |name| directory.join(name);
    let manual = include_str!("../../../docs/http.md");
    let configuration =
        manual.split("```").find_map(|block| block.strip_prefix("syslog-ng\n")).unwrap();
    assert_mentions(configuration, &["/var/log/app.log", "127.0.0.1:8082"]);
    let configuration = configuration
        .replace("/var/log/app.log", path("app.log").to_str().unwrap())
        .replace("127.0.0.1:8082", address);
    fs::write(path("conf"), configuration).unwrap();
    let file = File::create(path("app.log")).unwrap();
    let mut command = Command::new("/usr/sbin/syslog-ng");
    command.args(["--foreground", "--stderr", "--no-caps"]);
    for (option, name) in [("-f", "conf"), ("-R", "persist"), ("-p", "pid"), ("-c", "control")] {
        command.arg(option).arg(path(name));
    }
    (Process::spawn(command.stderr(File::create(path("stderr")).unwrap())), file)
}

#[test]
#[ignore = "needs syslog-ng-core and syslog-ng-mod-http"]
fn syslog_ng_delivers_a_file_across_restarts() {
    let port = ReservedPort::on_loopback().unwrap();
    let address = port.to_string();
    let mut broker = Broker::new().with("http.listener", &address).started();

    let directory = scratch();
    let path = |name| directory.path().join(name);
    let (_shipper, mut file) = ship(directory.path(), &address);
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

#[test]
#[ignore = "needs syslog-ng-core and syslog-ng-mod-http"]
fn syslog_ng_keeps_a_line_that_the_topic_refuses_until_it_is_taken() {
    let (broker, directory) = (Broker::new().started(), scratch());
    let client = broker.client();
    client.create_topic("logs", 1, &[("max.message.bytes", "2000")]);
    let (_shipper, mut file) = ship(directory.path(), &broker.http_address());
    let lines = ["first".into(), "x".repeat(5000), "y".repeat(200_000), "last".into()];
    writeln!(file, "{}", lines.join("\n")).unwrap();
    let has_last = || client.values("logs", 0).last().is_some_and(|it| it == "last");
    wait_until("repeated errors", || has_last() || broker.metric("http_errors_total") > 4.0);

    command(&broker, "configs --alter --topic logs --delete-config max.message.bytes").unwrap();
    wait_until("the last line", has_last);
    assert!(client.values("logs", 0).concat() == lines.concat().as_bytes());
}
