//! The names of the files and directories in a data directory.

use serde::{Deserialize, Serialize};

pub(crate) const MANIFEST: &str = "manifest";
pub(crate) const JOURNALS: &str = "journals";
pub(crate) const LOGS: &str = "logs";

/// The files that the server keeps with `Store::save`. The scrubber and the offline tools check
/// only those that are listed here.
pub(crate) const DOCUMENTS: [&str; 3] = ["metadata", "metadata.snapshot", "run"];

/// Whether a broker has kept its records in `path`.
pub fn is_data_directory(path: &std::path::Path) -> bool {
    path.join(MANIFEST).exists()
}

/// Identifies a *shared file* of one core, which holds bytes of any of its logs: a journal file, or
/// a sorted file. Each kind is numbered from 1, and a number that a checkpoint has named is never
/// used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileId(u32);

impl FileId {
    /// The one journal file that a core has in format 1.
    pub(crate) const RING: Self = Self::journal(0);
    /// A checkpoint file of format 1, which may hold bytes of offline logs.
    pub(crate) const SET_ASIDE: Self = Self::sorted(0);
    pub(crate) const FIRST_JOURNAL: Self = Self::journal(1);

    pub(crate) const fn journal(number: u32) -> Self {
        Self(number << 1)
    }

    pub(crate) const fn sorted(number: u32) -> Self {
        Self(number << 1 | 1)
    }

    pub(crate) fn is_journal(self) -> bool {
        self.0 & 1 == 0
    }

    /// The next file of the same kind.
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(2))
    }
}

/// Names the files of one core under one manifest.
#[derive(Clone, Copy)]
pub(crate) struct CoreFiles {
    pub(crate) generation: u64,
    pub(crate) core: usize,
}

impl CoreFiles {
    pub(crate) fn shared(self, file: FileId) -> String {
        let (Self { generation, core }, number) = (self, file.0 >> 1);
        match file {
            FileId::RING => self.path("journal"),
            FileId::SET_ASIDE => self.checkpoint(),
            _ if file.is_journal() => format!("{JOURNALS}/{generation}-{core}-{number:08}.journal"),
            _ => format!("{JOURNALS}/{generation}-{core}-{number:08}.sorted"),
        }
    }

    /// The shared file of this core that has `name` in [`JOURNALS`].
    pub(crate) fn shared_file_named(self, name: &str) -> Option<FileId> {
        let (stem, _) = name.split_once('.')?;
        let number = stem.splitn(3, '-').nth(2).map_or(Some(0), |it| it.parse().ok())?;
        let path = format!("{JOURNALS}/{name}");
        let candidates = [FileId::journal(number), FileId::sorted(number)];
        candidates.into_iter().find(|&it| it != FileId::SET_ASIDE && self.shared(it) == path)
    }

    /// A journal file is made under this name, so that one with a number is always whole.
    pub(crate) fn draft(self) -> String {
        self.path("draft")
    }

    pub(crate) fn checkpoint(self) -> String {
        self.path("checkpoint")
    }

    pub(crate) fn reserve(self) -> String {
        self.path("reserve")
    }

    pub(crate) fn tail(self) -> String {
        self.path("tail")
    }

    pub(crate) fn scrub(self) -> String {
        self.path("scrub")
    }

    fn path(self, kind: &str) -> String {
        format!("{JOURNALS}/{}-{}.{kind}", self.generation, self.core)
    }

    /// The generation in the name of a file in [`JOURNALS`].
    pub(crate) fn generation_of(name: &str) -> Option<u64> {
        name.split_once('-')?.0.parse().ok()
    }
}

/// The directory of a log. The id makes it unique. The topic name is only for people to read, so it
/// is shortened, and unsafe characters are replaced.
pub(crate) fn log_directory(topic: &str, partition: u32, id: u64) -> String {
    let sanitize = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let topic: String = topic.chars().take(200).map(sanitize).collect();
    format!("{LOGS}/{topic}-{partition}-{id:016x}")
}

#[cfg(test)]
mod tests {
    use super::{CoreFiles, FileId};

    #[test]
    fn core_knows_its_own_shared_files_and_no_others() {
        let files = CoreFiles { generation: 3, core: 1 };
        assert_eq!(files.shared_file_named("3-1-00000007.journal"), Some(FileId::journal(7)));
        assert_eq!(files.shared_file_named("3-1-00000007.sorted"), Some(FileId::sorted(7)));
        assert_eq!(files.shared_file_named("3-1.journal"), Some(FileId::RING));
        for name in ["3-11-00000007.journal", "3-1.checkpoint", "3-1-00000007.journal.bak", "x"] {
            assert_eq!(files.shared_file_named(name), None, "{name}");
        }
    }

    #[test]
    fn topic_name_never_leaves_the_logs_directory() {
        assert_eq!(
            super::log_directory("../../etc\0", 3, 255),
            "logs/.._.._etc_-3-00000000000000ff"
        );
        assert!(super::log_directory(&"é".repeat(300), u32::MAX, 1).len() < 255);
    }
}
