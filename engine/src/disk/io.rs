//! The common file operations, built from chains, with counts of syncs and written bytes.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

use super::{Access, Disk, Fault, File, Op, Outcome, Output, align_down, align_up};
use crate::error::OpenError;
use crate::rules::without_rule;

const UNCHECKED_READ_BYTES_MAX: u64 = 16 << 20;

pub(crate) struct Io {
    pub(crate) disk: Rc<dyn Disk>,
    syncs: Cell<u64>,
    written_bytes: Cell<u64>,
}

impl Io {
    pub(crate) fn new(disk: Rc<dyn Disk>) -> Self {
        Self { disk, syncs: Cell::new(0), written_bytes: Cell::new(0) }
    }

    pub(crate) fn syncs(&self) -> u64 {
        self.syncs.get()
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes.get()
    }

    /// The error that stops a start when an operation on `path` has failed.
    pub(crate) fn open_error(&self, path: &str, fault: Fault) -> OpenError {
        let file = self.disk.locate(path);
        if fault.is_out_of_space() {
            OpenError::NoSpace { file }
        } else {
            OpenError::Io { file, cause: fault.to_string() }
        }
    }

    pub(crate) fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>> {
        debug_assert!(!chains.iter().flat_map(|chain| chain.iter().rev().skip(1)).any(Op::is_sync));
        for op in chains.iter().flatten() {
            self.syncs.update(|syncs| syncs + u64::from(op.is_sync()));
            if let Op::Write { bytes, .. } | Op::WriteSynced { bytes, .. } = op {
                self.written_bytes.update(|written| written + bytes.len() as u64);
            }
        }
        self.disk.submit(chains)
    }

    /// Starts one chain now.
    pub(crate) fn run(&self, chain: Vec<Op>) -> impl Future<Output = Outcome> + use<> {
        let pending = self.submit(vec![chain]);
        async { pending.await.pop().unwrap_or(Ok(Output::Nothing)) }
    }

    pub(crate) async fn open(&self, path: &str, access: Access) -> Result<File, Fault> {
        match self.run(vec![Op::Open { path: path.to_owned(), access }]).await? {
            Output::File(file) => Ok(file),
            _ => Err(io::Error::other("an open gave no file").into()),
        }
    }

    /// Starts a read of any range now. It gives fewer bytes if the file ends sooner.
    pub(crate) fn read(
        &self,
        file: &File,
        range: Range<u64>,
    ) -> impl Future<Output = Result<Bytes, Fault>> + use<> {
        let position = align_down(range.start);
        // A damaged length must not become a buffer larger than the file.
        let end = if range.end - position > UNCHECKED_READ_BYTES_MAX {
            range.end.min(self.disk.len(file).unwrap_or(0)).max(position)
        } else {
            range.end
        };
        let len = (align_up(end) - position) as usize;
        let pending = self.run(vec![Op::Read { file: file.clone(), position, len }]);
        async move {
            let Output::Bytes(bytes) = pending.await? else {
                return Err(io::Error::other("a read gave no bytes").into());
            };
            let within = |at: u64| bytes.len().min((at - position) as usize);
            Ok(bytes.slice(within(range.start)..within(range.end)))
        }
    }

    pub(crate) async fn write_and_sync(
        &self,
        file: &File,
        position: u64,
        bytes: Bytes,
    ) -> Result<(), Fault> {
        let write = Op::Write { file: file.clone(), position, bytes };
        self.run(vec![write, Op::Sync { file: file.clone() }]).await.map(drop)
    }

    /// Succeeds if the directory is there already. The caller syncs its parent.
    pub(crate) async fn create_directory(&self, path: &str) -> Result<(), Fault> {
        match self.run(vec![Op::CreateDirectory { path: path.to_owned() }]).await {
            Err(fault) if fault.error.kind() != ErrorKind::AlreadyExists => Err(fault),
            _ => Ok(()),
        }
    }

    pub(crate) async fn sync_directory(&self, path: &str) -> Result<(), Fault> {
        without_rule!(DirectorySync => return Ok(()));
        let file = self.open(path, Access::Directory).await?;
        self.run(vec![Op::SyncDirectory { file }]).await?;
        Ok(())
    }

    /// Succeeds if the file is gone already. The caller syncs its directory.
    pub(crate) async fn remove(&self, path: &str, is_directory: bool) -> Result<(), Fault> {
        match self.run(vec![Op::Remove { path: path.to_owned(), is_directory }]).await {
            Err(fault) if !fault.is_missing() => Err(fault),
            _ => Ok(()),
        }
    }

    /// The names in a directory, sorted. A missing directory is empty.
    pub(crate) fn list(&self, directory: &str) -> Result<Vec<String>, Fault> {
        let mut names = match self.disk.list(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        names.sort();
        Ok(names)
    }

    /// Gives `path` new contents such that a crash leaves either the old or the new, whole.
    pub(crate) async fn replace(&self, path: &str, bytes: Bytes) -> Result<(), Fault> {
        let draft = format!("{path}.new");
        let file = self.open(&draft, Access::Replace).await?;
        self.write_and_sync(&file, 0, bytes).await?;
        self.run(vec![Op::Rename { from: draft, to: path.to_owned() }]).await?;
        self.sync_directory(path.rsplit_once('/').map_or(".", |(directory, _)| directory)).await
    }
}
