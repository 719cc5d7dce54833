//! `flushline bench suite`.

use super::*;

#[test]
fn suite_compares_with_another_build_only_if_it_is_given_one() {
    let directory = scratch();
    let words = format!("bench suite --only previous --repeats 1 --max-mib 32 --json {SHORT_RUN}");
    assert_eq!(run_in(directory.path(), &words).json()[0]["verdict"], "not_run");
    std::os::unix::fs::symlink(flushline().get_program(), directory.path().join("old")).unwrap();
    let rows = run_in(directory.path(), &format!("{words} --baseline old")).json();
    assert!(rows[0]["ratio"].as_f64() > Some(0.0), "{rows}");
}

#[test]
fn suite_times_a_failover_until_every_partition_takes_writes() {
    let directory = scratch();
    let words = format!("bench suite --only failover --repeats 1 --max-mib 8 --json {SHORT_RUN}");
    let rows = run_in(directory.path(), &words).json();
    for row in [&rows[0], &rows[1]] {
        assert!(row["flushline"]["median"].as_f64() > Some(0.0), "{row}");
    }
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn suite_measures_tls_beside_plaintext() {
    let directory = scratch();
    let words = format!("bench suite --only tls --repeats 1 --max-mib 32 --json {SHORT_RUN}");
    let rows = run_in(directory.path(), &words).json();
    assert!(rows[0]["ratio"].as_f64() > Some(0.0), "{rows}");
}

/// The rows of one very short run of `groups`.
fn glance_at(groups: &str) -> Value {
    let words = "bench suite --repeats 1 --max-mib 16 --warm-up 0 --duration 0.1 --json --only";
    run_in(scratch().path(), &format!("{words} {groups}")).json()
}

#[test]
fn suite_measures_a_fetch_beside_idle_partitions_and_a_load_beside_busy_threads() {
    let rows = glance_at("idle-partitions,shared-cpu");
    for row in [&rows[0], &rows[1]] {
        assert!(row["ratio"].as_f64() > Some(0.0), "{row}");
    }
    let busy_percent = |column: &str| rows[1]["runs"][column][0]["busy_cpu_percent"].as_f64();
    assert!(busy_percent("flushline") > Some(0.0), "{}", rows[1]);
    assert_eq!(busy_percent("baseline"), Some(0.0));
}

#[test]
fn suite_times_small_writes_while_a_node_catches_up() {
    let row = &glance_at("node-catch-up")[0];
    assert!(row["ratio"].as_f64() > Some(0.0), "{row}");
    assert!(row["runs"]["flushline"][0]["other_work_mib"].as_f64() > Some(0.0), "{row}");
}

#[test]
fn suite_saves_a_result_and_later_compares_with_it() {
    let directory = scratch();
    let file = |name| directory.path().join(name);
    let words = format!("bench suite --only connections --repeats 2 --output new.json {SHORT_RUN}");
    let text = String::from_utf8(run_in(directory.path(), &words).success()).unwrap();
    assert_mentions(&text, &["200 connections", "not run: needs --kafka DIR"]);

    let mut old: Value = serde_json::from_slice(&fs::read(file("new.json")).unwrap()).unwrap();
    assert_eq!(old[2]["baseline_name"], "an echo server");
    assert!(old[2]["ratio"].as_f64() > Some(0.0), "{old}");
    old[0]["kafka"]["figure"] = serde_json::json!({"min": 4321, "median": 4321, "max": 4321});
    old[0]["flushline"] = serde_json::json!({"min": 1e12, "median": 1e12, "max": 1e12});
    fs::write(file("old.json"), old.to_string()).unwrap();
    let words = "bench suite --show new.json --compare old.json --markdown --report page.html";
    let text = String::from_utf8(run_in(directory.path(), words).success()).unwrap();
    assert_mentions(&text, &["| -100% | WORSE |", "0 better, 1 worse"]);
    assert_mentions(&fs::read_to_string(file("page.html")).unwrap(), &["<svg", "WORSE"]);

    run_in(directory.path(), "bench suite --show old.json --plot plot.svg").success();
    let plot = fs::read_to_string(file("plot.svg")).unwrap();
    assert_mentions(&plot, &["<svg xmlns", "200 connections", ">4,321<"]);
    run_in(directory.path(), "bench suite --show new.json --plot plot.svg")
        .fails_with(&["measure one with --kafka DIR"]);

    run_in(directory.path(), "bench suite --show page.html").fails_with(&["is not a result"]);
    run_in(directory.path(), "bench suite --compare old.json --output ./old.json")
        .fails_with(&["would replace"]);
}

#[test]
fn suite_keeps_the_other_figures_when_one_measurement_fails() {
    let directory = scratch();
    fs::write(directory.path().join("old"), "no program").unwrap();
    let words = "bench suite --only idle,previous --baseline old --repeats 1 --max-mib 32 --json";
    let output = run_in(directory.path(), &format!("{words} {SHORT_RUN}"));
    assert_eq!(output.code, Some(1), "{}", output.stderr);
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let verdicts: Vec<_> = rows.iter().map(|row| &row["verdict"]).collect();
    assert_eq!(verdicts, ["measured", "measured", "measured", "failed"]);
    assert!(rows.iter().all(|row| row["flushline"]["median"].as_f64() > Some(0.0)));
}

#[test]
#[ignore = "needs Java, fio and tests/programs/java/install-kafka"]
fn suite_measures_both_forms_of_kafka_and_the_disk() {
    let directory = scratch();
    let mut suite = command_line(&format!(
        "bench suite --only bulk,tail --repeats 1 --jit-warm-up 0 --rate 1600 --max-mib 32 \
         --json --report page.html {SHORT_RUN}"
    ));
    suite.arg("--kafka").arg(kafka_libs()).current_dir(directory.path());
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
fn suite_reports_a_missing_baseline_as_not_run() {
    let directory = scratch();
    let mut suite =
        command_line(&format!("bench suite --only peers --repeats 1 --json {SHORT_RUN}"));
    suite.current_dir(directory.path()).env("PATH", directory.path());
    let rows = finish(suite, b"").json();
    assert_eq!(rows.as_array().unwrap().len(), 6);
    for row in rows.as_array().unwrap() {
        assert_eq!((&row["verdict"], &row["ratio"]), (&"not_run".into(), &Value::Null));
        assert!(row["flushline"]["median"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(entries(directory.path()), 0);
}
