//! Small files that the store's user keeps beside the logs, each replaced whole.

use super::Store;
use crate::commit::reserve;
use crate::{Error, OpenError, format};

impl Store {
    /// Replaces the file `name` in the data directory, atomically and durably, with two
    /// checksummed copies of `bytes`. One caller writes a name at a time.
    ///
    /// # Errors
    /// If a write or sync fails. The file then has either its old contents or the new.
    pub async fn save(&self, name: &str, format_version: u32, bytes: Vec<u8>) -> Result<(), Error> {
        let core = self.core();
        let _turn = core.scrub.documents.lock().await;
        let file = format::document(format_version).twice(&bytes);
        core.state.borrow_mut().space.note_document(name, file.len() as u64);
        let mut outcome = core.io.replace(name, file.clone()).await;
        while outcome.as_ref().is_err_and(|fault| fault.is_out_of_space())
            && reserve::release(core, file.len() as u64).await
        {
            outcome = core.io.replace(name, file.clone()).await;
        }
        outcome.map_err(|fault| match fault.is_out_of_space() {
            true => Error::DiskFull,
            false => {
                Error::Io(format!("cannot write {}: {fault}", core.io.disk.locate(name)).into())
            }
        })
    }

    /// What [`Self::save`] last wrote as `name`. A damaged copy is mended from the other.
    ///
    /// # Errors
    /// If both copies are damaged, or the version is above `format_version`.
    pub async fn load(
        &self,
        name: &str,
        format_version: u32,
    ) -> Result<Option<Vec<u8>>, OpenError> {
        let (io, format) = (&self.core().io, format::document(format_version));
        // After `kill -9`, the name may be only in the drive's cache.
        io.sync_directory(".").await.map_err(|fault| OpenError::at(io, ".", fault))?;
        let Some(loaded) = format.load(io, name).await? else { return Ok(None) };
        self.core().state.borrow_mut().space.note_document(name, 2 * loaded.body.len() as u64);
        format.mend(io, name, &loaded).await;
        Ok(Some(loaded.body.into()))
    }
}
