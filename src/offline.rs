//! `inspect`, `verify` and `repair`: tools for a data directory that no broker is using.

use std::io::{BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use flushline_engine::{Backend, DataDir, Offline, RealDisk, ToolError, View};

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
    /// Say what mending a damaged data directory would lose; mend it only with --apply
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
        // These tools wait for the disk, whichever way they reach it, and this way works anywhere.
        RealDisk::run(Backend::Threads, &directory, async |disk| {
            let offline = Offline::open(disk.clone(), disk, rand::random()).await?;
            match self.use_tool(&offline).await {
                Err(ToolError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {
                    Ok(ExitCode::FAILURE)
                }
                sound => Ok(if sound? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
            }
        })?
    }

    /// Returns false if damage was found and remains.
    async fn use_tool(&self, offline: &Offline) -> Result<bool, ToolError> {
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
            Self::Verify { .. } => Ok(offline.verify(&mut out).await?.damaged() == 0),
            Self::Repair { apply, .. } => {
                let findings = offline.repair(*apply, &mut out).await?;
                let (damaged, hopeless) = (findings.damaged(), findings.beyond_repair());
                match (damaged, apply) {
                    (0, _) => writeln!(out, "nothing to repair")?,
                    (_, true) => writeln!(
                        out,
                        "repaired {} of {damaged} damaged places",
                        damaged - hopeless
                    )?,
                    (_, false) => writeln!(
                        out,
                        "nothing was changed; to accept this, run it again with --apply"
                    )?,
                }
                Ok(damaged == 0 || (*apply && hopeless == 0))
            }
        }
    }
}
