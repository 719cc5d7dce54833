//! Authentication: TLS, SASL credentials and the HTTP origin check. Authorization is in `services`.
//!
//! Nothing slow runs on a core: TLS handshakes run on the node's main thread, and passwords are
//! hashed on a thread of their own.

mod authenticator;
mod dialer;
mod origin;
mod passwords;
mod stores;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use authenticator::{Authenticator, TlsStream};
pub(crate) use dialer::PeerDialer;
pub(crate) use origin::OriginCheck;
pub(crate) use passwords::PasswordCheck;
use passwords::Passwords;
pub(crate) use stores::StoreError;
use stores::Stores;
use tokio::sync::watch;

use crate::config::Settings;

/// The principal of a client that has not authenticated.
pub(crate) const ANONYMOUS: &str = "User:ANONYMOUS";
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// One node's security state: an authenticator for each listener, and the dialers with which it
/// connects to other nodes.
pub(crate) struct NodeSecurity {
    /// By the name of the Kafka listener.
    listeners: BTreeMap<String, Arc<Authenticator>>,
    pub(crate) http: Arc<Authenticator>,
    pub(crate) to_controller: PeerDialer,
    pub(crate) to_broker: PeerDialer,
    /// Whether this node's copy of the users and ACLs is older than `security.metadata.max.age.ms`.
    pub(crate) is_stale: watch::Sender<bool>,
}

impl NodeSecurity {
    /// Reads the key and trust stores, and salts the passwords that are in the settings.
    pub(crate) fn new(settings: &Settings) -> Result<Self, StoreError> {
        let (security, passwords) = (&settings.security, Passwords::new());
        let is_stale = watch::Sender::new(false);
        let authenticator = |protection| {
            let origins = OriginCheck::new(settings, settings.http_listener.as_ref(), protection);
            Arc::new(Authenticator::new(
                protection,
                passwords.clone(),
                origins,
                is_stale.subscribe(),
            ))
        };
        let listeners = settings.listeners.iter().chain(&settings.cluster.controller_listener);
        let state = Self {
            listeners: listeners
                .map(|it| (it.name.clone(), authenticator(&it.protection)))
                .collect(),
            http: authenticator(&security.http),
            to_controller: PeerDialer::new(&security.to_controller),
            to_broker: PeerDialer::new(&security.to_broker),
            is_stale,
        };
        state.load(&state.read_stores())?;
        Ok(state)
    }

    pub(crate) fn authenticator(&self, listener: &str) -> Arc<Authenticator> {
        self.listeners[listener].clone()
    }

    /// Polls the key and trust stores, and reloads them when they change. Open connections are not
    /// affected.
    pub(crate) async fn reload(&self) {
        let mut known = self.read_stores();
        while !known.is_empty() {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let stores = self.read_stores();
            if stores != known {
                self.load_again(&stores);
            }
            known = stores;
        }
    }

    /// Reloads the stores at once, whether or not they have changed.
    pub(crate) fn reload_now(&self) {
        let stores = self.read_stores();
        if stores.is_empty() {
            tracing::info!("no listener has TLS, so there is no certificate to reload");
        } else {
            self.load_again(&stores);
        }
    }

    fn load_again(&self, stores: &Stores) {
        match self.load(stores) {
            Ok(()) => tracing::info!("reloaded the TLS keys and certificates"),
            Err(error) => tracing::warn!("{error}; the last good one stays in use"),
        }
    }

    fn all_authenticators(&self) -> impl Iterator<Item = &Authenticator> {
        self.listeners.values().chain([&self.http]).map(AsRef::as_ref)
    }

    fn read_stores(&self) -> Stores {
        let dialled = [&self.to_controller, &self.to_broker].map(PeerDialer::protection);
        let all = self.all_authenticators().map(Authenticator::protection).chain(dialled);
        Stores::read(all.filter_map(|protection| protection.tls.as_ref()))
    }

    /// Tries every listener and dialer even if one fails, and returns the first error.
    fn load(&self, stores: &Stores) -> Result<(), StoreError> {
        let mut result = Ok(());
        for authenticator in self.all_authenticators() {
            result = result.and(authenticator.load(stores));
        }
        for dialer in [&self.to_controller, &self.to_broker] {
            result = result.and(dialer.load(stores));
        }
        result
    }
}
