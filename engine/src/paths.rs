//! The names of the files and directories in a data directory.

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

/// Names the files of one core under one manifest.
#[derive(Clone, Copy)]
pub(crate) struct CoreFiles {
    pub(crate) generation: u64,
    pub(crate) core: usize,
}

impl CoreFiles {
    pub(crate) fn journal(self) -> String {
        self.path("journal")
    }

    pub(crate) fn checkpoint(self) -> String {
        self.path("checkpoint")
    }

    pub(crate) fn reserve(self) -> String {
        self.path("reserve")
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
    #[test]
    fn topic_name_never_leaves_the_logs_directory() {
        assert_eq!(
            super::log_directory("../../etc\0", 3, 255),
            "logs/.._.._etc_-3-00000000000000ff"
        );
        assert!(super::log_directory(&"é".repeat(300), u32::MAX, 1).len() < 255);
    }
}
