//! One core's pinned thread: the real disk, clock and sockets under its [`Life`].

use std::rc::Rc;
use std::sync::Arc;

use flushline_engine::{DataDir, RealDisk};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::cluster::peers::Sockets;
use crate::node::error::Cause;
use crate::node::lifecycle::{Life, Phase, World};
use crate::node::listener::Accepted;
use crate::node::serving::take_connections;
use crate::security::PeerDialer;

pub(crate) struct CoreThread {
    pub(crate) life: Life,
    pub(crate) data_dir: Arc<DataDir>,
    /// For the voters, and for other brokers.
    pub(crate) dialers: (PeerDialer, PeerDialer),
    pub(crate) accepted: mpsc::UnboundedReceiver<Accepted>,
}

impl CoreThread {
    /// Takes over the calling thread until the node stops.
    pub(crate) fn run(self) -> Result<(), Cause> {
        let (index, shared) = (self.life.index, self.life.shared.clone());
        if let Err(error) = pin_thread(index) {
            tracing::warn!("cannot pin core {index} to a CPU: {error}; it runs unpinned");
        }
        let data_dir = self.data_dir.clone();
        RealDisk::run(shared.settings.io_backend, &data_dir, async |disk| {
            // What `block_on` is given gets polled at every turn of the runtime; a task does not.
            let life = spawn_local(async move {
                tokio::select! {
                    outcome = self.live(disk) => outcome,
                    () = shared.reached(Phase::Abandoned) => Ok(()),
                }
            });
            life.await.unwrap_or(Err(Cause::CoreFailed(index)))
        })?
    }

    async fn live(self, disk: Rc<RealDisk>) -> Result<(), Cause> {
        let Self { life, dialers, accepted, .. } = self;
        let shared = life.shared.clone();
        let world = World {
            disk: disk.clone(),
            clock: disk,
            transport: Rc::new(Sockets::new(dialers.0, dialers.1)),
        };
        life.live(world, |broker| take_connections(shared, broker, accepted)).await
    }
}

/// Cores take the allowed CPUs in turn, and share them when there are too few.
fn pin_thread(index: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle();
    let mut chosen = CpuSet::new();
    chosen.set(cpus.nth(index).ok_or(rustix::io::Errno::INVAL)?);
    sched_setaffinity(None, &chosen)
}
