//! A network that loses, delays, repeats and reorders messages, and cuts links in one direction or
//! both. A message outlives its sender.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::pending;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use super::caller::Caller;
use super::machine::Machine;
use crate::cluster::metadata::NodeId;
use crate::cluster::peers::{Link, Message, Service, Transport, Unreachable};
use crate::config::ListenerRole;

/// The node id that stands for all clients.
pub(super) const OUTSIDE: NodeId = 0;

const DELAY_MS_MAX: u64 = 3000;

pub(super) struct Network {
    /// Node N is at index N - 1.
    pub(super) machines: Vec<Rc<Machine>>,
    /// Nothing gets from the first of a pair to the second.
    pub(super) cuts: RefCell<BTreeSet<(NodeId, NodeId)>>,
    /// The probability of each of three faults: a message is lost, is late, or arrives twice.
    pub(super) fault_rate: Cell<f64>,
    random: RefCell<SmallRng>,
    outside: Weak<LocalSet>,
}

impl Network {
    pub(super) fn new(nodes: NodeId, seed: u64, outside: Weak<LocalSet>) -> Rc<Self> {
        let mut random = SmallRng::seed_from_u64(seed);
        let machines = (1..=nodes).map(|node| Machine::new(node, random.random())).collect();
        let (cuts, fault_rate) = Default::default();
        Rc::new(Self { machines, cuts, fault_rate, random: random.into(), outside })
    }

    pub(super) fn pick<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.random.borrow_mut().random_range(range)
    }

    pub(super) fn one_in(&self, cases: u32) -> bool {
        self.pick(0..cases) == 0
    }

    pub(super) fn any_node(&self) -> NodeId {
        self.pick(1..=self.machines.len() as NodeId)
    }

    pub(super) fn machine(&self, node: NodeId) -> &Rc<Machine> {
        &self.machines[node as usize - 1]
    }

    pub(super) fn transport(self: &Rc<Self>, from: NodeId) -> Rc<dyn Transport> {
        Rc::new(SimulatedLink { network: Rc::downgrade(self), from, to: OUTSIDE })
    }

    /// Runs `work` on node `to`, and waits for its answer for at most `time_max`.
    pub(super) async fn call<T: 'static, W: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        (from, to): (NodeId, NodeId),
        time_max: Duration,
        work: impl FnOnce(Rc<Caller>) -> W + 'static,
    ) -> Result<T, Unreachable> {
        let network = self.clone();
        let exchange = async move {
            network.travel(from, to).await?;
            let machine = network.machine(to);
            let answer = match machine.run(network.pick(0..2), work) {
                Some(answer) => answer.await.map_err(|_| Unreachable::Lost("reset".into())),
                None if machine.is_up() => return None,
                None => Err(Unreachable::Refused("refused".into())),
            };
            if !machine.has_power.get() {
                return None;
            }
            network.travel(to, from).await.map(|()| answer)
        };
        let Some(exchange) = self.outside.upgrade().map(|it| it.spawn_local(exchange)) else {
            return pending().await;
        };
        let answer = async {
            match exchange.await {
                Ok(Some(answer)) => answer,
                _ => pending().await,
            }
        };
        timeout(time_max, answer).await.unwrap_or_else(|_| Err(Unreachable::Lost("silence".into())))
    }

    fn draws_fault(&self) -> bool {
        self.random.borrow_mut().random_bool(self.fault_rate.get())
    }

    async fn travel(&self, from: NodeId, to: NodeId) -> Option<()> {
        let delay_ms = self.pick(1..=if self.draws_fault() { DELAY_MS_MAX } else { 3 });
        let is_lost = self.draws_fault() || self.cuts.borrow().contains(&(from, to));
        sleep(Duration::from_millis(delay_ms)).await;
        (!is_lost).then_some(())
    }
}

#[derive(Clone)]
struct SimulatedLink {
    network: Weak<Network>,
    from: NodeId,
    to: NodeId,
}

impl Transport for SimulatedLink {
    fn link(&self, _: ListenerRole, address: &str) -> Rc<dyn Link> {
        let node = address.strip_prefix("node").and_then(|rest| rest.split_once(':'));
        Rc::new(Self { to: node.unwrap().0.parse().unwrap(), ..self.clone() })
    }
}

impl Link for SimulatedLink {
    fn call(
        &self,
        service: Service,
        message: Message,
        timeout: Duration,
    ) -> LocalBoxFuture<'static, Result<Message, Unreachable>> {
        let (network, ends) = (self.network.upgrade().unwrap(), (self.from, self.to));
        let work = move |caller: Rc<Caller>| async move {
            caller.services.peers.answer(&caller.request(), service, message).await
        };
        let call = async move {
            if network.draws_fault() {
                let _ = network.call(ends, timeout, work.clone()).now_or_never();
            }
            network.call(ends, timeout, work).await?
        };
        call.boxed_local()
    }
}
