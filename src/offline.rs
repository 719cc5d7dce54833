//! `inspect`, `verify` and `repair`: tools for a data directory that no broker is using.

use std::collections::BTreeSet;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use flushline_engine::{Backend, DataDir, Findings, Offline, OpenError, RealDisk, ToolError, View};
use serde_json::Value;

const REPLACE_REPLICA: &str = "replace this replica: run `flushline cluster unregister --id N`, \
    and start the node on an empty data directory, so that it copies the other nodes' records; \
    keep this directory until no partition is unavailable";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the partitions, segments, batches or journal of a data directory
    Inspect {
        /// The data directory of a stopped broker
        dir: PathBuf,
        /// What to list
        #[arg(value_enum, default_value_t = Listing::Partitions)]
        what: Listing,
        /// Only this partition, such as orders-0
        #[arg(long)]
        partition: Option<String>,
    },
    /// Check every checksum in a data directory; exit with 1 if anything is damaged
    Verify {
        /// The data directory of a stopped broker
        dir: PathBuf,
    },
    /// Say what repairing a damaged data directory would lose; repair it only with --apply
    Repair {
        /// The data directory of a stopped broker
        dir: PathBuf,
        /// Give up the damaged records, after copying their files to DIR/damaged
        #[arg(long)]
        apply: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Listing {
    Partitions,
    Segments,
    Batches,
    Journal,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let (Self::Inspect { dir, .. } | Self::Verify { dir } | Self::Repair { dir, .. }) = &self;
        let directory = DataDir::lock_existing(dir)?;
        // These tools are bound by the disk on either backend, and threads work on any kernel.
        RealDisk::run(Backend::Threads, &directory, async |disk| {
            let offline = match Offline::open(disk.clone(), disk, rand::random()).await {
                Err(OpenError::Damaged(damage)) => anyhow::bail!("{damage}; {}", last_resort(None)),
                opened => opened?.naming_key_owners(key_owner),
            };
            match self.use_tool(&offline).await {
                Err(ToolError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {
                    Ok(ExitCode::FAILURE)
                }
                is_sound => Ok(if is_sound? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
            }
        })?
    }

    /// Returns false if damage was found and remains.
    async fn use_tool(&self, offline: &Offline) -> Result<bool, ToolError> {
        if offline.has_flush_windows().await {
            eprintln!(
                "note: a tail file holds records of a flush window, which are not shown or checked \
                 here; the next start recovers them"
            );
        }
        let mut out = std::io::stdout().lock();
        match self {
            Self::Inspect { what, partition, .. } => {
                let view = match what {
                    Listing::Partitions => View::Partitions,
                    Listing::Segments => View::Segments,
                    Listing::Batches => View::Batches,
                    Listing::Journal => View::Journal,
                };
                let mut out = BufWriter::new(out);
                offline.inspect(view, partition.as_deref(), &mut out).await?;
                out.flush()?;
                Ok(true)
            }
            Self::Verify { .. } => {
                let findings = offline.verify(&mut out).await?;
                let repair = "run `flushline repair DIR` to see what giving up the damage would \
                              lose, and again with --apply to accept that";
                advise(offline, findings, Some(repair), &mut out).await?;
                Ok(findings.damaged() == 0)
            }
            Self::Repair { apply, .. } => {
                let findings = offline.repair(*apply, &mut out).await?;
                let (damaged, unrepairable) = (findings.damaged(), findings.beyond_repair());
                match (damaged, apply) {
                    (0, _) => writeln!(out, "nothing to repair")?,
                    (_, true) => writeln!(
                        out,
                        "repaired {} of {damaged} damaged places",
                        damaged - unrepairable
                    )?,
                    (_, false) => writeln!(out, "{damaged} damaged places; nothing was changed")?,
                }
                let repair = "to accept the losses above, run this again with --apply";
                advise(offline, findings, (!apply).then_some(repair), &mut out).await?;
                Ok(damaged == 0 || (*apply && unrepairable == 0))
            }
        }
    }
}

/// Ends the output with the next steps, if anything was damaged. `repair` is the step that repairs
/// the directory, unless that is done.
async fn advise(
    offline: &Offline,
    findings: Findings,
    repair: Option<&str>,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    if findings.damaged() == 0 {
        return Ok(());
    }
    let is_in_cluster = is_in_cluster(offline).await;
    writeln!(out, "\nwhat to do:")?;
    if findings.beyond_repair() > 0 {
        return writeln!(out, "- {}", last_resort(is_in_cluster));
    }
    if let Some(repair) = repair {
        writeln!(out, "- {repair}")?;
    }
    if is_in_cluster != Some(true) {
        return writeln!(out, "- start the broker");
    }
    writeln!(
        out,
        "- start the node; it copies damaged and repaired records from the other replicas, and \
         gives up only those that none has\n\
         - if its disk is failing, copy the partitions that have no other replica with \
         `flushline reassign`, and then {REPLACE_REPLICA}"
    )
}

/// What to do about a file that no repair can rebuild.
fn last_resort(is_in_cluster: Option<bool>) -> String {
    match is_in_cluster {
        Some(true) => REPLACE_REPLICA.to_owned(),
        Some(false) => "restore the data directory from a backup".to_owned(),
        None => format!(
            "in a cluster, {REPLACE_REPLICA}; only a broker that runs alone needs its backup"
        ),
    }
}

/// Whether the metadata has the registrations of several data directories; `None` if it is lost.
async fn is_in_cluster(offline: &Offline) -> Option<bool> {
    let parse = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).ok();
    let log = offline.document("metadata").await.and_then(parse);
    let snapshot = offline.document("metadata.snapshot").await.and_then(parse);
    let is_complete = log.as_ref().is_some_and(|log| log["purged"].is_null() || snapshot.is_some());
    let (mut values, mut directories) =
        (Vec::from_iter(log.iter().chain(&snapshot)), BTreeSet::new());
    while let Some(value) = values.pop() {
        directories.extend(value["directory"].as_str());
        values.extend(value.as_array().into_iter().flatten());
        values.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    (is_complete || directories.len() > 1).then_some(directories.len() > 1)
}

/// The group or transactional id in a key of an internal topic, as docs/storage-format.md has it.
fn key_owner(topic: &str, key: &[u8]) -> Option<String> {
    let (kind, name, rest_lens) = match (topic, key.strip_prefix(b"F\x01")?) {
        ("__consumer_offsets", [0, name @ ..]) => ("group", name, 0..=0),
        // A topic's id with its length, and a partition's number.
        ("__consumer_offsets", [1, name @ ..]) => ("group", name, 18..=22),
        ("__transaction_state", name) => ("transactional id", name, 0..=0),
        _ => return None,
    };
    let (len, name) = match name {
        [low @ ..0x80, name @ ..] => (usize::from(*low), name),
        [low, high @ ..0x80, name @ ..] => {
            (usize::from(low & 0x7f) | usize::from(*high) << 7, name)
        }
        _ => return None,
    };
    let (name, rest) = name.split_at_checked(len)?;
    let name = str::from_utf8(name).ok()?;
    (!name.is_empty() && rest_lens.contains(&rest.len())).then(|| format!("{kind} {name:?}"))
}
