//! The key and trust stores as they were at one moment, and the TLS configurations made of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flushline_wire::tls;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};

use crate::config::{ClientAuth, Tls};

#[derive(Debug, thiserror::Error)]
#[error("cannot use ssl.{kind}store.location={}: {problem}", path.display())]
pub(crate) struct StoreError {
    kind: &'static str,
    path: PathBuf,
    problem: String,
}

#[derive(PartialEq)]
pub(super) struct Stores(BTreeMap<PathBuf, Result<Vec<u8>, String>>);

impl Stores {
    pub(super) fn read<'a>(users: impl Iterator<Item = &'a Tls>) -> Self {
        let mut stores = BTreeMap::new();
        for path in users.flat_map(|tls| tls.truststore.iter().chain([&tls.keystore])) {
            stores.entry(path.clone()).or_insert_with(|| tls::read_store(path));
        }
        Self(stores)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn server_config(&self, of: &Tls) -> Result<Arc<ServerConfig>, StoreError> {
        let verifier = match of.client_auth {
            ClientAuth::Ignored => WebPkiClientVerifier::no_client_auth(),
            asked => self.authorities(of)?.client_verifier(asked == ClientAuth::Required),
        };
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&of.versions)
            .expect("the provider has both versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.identity(of)?);
        config.ignore_client_order = true;
        Ok(Arc::new(config))
    }

    /// A node shows other nodes the certificate that it serves.
    pub(super) fn client_config(&self, of: &Tls) -> Result<Arc<ClientConfig>, StoreError> {
        Ok(tls::client_config(self.authorities(of)?, Some(self.identity(of)?), of.checks_host))
    }

    fn identity(&self, of: &Tls) -> Result<Arc<SingleCertAndKey>, StoreError> {
        let identity = self.pem(&of.keystore).and_then(tls::identity);
        identity.map_err(|problem| StoreError { kind: "key", path: of.keystore.clone(), problem })
    }

    fn authorities(&self, of: &Tls) -> Result<Arc<tls::Trust>, StoreError> {
        let pem = of.truststore.as_deref().map(|path| self.pem(path)).transpose();
        let path = of.truststore.clone().unwrap_or_default();
        pem.and_then(tls::authorities).map_err(|problem| StoreError {
            kind: "trust",
            path,
            problem,
        })
    }

    fn pem(&self, path: &Path) -> Result<&[u8], String> {
        self.0[path].as_deref().map_err(Clone::clone)
    }
}
