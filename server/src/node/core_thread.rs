//! One core's thread: the real disk, clock and sockets under its [`CoreLifecycle`].

use std::rc::Rc;
use std::sync::Arc;

use flushline_engine::{DataDir, RealDisk};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::cluster::peers::Sockets;
use crate::node::error::NodeError;
use crate::node::lifecycle::{CoreLifecycle, Environment, Phase};
use crate::node::listener::{Accepted, CoreQueues};
use crate::node::pinning::Pinning;
use crate::node::serving::take_connections;
use crate::security::PeerDialer;

pub(crate) struct CoreThread {
    pub(crate) lifecycle: CoreLifecycle,
    pub(crate) data_dir: Arc<DataDir>,
    pub(crate) controller_dialer: PeerDialer,
    pub(crate) broker_dialer: PeerDialer,
    pub(crate) accepted: mpsc::UnboundedReceiver<Accepted>,
    pub(crate) cores: CoreQueues,
}

impl CoreThread {
    /// Takes over the calling thread until the node stops.
    pub(crate) fn run(self) -> Result<(), NodeError> {
        let (index, shared) = (self.lifecycle.index, self.lifecycle.shared.clone());
        let pinning = Pinning::start(index);
        let data_dir = self.data_dir.clone();
        RealDisk::run(shared.settings.io_backend, &data_dir, async |disk| {
            if let Some(pinning) = pinning {
                spawn_local(pinning.adapt());
            }
            // A task, so that a panic in it is reported as this core's failure.
            let task = spawn_local(async move {
                tokio::select! {
                    outcome = self.run_on(disk) => outcome,
                    () = shared.reached(Phase::Abandoned) => Ok(()),
                }
            });
            task.await.unwrap_or(Err(NodeError::CoreFailed(index)))
        })?
    }

    async fn run_on(self, disk: Rc<RealDisk>) -> Result<(), NodeError> {
        let Self { lifecycle, controller_dialer, broker_dialer, accepted, cores, .. } = self;
        let shared = lifecycle.shared.clone();
        let environment = Environment {
            disk: disk.clone(),
            clock: disk,
            transport: Rc::new(Sockets::new(controller_dialer, broker_dialer)),
        };
        lifecycle
            .run(environment, |services| take_connections(shared, services, accepted, cores))
            .await
    }
}
