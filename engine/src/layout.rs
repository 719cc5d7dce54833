//! The manifest, which says which journals a data directory has, and the switch to a new set.
//!
//! The first start, and a change of the core count, are one procedure: move all records to their
//! segments' own files, write new journals with their checkpoints, and only then replace the
//! manifest.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, Ending};
use crate::clock::Clock;
use crate::config::Config;
use crate::disk::{Disk, Fault, Io};
use crate::env::Env;
use crate::error::{Damage, Error, OpenError};
use crate::format;
use crate::journal::JournalFile;
use crate::log::LogState;
use crate::parts::Parts;
use crate::paths::{CoreFiles, FileId, JOURNALS, LOGS, MANIFEST};
use crate::recovery::Rounds;
use crate::rules::without_rule;
use crate::space::Accounts;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Manifest {
    generation: u64,
    /// Zero until the first start has written its journals.
    cores: u32,
    /// The length of each journal, if the generation was written in format 1.
    ring_bytes: u64,
}

/// A data directory whose journals fit the configuration. Each core opens its store from it.
#[derive(Clone)]
pub struct Layout {
    pub(crate) config: Config,
    manifest: Manifest,
    accounts: Arc<Accounts>,
    /// How many producers the logs of all cores know.
    pub(crate) producers: Arc<AtomicUsize>,
}

impl Layout {
    /// Call it once, before any store is opened.
    ///
    /// # Errors
    /// If the manifest is damaged or newer than this build, or new journals are needed and either
    /// cannot be written or would replace a damaged one.
    pub async fn prepare(
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        config: Config,
        seed: u64,
    ) -> Result<Self, OpenError> {
        let io = Io::new(disk);
        // After `kill -9`, the manifest's name may be only in the drive's cache.
        io.sync_directory(".").await.map_err(|fault| io.open_error(".", fault))?;
        let current = match Self::load(&io, config).await? {
            // Each core converts its own files. This comes first, so that an earlier release refuses
            // the directory as a whole.
            Some((layout, loaded)) if loaded.version == 1 => {
                write_manifest(&io, layout.manifest).await?;
                layout
            }
            Some((layout, loaded)) => {
                format::MANIFEST.mend(&io, MANIFEST, &loaded).await;
                layout
            }
            None => {
                write_manifest(&io, Manifest::default()).await?;
                Self::of(Manifest::default(), config)
            }
        };
        let fits = current.config.cores == config.cores;
        let before = current.config.cores;
        let advise = |error: &OpenError| {
            if before > 0 && matches!(error, OpenError::NoSpace { .. }) {
                tracing::error!(
                    "a change of num.cores needs free space; start with num.cores={before}"
                );
            }
        };
        let layout = match fits {
            true => current,
            false => current.switch(&io, clock, config, seed).await.inspect_err(advise)?,
        };
        layout
            .remove_other_generations(&io)
            .await
            .map_err(|fault| io.open_error(JOURNALS, fault))?;
        Ok(layout)
    }

    /// The layout that the manifest describes; `None` if no broker has stored anything here.
    pub(crate) async fn load(
        io: &Io,
        config: Config,
    ) -> Result<Option<(Self, format::Loaded)>, OpenError> {
        if let Some(loaded) = format::MANIFEST.load(io, MANIFEST).await? {
            return Ok(Some((Self::of(loaded.decode(io, MANIFEST)?, config), loaded)));
        }
        for directory in [JOURNALS, LOGS] {
            if !io.list(directory).map_err(|fault| io.open_error(directory, fault))?.is_empty() {
                let cause = format!("the file is missing, though {directory}/ has files");
                return Err(OpenError::Damaged(Damage::new(io.disk.locate(MANIFEST), 0, cause)));
            }
        }
        Ok(None)
    }

    fn of(manifest: Manifest, config: Config) -> Self {
        let config = Config { cores: manifest.cores as usize, ..config };
        let (accounts, producers) = Default::default();
        Self { config, manifest, accounts, producers }
    }

    /// The parts of the store of core number `core`, with no logs yet.
    pub(crate) fn parts(
        &self,
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        core: usize,
        seed: u64,
    ) -> Parts {
        let files = CoreFiles { generation: self.manifest.generation, core };
        let env = Env::new(disk, clock, self.config, files, seed);
        Parts::new(env, Arc::clone(&self.accounts), self.manifest.ring_bytes)
    }

    async fn switch(
        self,
        io: &Io,
        clock: Rc<dyn Clock>,
        config: Config,
        seed: u64,
    ) -> Result<Self, OpenError> {
        let (mut logs, mut deleted, mut ending) =
            (Vec::<LogState>::new(), Vec::new(), Ending::Clean);
        for number in 0..self.config.cores {
            let parts = self.parts(Rc::clone(&io.disk), Rc::clone(&clock), number, seed);
            if parts.tail.open().await? {
                parts.recovery.recover().await?;
                if let Err(Error::Offline(cause)) = parts.logs.check_online() {
                    let file = io.disk.locate(JOURNALS);
                    return Err(OpenError::Io { file, cause: cause.to_string() });
                } else if !parts.tail.is_empty() {
                    return Err(OpenError::NoSpace { file: io.disk.locate(JOURNALS) });
                }
            } else {
                parts.recovery.read(Rounds::Dropped).await?.report()?;
            }
            if !parts.recovery.stopped_cleanly() {
                ending = Ending::Lossy;
            }
            // Only a closed segment's last block may go to its file.
            parts.logs.update_all(|log| log.state.close_last_segment());
            parts.mover.drain().await?;
            deleted.extend(parts.logs.garbage().deleted().map(|log| log.directory.clone()));
            logs.extend(parts.logs.take_all());
        }

        let manifest = Manifest {
            generation: self.manifest.generation + 1,
            cores: config.cores as u32,
            ring_bytes: 0,
        };
        without_rule!(ManifestLast => write_manifest(io, manifest).await?);
        let directories = async {
            self.remove_other_generations(io).await?;
            io.create_directory(JOURNALS).await?;
            io.create_directory(LOGS).await?;
            io.sync_directory(".").await
        };
        directories.await.map_err(|fault| io.open_error(JOURNALS, fault))?;
        let count = logs.len();
        try_join_all((0..config.cores).map(|core| {
            let owned = logs.extract_if(.., |log| log.partition.owner(config.cores) == core);
            let owned = owned.map(LogState::into_stored).collect();
            let checkpoint = Checkpoint::first(ending, owned, std::mem::take(&mut deleted));
            let checkpoint = format::CHECKPOINT.two_copies(&format::encode(&checkpoint));
            async move {
                let files = CoreFiles { generation: manifest.generation, core };
                let (id, path) = (FileId::FIRST_JOURNAL, files.checkpoint());
                JournalFile::create(io, files, id, config.file_bytes_min(), || true)
                    .await
                    .map_err(|fault| io.open_error(&files.shared(id), fault))?;
                io.replace(&path, checkpoint).await.map_err(|fault| io.open_error(&path, fault))
            }
        }))
        .await?;
        write_manifest(io, manifest).await?;
        if self.config.cores > 0 {
            tracing::info!(
                "moved {count} logs from {} journals to {}",
                self.config.cores,
                config.cores
            );
        }
        Ok(Self::of(manifest, config))
    }

    async fn remove_other_generations(&self, io: &Io) -> Result<(), Fault> {
        let mut names = io.list(JOURNALS)?;
        names.retain(|name| {
            CoreFiles::generation_of(name)
                .is_some_and(|generation| generation != self.manifest.generation)
        });
        for name in &names {
            io.remove(&format!("{JOURNALS}/{name}"), false).await?;
        }
        if names.is_empty() { Ok(()) } else { io.sync_directory(JOURNALS).await }
    }
}

async fn write_manifest(io: &Io, manifest: Manifest) -> Result<(), OpenError> {
    let file = format::MANIFEST.two_copies(&format::encode(&manifest));
    io.replace(MANIFEST, file).await.map_err(|fault| io.open_error(MANIFEST, fault))
}
