//! Reads and writes the quorum's two files. Each is JSON, and is replaced whole and atomically.

use std::time::Duration;

use flushline_engine::{Error, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{BootError, Halt, HaltSignal};

/// Version 2 adds the commands and fields of feature level 2. Version 1 is a subset of it.
const FORMAT_VERSION: u32 = 2;

const FULL_DISK_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Files {
    pub(super) store: Store,
    pub(super) halt: HaltSignal,
}

impl Files {
    pub(super) async fn load<T: DeserializeOwned>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, BootError> {
        let bytes = self.store.load(name, FORMAT_VERSION).await?;
        let parsed = bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        parsed.map_err(|error| BootError::Unreadable(name, error.to_string()))
    }

    pub(super) async fn try_save(&self, name: &str, value: &impl Serialize) -> Result<(), Error> {
        let bytes = serde_json::to_vec(value).expect("identities, the only keys, are strings");
        self.store.save(name, FORMAT_VERSION, bytes).await
    }

    /// Resolves only once `value` is durable. A full disk is retried, because openraft treats every
    /// storage error as fatal. Any other failure halts the node, and this future never resolves.
    pub(super) async fn save(&self, name: &str, value: &impl Serialize) {
        let mut has_warned = false;
        loop {
            match self.try_save(name, value).await {
                Ok(()) => return,
                Err(Error::DiskFull) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("the disk is full; changes to the metadata wait for space");
                    }
                    tokio::time::sleep(FULL_DISK_PAUSE).await;
                }
                Err(error) => {
                    self.halt.raise(Halt::Storage(error.to_string()));
                    return std::future::pending().await;
                }
            }
        }
    }
}
