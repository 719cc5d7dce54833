//! Looks into, checks and repairs a data directory that no broker is using.
//!
//! The tools read it with the broker's own recovery, so they see exactly the logs that the next
//! start would, journalled records included. Only [`Offline::repair`] changes anything.

mod inspect;
mod owners;
mod repair;
mod survey;
mod transactions;

use std::io::Write;
use std::rc::Rc;

pub use inspect::View;
pub use owners::KeyOwner;

use crate::disk::{Disk, Io};
use crate::names::{DOCUMENTS, MANIFEST};
use crate::recovery::{self, Reading};
use crate::store::Core;
use crate::{Clock, Config, Damage, Layout, OpenError, format};

/// A data directory, opened for the tools.
pub struct Offline {
    io: Io,
    clock: Rc<dyn Clock>,
    layout: Layout,
    seed: u64,
    key_owner: KeyOwner,
}

/// What a check or a repair came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    damaged: usize,
    beyond_repair: usize,
}

impl Findings {
    /// How many places are damaged, or were before the repair.
    pub fn damaged(self) -> usize {
        self.damaged
    }

    /// How many of them no repair can mend.
    pub fn beyond_repair(self) -> usize {
        self.beyond_repair
    }
}

/// Why a tool stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ToolError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Read(#[from] crate::Error),
    #[error("cannot print")]
    Output(#[from] std::io::Error),
    #[error("no partition is named {0}; `flushline inspect DIR` lists them")]
    NoSuchPartition(String),
}

impl Offline {
    /// # Errors
    /// If the manifest is missing, damaged in both copies, or newer than this build.
    pub async fn open(
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        seed: u64,
    ) -> Result<Self, OpenError> {
        Self::open_with(disk, clock, Config::new(1), seed).await
    }

    pub(crate) async fn open_with(
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        config: Config,
        seed: u64,
    ) -> Result<Self, OpenError> {
        let io = Io::new(disk, config.rules);
        let missing =
            || OpenError::Damaged(Damage::new(io.disk.locate(MANIFEST), 0, "the file is missing"));
        let (layout, _) = Layout::load(&io, config).await?.ok_or_else(missing)?;
        Ok(Self { io, clock, layout, seed, key_owner: |_, _| None })
    }

    /// Has a repair name those whose records it takes from an internal topic.
    #[must_use]
    pub fn naming_key_owners(self, key_owner: KeyOwner) -> Self {
        Self { key_owner, ..self }
    }

    /// What [`crate::Store::save`] last wrote as `name`, if that can still be read.
    pub async fn document(&self, name: &str) -> Option<Vec<u8>> {
        Some(format::document(u32::MAX).load(&self.io, name).await.ok()??.body.into())
    }

    /// One core's logs as recovery finds them; the damage, if they cannot be known at all.
    async fn read_core(&self, number: usize) -> Result<Result<(Core, Reading), Damage>, OpenError> {
        let core =
            self.layout.core(Rc::clone(&self.io.disk), Rc::clone(&self.clock), number, self.seed);
        match recovery::read(&core).await {
            Ok(reading) => Ok(Ok((core, reading))),
            Err(OpenError::Damaged(damage)) => Ok(Err(damage)),
            Err(error) => Err(error),
        }
    }

    /// Checks every checksum, and prints a line for each damaged place.
    ///
    /// # Errors
    /// If a file cannot be read, or has a newer format.
    pub async fn verify(&self, out: &mut dyn Write) -> Result<Findings, ToolError> {
        let mut findings = self.check_documents(false, out).await?;
        let (mut logs, mut batches, mut bytes) = (0, 0, 0);
        for number in 0..self.layout.config.cores {
            let (core, reading) = match self.read_core(number).await? {
                Ok(read) => read,
                Err(damage) => {
                    findings.hopeless(&damage, out)?;
                    continue;
                }
            };
            for torn in &reading.torn {
                writeln!(out, "torn tail, never synced, which the next start cuts: {torn}")?;
            }
            reading
                .lost
                .iter()
                .chain(&reading.damage)
                .try_for_each(|damage| findings.note(damage, out))?;
            for log in survey::logs(&core) {
                logs += 1;
                for segment in &log.segments {
                    let survey = survey::check(&core, &log, segment, |_, _| ()).await?;
                    (batches, bytes) = (batches + survey.batches, bytes + segment.size);
                    survey
                        .holes
                        .iter()
                        .chain(&survey.harmless)
                        .try_for_each(|damage| findings.note(damage, out))?;
                }
            }
        }
        writeln!(
            out,
            "checked {batches} batches, {bytes} bytes, in {logs} partitions: {} damaged places",
            findings.damaged
        )?;
        Ok(findings)
    }

    /// Checks the files that are kept in two copies, and rewrites a bad copy if `mend` is set.
    async fn check_documents(
        &self,
        mend: bool,
        out: &mut dyn Write,
    ) -> Result<Findings, ToolError> {
        let mut findings = Findings::default();
        let documents = DOCUMENTS.map(|path| (path, format::document(u32::MAX)));
        for (path, format) in [(MANIFEST, format::MANIFEST)].into_iter().chain(documents) {
            match format.load(&self.io, path).await {
                Ok(Some(loaded @ format::Loaded { damage: Some(_), .. })) => {
                    loaded.damage.iter().try_for_each(|damage| findings.note(damage, out))?;
                    if mend {
                        format.mend(&self.io, path, &loaded).await;
                    }
                }
                Ok(_) => {}
                Err(OpenError::Damaged(damage)) => findings.hopeless(&damage, out)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(findings)
    }
}

impl Findings {
    fn note(&mut self, damage: &Damage, out: &mut dyn Write) -> std::io::Result<()> {
        self.damaged += 1;
        writeln!(out, "{damage}")
    }

    fn hopeless(&mut self, damage: &Damage, out: &mut dyn Write) -> std::io::Result<()> {
        self.beyond_repair += 1;
        self.note(damage, out)?;
        writeln!(out, "  nothing here can rebuild that file")
    }
}

/// The first `len` bytes of a file; none if it is missing.
async fn head(io: &Io, path: &str, len: u64) -> Result<bytes::Bytes, OpenError> {
    io.head(path, len).await.map_err(|fault| OpenError::at(io, path, fault))
}
