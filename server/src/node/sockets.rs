//! Binds every listening socket before any core starts, and warns of those that anyone may use.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::config::{Endpoint, ListenerSecurity, Settings};
use crate::node::error::NodeError;
use crate::node::listener;

pub(crate) struct ListenSockets {
    /// In the order of the settings' listeners.
    pub(crate) kafka: Vec<(TcpListener, SocketAddr)>,
    pub(crate) controller: Option<(TcpListener, SocketAddr)>,
    pub(crate) http: Option<(TcpListener, SocketAddr)>,
    pub(crate) metrics: Option<(TcpListener, SocketAddr)>,
}

impl ListenSockets {
    pub(crate) async fn open(settings: &Settings) -> Result<Self, NodeError> {
        let open = async |setting, endpoint: &Endpoint| {
            let bound = listener::bind(endpoint).await;
            let bound =
                bound.and_then(|socket| socket.local_addr().map(|address| (socket, address)));
            bound.map_err(|error| NodeError::Listen { setting, endpoint: endpoint.clone(), error })
        };
        let open_to_clients =
            async |setting, endpoint: &Endpoint, protection: &ListenerSecurity| {
                let (socket, address) = open(setting, endpoint).await?;
                if !address.ip().is_loopback() {
                    warn_if_exposed(address, protection, settings);
                }
                Ok::<_, NodeError>((socket, address))
            };
        let mut sockets = Self { kafka: Vec::new(), controller: None, http: None, metrics: None };
        for listener in &settings.listeners {
            sockets
                .kafka
                .push(open_to_clients("listeners", &listener.bind, &listener.protection).await?);
        }
        if let Some(listener) = &settings.cluster.controller_listener {
            sockets.controller =
                Some(open_to_clients("listeners", &listener.bind, &listener.protection).await?);
        }
        if let Some(endpoint) = &settings.http_listener {
            sockets.http =
                Some(open_to_clients("http.listener", endpoint, &settings.security.http).await?);
        }
        if let Some(endpoint) = &settings.metrics_listener {
            sockets.metrics = Some(open("metrics.listener", endpoint).await?);
        }
        Ok(sockets)
    }

    /// Where other nodes reach each listener, and send their clients.
    pub(crate) fn endpoints(&self, settings: &Settings) -> BTreeMap<String, Endpoint> {
        let as_voter = settings.cluster.voters.get(&settings.node_id).map(|it| it.host.clone());
        let host =
            as_voter.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
        let endpoints = settings.listeners.iter().zip(&self.kafka).map(|(listener, (_, bound))| {
            let Endpoint { host: given, port } = &listener.advertised;
            let host = if given.is_empty() { &host } else { given }.clone();
            (
                listener.name.clone(),
                Endpoint { host, port: if *port == 0 { bound.port() } else { *port } },
            )
        });
        endpoints.collect()
    }
}

fn warn_if_exposed(address: SocketAddr, protection: &ListenerSecurity, settings: &Settings) {
    let rights = match settings.security.authorizer {
        Some(_) => "do what the ACLs allow User:ANONYMOUS",
        None => "read and write every topic",
    };
    if !protection.authenticates() {
        tracing::warn!("anyone who can reach {address} may {rights}; see docs/security.md");
    } else if protection.tls.is_none() {
        tracing::warn!("records and logins at {address} travel unencrypted; use SASL_SSL");
    }
}
