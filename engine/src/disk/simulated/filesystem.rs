//! Files and directories that remember what has not been synced, and lose it in the worst ways.
//!
//! A sync covers one file, or the names in one directory, and nothing else.

use std::collections::BTreeMap;
use std::io::{Error, Result};

use bytes::Bytes;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

const SECTOR: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Node {
    Directory,
    File(usize),
}

#[derive(Clone, Default)]
struct Inode {
    current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Modification>,
}

#[derive(Clone)]
enum Modification {
    Write(usize, Bytes),
    Resize(usize),
}

impl Modification {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(position, bytes) => put(file, *position, bytes),
            Self::Resize(len) => resize(file, *len),
        }
    }
}

/// As `Vec::resize`, which in a debug build would take half of the simulation's time.
fn resize(file: &mut Vec<u8>, len: usize) {
    file.truncate(len);
    file.extend_from_slice(&vec![0; len - file.len()]);
}

fn put(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    resize(file, file.len().max(position + bytes.len()));
    file[position..][..bytes.len()].copy_from_slice(bytes);
}

/// Names that are bound or unbound together, in one directory.
type Relink = Vec<(String, Option<Node>)>;

#[derive(Clone, Default)]
pub(crate) struct Filesystem {
    inodes: Vec<Inode>,
    names: BTreeMap<String, Node>,
    durable_names: BTreeMap<String, Node>,
    unsynced_names: Vec<Relink>,
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(parent, _)| parent)
}

fn relink(names: &mut BTreeMap<String, Node>, change: &Relink) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

impl Filesystem {
    pub(crate) fn find(&self, path: &str) -> Result<Node> {
        let root = (path == ".").then_some(Node::Directory);
        root.or(self.names.get(path).copied()).ok_or(Error::from_raw_os_error(libc::ENOENT))
    }

    pub(crate) fn list(&self, directory: &str) -> Result<Vec<String>> {
        self.find(directory)?;
        let children = self.names.keys().filter(|path| parent(path) == directory);
        Ok(children.map(|path| path.rsplit('/').next().unwrap_or(path).to_owned()).collect())
    }

    pub(crate) fn files(&self) -> impl DoubleEndedIterator<Item = (&str, usize)> {
        self.names.iter().filter_map(|(path, node)| match node {
            Node::File(inode) => Some((path.as_str(), *inode)),
            Node::Directory => None,
        })
    }

    pub(crate) fn has_unsynced(&self, suffix: &str) -> bool {
        self.files()
            .any(|(path, inode)| path.ends_with(suffix) && !self.inodes[inode].unsynced.is_empty())
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.files().map(|(_, inode)| self.contents(inode).len() as u64).sum()
    }

    fn change_names(&mut self, change: Relink) {
        relink(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    pub(crate) fn create(&mut self, path: &str, is_directory: bool) -> Result<Node> {
        self.find(parent(path))?;
        if self.names.contains_key(path) {
            return Err(Error::from_raw_os_error(libc::EEXIST));
        }
        self.inodes.push(Inode::default());
        let node = if is_directory { Node::Directory } else { Node::File(self.inodes.len() - 1) };
        self.change_names(vec![(path.to_owned(), Some(node))]);
        Ok(node)
    }

    pub(crate) fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        let node = self.find(from)?;
        self.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(node))]);
        Ok(())
    }

    pub(crate) fn remove(&mut self, path: &str) -> Result<()> {
        if !self.list(path)?.is_empty() {
            return Err(Error::from_raw_os_error(libc::ENOTEMPTY));
        }
        self.change_names(vec![(path.to_owned(), None)]);
        Ok(())
    }

    pub(crate) fn sync_directory(&mut self, directory: &str) {
        for change in self.unsynced_names.extract_if(.., |change| parent(&change[0].0) == directory)
        {
            relink(&mut self.durable_names, &change);
        }
    }

    pub(crate) fn contents(&self, inode: usize) -> &[u8] {
        &self.inodes[inode].current
    }

    fn modify(&mut self, inode: usize, modification: Modification) {
        modification.apply(&mut self.inodes[inode].current);
        self.inodes[inode].unsynced.push(modification);
    }

    pub(crate) fn write(&mut self, inode: usize, position: usize, bytes: Bytes) {
        self.modify(inode, Modification::Write(position, bytes));
    }

    pub(crate) fn resize(&mut self, inode: usize, len: usize) {
        self.modify(inode, Modification::Resize(len));
    }

    pub(crate) fn sync(&mut self, inode: usize) {
        let Inode { durable, unsynced, .. } = &mut self.inodes[inode];
        unsynced.drain(..).for_each(|modification| modification.apply(durable));
    }

    /// Each unsynced write, in any order, is kept, lost, torn by sector, or garbled.
    pub(crate) fn drop_cache(&mut self, inode: usize, random: &mut SmallRng) {
        let Inode { current, durable, unsynced } = &mut self.inodes[inode];
        if unsynced.is_empty() {
            return;
        }
        unsynced.shuffle(random);
        for modification in unsynced.drain(..) {
            match (random.random_range(0..4), &modification) {
                (0, _) => modification.apply(durable),
                (fate @ (1 | 2), Modification::Write(position, bytes)) => {
                    for (at, sector) in (*position..).step_by(SECTOR).zip(bytes.chunks(SECTOR)) {
                        match random.random_range(0..4) {
                            0 if fate == 2 => put(durable, at, &[random.random(); SECTOR]),
                            0 => {}
                            _ => put(durable, at, sector),
                        }
                    }
                }
                _ => {}
            }
        }
        current.clone_from(durable);
    }

    pub(crate) fn cut_power(&mut self, random: &mut SmallRng) {
        (0..self.inodes.len()).for_each(|inode| self.drop_cache(inode, random));
        for change in
            std::mem::take(&mut self.unsynced_names).into_iter().filter(|_| random.random())
        {
            relink(&mut self.durable_names, &change);
        }
        self.names.clear();
        for (path, node) in &self.durable_names {
            if self.find(parent(path)).is_ok() {
                self.names.insert(path.clone(), *node);
            }
        }
        self.durable_names.clone_from(&self.names);
    }

    /// Puts a durable file in place, or without `contents` a directory.
    pub(crate) fn restore(&mut self, path: &str, contents: Option<Vec<u8>>) {
        let node = contents.as_ref().map_or(Node::Directory, |_| Node::File(self.inodes.len()));
        let current = contents.unwrap_or_default();
        self.inodes.push(Inode { durable: current.clone(), current, unsynced: Vec::new() });
        self.names.insert(path.to_owned(), node);
        self.durable_names.insert(path.to_owned(), node);
    }

    /// Changes a bit behind the engine's back.
    pub(crate) fn flip(&mut self, inode: usize, position: usize, bit: u8) {
        self.sync(inode);
        let Inode { current, durable, .. } = &mut self.inodes[inode];
        current[position] ^= 1 << bit;
        durable[position] ^= 1 << bit;
    }
}
