//! Checks a machine against a broker's settings, and says what to change.
//!
//! It takes no lock and leaves no file, so it may run beside a broker.

mod disk;

use std::{fmt, fs};

use flushline_engine::Backend;

use crate::config::Settings;
use crate::node::open_files::OpenFiles;
use crate::security::NodeSecurity;

/// Below this, the open-file limit is likely to turn clients away.
const CONNECTIONS_FEW: u32 = 1000;

/// What each check found. It displays as a line for each, with the remedy below it.
pub struct Checkup(Vec<Finding>);

struct Finding {
    subject: &'static str,
    fact: String,
    verdict: Verdict,
}

enum Verdict {
    Fine,
    /// A broker runs, but worse than it could.
    Advice(String),
    /// A broker does not start, or cannot keep its promise.
    Problem(String),
}

impl Checkup {
    /// Takes about a second.
    pub fn of(settings: &Settings) -> Self {
        let mut findings = vec![kernel(settings), io_uring(settings)];
        findings.extend(disk::findings(settings));
        findings.extend([open_files(settings), memory(settings), huge_pages()]);
        if let Err(error) = NodeSecurity::new(settings) {
            findings.push(Finding::new("security", "unusable").problem(error));
        }
        Self(findings)
    }

    /// Whether something would stop a broker, or make it lose records.
    pub fn has_problems(&self) -> bool {
        self.0.iter().any(|finding| matches!(finding.verdict, Verdict::Problem(_)))
    }
}

impl fmt::Display for Checkup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { subject, fact, verdict } in &self.0 {
            let (mark, remedy) = match verdict {
                Verdict::Fine => ("ok", None),
                Verdict::Advice(remedy) => ("advice", Some(remedy)),
                Verdict::Problem(remedy) => ("PROBLEM", Some(remedy)),
            };
            writeln!(f, "{mark:<8} {subject:<11} {fact}")?;
            remedy.iter().try_for_each(|remedy| writeln!(f, "{:<20} {remedy}", ""))?;
        }
        Ok(())
    }
}

impl Finding {
    fn new(subject: &'static str, fact: impl ToString) -> Self {
        Self { subject, fact: fact.to_string(), verdict: Verdict::Fine }
    }

    fn advice(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Advice(remedy.to_string()), ..self }
    }

    fn problem(self, remedy: impl ToString) -> Self {
        Self { verdict: Verdict::Problem(remedy.to_string()), ..self }
    }
}

fn kernel(settings: &Settings) -> Finding {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let found = Finding::new("kernel", format!("Linux {release}"));
    match release.parse::<procfs::KernelVersion>() {
        Ok(version)
            if settings.io_backend == Backend::IoUring
                && version < procfs::KernelVersion::new(5, 19, 0) =>
        {
            found.advice("io_uring needs Linux 5.19 or later; upgrade, or set io.backend=threads")
        }
        _ => found,
    }
}

fn io_uring(settings: &Settings) -> Finding {
    let found = |fact| Finding::new("io_uring", fact);
    match (Backend::IoUring.probe(), settings.io_backend == Backend::IoUring) {
        (Ok(()), true) => found("available"),
        (Ok(()), false) => found("available, and not used").advice("remove io.backend=threads"),
        (Err(error), true) => found("not available").problem(error),
        (Err(_), false) => found("not available, and not needed with io.backend=threads"),
    }
}

fn open_files(settings: &Settings) -> Finding {
    match OpenFiles::divide(settings) {
        Ok(OpenFiles { connections, .. }) => {
            let found = Finding::new("open files", format!("enough for {connections} connections"));
            if connections < CONNECTIONS_FEW && settings.connections_max.is_none() {
                found.advice("for more, raise the hard limit: ulimit -n, or LimitNOFILE in systemd")
            } else {
                found
            }
        }
        Err(error) => Finding::new("open files", "too few").problem(error),
    }
}

fn memory(settings: &Settings) -> Finding {
    let (cores, mib) = (settings.budget.cores, settings.budget.total_bytes >> 20);
    let found = Finding::new("memory", format!("a budget of {mib} MiB for {cores} core(s)"));
    match crate::Machine::detect().memory_bytes.map(|bytes| bytes >> 20) {
        // Connections, groups and each partition's state come on top of the budget.
        Some(limit) if mib > limit / 4 * 3 => found.advice(format!(
            "this process may use only {limit} MiB; set memory.budget.bytes={}",
            (limit / 2) << 20
        )),
        _ => found,
    }
}

fn huge_pages() -> Finding {
    let found = |fact| Finding::new("huge pages", fact);
    let switch = "/sys/kernel/mm/transparent_hugepage/enabled";
    match fs::read_to_string(switch) {
        Ok(modes) if modes.contains("[never]") => found("turned off")
            .advice(format!("large writes are faster from them: echo madvise > {switch}")),
        Ok(_) => found("available"),
        Err(_) => found("unknown").advice(format!("{switch} cannot be read here; check the host")),
    }
}
