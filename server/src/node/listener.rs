//! Opens the listeners, does their TLS handshakes, and deals connections out to the cores in turn.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::config::{Endpoint, ListenerRole};
use crate::metrics::Metrics;
use crate::quota::connections::{ConnectionLimits, Place};
use crate::security::{Authenticator, TlsStream};
use crate::services::{Caller, Complaints};

const BACKLOG: u32 = 4096;

/// A broker that was just killed may hold its port for a moment longer.
const BIND_PATIENCE: Duration = Duration::from_millis(500);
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
    pub(crate) door: Option<ListenerRole>,
    pub(crate) gate: Arc<Authenticator>,
}

/// A connection on its way to a core.
pub(crate) struct Accepted {
    pub(crate) stream: Stream,
    pub(crate) protocol: Protocol,
    pub(crate) gate: Arc<Authenticator>,
    pub(crate) caller: Caller,
    /// Whom its certificate names.
    pub(crate) user: Option<String>,
    pub(crate) place: Place,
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
    let deadline = Instant::now() + BIND_PATIENCE;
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

/// The next connection. A failure to accept one, such as a lack of descriptors, passes.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// The open Kafka and HTTP connections of all listeners.
pub(crate) struct Connections {
    pub(crate) places: ConnectionLimits,
    /// Each queue is bounded by `places`.
    cores: Vec<mpsc::UnboundedSender<Accepted>>,
    turn: Cell<usize>,
    handshake_time_max: Duration,
    complaints: Complaints,
    metrics: Metrics,
}

impl Connections {
    pub(crate) fn new(
        places: ConnectionLimits,
        cores: Vec<mpsc::UnboundedSender<Accepted>>,
        handshake_time_max: Duration,
        metrics: Metrics,
    ) -> Self {
        let (turn, complaints) = Default::default();
        Self { places, cores, turn, handshake_time_max, complaints, metrics }
    }

    /// Accepts for as long as it is polled.
    pub(crate) async fn accept_from(
        self: &Rc<Self>,
        listener: &TcpListener,
        entrance: BoundListener,
    ) {
        loop {
            let (socket, peer) = accept(listener).await;
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            match self.places.take(peer.ip(), entrance.door) {
                Ok(place) => {
                    drop(spawn_local(self.clone().greet(socket, peer, entrance.clone(), place)))
                }
                Err(full) => self.turn_away(peer, full),
            }
        }
    }

    async fn greet(
        self: Rc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        at: BoundListener,
        place: Place,
    ) {
        let BoundListener { protocol, name: listener, mut advertised, door, gate } = at;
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
        let opened = match gate.protection().tls {
            None => socket.into_std().map(|socket| (Stream::Plain(socket), None)),
            Some(_) => (timeout(self.handshake_time_max, gate.start_tls(socket)).await)
                .unwrap_or_else(|late| Err(late.into()))
                .map(|(stream, user)| (Stream::Tls(Box::new(stream)), user)),
        };
        match opened {
            Ok((stream, user)) => {
                let core = self.turn.replace((self.turn.get() + 1) % self.cores.len());
                let caller = Caller { peer, advertised, listener, door };
                let _ =
                    self.cores[core].send(Accepted { stream, protocol, gate, caller, user, place });
            }
            // A health check that only connects.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => self.turn_away(
                peer,
                format_args!("{listener} needs TLS, and the handshake failed: {error}"),
            ),
        }
    }

    fn turn_away(&self, peer: SocketAddr, why: impl Display) {
        self.metrics.connections_dropped_total.increment(1);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.complaints.log(now, peer, format_args!("closing the connection: {why}"));
    }
}
