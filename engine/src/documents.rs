//! Small files that the store's user keeps beside the logs. Each holds two checksummed copies of
//! its value, and is replaced whole.

use std::rc::Rc;

use tokio::sync::{Mutex, MutexGuard};

use crate::env::Env;
use crate::error::{Error, OpenError};
use crate::format;
use crate::space::Space;

pub(crate) struct Documents {
    env: Rc<Env>,
    space: Rc<Space>,
    replacing: Mutex<()>,
}

impl Documents {
    pub(crate) fn new(env: Rc<Env>, space: Rc<Space>) -> Self {
        Self { env, space, replacing: Mutex::default() }
    }

    /// Hold this while replacing a document, so that the scrubber's rewrite of an old value cannot
    /// overwrite a new one.
    pub(crate) async fn lock(&self) -> MutexGuard<'_, ()> {
        self.replacing.lock().await
    }

    pub(crate) async fn save(&self, name: &str, version: u32, bytes: &[u8]) -> Result<(), Error> {
        let (io, _lock) = (&self.env.io, self.lock().await);
        let file = format::document(version).two_copies(bytes);
        self.space.note_document(name, file.len() as u64);
        let mut outcome = io.replace(name, file.clone()).await;
        while outcome.as_ref().is_err_and(|fault| fault.is_out_of_space())
            && self.space.release_reserve(file.len() as u64).await
        {
            outcome = io.replace(name, file.clone()).await;
        }
        outcome.map_err(|fault| match fault.is_out_of_space() {
            true => Error::DiskFull,
            false => Error::Io(format!("cannot write {}: {fault}", io.disk.locate(name)).into()),
        })
    }

    pub(crate) async fn load(
        &self,
        name: &str,
        version: u32,
    ) -> Result<Option<Vec<u8>>, OpenError> {
        let (io, format) = (&self.env.io, format::document(version));
        // After `kill -9`, the file's directory entry may be only in the drive's cache.
        io.sync_directory(".").await.map_err(|fault| io.open_error(".", fault))?;
        let Some(loaded) = format.load(io, name).await? else { return Ok(None) };
        self.space.note_document(name, 2 * loaded.body.len() as u64);
        format.mend(io, name, &loaded).await;
        Ok(Some(loaded.body.into()))
    }
}
