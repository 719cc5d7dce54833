//! The shipped seccomp profile, settings and shell completions work with the binary, and both I/O
//! backends read each other's data.

use std::process::Command;

use crate::harness::*;

#[test]
fn data_moves_between_io_uring_and_threads_under_the_shipped_profile() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let mut values = Vec::new();
    for backend in ["io_uring", "threads", "io_uring"] {
        broker.kill();
        broker = broker.with("io.backend", backend).confined_by(Seccomp::shipped()).started();
        let client = broker.client();
        assert!(client.values("t", 0) == values);
        for len in [10, 700_000, 700_000, 5000] {
            values.push(noise(values.len() as u64, len));
            client.produce("t", 0, batch(&values[values.len() - 1..])).unwrap();
        }
        assert_eq!(broker.get("/health/ready").0, 200);
    }
    broker.stop();
    let verify = || flushline().arg("verify").arg(broker.data_dir()).output().unwrap();
    assert!(Seccomp::without_io_uring().around(verify).status.success());
}

#[test]
fn bench_runs_under_the_shipped_profile() {
    let directory = scratch();
    let mut bench = flushline();
    bench
        .args(["bench", "--duration=0.2", "--warm-up=0", "--verify", "--dir"])
        .arg(directory.path());
    let output = Seccomp::shipped().around(|| bench.output().unwrap());
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn shipped_settings_are_valid() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/server.properties");
    let output = flushline().args(["serve", "--check", file]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn bash_completes_a_command_and_its_options() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(flushline "$@") COMP_CWORD=$#
        _flushline flushline "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" && echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [(&["doc"][..], "doctor\n"), (&["topics", "--cre"], "--create\n")] {
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", script]).arg(flushline().get_program()).args(typed).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), offered);
    }
}
