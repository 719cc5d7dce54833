//! Wires a broker together and leads it through its phases, from the calling thread.
//!
//! That thread only accepts connections, answers the monitor and waits for signals.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use flushline_engine::{DataDir, UringDisk};
use futures::future::{LocalBoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{LocalSet, spawn_local};

use crate::cores::Mailboxes;
use crate::error::{Cause, ServeError};
use crate::groups::Groups;
use crate::listener::{self, Connections, Protocol};
use crate::memory::Memory;
use crate::metrics::{CORE_THREAD_PREFIX, Exporter};
use crate::monitor::Monitor;
use crate::open_files::OpenFiles;
use crate::runtime::{CoreThread, Phase, Shared};
use crate::settings::{Endpoint, FlushRule, Settings};

/// How long clients get to take their last replies.
const DRAIN_MAX: Duration = Duration::from_secs(5);

/// Runs a broker until SIGTERM or SIGINT, and calls `on_ready` once it takes requests.
///
/// # Errors
/// If it cannot start, or cannot stop cleanly.
pub fn run(mut settings: Settings, on_ready: impl FnOnce(&Started)) -> Result<(), ServeError> {
    let began = Instant::now();
    let files = OpenFiles::divide(&settings)?;
    UringDisk::probe().map_err(Cause::from)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Cause::Thread)?;
    Ok(LocalSet::new().block_on(&runtime, async {
        let mut signals = Signals::listen().map_err(Cause::Thread)?;
        let data_dir = DataDir::lock(&settings.data_dir)?;
        settings.budget.fit_disk(data_dir.capacity_bytes());
        let sockets = Sockets::open(&settings).await?;
        let mut node = Node::start(settings, data_dir, files)?;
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
        if let Some(address) = self.http {
            writeln!(f, "http     http://{address}")?;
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
    shared: Arc<Shared>,
    monitor: Rc<Monitor>,
    /// How each core's thread ended.
    endings: FuturesUnordered<LocalBoxFuture<'static, Result<(), Cause>>>,
}

impl Node {
    fn start(settings: Settings, data_dir: DataDir, files: OpenFiles) -> Result<Self, Cause> {
        let memory = Memory::new(settings.budget.buffer_bytes);
        let (exporter, metrics) = Exporter::new(memory.clone());
        let (mailboxes, inboxes) = Mailboxes::new(settings.budget.cores);
        let shared = Arc::new(Shared {
            config: settings.budget.engine(files.per_core),
            settings: Arc::new(settings),
            data_dir,
            memory,
            metrics: metrics.clone(),
            groups: Groups::new(mailboxes.clone()),
            mailboxes,
            phase: watch::Sender::new(Phase::Starting),
            progress: watch::Sender::default(),
        });

        let endings = FuturesUnordered::new();
        let mut handovers = Vec::new();
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let (handover, accepted) = mpsc::unbounded_channel();
            let (end, ending) = oneshot::channel();
            let core =
                CoreThread { index, shared: shared.clone(), inbox, accepted, seed: rand::random() };
            let thread = thread::Builder::new().name(format!("{CORE_THREAD_PREFIX}{index}"));
            if let Err(error) = thread.spawn(move || end.send(core.run())) {
                shared.phase.send_replace(Phase::Abandoned);
                return Err(Cause::Thread(error));
            }
            handovers.push(handover);
            let ending = async move { ending.await.unwrap_or(Err(Cause::CoreFailed(index))) };
            endings.push(ending.boxed_local());
        }
        let connections = Rc::new(Connections::new(files.connections, handovers, metrics));
        let monitor = Rc::new(Monitor { shared: shared.clone(), exporter, connections });
        Ok(Self { shared, monitor, endings })
    }

    async fn serve(
        &mut self,
        sockets: Sockets,
        signals: &mut Signals,
        began: Instant,
        on_ready: impl FnOnce(&Started),
    ) -> Result<(), Cause> {
        let settings = self.shared.settings.clone();
        let (kafka, addresses): (Vec<_>, _) = sockets.kafka.into_iter().unzip();
        let (http_socket, http) = sockets.http.unzip();
        let metrics = sockets.metrics.map(|(listener, address)| {
            spawn_local(self.monitor.clone().serve(listener));
            address
        });
        spawn_local(self.monitor.clone().run_upkeep());
        tokio::select! {
            () = self.shared.all_serving() => {}
            Some(ending) = self.endings.next() => return ending,
            () = signals.next() => return Ok(()),
        }

        self.shared.phase.send_replace(Phase::Serving);
        if let rule @ FlushRule::Window { .. } = settings.topic_defaults.flush_rule() {
            tracing::warn!("a flush window is set: {rule}");
        }
        let took = began.elapsed();
        on_ready(&Started { settings: settings.clone(), kafka: addresses, http, metrics, took });
        let connections = &self.monitor.connections;
        let listeners = kafka.iter().zip(&settings.listeners);
        let listeners = listeners.map(|(socket, of)| (socket, Protocol::Kafka, &of.advertised));
        let http_listener = http_socket.iter().zip(&settings.http_listener);
        let listeners =
            listeners.chain(http_listener.map(|(socket, at)| (socket, Protocol::Http, at)));
        let accepting =
            listeners.map(|(socket, protocol, at)| connections.accept_from(socket, protocol, at));
        tokio::select! {
            _ = join_all(accepting) => {}
            Some(ending) = self.endings.next() => return ending,
            () = signals.next() => {}
        }

        drop((kafka, http_socket));
        tokio::select! {
            outcome = self.stop() => outcome,
            () = signals.next() => Err(Cause::Interrupted),
        }
    }

    async fn stop(&mut self) -> Result<(), Cause> {
        tracing::info!("stopping: answering the requests in flight, then syncing everything");
        self.shared.phase.send_replace(Phase::Draining);
        let _ = tokio::time::timeout(DRAIN_MAX, self.monitor.connections.all_closed()).await;
        self.shared.phase.send_replace(Phase::Closing);
        // A core that fails must not cut the others short.
        let endings: Vec<_> = self.endings.by_ref().collect().await;
        endings.into_iter().collect::<Result<(), _>>()?;
        tracing::info!("stopped cleanly");
        Ok(())
    }
}

struct Sockets {
    /// In the order of the settings' listeners.
    kafka: Vec<(TcpListener, SocketAddr)>,
    http: Option<(TcpListener, SocketAddr)>,
    metrics: Option<(TcpListener, SocketAddr)>,
}

impl Sockets {
    async fn open(settings: &Settings) -> Result<Self, Cause> {
        let open = async |setting, endpoint: &Endpoint| {
            let bound = listener::bind(endpoint).await;
            let bound =
                bound.and_then(|socket| socket.local_addr().map(|address| (socket, address)));
            bound.map_err(|error| Cause::Listen { setting, endpoint: endpoint.clone(), error })
        };
        let open_to_clients = async |setting, endpoint: &Endpoint| {
            let (socket, address) = open(setting, endpoint).await?;
            if !address.ip().is_loopback() {
                tracing::warn!("anyone who can reach {address} may read and write every topic");
            }
            Ok::<_, Cause>((socket, address))
        };
        let mut sockets = Self { kafka: Vec::new(), http: None, metrics: None };
        for listener in &settings.listeners {
            sockets.kafka.push(open_to_clients("listeners", &listener.bind).await?);
        }
        if let Some(endpoint) = &settings.http_listener {
            sockets.http = Some(open_to_clients("http.listener", endpoint).await?);
        }
        if let Some(endpoint) = &settings.metrics_listener {
            sockets.metrics = Some(open("metrics.listener", endpoint).await?);
        }
        Ok(sockets)
    }
}

struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
