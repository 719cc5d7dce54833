//! A copy of a data directory in memory, for tests that damage or roll back its files. The tests'
//! knowledge of the storage format belongs here.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Buf;

use super::wait_until;

pub(crate) const BLOCK: usize = 4096;

const ROUND_MAGIC: &[u8] = b"RND1";
const ROUND_SEQUENCE_AT: usize = 4;
const ROUND_PAYLOAD_LEN_AT: usize = 28;
const ENVELOPE_VERSION_AT: usize = 8;
const ENVELOPE_CHECKSUM_AT: usize = 20;

/// The files under a directory, by relative path. Reserve files, which only hold disk space, are
/// left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DirSnapshot(pub(crate) BTreeMap<PathBuf, Vec<u8>>);

impl DirSnapshot {
    pub(crate) fn of(root: &Path) -> Self {
        let (mut files, mut directories) = (BTreeMap::new(), vec![root.to_owned()]);
        while let Some(directory) = directories.pop() {
            for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    directories.push(path);
                } else if !is_kind(&path, "reserve") {
                    files.insert(path.strip_prefix(root).unwrap().into(), fs::read(path).unwrap());
                }
            }
        }
        Self(files)
    }

    /// Replaces all that is under `root`.
    pub(crate) fn write(&self, root: &Path) {
        fs::remove_dir_all(root).unwrap();
        fs::create_dir_all(root.join("logs")).unwrap();
        for (path, bytes) in &self.0 {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let file = File::create(path).unwrap();
            file.write_all_at(&bytes[..len_in_use(bytes)], 0).unwrap();
            file.set_len(bytes.len() as u64).unwrap();
        }
    }

    /// The files with this name or extension. There must be one.
    #[track_caller]
    pub(crate) fn paths(&self, kind: &str) -> Vec<PathBuf> {
        let paths: Vec<_> = self.0.keys().filter(|path| is_kind(path, kind)).cloned().collect();
        assert!(!paths.is_empty(), "no {kind} file in {:?}", self.0.keys());
        paths
    }

    pub(crate) fn file(&mut self, path: &Path) -> &mut Vec<u8> {
        self.0.get_mut(path).unwrap()
    }

    /// The length of a file without the zeros at its end, roughly.
    pub(crate) fn len_in_use(&self, path: &Path) -> usize {
        len_in_use(&self.0[path])
    }

    /// The first file of this kind that holds `needle`, and the position there.
    #[track_caller]
    pub(crate) fn find(&self, kind: &str, needle: &[u8]) -> (PathBuf, usize) {
        let found = self.paths(kind).into_iter().find_map(|path| {
            let position = self.0[&path].windows(needle.len()).position(|at| at == needle)?;
            Some((path, position))
        });
        found.unwrap_or_else(|| panic!("no {kind} file holds the bytes"))
    }

    /// Makes a file look as if a later release had written it.
    pub(crate) fn set_format_version(&mut self, path: &Path, version: u32) {
        let envelope = self.file(path);
        envelope[ENVELOPE_VERSION_AT..][..4].copy_from_slice(&version.to_le_bytes());
        let checksum = crc32c::crc32c(&envelope[..ENVELOPE_CHECKSUM_AT]);
        envelope[ENVELOPE_CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_le_bytes());
    }
}

fn is_kind(path: &Path, kind: &str) -> bool {
    path.extension().or(path.file_name()).is_some_and(|name| name == kind)
}

fn len_in_use(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 64] = [0; 64];
    let unused = bytes.rchunks(ZEROS.len()).take_while(|chunk| *chunk == ZEROS).count();
    bytes.len() - unused * ZEROS.len()
}

/// Waits until each core's journal ends in a seal: the empty commit that an idle core writes to
/// prove that its previous commit was complete.
///
/// The journals must have been created by the latest start, and their last batches must be small.
pub(crate) fn await_seal(data_dir: &Path) {
    wait_until("the journals' seals", || {
        // The sequence number and the payload's length of each core's last round.
        let mut last_rounds = BTreeMap::new();
        for entry in fs::read_dir(data_dir.join("journals")).unwrap() {
            let path = entry.unwrap().path();
            let core = path.file_name().unwrap().to_str().unwrap().rsplit_once('-').unwrap().0;
            let Some(Ok(journal)) = is_kind(&path, "journal").then(|| fs::read(&path)) else {
                continue;
            };
            for round in journal.chunks(BLOCK).filter(|block| block.starts_with(ROUND_MAGIC)) {
                let sequence = (&round[ROUND_SEQUENCE_AT..]).get_u64_le();
                let last = last_rounds.entry(core.to_owned()).or_insert((0, 0));
                *last = (sequence, (&round[ROUND_PAYLOAD_LEN_AT..]).get_u32_le()).max(*last);
            }
        }
        last_rounds.values().all(|(_, payload_len)| *payload_len == 0)
    });
}

/// Waits until a running broker has a file of this kind, under `journals/` or in a log's directory.
pub(crate) fn await_file(data_dir: &Path, kind: &str) {
    let entries = |directory: PathBuf| {
        fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path())
    };
    wait_until(&format!("a file of kind {kind}"), || {
        let directories = entries(data_dir.join("logs")).chain([data_dir.join("journals")]);
        directories.flat_map(entries).any(|path| is_kind(&path, kind))
    });
}
