//! `flushline doctor` finds what would stop a broker, names the remedy, and changes nothing.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

fn doctor(directory: &Path, settings: &[&str]) -> Command {
    let mut command = flushline();
    command.args(["doctor", "--override", &format!("log.dirs={}", directory.display())]);
    command.args(settings.iter().map(|setting| format!("--override={setting}")));
    command
}

/// Whether the command found no problem, and its output.
fn run_doctor(mut command: Command) -> (bool, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(text.contains("PROBLEM").into()), "{text}");
    (output.status.success(), text)
}

#[test]
fn fit_machine_passes_and_no_directory_is_made() {
    let parent = scratch();
    let (passed, text) = run_doctor(doctor(&parent.path().join("not/yet"), &[]));
    assert!(passed, "{text}");
    assert_mentions(&text, &["Linux", "io_uring", "O_DIRECT", "MiB free", "4 KiB", "connections"]);
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
}

#[test]
fn directory_in_use_can_be_checked() {
    let broker = Broker::new().started();
    assert!(run_doctor(doctor(&broker.data_dir(), &[])).0);
    broker.client().create_topic("unharmed", 1, &[]);
}

#[test]
fn blocked_io_uring_is_a_problem_only_if_it_is_needed() {
    let (directory, seccomp) = (scratch(), Seccomp::without_io_uring());
    let (passed, text) = seccomp.around(|| run_doctor(doctor(directory.path(), &[])));
    assert!(!passed);
    assert_mentions(&text, &["io.backend=threads", "seccomp"]);
    assert!(seccomp.around(|| run_doctor(doctor(directory.path(), &["io.backend=threads"]))).0);
}

#[test]
fn unusable_directory_is_a_problem() {
    let directory = scratch();
    let file = directory.path().join("meta.properties");
    fs::write(&file, "version=1\n").unwrap();
    for (path, cause) in [(directory.path(), "Kafka's own data"), (&file, "Not a directory")] {
        let (passed, text) = run_doctor(doctor(path, &[]));
        assert!(!passed);
        assert_mentions(&text, &[cause, "log.dirs"]);
    }
}

#[test]
fn low_limit_on_open_files_is_a_problem() {
    let directory = scratch();
    let (doctor, mut limited) = (doctor(directory.path(), &[]), Command::new("sh"));
    limited.args(["-c", r#"ulimit -n 64 && exec "$@""#, "sh"]);
    limited.arg(doctor.get_program()).args(doctor.get_args());
    let (passed, text) = run_doctor(limited);
    assert!(!passed);
    assert_mentions(&text, &["64 open files", "ulimit -n"]);
}
