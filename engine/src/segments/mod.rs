//! The files that hold a store's segments: which are open, what is cached of them, how scattered
//! bytes are read, and how a whole new segment is written. What a segment should hold is known to
//! its log, not here.

mod cache;
mod gather;
mod joint_read;
mod open_files;
mod pacer;
mod writer;

use std::cell::{RefCell, RefMut};
use std::rc::{Rc, Weak};

use cache::SegmentCache;
pub(crate) use gather::{Flaw, Gather, Piece};
use joint_read::JointRead;
use open_files::OpenFiles;
use pacer::ReadPacer;
pub(crate) use pacer::STEPS_AT_ONCE;
pub(crate) use writer::SegmentWriter;

use crate::disk::{Access, Fault, File};
use crate::env::Env;
use crate::log::SegmentKey;
use crate::paths::FileId;

/// A file with bytes of segments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Source {
    Own(SegmentKey),
    Shared(FileId),
}

pub(crate) struct Segments {
    env: Rc<Env>,
    files: RefCell<OpenFiles<Source>>,
    cache: RefCell<SegmentCache>,
    /// The joint read that still takes spans.
    forming: RefCell<Weak<JointRead>>,
    pacer: ReadPacer,
}

impl Segments {
    pub(crate) fn new(env: Rc<Env>) -> Self {
        let files = RefCell::new(OpenFiles::new(env.config.open_files));
        let cache = RefCell::new(SegmentCache::new(env.config.cache_bytes));
        let pacer = ReadPacer::new();
        Self { env, files, cache, forming: RefCell::default(), pacer }
    }

    pub(crate) fn pacer(&self) -> &ReadPacer {
        &self.pacer
    }

    pub(crate) fn cache(&self) -> RefMut<'_, SegmentCache> {
        self.cache.borrow_mut()
    }

    /// Opens a segment's file, unless it is open already. With [`Access::Create`] the log's
    /// directory is created too, and the caller syncs that directory and its parent.
    pub(crate) async fn open(
        &self,
        key: SegmentKey,
        directory: &str,
        access: Access,
    ) -> Result<File, Fault> {
        if let Some(file) = self.get_open(key) {
            return Ok(file);
        }
        if access == Access::Create {
            self.env.io.create_directory(directory).await?;
        }
        let file = self.env.io.open(&key.segment.path(directory), access).await?;
        self.keep_open(key, file.clone());
        Ok(file)
    }

    pub(crate) fn get_open(&self, key: SegmentKey) -> Option<File> {
        self.files.borrow_mut().get(Source::Own(key))
    }

    pub(crate) fn keep_open(&self, key: SegmentKey, file: File) {
        self.files.borrow_mut().insert(Source::Own(key), file);
    }

    pub(crate) fn close_if(&self, is_unwanted: impl Fn(&SegmentKey) -> bool) {
        self.files.borrow_mut().close_if(|it| matches!(it, Source::Own(key) if is_unwanted(key)));
    }

    async fn open_shared(&self, id: FileId) -> Result<File, Fault> {
        if let Some(file) = self.files.borrow_mut().get(Source::Shared(id)) {
            return Ok(file);
        }
        let file = self.env.io.open_with_retries(&self.env.files.shared(id)).await?;
        self.files.borrow_mut().insert(Source::Shared(id), file.clone());
        Ok(file)
    }

    pub(crate) fn close_shared(&self, id: FileId) {
        self.files.borrow_mut().close_if(|source| *source == Source::Shared(id));
    }

    /// Closes the files that were not used since the previous call.
    pub(crate) fn close_idle(&self) {
        self.files.borrow_mut().close_idle();
    }
}
