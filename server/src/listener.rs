//! Opens the listeners, and deals their connections out to the cores in turn.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep};

use crate::broker::Caller;
use crate::metrics::Metrics;
use crate::peers::Door;
use crate::settings::Endpoint;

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
pub(crate) struct Entrance {
    pub(crate) protocol: Protocol,
    pub(crate) name: Arc<str>,
    pub(crate) advertised: Endpoint,
    pub(crate) door: Option<Door>,
}

/// A connection on its way to a core.
pub(crate) struct Accepted {
    pub(crate) stream: std::net::TcpStream,
    pub(crate) protocol: Protocol,
    pub(crate) caller: Caller,
    /// Its place among `max.connections`.
    pub(crate) place: OwnedSemaphorePermit,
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
    count_max: u32,
    places: Arc<Semaphore>,
    /// Each queue is bounded by `places`.
    cores: Vec<mpsc::UnboundedSender<Accepted>>,
    turn: Cell<usize>,
    is_refusing: Cell<bool>,
    metrics: Metrics,
}

impl Connections {
    pub(crate) fn new(
        count_max: u32,
        cores: Vec<mpsc::UnboundedSender<Accepted>>,
        metrics: Metrics,
    ) -> Self {
        let places = Arc::new(Semaphore::new(count_max as usize));
        Self {
            count_max,
            places,
            cores,
            turn: Cell::new(0),
            is_refusing: Cell::new(false),
            metrics,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count_max as usize - self.places.available_permits()
    }

    pub(crate) async fn all_closed(&self) {
        let _ = self.places.acquire_many(self.count_max).await;
    }

    /// Accepts for as long as it is polled.
    pub(crate) async fn accept_from(&self, listener: &TcpListener, entrance: Entrance) {
        loop {
            let (stream, peer) = accept(listener).await;
            let place = self.places.clone().try_acquire_owned();
            let was_refusing = self.is_refusing.replace(place.is_err());
            match place {
                // It fails only for a client that has already gone.
                Ok(place) => drop(self.hand_over(stream, peer, &entrance, place)),
                Err(_) => self.metrics.connections_dropped_total.increment(1),
            }
            if self.is_refusing.get() && !was_refusing {
                tracing::warn!(
                    "refusing connections, first from {peer}: {} are open; raise max.connections \
                     or the open-file limit",
                    self.count_max
                );
            }
        }
    }

    fn hand_over(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        entrance: &Entrance,
        place: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let reached = stream.local_addr()?;
        let (protocol, mut advertised) = (entrance.protocol, entrance.advertised.clone());
        if advertised.host.is_empty() {
            advertised.host = reached.ip().to_canonical().to_string();
        }
        if advertised.port == 0 {
            advertised.port = reached.port();
        }
        let core = self.turn.replace((self.turn.get() + 1) % self.cores.len());
        let caller =
            Caller { peer, advertised, listener: entrance.name.clone(), door: entrance.door };
        let accepted = Accepted { stream: stream.into_std()?, protocol, caller, place };
        self.cores[core].send(accepted).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
