//! Counts each core's connections, so that those that move cannot crowd one core.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A core takes a connection from another while it has at most a quarter more than an even share,
/// and this many besides.
const SPARE_CONNECTIONS: usize = 4;

#[derive(Clone)]
pub(crate) struct CoreConnections(Arc<[AtomicUsize]>);

/// Counts one connection for its core, until it is dropped.
pub(crate) struct AssignedCore {
    counts: CoreConnections,
    index: Cell<usize>,
}

impl CoreConnections {
    pub(crate) fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| AtomicUsize::new(0)).collect())
    }

    pub(crate) fn assign(&self, core: usize) -> AssignedCore {
        self.0[core].fetch_add(1, Relaxed);
        AssignedCore { counts: self.clone(), index: Cell::new(core) }
    }
}

impl AssignedCore {
    pub(crate) fn index(&self) -> usize {
        self.index.get()
    }

    /// Assigns the connection to `core`, and returns whether that core had room.
    pub(crate) fn try_change(&self, core: usize) -> bool {
        let counts = &self.counts.0;
        let total: usize = counts.iter().map(|count| count.load(Relaxed)).sum();
        let count_max = total * 5 / 4 / counts.len() + SPARE_CONNECTIONS;
        let add = |count: usize| (count < count_max).then_some(count + 1);
        if counts[core].try_update(Relaxed, Relaxed, add).is_err() {
            return false;
        }
        counts[self.index.replace(core)].fetch_sub(1, Relaxed);
        true
    }
}

impl Drop for AssignedCore {
    fn drop(&mut self) {
        self.counts.0[self.index.get()].fetch_sub(1, Relaxed);
    }
}

#[test]
fn popular_core_takes_little_more_than_its_share() {
    let counts = CoreConnections::new(4);
    let now = || Vec::from_iter(counts.0.iter().map(|count| count.load(Relaxed)));
    let connections = Vec::from_iter((0..400).map(|index| counts.assign(index / 100)));
    let moved = connections[100..].iter().filter(|connection| connection.try_change(0)).count();
    assert_eq!((moved, now()), (29, vec![129, 71, 100, 100]));
    drop(connections);
    assert_eq!(now(), [0; 4]);
}
