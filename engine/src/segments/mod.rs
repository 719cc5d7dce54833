//! The segment files of one store: which are open, what is cached of them, and how a whole new one
//! is written. What a segment should hold is known to its log, not here.

mod cache;
mod open_files;
mod writer;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use cache::SegmentCache;
use open_files::OpenFiles;
pub(crate) use writer::SegmentWriter;

use crate::disk::{Access, Fault, File};
use crate::env::Env;
use crate::log::SegmentKey;

pub(crate) struct Segments {
    env: Rc<Env>,
    files: RefCell<OpenFiles<SegmentKey>>,
    cache: RefCell<SegmentCache>,
}

impl Segments {
    pub(crate) fn new(env: Rc<Env>) -> Self {
        let files = RefCell::new(OpenFiles::new(env.config.open_files));
        let cache = RefCell::new(SegmentCache::new(env.config.cache_bytes));
        Self { env, files, cache }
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
        self.files.borrow_mut().get(key)
    }

    pub(crate) fn keep_open(&self, key: SegmentKey, file: File) {
        self.files.borrow_mut().insert(key, file);
    }

    pub(crate) fn close_if(&self, is_unwanted: impl FnMut(&SegmentKey) -> bool) {
        self.files.borrow_mut().close_if(is_unwanted);
    }

    /// Closes the files that were not used since the previous call.
    pub(crate) fn close_idle(&self) {
        self.files.borrow_mut().close_idle();
    }
}
