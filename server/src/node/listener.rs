//! Binds listeners, accepts connections, does their TLS handshakes, and assigns them to the cores
//! in turn.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::config::{Endpoint, ListenerRole};
use crate::kafka::Paused;
use crate::metrics::Metrics;
use crate::quota::connections::{ConnectionLimits, ConnectionPermit};
use crate::quota::core_connections::{AssignedCore, CoreConnections};
use crate::security::{Authenticator, TlsStream};
use crate::services::{Connection, ConnectionInfo, Principal, RateLimitedLog};

const BACKLOG: u32 = 4096;

/// A broker that was just killed may hold its port for a moment longer.
const BIND_WAIT_MAX: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// What a listener's clients speak.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Kafka,
    Http,
}

/// One listener, as its connections need to know it.
#[derive(Clone)]
pub(crate) struct BoundListener {
    pub(crate) protocol: Protocol,
    pub(crate) name: Arc<str>,
    pub(crate) advertised: Endpoint,
    pub(crate) role: Option<ListenerRole>,
    pub(crate) authenticator: Arc<Authenticator>,
}

/// A connection on its way to a core, from a listener or from another core.
pub(crate) struct Accepted {
    pub(crate) stream: Stream,
    pub(crate) client: Client,
}

/// All that the broker keeps of a connection, besides its socket.
pub(crate) struct Client {
    pub(crate) protocol: Protocol,
    pub(crate) authenticator: Arc<Authenticator>,
    pub(crate) connection: Connection,
    pub(crate) core: AssignedCore,
    /// Set while the connection moves between cores.
    pub(crate) paused: Option<Paused>,
}

/// Each core's queue of connections. The connection limits bound them.
#[derive(Clone)]
pub(crate) struct CoreQueues(Arc<[mpsc::UnboundedSender<Accepted>]>);

impl CoreQueues {
    pub(crate) fn new(cores: usize) -> (Self, Vec<mpsc::UnboundedReceiver<Accepted>>) {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..cores).map(|_| mpsc::unbounded_channel()).unzip();
        (Self(senders.into()), receivers)
    }

    /// Hands a connection to its assigned core. It is closed if that core has stopped.
    pub(crate) fn send(&self, accepted: Accepted) {
        let _ = self.0[accepted.client.core.index()].send(accepted);
    }
}

pub(crate) enum Stream {
    Plain(std::net::TcpStream),
    /// Its handshake is done.
    Tls(Box<TlsStream>),
}

pub(crate) async fn bind(endpoint: &Endpoint) -> io::Result<TcpListener> {
    let host = if endpoint.host.is_empty() { "0.0.0.0" } else { &endpoint.host };
    let addresses = tokio::net::lookup_host((host, endpoint.port)).await?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    let deadline = Instant::now() + BIND_WAIT_MAX;
    loop {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        match socket.bind(address).and_then(|()| socket.listen(BACKLOG)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(RETRY_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

/// The next connection. A failure, such as a lack of file descriptors, is logged and retried.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Accepts the Kafka and HTTP connections of all listeners.
pub(crate) struct Acceptor {
    pub(crate) limits: ConnectionLimits,
    cores: CoreQueues,
    core_connections: CoreConnections,
    next_core: Cell<usize>,
    handshake_time_max: Duration,
    client_log: RateLimitedLog,
    metrics: Metrics,
}

impl Acceptor {
    pub(crate) fn new(
        limits: ConnectionLimits,
        cores: CoreQueues,
        handshake_time_max: Duration,
        metrics: Metrics,
    ) -> Self {
        let (core_connections, next_core) = (CoreConnections::new(cores.0.len()), Cell::new(0));
        let client_log = RateLimitedLog::new(|| UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { limits, cores, core_connections, next_core, handshake_time_max, client_log, metrics }
    }

    /// Accepts for as long as it is polled.
    pub(crate) async fn accept_from(
        self: &Rc<Self>,
        socket: &TcpListener,
        listener: BoundListener,
    ) {
        loop {
            let (stream, client) = accept(socket).await;
            let client = SocketAddr::new(client.ip().to_canonical(), client.port());
            match self.limits.take(client.ip(), listener.role) {
                Ok(slot) => {
                    spawn_local(self.clone().handshake(stream, client, listener.clone(), slot));
                }
                Err(full) => self.reject(client, full),
            }
        }
    }

    async fn handshake(
        self: Rc<Self>,
        socket: TcpStream,
        client: SocketAddr,
        at: BoundListener,
        slot: ConnectionPermit,
    ) {
        let BoundListener { protocol, name: listener, mut advertised, role, authenticator } = at;
        // These fail only for a client that has already gone.
        let Ok(reached) = socket.set_nodelay(true).and_then(|()| socket.local_addr()) else {
            return;
        };
        if advertised.host.is_empty() {
            advertised.host = reached.ip().to_canonical().to_string();
        }
        if advertised.port == 0 {
            advertised.port = reached.port();
        }
        let opened = match authenticator.protection().tls {
            None => socket.into_std().map(|socket| (Stream::Plain(socket), None)),
            Some(_) => (timeout(self.handshake_time_max, authenticator.start_tls(socket)).await)
                .unwrap_or_else(|late| Err(late.into()))
                .map(|(stream, user)| (Stream::Tls(Box::new(stream)), user)),
        };
        match opened {
            Ok((stream, user)) => {
                let core = self.next_core.replace((self.next_core.get() + 1) % self.cores.0.len());
                let info = ConnectionInfo { client_address: client, advertised, listener, role };
                let principal = user.as_deref().map_or_else(Principal::anonymous, Principal::user);
                let client = Client {
                    protocol,
                    authenticator,
                    connection: Connection::new(info, principal).with_permit(slot),
                    core: self.core_connections.assign(core),
                    paused: None,
                };
                self.cores.send(Accepted { stream, client });
            }
            // A health check that only connects.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => self.reject(
                client,
                format_args!("{listener} needs TLS, and the handshake failed: {error}"),
            ),
        }
    }

    fn reject(&self, client: SocketAddr, why: impl Display) {
        self.metrics.connections_dropped_total.increment(1);
        self.client_log.warn(client, format_args!("closing the connection: {why}"));
    }
}
