//! Looks into, checks and repairs a data directory that no broker is using.
//!
//! The tools read it with the broker's own recovery, so they see the logs that the next start
//! would, journalled records included, but not those that are only in a tail. Only [`Offline::repair`] changes anything.

mod inspect;
mod owners;
mod repair;
mod set_aside;
mod transactions;
mod verify;

use std::io::Write;
use std::rc::Rc;

pub use inspect::View;
pub use owners::KeyOwner;

use crate::clock::Clock;
use crate::config::Config;
use crate::disk::{Disk, Io};
use crate::error::{Damage, Error, OpenError};
use crate::format;
use crate::layout::Layout;
use crate::log::{LogState, LogTable};
use crate::parts::Parts;
use crate::paths::{DOCUMENTS, MANIFEST};
use crate::recovery::{Recovered, Rounds};

/// A data directory, opened for the tools.
pub struct Offline {
    io: Io,
    clock: Rc<dyn Clock>,
    layout: Layout,
    seed: u64,
    key_owner: KeyOwner,
}

/// The result of a check or a repair.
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
    Read(#[from] Error),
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
        let io = Io::new(disk);
        let missing =
            || OpenError::Damaged(Damage::new(io.disk.locate(MANIFEST), 0, "the file is missing"));
        let (layout, _) = Layout::load(&io, config).await?.ok_or_else(missing)?;
        Ok(Self { io, clock, layout, seed, key_owner: |_, _| None })
    }

    /// Has a repair report whose records it takes from an internal topic, such as which groups'.
    #[must_use]
    pub fn naming_key_owners(self, key_owner: KeyOwner) -> Self {
        Self { key_owner, ..self }
    }

    /// What `Store::save` last wrote as `name`, if that can still be read.
    pub async fn document(&self, name: &str) -> Option<Vec<u8>> {
        Some(format::document(u32::MAX).load(&self.io, name).await.ok()??.body.into())
    }

    /// Whether a crash has left records of flush windows, which only the next start reads.
    pub async fn has_flush_windows(&self) -> bool {
        for core in 0..self.layout.config.cores {
            let (disk, clock) = (Rc::clone(&self.io.disk), Rc::clone(&self.clock));
            if self.layout.parts(disk, clock, core, self.seed).tail.has_copies().await {
                return true;
            }
        }
        false
    }

    /// One core's logs as recovery finds them; the damage, if they cannot be known at all.
    async fn read_core(
        &self,
        number: usize,
        rounds: Rounds,
    ) -> Result<Result<(Parts, Recovered), Damage>, OpenError> {
        let parts =
            self.layout.parts(Rc::clone(&self.io.disk), Rc::clone(&self.clock), number, self.seed);
        match parts.recovery.read(rounds).await {
            Ok(recovered) => Ok(Ok((parts, recovered))),
            Err(OpenError::Damaged(damage)) => Ok(Err(damage)),
            Err(error) => Err(error),
        }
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
                    findings.note_all(&loaded.damage, out)?;
                    if mend {
                        format.mend(&self.io, path, &loaded).await;
                    }
                }
                Ok(_) => {}
                Err(OpenError::Damaged(damage)) => findings.note_beyond_repair(&damage, out)?,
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

    fn note_all<'a>(
        &mut self,
        damage: impl IntoIterator<Item = &'a Damage>,
        out: &mut dyn Write,
    ) -> std::io::Result<()> {
        damage.into_iter().try_for_each(|damage| self.note(damage, out))
    }

    fn note_beyond_repair(&mut self, damage: &Damage, out: &mut dyn Write) -> std::io::Result<()> {
        self.beyond_repair += 1;
        self.note(damage, out)?;
        writeln!(out, "  nothing here can rebuild that file")
    }
}

/// A store's logs, by name. They are copies, so that the table is free while they are read.
fn logs_by_name(table: &LogTable) -> impl Iterator<Item = LogState> {
    let name = |log: &LogState| (log.topic.clone(), log.partition.index(), log.id);
    let mut names = Vec::from_iter(table.all().values().map(|log| name(&log.state)));
    names.sort();
    names.into_iter().filter_map(|(_, _, id)| Some(table.get(id)?.state.clone()))
}
