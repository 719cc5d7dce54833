//! `flushline produce` and `flushline consume`.

use std::io::{Read, Write};
use std::process::Stdio;

use super::*;

fn produce(broker: &Broker, options: &str, input: &[u8]) -> Output {
    finish(against(broker, &format!("produce {options}")), input)
}

fn consume(broker: &Broker, options: &str) -> Output {
    finish(against(broker, &format!("consume {options}")), b"")
}

fn numbered(numbers: std::ops::Range<u32>) -> Vec<u8> {
    numbers.flat_map(|number| format!("{number:060}\n").into_bytes()).collect()
}

#[test]
fn lines_come_back_byte_for_byte_with_each_codec() {
    let broker = Broker::new().started();
    let odd = b"c\rr\n\xef\xbb\xbfbom\n\n\xff\0\tbinary\n";
    let input = [odd, &numbered(0..20_000)[..], &[b'x'; 900_000], b"\nno line end"].concat();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        produce(&broker, &format!("--topic {codec} --compression-codec {codec}"), &input).success();
        let output = consume(&broker, &format!("--topic {codec} --from-beginning -e")).success();
        assert!(output == [&input[..], b"\n"].concat(), "{codec} changed the lines");
        assert_eq!(broker.client().read(codec, 0)[0].codec.to_string(), codec);
    }
}

#[test]
fn lines_as_windows_saves_them_give_the_same_records() {
    let broker = Broker::new().started();
    produce(&broker, "--topic t", b"\xef\xbb\xbfa\r\nb\r\n").success();
    assert_eq!(broker.client().values("t", 0), ["a", "b"]);
}

#[test]
fn keys_choose_partitions_and_can_be_printed() {
    let broker = Broker::new().with("num.partitions", 10).started();
    let keyed = "--topic t --property parse.key=true --property key.separator=::";
    produce(&broker, keyed, b"a::1\nabc::2::3\na::4\nkeyless\nb::5\n")
        .fails_with(&["line 4", "separator"]);

    let shown =
        "--property print.partition=true --property print.offset=true --property print.key=true";
    let output = consume(&broker, &format!("--topic t --from-beginning -e {shown}")).success();
    let mut lines: Vec<_> = str::from_utf8(&output).unwrap().lines().collect();
    lines.sort_unstable();
    let expected = [
        "Partition:4\tOffset:0\ta\t1",
        "Partition:4\tOffset:1\ta\t4",
        "Partition:7\tOffset:0\tabc\t2::3",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn consumer_starts_and_stops_where_it_is_told() {
    let broker = Broker::new().started();
    produce(&broker, "--topic t", &numbered(0..10)).success();
    let printed = |options: &str| consume(&broker, &format!("--topic t {options}")).success();
    assert_eq!(printed("--partition 0 --offset 3 --max-messages 2"), numbered(3..5));
    assert_eq!(printed("--exit-at-end"), b"");
    assert_eq!(printed("--timeout-ms 50"), b"");
}

#[test]
fn producer_and_consumer_carry_on_across_a_crash_with_no_loss_or_repeat() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[]);
    let output = broker.scratch().join("consumed");
    let mut consumer = against(&broker, "consume --topic t --from-beginning --max-messages 60000");
    let mut consumer = Process::spawn(consumer.stdout(File::create(&output).unwrap()));
    let mut producer = Process::spawn(against(&broker, "produce --topic t").stdin(Stdio::piped()));
    let mut input = producer.0.stdin.take().unwrap();

    input.write_all(&numbered(0..1)).unwrap();
    wait_until("the first line", || fs::read(&output).unwrap() == numbered(0..1));
    input.write_all(&numbered(1..30_000)).unwrap();
    broker.crash_and_restart();
    input.write_all(&numbered(30_000..60_000)).unwrap();
    drop(input);

    assert!(producer.exit().success() && consumer.exit().success());
    assert!(fs::read(&output).unwrap() == numbered(0..60_000));
    assert_eq!(broker.client().offset_at("t", 0, LATEST), Ok(60_000));
}

#[test]
fn consumer_is_quiet_when_its_reader_leaves() {
    let broker = Broker::new().started();
    produce(&broker, "--topic t", &numbered(0..20_000)).success();
    let mut consumer = against(&broker, "consume --topic t --from-beginning");
    let mut consumer = Process::spawn(consumer.stdout(Stdio::piped()).stderr(Stdio::piped()));
    consumer.0.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert!(consumer.exit().success());
    assert_eq!(std::io::read_to_string(consumer.0.stderr.take().unwrap()).unwrap(), "");
}

#[test]
fn produce_and_consume_name_the_cause_of_each_mistake() {
    let mut broker = Broker::new().started();
    consume(&broker, "--topic missing").fails_with(&["\"missing\" does not exist"]);
    produce(&broker, "--topic a/b", b"x").fails_with(&["\"a/b\"", "InvalidTopic"]);
    produce(&broker, "--topic t --partition 1", b"x").fails_with(&["partitions are 0 to 0"]);
    produce(&broker, "--topic t", &vec![b'x'; 2 << 20]).fails_with(&["max.message.bytes"]);
    produce(&broker, "--topic t --property parse.keys=true", b"x").fails_with(&["parse.key,"]);
    consume(&broker, "--topic t --partition 0 --offset 5").fails_with(&["no offset 5"]);
    assert_eq!(broker.client().topics(), ["t"]);

    let http = broker.http_address();
    finish(command_line(&format!("consume --topic t --bootstrap-server {http}")), b"")
        .fails_with(&["Kafka listener"]);
    broker.stop();
    produce(&broker, "--topic t", b"x").fails_with(&["cannot connect to", &broker.address()]);
}
