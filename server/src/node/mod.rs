//! Starts a broker, takes it through its phases and stops it.
//!
//! The calling thread only accepts connections, serves the monitor and waits for signals. Each core
//! has a thread of its own.

mod core_thread;
pub(crate) mod doctor;
pub(crate) mod error;
pub(crate) mod lifecycle;
mod listener;
mod metadata_lease;
mod monitor;
mod mount;
mod open_files;
mod pinning;
mod serving;
mod signals;
mod sockets;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flushline_engine::DataDir;
use futures::future::{LocalBoxFuture, join, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use signals::Signals;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

use crate::config::{Endpoint, Listener, ListenerRole, Settings};
use crate::metrics::CORE_THREAD_PREFIX;
use crate::node::core_thread::CoreThread;
use crate::node::error::{NodeError, ServeError};
use crate::node::lifecycle::{CoreLifecycle, NodeState, Phase};
use crate::node::listener::{Acceptor, BoundListener, CoreQueues, Protocol};
use crate::node::monitor::Monitor;
use crate::node::mount::Mount;
use crate::node::open_files::OpenFiles;
use crate::node::sockets::ListenSockets;
use crate::quota::connections::ConnectionLimits;
use crate::security::NodeSecurity;

/// How long clients get to read their last replies.
const DRAIN_MAX: Duration = Duration::from_secs(5);

/// Checks the files that the settings name.
///
/// # Errors
/// If one of them would stop the start.
pub fn check(settings: &Settings) -> Result<(), ServeError> {
    check_mount(settings)?;
    Ok(NodeSecurity::new(settings).map(drop).map_err(NodeError::from)?)
}

fn check_mount(settings: &Settings) -> Result<(), NodeError> {
    match Mount::of(&settings.data_dir).and_then(|mount| mount.volatility()) {
        Some(cause) if !settings.allows_volatile => {
            Err(NodeError::Volatile { path: settings.data_dir.clone(), cause })
        }
        _ => Ok(()),
    }
}

/// Runs a broker until SIGTERM or SIGINT, and calls `on_ready` once it takes requests.
///
/// # Errors
/// If it cannot start, or cannot stop cleanly.
pub fn run(mut settings: Settings, on_ready: impl FnOnce(&Started)) -> Result<(), ServeError> {
    let began = Instant::now();
    check_mount(&settings)?;
    let files = OpenFiles::divide(&settings)?;
    let guards = Rc::new(NodeSecurity::new(&settings).map_err(NodeError::from)?);
    settings.io_backend.probe().map_err(NodeError::from)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(NodeError::Thread)?;
    Ok(LocalSet::new().block_on(&runtime, async {
        let mut signals = Signals::listen(guards.clone()).map_err(NodeError::Thread)?;
        let data_dir = DataDir::lock(&settings.data_dir)?;
        settings.budget.fit_disk(data_dir.capacity_bytes());
        let sockets = ListenSockets::open(&settings).await?;
        let endpoints = sockets.endpoints(&settings);
        let mut node = Node::start(settings, endpoints, data_dir, files, guards)?;
        let outcome = node.serve(sockets, &mut signals, began, on_ready).await;
        node.shared.phase.send_replace(Phase::Abandoned);
        outcome
    })?)
}

/// A broker that is ready. It displays as the start message.
pub struct Started {
    settings: Arc<Settings>,
    kafka: Vec<SocketAddr>,
    http: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
    took: Duration,
}

impl fmt::Display for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { node_id, data_dir, listeners, budget, topic_defaults, .. } = &*self.settings;
        writeln!(f, "Flushline {}, node {node_id}", env!("CARGO_PKG_VERSION"))?;
        for (listener, address) in listeners.iter().zip(&self.kafka) {
            writeln!(f, "kafka    {}://{address}", listener.name)?;
        }
        if let Some(listener) = &self.settings.cluster.controller_listener {
            writeln!(f, "quorum   {}://{}", listener.name, listener.advertised)?;
        }
        if let Some(address) = self.http {
            let scheme = if self.settings.security.http.tls.is_some() { "https" } else { "http" };
            writeln!(f, "http     {scheme}://{address}")?;
        }
        if let Some(address) = self.metrics {
            writeln!(f, "metrics  http://{address}/metrics")?;
        }
        writeln!(f, "data     {}", data_dir.display())?;
        writeln!(
            f,
            "cores    {}, within {} MiB of memory",
            budget.cores,
            budget.total_bytes >> 20
        )?;
        writeln!(f, "flush    {} (unless a topic sets its own)", topic_defaults.flush_rule())?;
        write!(f, "ready    in {} ms", self.took.as_millis())
    }
}

struct Node {
    shared: Arc<NodeState>,
    monitor: Rc<Monitor>,
    guards: Rc<NodeSecurity>,
    /// How each core's thread ended.
    exits: FuturesUnordered<LocalBoxFuture<'static, Result<(), NodeError>>>,
}

impl Node {
    fn start(
        settings: Settings,
        endpoints: BTreeMap<String, Endpoint>,
        data_dir: DataDir,
        files: OpenFiles,
        guards: Rc<NodeSecurity>,
    ) -> Result<Self, NodeError> {
        let config = settings.budget.engine(files.per_core);
        let (shared, inboxes, exporter) = NodeState::new(settings, config, endpoints);
        let (data_dir, metrics) = (Arc::new(data_dir), shared.metrics.clone());

        let exits = FuturesUnordered::new();
        let (queues, receivers) = CoreQueues::new(inboxes.len());
        for (index, (inbox, accepted)) in inboxes.into_iter().zip(receivers).enumerate() {
            let (report_exit, exit) = oneshot::channel();
            let lifecycle =
                CoreLifecycle { index, shared: shared.clone(), inbox, seed: rand::random() };
            let core = CoreThread {
                lifecycle,
                data_dir: data_dir.clone(),
                controller_dialer: guards.to_controller.clone(),
                broker_dialer: guards.to_broker.clone(),
                accepted,
                cores: queues.clone(),
            };
            let thread = std::thread::Builder::new().name(format!("{CORE_THREAD_PREFIX}{index}"));
            if let Err(error) = thread.spawn(move || report_exit.send(core.run())) {
                shared.phase.send_replace(Phase::Abandoned);
                return Err(NodeError::Thread(error));
            }
            let exit = async move { exit.await.unwrap_or(Err(NodeError::CoreFailed(index))) };
            exits.push(exit.boxed_local());
        }
        let limits = ConnectionLimits::new(files.connections, &shared.settings);
        let time_max = shared.settings.security.login_time_max;
        let acceptor = Rc::new(Acceptor::new(limits, queues, time_max, metrics));
        let monitor = Rc::new(Monitor { shared: shared.clone(), exporter, acceptor });
        Ok(Self { shared, monitor, guards, exits })
    }

    async fn serve(
        &mut self,
        sockets: ListenSockets,
        signals: &mut Signals,
        began: Instant,
        on_ready: impl FnOnce(&Started),
    ) -> Result<(), NodeError> {
        let (settings, acceptor) = (self.shared.settings.clone(), self.monitor.acceptor.clone());
        let ListenSockets { kafka, controller, http, metrics } = sockets;
        let metrics = metrics.map(|(listener, address)| {
            spawn_local(self.monitor.clone().serve(listener));
            address
        });
        spawn_local(self.monitor.clone().run_upkeep());
        let (guards, reloaded) = (self.guards.clone(), self.guards.clone());
        spawn_local(async move { reloaded.reload().await });

        // Other nodes must get through before this one is ready. A client's request waits a little
        // for that, and is then refused.
        let bound = |listener: &Listener, role| BoundListener {
            protocol: Protocol::Kafka,
            name: listener.name.as_str().into(),
            advertised: listener.advertised.clone(),
            role,
            authenticator: guards.authenticator(&listener.name),
        };
        let cluster = &settings.cluster;
        let for_clients = settings.listeners.iter().map(|listener| {
            let is_for_peers = listener.name == cluster.peer_listener && !cluster.voters.is_empty();
            bound(listener, is_for_peers.then_some(ListenerRole::Broker))
        });
        let for_quorum =
            cluster.controller_listener.iter().map(|it| bound(it, Some(ListenerRole::Controller)));
        let listeners = kafka.iter().zip(for_clients).chain(controller.iter().zip(for_quorum));
        let accepting =
            join_all(listeners.map(|((socket, _), it)| acceptor.accept_from(socket, it)));
        let http_address = http.as_ref().map(|(_, address)| *address);
        let accepting_http = async {
            let Some(((socket, _), advertised)) = http.zip(settings.http_listener.clone()) else {
                return std::future::pending().await;
            };
            let (name, authenticator) = ("HTTP".into(), guards.http.clone());
            let listener = BoundListener {
                protocol: Protocol::Http,
                name,
                advertised,
                role: None,
                authenticator,
            };
            acceptor.accept_from(&socket, listener).await;
        };
        let mut accepting = join(accepting, accepting_http).boxed_local();
        tokio::select! {
            () = self.shared.ready() => {}
            _ = &mut accepting => {}
            Some(exit) = self.exits.next() => return exit,
            () = signals.next() => return Ok(()),
        }

        spawn_local(metadata_lease::watch(self.shared.clone(), self.guards.clone()));
        self.shared.phase.send_replace(Phase::Serving);
        on_ready(&Started {
            settings: settings.clone(),
            kafka: kafka.iter().map(|(_, address)| *address).collect(),
            http: http_address,
            metrics,
            took: began.elapsed(),
        });
        let until_left = async {
            signals.next().await;
            tokio::select! {
                () = self.shared.leave() => Ok(()),
                () = signals.next() => Err(NodeError::Interrupted),
            }
        };
        tokio::select! {
            _ = accepting => {}
            Some(exit) = self.exits.next() => return exit,
            left = until_left => left?,
        }

        drop((kafka, controller));
        tokio::select! {
            outcome = self.stop() => outcome,
            () = signals.next() => Err(NodeError::Interrupted),
        }
    }

    async fn stop(&mut self) -> Result<(), NodeError> {
        tracing::info!("stopping: answering the requests in flight, then syncing everything");
        self.shared.phase.send_replace(Phase::Draining);
        let _ = tokio::time::timeout(DRAIN_MAX, self.monitor.acceptor.limits.all_free()).await;
        self.shared.phase.send_replace(Phase::Closing);
        // A core that fails must not cut the others short.
        let exits: Vec<_> = self.exits.by_ref().collect().await;
        exits.into_iter().collect::<Result<(), _>>()?;
        tracing::info!("stopped cleanly");
        Ok(())
    }
}
