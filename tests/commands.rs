//! `produce`, `consume`, `bench` and `tune`, run as a user runs them.

mod harness;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use harness::{
    Broker, Cluster, Process, assert_mentions, flushline, scratch, wait_for, wait_until,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// A short run, with a journal that is quick to create.
const BRIEFLY: &str = "--warm-up 0 --duration 1 --override journal.bytes=8388608";

struct Ended {
    code: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Ended {
    #[track_caller]
    fn success(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_slice(&self.success()).unwrap()
    }

    #[track_caller]
    fn fails_with(self, parts: &[&str]) {
        assert!(matches!(self.code, Some(1 | 2)), "{:?}: {}", self.code, self.stderr);
        assert_mentions(&self.stderr, parts);
    }
}

fn command(words: &str) -> Command {
    let mut command = flushline();
    command.args(words.split_whitespace());
    command
}

fn against(broker: &Broker, words: &str) -> Command {
    command(&format!("{words} --bootstrap-server {}", broker.address()))
}

fn finish(mut command: Command, input: &[u8]) -> Ended {
    let files = scratch();
    let [stdin, stdout, stderr] = ["in", "out", "err"].map(|name| files.path().join(name));
    fs::write(&stdin, input).unwrap();
    command.stdin(File::open(stdin).unwrap());
    command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    let code = Process::spawn(&mut command).exit().code();
    Ended { code, stdout: fs::read(stdout).unwrap(), stderr: fs::read_to_string(stderr).unwrap() }
}

fn produce(broker: &Broker, options: &str, input: &[u8]) -> Ended {
    finish(against(broker, &format!("produce {options}")), input)
}

fn consume(broker: &Broker, options: &str) -> Ended {
    finish(against(broker, &format!("consume {options}")), b"")
}

fn run_in(directory: &Path, words: &str) -> Ended {
    let mut command = command(words);
    command.current_dir(directory);
    finish(command, b"")
}

fn entries(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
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
    assert_eq!(broker.client().offset_at("t", 0, harness::LATEST), Ok(60_000));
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
fn mistakes_are_named() {
    let mut broker = Broker::new().started();
    consume(&broker, "--topic missing").fails_with(&["\"missing\" does not exist"]);
    produce(&broker, "--topic a/b", b"x").fails_with(&["\"a/b\"", "InvalidTopic"]);
    produce(&broker, "--topic t --partition 1", b"x").fails_with(&["partitions are 0 to 0"]);
    produce(&broker, "--topic t", &vec![b'x'; 2 << 20]).fails_with(&["max.message.bytes"]);
    produce(&broker, "--topic t --property parse.keys=true", b"x").fails_with(&["parse.key,"]);
    consume(&broker, "--topic t --partition 0 --offset 5").fails_with(&["no offset 5"]);
    assert_eq!(broker.client().topics(), ["t"]);

    let http = broker.http_address();
    finish(command(&format!("consume --topic t --bootstrap-server {http}")), b"")
        .fails_with(&["Kafka listener"]);
    broker.stop();
    produce(&broker, "--topic t", b"x").fails_with(&["cannot connect to", &broker.address()]);
}

#[test]
fn bench_reads_back_exactly_what_a_running_broker_stored() {
    let broker = Broker::new().started();
    let workload =
        "--partitions 7 --batches-per-request 3 --connections 2 --idempotent --compression lz4";
    // The second run starts in the middle of the topic.
    let mut verified = 0.0;
    for _ in 0..2 {
        let words =
            format!("bench {workload} --warm-up 0 --duration 100 --max-mib 4 --verify --json");
        let report = finish(against(&broker, &words), b"").json();
        assert_eq!(report["ended_early"], true);
        verified += report["verified_records"].as_f64().unwrap();
        assert_eq!(broker.metric("records_in_total"), verified);
    }
    assert!((0..7).all(|partition| broker.client().offset_at(
        "flushline-bench",
        partition,
        harness::LATEST
    ) != Ok(0)));
}

#[test]
fn bench_posts_over_http_to_a_running_broker_or_its_own() {
    let broker = Broker::new().started();
    let workload = "--partitions 2 --connections 3 --record-size 200 --warm-up 0 --max-mib 2";
    let words = format!("bench --http {} {workload} --json", broker.http_address());
    let report = finish(against(&broker, &words), b"").json();
    assert!(broker.metric("records_in_total") >= report["records"].as_f64().unwrap());
    let value = &broker.client().values("flushline-bench", 1)[0];
    assert_eq!(value.len(), 200);
    assert_eq!(serde_json::from_slice::<Value>(value).unwrap()["level"], "info");

    let directory = scratch();
    let report =
        run_in(directory.path(), &format!("bench --http {BRIEFLY} --record-size 9 --json")).json();
    assert_eq!(report["protocol"], "http");
    assert!(report["broker"]["syncs"].as_u64() > Some(0));
}

#[test]
fn bench_measures_its_own_broker_and_removes_it() {
    let directory = scratch();
    let report =
        run_in(directory.path(), &format!("bench {BRIEFLY} --rate 1600 --consume --json")).json();
    let number = |path| report.pointer(path).and_then(Value::as_f64).expect(path);
    assert!(number("/records") <= 1600.0 * (number("/seconds") + 1.0), "the rate was passed");
    assert!(number("/broker/syncs") > 0.0 && number("/broker/written_bytes") > 0.0);
    assert!(number("/produce_to_consume/p50_ms") > 0.0);
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn bench_starts_a_node_for_each_replica_and_sums_what_they_write() {
    let directory = scratch();
    let words = format!(
        "bench {BRIEFLY} --replication-factor 3 --partitions 3 --rate 1600 --verify --json"
    );
    let report = run_in(directory.path(), &words).json();
    let number = |path| report.pointer(path).and_then(Value::as_f64).expect(path);
    assert!(number("/broker/written_bytes") > 2.5 * number("/bytes"), "{report}");
    assert!(number("/verified_records") >= number("/records"));
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn bench_gives_its_topic_the_replication_factor_or_refuses() {
    let cluster = Cluster::new(2).started();
    let bench = |factor| {
        let words = format!("bench --replication-factor {factor} --warm-up 0 --max-mib 1");
        finish(against(&cluster[1], &words), b"")
    };
    bench(2).success();
    assert_eq!(cluster.placements_at(1, "flushline-bench")[0].replicas.len(), 2);
    bench(1).fails_with(&["exists with 2 replica(s)"]);
}

#[test]
fn suite_compares_with_another_build_only_if_it_is_given_one() {
    let directory = scratch();
    let words = format!("bench suite --only previous --repeats 1 --max-mib 32 --json {BRIEFLY}");
    assert_eq!(run_in(directory.path(), &words).json()[0]["verdict"], "not_run");
    std::os::unix::fs::symlink(flushline().get_program(), directory.path().join("old")).unwrap();
    let rows = run_in(directory.path(), &format!("{words} --baseline old")).json();
    assert!(rows[0]["ratio"].as_f64() > Some(0.0), "{rows}");
}

#[test]
fn suite_times_a_failover_until_every_partition_takes_writes() {
    let directory = scratch();
    let words = format!("bench suite --only failover --repeats 1 --max-mib 8 --json {BRIEFLY}");
    let rows = run_in(directory.path(), &words).json();
    for row in [&rows[0], &rows[1]] {
        assert!(row["flushline"]["median"].as_f64() > Some(0.0), "{row}");
    }
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn suite_measures_tls_beside_plaintext() {
    let directory = scratch();
    let words = format!("bench suite --only tls --repeats 1 --max-mib 32 --json {BRIEFLY}");
    let rows = run_in(directory.path(), &words).json();
    assert!(rows[0]["ratio"].as_f64() > Some(0.0), "{rows}");
}

#[test]
fn suite_saves_a_result_and_later_compares_with_it() {
    let directory = scratch();
    let file = |name| directory.path().join(name);
    let words = format!("bench suite --only connections --repeats 2 --output new.json {BRIEFLY}");
    let text = String::from_utf8(run_in(directory.path(), &words).success()).unwrap();
    assert_mentions(&text, &["200 connections", "not run: needs --kafka DIR"]);

    let mut old: Value = serde_json::from_slice(&fs::read(file("new.json")).unwrap()).unwrap();
    old[0]["flushline"] = serde_json::json!({"min": 1e12, "median": 1e12, "max": 1e12});
    fs::write(file("old.json"), old.to_string()).unwrap();
    let words = "bench suite --show new.json --compare old.json --markdown --report page.html";
    let text = String::from_utf8(run_in(directory.path(), words).success()).unwrap();
    assert_mentions(&text, &["| -100% | WORSE |", "0 better, 1 worse"]);
    assert_mentions(&fs::read_to_string(file("page.html")).unwrap(), &["<svg", "WORSE"]);

    run_in(directory.path(), "bench suite --show page.html").fails_with(&["is not a result"]);
    run_in(directory.path(), "bench suite --compare old.json --output ./old.json")
        .fails_with(&["would replace"]);
}

#[test]
fn suite_keeps_the_other_figures_when_one_measurement_fails() {
    let directory = scratch();
    fs::write(directory.path().join("old"), "no program").unwrap();
    let words = "bench suite --only idle,previous --baseline old --repeats 1 --max-mib 32 --json";
    let ended = run_in(directory.path(), &format!("{words} {BRIEFLY}"));
    assert_eq!(ended.code, Some(1), "{}", ended.stderr);
    let rows: Vec<Value> = serde_json::from_slice(&ended.stdout).unwrap();
    let verdicts: Vec<_> = rows.iter().map(|row| &row["verdict"]).collect();
    assert_eq!(verdicts, ["measured", "measured", "measured", "failed"]);
    assert!(rows.iter().all(|row| row["flushline"]["median"].as_f64() > Some(0.0)));
}

#[test]
#[ignore = "needs Java, fio and tests/java/install-kafka"]
fn suite_measures_both_forms_of_kafka_and_the_disk() {
    let directory = scratch();
    let mut suite = command(&format!(
        "bench suite --only bulk,tail --repeats 1 --jit-warm-up 0 --rate 1600 --max-mib 32 \
         --json --report page.html {BRIEFLY}"
    ));
    suite.arg("--kafka").arg(harness::kafka_libs()).current_dir(directory.path());
    let rows = finish(suite, b"").json();
    for (group, unit) in [("bulk", "MiB/s"), ("tail", "end-to-end p99 ms")] {
        let mut rows = rows.as_array().unwrap().iter();
        let row = rows.find(|row| row["group"] == group && row["unit"] == unit).unwrap();
        for column in ["flushline", "kafka", "kafka_synced", "baseline"] {
            let run = &row["runs"][column][0];
            assert!(run["value"].as_f64() > Some(0.0), "{column}: {row}");
            assert!(run["steal_percent"].is_number(), "{column}: {row}");
        }
    }
    let page = fs::read_to_string(directory.path().join("page.html")).unwrap();
    assert_mentions(&page, &["Speed beside Kafka", " and Kafka 4."]);
    assert_eq!(entries(directory.path()), 1);
}

#[test]
fn bad_options_are_refused_before_anything_is_written() {
    let directory = scratch();
    for (words, cause) in [
        ("bench --override log.dirs=real", "cannot override log.dirs"),
        ("bench --override log.segment.bytes=x", "log.segment.bytes=x"),
        ("bench --override controller.quorum.voters=1@127.0.0.1:1", "cannot override controller"),
        ("bench --command-config client.properties", "--bootstrap-server"),
        ("bench suite --baseline missing", "is no file"),
        ("bench suite --kafka missing", "name the libs directory"),
        ("bench suite --compare missing", "cannot read --compare"),
        ("bench suite --report missing/page.html", "cannot write --report"),
        ("tune --replication-factor 3 --acks 1", "use --acks all"),
        ("bench --batches-per-request 2", "raise --partitions"),
        ("bench --connections 10000 --in-flight 10000", "the limit is 1024 MiB"),
        ("bench --http --idempotent", "cannot be used with"),
        ("bench --http 127.0.0.1:0", "go together"),
        ("bench --acks 0 --verify", "--acks 0"),
        ("bench --duration NaN", "expected seconds"),
        ("tune --dir missing", "existing, writable directory"),
        ("tune --report missing/page.html", "cannot write --report"),
        ("tune --override log.flush.interval.ms=5", "--max-loss-ms"),
    ] {
        run_in(directory.path(), words).fails_with(&[cause]);
    }
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn interrupted_tuner_leaves_no_broker_and_no_files() {
    let directory = scratch();
    let mut tuner = command("tune --duration 1000 --rate 100 --override journal.bytes=8388608");
    let mut tuner = Process::spawn(tuner.current_dir(directory.path()).stderr(Stdio::null()));
    let children = format!("/proc/{0}/task/{0}/children", tuner.0.id());
    let broker: u32 =
        wait_for("its broker", || fs::read_to_string(&children).unwrap().trim().parse().ok());
    assert_eq!(entries(directory.path()), 1);

    kill_process(Pid::from_child(&tuner.0), Signal::INT).unwrap();
    assert_eq!(tuner.exit().code(), Some(1));
    assert_eq!(entries(directory.path()), 0);
    assert!(!Path::new(&format!("/proc/{broker}")).exists());
}

#[test]
fn tuner_keeps_the_default_when_it_suffices_and_escapes_its_page() {
    let directory = scratch();
    let odd = directory.path().join("<script>&");
    fs::create_dir(&odd).unwrap();
    let words = format!(
        "tune {BRIEFLY} --repeats 2 --rate 1600 --min-throughput 1 --json --report page.html"
    );
    let findings = run_in(&odd, &words).json();

    let settings = findings["settings"].as_array().unwrap();
    assert_eq!(settings.len(), 7);
    assert_eq!(settings[0]["lost_records"]["max"], 0.0);
    assert_eq!(settings[0]["unsynced_records_peak"]["max"], 0.0);
    assert!(settings[6]["unsynced_records_peak"]["max"].as_f64().unwrap() > 0.0);
    assert_mentions(findings["advice"]["reason"].as_str().unwrap(), &["Keep the default"]);

    let page = fs::read_to_string(odd.join("page.html")).unwrap();
    assert_mentions(&page, &["&lt;script&gt;&amp;", "<svg", "Keep the default"]);
    assert!(!["<script", "src=", "href=", "NaN"].iter().any(|text| page.contains(text)));
    assert_eq!(entries(&odd), 1);
}

#[test]
fn suite_reports_a_missing_baseline_as_not_run() {
    let directory = scratch();
    let mut suite = command(&format!("bench suite --only peers --repeats 1 --json {BRIEFLY}"));
    suite.current_dir(directory.path()).env("PATH", directory.path());
    let rows = finish(suite, b"").json();
    assert_eq!(rows.as_array().unwrap().len(), 6);
    for row in rows.as_array().unwrap() {
        assert_eq!((&row["verdict"], &row["ratio"]), (&"not_run".into(), &Value::Null));
        assert!(row["flushline"]["median"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(entries(directory.path()), 0);
}

#[test]
#[ignore = "needs tests/requirements.txt"]
fn soak_keeps_its_clients_going_and_cleans_up() {
    let directory = scratch();
    let mut soak = std::process::Command::new("python3");
    soak.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/bench/soak.py")).args(["--minutes", "0.2"]);
    soak.arg("--binary").arg(flushline().get_program()).arg("--dir").arg(directory.path());
    let output = soak.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    assert_mentions(&text, &["memory_mib: ", "open_files: ", "p99_ms: "]);
    let read = text.lines().filter_map(|line| line.split('\t').nth(5)?.parse::<u64>().ok());
    assert!(read.sum::<u64>() > 0, "{text}");
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
}
