//! `flushline groups`.

use flushline_records::batch::{BatchBuilder, Codec};

use super::calls::{GroupClient, broker};
use crate::harness::*;

/// The lines of standard output with single spaces, or standard error if the command failed.
fn groups(broker: &Broker, arguments: &str) -> Result<Vec<String>, String> {
    let mut command = flushline();
    command.args(["groups", "--bootstrap-server", &broker.address()]).args(arguments.split(' '));
    let output = command.output().unwrap();
    let (text, stderr) = (String::from_utf8(output.stdout), String::from_utf8(output.stderr));
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines = text.unwrap().lines().filter(|line| !line.is_empty()).map(squeezed).collect();
    if output.status.success() { Ok(lines) } else { Err(stderr.unwrap()) }
}

/// Topic `t` has two partitions. The first has ten records, one a minute from the start of 2100.
fn with_records() -> (Broker, Client) {
    let broker = broker().started();
    let client = broker.client();
    client.create_topic("t", 2, &[("message.timestamp.after.max.ms", "9000000000000")]);
    let mut builder = BatchBuilder::new(Codec::None);
    for minute in 0..10 {
        builder.push(4_102_444_800_000 + minute * 60_000, None, None, &[]);
    }
    client.produce("t", 0, builder.finish().bytes().clone()).unwrap();
    (broker, client)
}

#[test]
fn groups_are_listed_described_and_deleted() {
    let (broker, client) = with_records();
    let mut busy = GroupClient::new(&client, "busy");
    busy.join();
    busy.commit("t", 0, 4).unwrap();
    GroupClient::new(&client, "idle\x1b").commit("t", 1, 0).unwrap();
    let shows = |arguments, lines: &[&str]| assert_eq!(groups(&broker, arguments).unwrap(), lines);
    let fails = |arguments, why| assert_mentions(&groups(&broker, arguments).unwrap_err(), &[why]);

    shows("--list", &["busy", "idle\\u{1b}"]);
    shows("--list --state", &["GROUP STATE", "busy Stable", "idle\\u{1b} Empty"]);
    shows("--list --state stable,dead", &["GROUP STATE", "busy Stable"]);
    let member = format!("{} /127.0.0.1 flushline", &*busy.member.0);
    let head = "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID";
    let busy_row = format!("busy t 0 4 10 6 {member}");
    shows("--describe --all-groups", &[head, &busy_row, head, "idle\\u{1b} t 1 0 0 0 - - -"]);
    let head = "GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS ASSIGNMENT";
    shows("--describe --group busy --members --verbose", &[head, &format!("busy {member} 1 t:0")]);
    let head = "GROUP COORDINATOR (ID) ASSIGNMENT-STRATEGY STATE #MEMBERS";
    let row = format!("busy {} (1) range Stable 1", broker.address());
    shows("--describe --group busy --state", &[head, &row]);

    fails("--describe --group absent", "\"absent\" does not exist");
    fails("--describe", "--group");
    fails("--delete --group busy --dry-run", "cannot be used with");
    fails("--delete-offsets --group busy --topic t", "stop its consumers");
    fails("--reset-offsets --group busy --topic t --to-latest --execute", "has members");
    fails("--delete --all-groups", "\"busy\" has members");
    shows("--list", &["busy"]);
    busy.leave().unwrap();
    shows(
        "--delete-offsets --group busy --topic t:0",
        &["TOPIC PARTITION STATUS", "t 0 Successful"],
    );
    assert_eq!(busy.offset("t", 0), Ok(-1));
    shows(
        "--delete --group busy",
        &["Deletion of requested consumer groups ('busy') was successful."],
    );
    shows("--list", &[]);
}

#[test]
fn offsets_are_reset_only_with_execute_and_stay_within_the_log() {
    let (broker, client) = with_records();
    let caller = GroupClient::new(&client, "g");
    let reset =
        |arguments: &str| groups(&broker, &format!("--reset-offsets --group g {arguments}"));
    let mut committed = -1;
    for (arguments, offset) in [
        ("--topic t:0 --to-offset 5", 5),
        ("--all-topics --shift-by -2", 3),
        ("--all-topics --to-current", 3),
        ("--all-topics --shift-by 9223372036854775807", 10),
        ("--all-topics --to-earliest", 0),
        ("--all-topics --to-latest", 10),
        ("--all-topics --to-offset -7", 0),
        ("--all-topics --to-datetime 2100-01-01T00:03:00.001", 4),
        ("--all-topics --to-datetime 2100-01-01T02:06:00.000+02:00", 6),
        ("--all-topics --to-datetime 2101-01-01T00:00:00Z", 10),
        ("--all-topics --by-duration P1DT2H", 0),
    ] {
        let table = ["GROUP TOPIC PARTITION NEW-OFFSET", &format!("g t 0 {offset}")];
        for (mode, after) in [("", committed), (" --dry-run", committed), (" --execute", offset)] {
            assert_eq!(reset(&format!("{arguments}{mode}")).unwrap(), table, "{arguments}");
            assert_eq!(caller.offset("t", 0), Ok(after), "{arguments}{mode}");
        }
        committed = offset;
    }

    for (arguments, why) in [
        ("--topic t --shift-by 1", "partition 1 of topic \"t\": it has no offset"),
        ("--topic t:0 --topic t:2 --to-latest", "no partition 2"),
        ("--topic absent --to-latest", "does not exist"),
        ("--topic t:x --to-latest", "numbers after the colon"),
        ("--topic t --to-datetime yesterday", "--to-datetime"),
        ("--topic t --to-latest --to-earliest", "cannot be used with"),
        ("--topic t", "--to-earliest"),
    ] {
        assert_mentions(&reset(&format!("{arguments} --execute")).unwrap_err(), &[why]);
        assert_eq!(caller.offset("t", 0), Ok(committed));
    }
}
