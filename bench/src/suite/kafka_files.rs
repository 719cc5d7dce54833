//! A topic's files in one of Apache Kafka's data directories.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// Drops the segments of `topic` from the page cache, so that they are read from the disk.
pub(super) fn evict(data: &Path, topic: &str) -> io::Result<()> {
    for path in segments(data, topic)? {
        let file = File::open(path)?;
        file.sync_data()?;
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

/// The segment files of `topic`.
pub(super) fn segments(data: &Path, topic: &str) -> io::Result<Vec<PathBuf>> {
    let mut segments = Vec::new();
    for partition in partitions(data, topic)? {
        for file in fs::read_dir(partition)? {
            segments.push(file?.path());
        }
    }
    segments.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    Ok(segments)
}

/// The directories of `topic`, those being deleted too.
pub(super) fn partitions(data: &Path, topic: &str) -> io::Result<Vec<PathBuf>> {
    let (mut partitions, prefix) = (Vec::new(), format!("{topic}-"));
    for entry in fs::read_dir(data)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            partitions.push(entry.path());
        }
    }
    Ok(partitions)
}
