//! A snapshot of the key and trust store files, and the TLS configurations built from it.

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
    pub(super) fn read<'a>(configs: impl Iterator<Item = &'a Tls>) -> Self {
        let mut stores = BTreeMap::new();
        for path in configs.flat_map(|tls| tls.truststore.iter().chain([&tls.keystore])) {
            stores.entry(path.clone()).or_insert_with(|| tls::read_store(path));
        }
        Self(stores)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn server_config(&self, settings: &Tls) -> Result<Arc<ServerConfig>, StoreError> {
        let verifier = match settings.client_auth {
            ClientAuth::Ignored => WebPkiClientVerifier::no_client_auth(),
            asked => self.authorities(settings)?.client_verifier(asked == ClientAuth::Required),
        };
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&settings.versions)
            .expect("the provider has both versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self.identity(settings)?);
        config.ignore_client_order = true;
        Ok(Arc::new(config))
    }

    /// A node uses its server certificate as its client certificate.
    pub(super) fn client_config(&self, settings: &Tls) -> Result<Arc<ClientConfig>, StoreError> {
        Ok(tls::client_config(
            self.authorities(settings)?,
            Some(self.identity(settings)?),
            settings.checks_host,
        ))
    }

    fn identity(&self, settings: &Tls) -> Result<Arc<SingleCertAndKey>, StoreError> {
        let identity = self.pem(&settings.keystore).and_then(tls::identity);
        identity.map_err(|problem| StoreError {
            kind: "key",
            path: settings.keystore.clone(),
            problem,
        })
    }

    fn authorities(&self, settings: &Tls) -> Result<Arc<tls::Trust>, StoreError> {
        let pem = settings.truststore.as_deref().map(|path| self.pem(path)).transpose();
        let path = settings.truststore.clone().unwrap_or_default();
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
