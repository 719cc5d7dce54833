//! The feature level, which makes rolling upgrades safe. Clients see it through ApiVersions as the
//! feature `flushline.version` (KIP-584).
//!
//! Each broker registers with the level of its build, and the cluster's level is the lowest among
//! the registered brokers. A command, field, peer message or rule of [`Metadata::apply`] is used
//! only once the cluster has the level that introduced it. Stored commands are replayed at each
//! start, so the rules of an earlier level stay in the code.
//!
//! Level 1 is the first release. Level 2 adds:
//!
//! - The commands and controller calls that are marked "Level 2".
//! - A replica that has crashed leads only after a comparison of logs.
//! - A replica that left the ISR is relied on until the leader reports that it goes on without it.
//! - A reassignment removes a replica only once the target is in sync and has been checked.
//! - Calls between brokers carry the cluster id.
//! - Each start records its incarnation id in the data directory.
//!
//! To add a level: raise [`Registration::LEVEL`], describe it here, guard each use of what it adds
//! with `level() >= N`, and add samples to the `tests/format.txt` files.

use super::brokers::{Brokers, Registration};
use super::image::Metadata;

impl Registration {
    /// The feature level of this build.
    pub(crate) const LEVEL: u32 = 2;
}

impl Brokers {
    /// The lowest level among the brokers, fenced ones included. It is 0 until one has registered.
    pub(crate) fn level(&self) -> u32 {
        self.iter().map(|(_, broker)| broker.registration.level).min().unwrap_or(0)
    }
}

impl Metadata {
    /// The cluster's feature level.
    pub(crate) fn level(&self) -> u32 {
        self.brokers().level()
    }
}
