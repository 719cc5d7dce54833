//! Connects to other nodes, with this node's current certificate and its SASL account.

use std::sync::Arc;

use flushline_client::{Dial, Dialer, Login};
use tokio::sync::watch;

use super::stores::{StoreError, Stores};
use crate::config::{ListenerSecurity, PeerSecurity};

/// Clones share the TLS configuration, so a reload reaches all of them.
#[derive(Clone)]
pub(crate) struct PeerDialer {
    security: Arc<PeerSecurity>,
    dialer: watch::Sender<Dialer>,
    login: Option<Arc<Login>>,
}

impl PeerDialer {
    pub(super) fn new(security: &PeerSecurity) -> Self {
        let account = security.protection.sasl.as_ref().and_then(|sasl| sasl.accounts.own.clone());
        let login = security
            .mechanism
            .zip(account)
            .map(|(mechanism, account)| Arc::new(Login::new(mechanism, account)));
        Self { security: Arc::new(security.clone()), dialer: watch::Sender::default(), login }
    }

    pub(super) fn protection(&self) -> &ListenerSecurity {
        &self.security.protection
    }

    pub(super) fn load(&self, stores: &Stores) -> Result<(), StoreError> {
        let tls = self.protection().tls.as_ref().map(|tls| stores.client_config(tls));
        self.dialer.send_replace(Dialer::new(tls.transpose()?, None));
        Ok(())
    }
}

impl Dial for PeerDialer {
    type Stream = <Dialer as Dial>::Stream;

    async fn dial(&self, address: &str) -> std::io::Result<Self::Stream> {
        let dialer = self.dialer.borrow().clone();
        dialer.dial(address).await
    }

    fn login(&self) -> Option<&Login> {
        self.login.as_deref()
    }
}
