//! openraft's own suite, against our log and state machine.

use flushline_engine::SimulatedDisk;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use uuid::Uuid;

use super::world::{Words, open, paused};
use crate::cluster::quorum::error::HaltSignal;
use crate::cluster::quorum::files::Files;
use crate::cluster::quorum::identity::Identity;
use crate::cluster::quorum::log::Log;
use crate::cluster::quorum::raft::{Runtime, Types};
use crate::cluster::quorum::state_machine::Applier;
use crate::cluster::quorum::stored::LogFile;

impl From<u64> for Identity {
    fn from(node: u64) -> Self {
        Self { node: node as i32, directory: Uuid::nil() }
    }
}

struct Fresh;

impl StoreBuilder<Types, Log, Applier<Words>> for Fresh {
    async fn build(&self) -> Result<((), Log, Applier<Words>), StorageError<Types>> {
        let files = Files { store: open(SimulatedDisk::new(1)).await, halt: HaltSignal::default() };
        let log = Log::start(LogFile::fresh(0.into()), files.clone());
        Ok(((), log.clone(), Applier::new(None, log, files).unwrap()))
    }
}

#[test]
fn storage_passes_the_suite_of_openraft() {
    paused(Runtime::scope(1, async { Suite::test_all(Fresh).await.unwrap() }));
}
