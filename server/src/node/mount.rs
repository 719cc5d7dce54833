//! How the filesystem of the data directory is mounted, and whether its syncs keep anything.

use std::path::Path;

use procfs::process::Process;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

pub(crate) struct Mount {
    pub(crate) kind: String,
    /// Their names and their values.
    pub(crate) options: Vec<String>,
}

impl Mount {
    /// Where `path` is, or would be created. Nothing if `/proc` does not say.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let absolute = std::path::absolute(path).ok()?;
        let stat = |path| statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok();
        let id = absolute.ancestors().find_map(stat)?.stx_mnt_id as i32;
        let mount =
            Process::myself().ok()?.mountinfo().ok()?.into_iter().find(|it| it.mnt_id == id)?;
        let options = mount.mount_options.into_iter().chain(mount.super_options);
        let options = options.flat_map(|(name, value)| [name].into_iter().chain(value)).collect();
        Some(Self { kind: mount.fs_type, options })
    }

    pub(crate) fn has(&self, option: &str) -> bool {
        self.options.iter().any(|it| it == option)
    }

    /// Why a power cut would take records that were synced, and the remedy.
    pub(crate) fn volatility(&self) -> Option<&'static str> {
        if self.kind == "tmpfs" {
            Some("on tmpfs, a restart of the machine loses every record; set log.dirs to a disk")
        } else if self.has("nobarrier") || self.has("volatile") {
            Some("mounted nobarrier or volatile, it skips syncs; mount it without")
        } else {
            None
        }
    }
}
