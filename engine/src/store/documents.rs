//! Small files that the store's user keeps beside the logs, each replaced whole.

use super::Store;
use crate::error::{Error, OpenError};

impl Store {
    /// Replaces the file `name` in the data directory, atomically and durably, with two
    /// checksummed copies of `bytes`. Only one caller at a time may write a name.
    ///
    /// # Errors
    /// If a write or sync fails. The file then has either its old contents or the new.
    pub async fn save(&self, name: &str, format_version: u32, bytes: Vec<u8>) -> Result<(), Error> {
        self.parts().documents.save(name, format_version, &bytes).await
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
        self.parts().documents.load(name, format_version).await
    }
}
