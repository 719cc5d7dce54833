//! The files under `grafana/`, against a real Prometheus that scrapes a real broker.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::values;
use crate::groups::calls::GroupClient;
use crate::harness::*;

/// Anything may be a group's name.
const GROUP: &str = "billing\"} 1\n\\é";

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("grafana").join(path)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

struct Prometheus {
    _process: Process,
    address: String,
    _scratch: TempDir,
}

impl Prometheus {
    /// With the shipped configuration, but for the brokers' ports and shorter intervals.
    fn scraping(brokers: &[&Broker]) -> Self {
        let scratch = scratch();
        let path = |name| scratch.path().join(name);
        let config = fs::read_to_string(shipped("prometheus/prometheus.yml")).unwrap();
        let targets: Vec<_> = brokers.iter().map(|broker| broker.metrics_address()).collect();
        let config = config.replace(r#"["127.0.0.1:9644"]"#, &format!("{targets:?}"));
        fs::write(path("prometheus.yml"), config.replace("_interval: 15s", "_interval: 1s"))
            .unwrap();
        fs::copy(shipped("prometheus/alerts.yml"), path("alerts.yml")).unwrap();
        let process = Process::spawn(
            Command::new("prometheus")
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .arg("--web.listen-address=127.0.0.1:0")
                .current_dir(scratch.path())
                .stderr(File::create(path("log")).unwrap()),
        );
        let address = wait_for("Prometheus to start", || {
            let log = fs::read_to_string(path("log")).unwrap();
            let line = log.lines().find(|line| line.contains("msg=\"Listening on\""))?;
            let address = line.split_once("address=")?.1.split(' ').next()?;
            log.contains("Server is ready").then(|| address.to_owned())
        });
        Self { _process: process, address, _scratch: scratch }
    }

    #[track_caller]
    fn api(&self, path: &str, argument: &str) -> Value {
        let encoded: String = argument.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, body) = http_get(&self.address, &format!("/api/v1/{path}{encoded}"));
        assert_eq!(status, 200, "{argument}: {body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    /// The values that are numbers.
    #[track_caller]
    fn query(&self, expression: &str) -> Vec<f64> {
        let data = self.api("query?query=", expression);
        let values =
            list(&data["result"]).iter().map(|it| string(&it["value"][1]).parse().unwrap());
        values.filter(|value: &f64| value.is_finite()).collect()
    }

    fn has(&self, expression: &str) -> bool {
        !self.query(expression).is_empty()
    }

    fn rules(&self) -> Vec<Value> {
        let data = self.api("rules", "");
        list(&data["groups"]).iter().flat_map(|group| list(&group["rules"]).to_vec()).collect()
    }

    /// A misspelt metric is no error to Prometheus, and an alert on one would stay silent.
    #[track_caller]
    fn assert_knows_metrics_of(&self, expression: &str) {
        let words = expression.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_metric = |word: &&str| {
            *word == "up"
                || ["flushline_", "kafka_", "process_"].iter().any(|it| word.starts_with(it))
        };
        let metrics: Vec<_> = words.filter(is_metric).collect();
        assert!(!metrics.is_empty(), "no metric in {expression}");
        for metric in &metrics {
            assert!(self.has(metric), "no {metric} for {expression}");
        }
    }
}

fn check_dashboard(prometheus: &Prometheus, name: &str) {
    let json = fs::read(shipped(&format!("dashboards/{name}.json"))).unwrap();
    let dashboard: Value = serde_json::from_slice(&json).unwrap();
    let variables = list(&dashboard["templating"]["list"]);
    // As Grafana does while "All" is chosen.
    let fill = |text: &Value| {
        let text = string(text).replace("$__rate_interval", "5m");
        let text = variables.iter().fold(text, |text, variable| {
            let all = variable["allValue"].as_str().unwrap_or(".+");
            text.replace(&format!("${}", string(&variable["name"])), all)
        });
        assert!(!text.contains('$'), "an undeclared variable in {text}");
        text
    };
    for variable in variables.iter().filter(|variable| variable["type"] == "query") {
        let query = fill(&variable["query"]);
        let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        let choices = prometheus.api(&format!("label/{label}/values?match[]="), series);
        assert!(!list(&choices).is_empty(), "nothing to choose from in {query}");
    }
    for panel in list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
        let title = &panel["title"];
        assert!(!string(&panel["description"]).is_empty(), "{title} is not explained");
        assert!(
            !string(&panel["fieldConfig"]["defaults"]["unit"]).is_empty(),
            "{title} has no unit"
        );
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
        assert!(!list(&panel["targets"]).is_empty(), "{title} has no query");
        for target in list(&panel["targets"]) {
            let expression = string(&target["expr"]);
            assert!(expression.contains("$instance"), "{title} ignores the instance");
            let expression = fill(&target["expr"]);
            assert!(prometheus.has(&expression), "{title} shows nothing: {expression}");
            prometheus.assert_knows_metrics_of(&expression);
        }
    }
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn every_dashboard_query_has_data_and_every_alert_evaluates() {
    let mut broker = Broker::new().started();
    let prometheus = Prometheus::scraping(&[&broker]);
    let client = broker.client();
    client.create_topic("t", 4, &[]);
    client.create_topic("windowed", 1, &[("flush.ms", "500"), ("flush.messages", "20")]);
    let group = GroupClient::new(&client, GROUP).loaded();
    let records = |count| batch(&vec![noise(0, 100); count]);
    // Scrapes on both sides of a whole round of load give every rate a value.
    wait_until("four scrapes under load", || {
        for partition in 0..4 {
            let offset = client.produce("t", partition, records(10)).unwrap();
            client.fetch("t", partition, offset).unwrap();
            group.commit("t", partition, offset).unwrap();
        }
        // The first is too large for the window, and is held.
        for count in [30, 3] {
            client.produce("windowed", 0, records(count)).unwrap();
        }
        client.produce("t", 99, records(1)).unwrap_err();
        prometheus.has("changes(flushline_produce_errors_total[5m]) >= 3")
    });

    assert_eq!(fs::read_dir(shipped("dashboards")).unwrap().count(), 4);
    // The fourth needs a cluster, and has a test of its own.
    for name in ["overview", "durability", "topics"] {
        check_dashboard(&prometheus, name);
    }
    let lag = format!("sum(kafka_consumergroup_lag{{consumergroup={GROUP:?}}}) == 40");
    wait_until("the group's last lag", || prometheus.has(&lag));

    wait_until("every rule's turn", || {
        prometheus.rules().iter().all(|it| it["health"] != "unknown")
    });
    let runbook = include_str!("../../../docs/monitoring.md");
    let cases = fs::read_to_string(shipped("prometheus/alerts.test.yml")).unwrap();
    for rule in prometheus.rules() {
        let name = string(&rule["name"]);
        assert_eq!(rule["health"], "ok", "{name}: {}", rule["lastError"]);
        prometheus.assert_knows_metrics_of(string(&rule["query"]));
        let anchor = format!("docs/monitoring.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], anchor);
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name} has no runbook entry");
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name} has no unit test");
    }

    let page = broker.scratch().join("page");
    fs::write(&page, broker.get("/metrics").1).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(page).unwrap()));
    broker.stop();
    for alert in ["FlushlineProduceErrors", "FlushlineBrokerDown"] {
        wait_until(alert, || {
            prometheus.has(&format!("last_over_time(ALERTS{{alertname=\"{alert}\"}}[5m])"))
        });
    }
}

#[test]
#[ignore = "needs prometheus"]
fn lost_node_shows_on_the_replication_dashboard_and_in_the_alerts() {
    let mut cluster = Cluster::new(3).started();
    let lost = cluster.controller() % 3 + 1;
    let [second, third] = [lost % 3 + 1, (lost + 1) % 3 + 1];
    cluster.create_topic_on("t", &[&[lost, second, third]], &[]);
    cluster.create_topic_on("lone", &[&[lost]], &[]);
    cluster.create_topic_on("pair", &[&[second, lost]], &[("min.insync.replicas", "2")]);
    let prometheus = Prometheus::scraping(&[&cluster[1], &cluster[2], &cluster[3]]);
    wait_until("a scrape of each", || prometheus.has("sum(flushline_serving) == 3"));

    cluster[lost].kill();
    cluster.await_isr("pair", 0, &[second]);
    let client = cluster.leader_client("t", 0);
    client.produce("t", 0, batch(&["a", "b"])).unwrap();
    for expression in [
        "sum(flushline_under_replicated_partitions) == 2",
        "sum(flushline_under_min_isr_partitions) == 1",
        "min(flushline_offline_partitions) == 1",
        "max(flushline_replica_lag_records) == 2",
        "sum(increase(flushline_leader_election_duration_seconds_count[5m])) > 0",
        r#"ALERTS{alertname="FlushlinePartitionsOffline"}"#,
        r#"ALERTS{alertname="FlushlineUnderMinInSync"}"#,
        r#"ALERTS{alertname="FlushlineUnderReplicated"}"#,
    ] {
        wait_until(expression, || prometheus.has(expression));
    }
    check_dashboard(&prometheus, "replication");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_configuration_and_the_rules_tests() {
    let promtool =
        |words: [&str; 2], file| run(Command::new("promtool").args(words).arg(shipped(file)));
    promtool(["check", "config"], "prometheus/prometheus.yml");
    promtool(["test", "rules"], "prometheus/alerts.test.yml");
}

#[test]
#[ignore = "needs prometheus, and root to mount a disk"]
fn percentiles_on_a_slow_disk_are_those_that_the_benchmark_saw() {
    const FLUSH_SECONDS: f64 = 0.04;
    const LATENCY: &str = "flushline_produce_latency_seconds";
    let disk = VolatileDisk::up(&["--flush-ms", &(FLUSH_SECONDS * 1000.0).to_string()]);
    let broker = disk.broker().started();
    let prometheus = Prometheus::scraping(&[&broker]);
    let words =
        "bench --json --warm-up 0 --duration 8 --connections 16 --in-flight 1 --batch-size 0";
    let (mut bench, report) = (flushline(), broker.scratch().join("report"));
    bench.args(words.split(' ')).args(["--bootstrap-server", &broker.address()]);
    let mut bench = Process::spawn(bench.stdout(File::create(&report).unwrap()));
    broker.await_metric("waiting_records", |records| records > 0.0);
    assert!(bench.exit().success());
    let report: Value = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();

    let requests = broker.metric("produce_latency_seconds_count");
    // The benchmark leaves out the requests that were in flight when its time was up.
    assert!((0.0..=32.0).contains(&(requests - report["batches"].as_f64().unwrap())), "{requests}");
    wait_until("the last scrape", || prometheus.query(&format!("{LATENCY}_count")) == [requests]);
    let bounds = prometheus.api("label/le/values?match[]=", &format!("{LATENCY}_bucket"));
    let bucket = |seconds: f64| {
        list(&bounds).iter().filter(|le| string(le).parse::<f64>().unwrap() < seconds).count()
    };
    let quantile = |q, of| prometheus.query(&format!("histogram_quantile({q}, {of}_bucket)"))[0];
    for (q, name) in [(0.5, "p50_ms"), (0.99, "p99_ms")] {
        let seen = report["acknowledgement"][name].as_f64().unwrap() / 1000.0;
        let exported = quantile(q, LATENCY);
        println!("quantile {q}: the benchmark saw {seen} s, and Prometheus gives {exported} s");
        assert!(seen >= FLUSH_SECONDS && bucket(seen).abs_diff(bucket(exported)) <= 1);
    }
    assert!(bucket(quantile(0.5, "flushline_sync_duration_seconds")) >= bucket(FLUSH_SECONDS));
    assert_eq!(broker.metric("waiting_records"), 0.0);
    let waits = values(&broker.get("/metrics").1, "flushline_core_disk_wait_seconds_total");
    assert!((waits.iter().sum::<f64>() - broker.metric("sync_duration_seconds_sum")).abs() < 1e-6);
}
