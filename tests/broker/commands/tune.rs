//! `flushline tune`.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn interrupted_tuner_leaves_no_broker_and_no_files() {
    let directory = scratch();
    let mut tuner =
        command_line("tune --duration 1000 --rate 100 --override journal.bytes=8388608");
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
        "tune {SHORT_RUN} --repeats 2 --rate 1600 --min-throughput 1 --json --report page.html"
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
