//! Finds out who is calling. What a caller may then do is `broker::access`'s business.
//!
//! Nothing slow happens on a core: TLS handshakes run on the node's first thread, and passwords
//! are hashed on one of their own.

mod gate;
mod origin;
mod passwords;
mod stores;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flushline_client::{Dial, Dialer, Login};
pub(crate) use gate::{Authenticator, TlsStream};
pub(crate) use origin::OriginCheck;
use passwords::Passwords;
pub(crate) use passwords::Verdict;
pub(crate) use stores::StoreError;
use stores::Stores;
use tokio::sync::watch;

use crate::config::{PeerSecurity, Settings};

/// The principal of a caller that has not said who it is.
pub(crate) const ANONYMOUS: &str = "User:ANONYMOUS";
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// All that guards one node's listeners, and lets it into those of others.
pub(crate) struct Guards {
    /// By the name of their Kafka listener.
    gates: BTreeMap<String, Arc<Authenticator>>,
    pub(crate) http: Arc<Authenticator>,
    pub(crate) to_controller: PeerDialer,
    pub(crate) to_broker: PeerDialer,
    /// Whether this node's copy of the users and ACLs is too old to go by.
    pub(crate) is_stale: watch::Sender<bool>,
}

/// Dials other nodes with the certificates of the moment.
#[derive(Clone)]
pub(crate) struct PeerDialer {
    dialing: Arc<PeerSecurity>,
    stream: watch::Sender<Dialer>,
    login: Option<Arc<Login>>,
}

impl Guards {
    /// Reads the stores, and salts the passwords that the settings hold.
    pub(crate) fn new(settings: &Settings) -> Result<Self, StoreError> {
        let (security, passwords) = (&settings.security, Passwords::new());
        let is_stale = watch::Sender::new(false);
        let gate = |protection| {
            let origins = OriginCheck::new(settings, settings.http_listener.as_ref(), protection);
            Arc::new(Authenticator::new(
                protection,
                passwords.clone(),
                origins,
                is_stale.subscribe(),
            ))
        };
        let listeners = settings.listeners.iter().chain(&settings.cluster.controller_listener);
        let guards = Self {
            gates: listeners.map(|it| (it.name.clone(), gate(&it.protection))).collect(),
            http: gate(&security.http),
            to_controller: PeerDialer::new(&security.to_controller),
            to_broker: PeerDialer::new(&security.to_broker),
            is_stale,
        };
        guards.load(&guards.read_stores())?;
        Ok(guards)
    }

    pub(crate) fn gate(&self, listener: &str) -> Arc<Authenticator> {
        self.gates[listener].clone()
    }

    /// Takes up stores that have changed. Open connections are not affected.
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

    /// As [`Self::reload`], at once, and whether or not they have changed.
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

    fn all_gates(&self) -> impl Iterator<Item = &Authenticator> {
        self.gates.values().chain([&self.http]).map(AsRef::as_ref)
    }

    fn read_stores(&self) -> Stores {
        let dialled = [&self.to_controller, &self.to_broker].map(|it| &it.dialing.protection);
        let all = self.all_gates().map(Authenticator::protection).chain(dialled);
        Stores::read(all.filter_map(|protection| protection.tls.as_ref()))
    }

    /// A store that is bad keeps no other from being loaded.
    fn load(&self, stores: &Stores) -> Result<(), StoreError> {
        let dialers =
            [&self.to_controller, &self.to_broker].map(|PeerDialer { dialing, stream, .. }| {
                let tls = dialing.protection.tls.as_ref().map(|tls| stores.client_config(tls));
                stream.send_replace(Dialer::new(tls.transpose()?, None));
                Ok(())
            });
        self.all_gates()
            .map(|gate| gate.load(stores))
            .chain(dialers)
            .reduce(Result::and)
            .unwrap_or(Ok(()))
    }
}

impl PeerDialer {
    fn new(dialing: &PeerSecurity) -> Self {
        let account = dialing.protection.sasl.as_ref().and_then(|sasl| sasl.accounts.own.clone());
        let login = dialing.mechanism.zip(account).map(|(how, who)| Arc::new(Login::new(how, who)));
        Self { dialing: Arc::new(dialing.clone()), stream: watch::Sender::default(), login }
    }
}

impl Dial for PeerDialer {
    type Stream = <Dialer as Dial>::Stream;

    async fn dial(&self, address: &str) -> std::io::Result<Self::Stream> {
        let dialer = self.stream.borrow().clone();
        dialer.dial(address).await
    }

    fn login(&self) -> Option<&Login> {
        self.login.as_deref()
    }
}
