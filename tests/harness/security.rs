//! Certificates and accounts, for brokers with TLS and SASL.

use std::fs;
use std::path::PathBuf;

use flushline_client::Dialer;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{Broker, scratch};

/// The account in the brokers' settings.
pub(crate) const ADMIN: (&str, &str) = ("admin", "hush-admin");

/// A certificate authority, and the files that are made with it.
pub(crate) struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    files: TempDir,
}

impl CertificateAuthority {
    pub(crate) fn new() -> Self {
        let (mut params, files) = (CertificateParams::default(), scratch());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, files.path().display().to_string());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(files.path().join("ca.pem"), issuer.pem()).unwrap();
        Self { issuer, files }
    }

    pub(crate) fn truststore(&self) -> String {
        self.files.path().join("ca.pem").display().to_string()
    }

    /// A key and a certificate for `host`, with the subject `O=Tests,CN={name}`.
    pub(crate) fn keystore(&self, name: &str, host: &str) -> String {
        let (mut params, key) =
            (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "Tests");
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        self.file(&(key.serialize_pem() + &certificate.pem())).display().to_string()
    }

    /// Writes a file of client properties: this authority as the trust store, and then `lines`.
    pub(crate) fn properties(&self, lines: &str) -> PathBuf {
        self.file(&format!("ssl.truststore.location={}\n{lines}\n", self.truststore()))
    }

    pub(crate) fn login(&self, mechanism: &str, account: (&str, &str)) -> PathBuf {
        let jaas = jaas(account);
        self.properties(&format!(
            "security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\nsasl.jaas.config={jaas}"
        ))
    }

    pub(crate) fn dialer(&self, account: (&str, &str)) -> Dialer {
        Dialer::from_file(self.login("SCRAM-SHA-512", account)).unwrap()
    }

    /// Gives `broker` TLS, SASL and ACLs. Its [`Broker::client`] is then the [`ADMIN`].
    pub(crate) fn secure(&self, broker: Broker) -> Broker {
        let address = broker.address();
        broker
            .with("listeners", format!("SASL_SSL://{address}"))
            .with("ssl.keystore.location", self.keystore("broker", "127.0.0.1"))
            .with("ssl.truststore.location", self.truststore())
            .with("sasl.jaas.config", jaas(ADMIN))
            .with("authorizer.class.name", "StandardAuthorizer")
            .dialled_by(self.dialer(ADMIN))
    }

    fn file(&self, text: &str) -> PathBuf {
        let path = self.files.path().join(fs::read_dir(&self.files).unwrap().count().to_string());
        fs::write(&path, text).unwrap();
        path
    }
}

fn jaas((user, password): (&str, &str)) -> String {
    format!(r#"ScramLoginModule required username="{user}" password="{password}";"#)
}
