//! `bench/soak.py`.

use crate::harness::*;

#[test]
#[ignore = "needs the Python clients"]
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
