//! How a client reaches brokers: over TCP or TLS, and as whom.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use flushline_wire::sasl::{Account, Jaas};
use flushline_wire::tls::{self, ReadAhead};
use futures::future::BoxFuture;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Login;

/// Properties that ask for what this client cannot do, so ignoring them would mislead.
const UNSUPPORTED: [&str; 6] = [
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.keystore.key",
    "ssl.truststore.certificates",
    "ssl.ca.pem",
    "ssl.key.pem",
];

/// A socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Opens streams to brokers.
pub trait Dial {
    type Stream: Into<Box<dyn Stream>>;

    /// `address` is `host:port`.
    fn dial(&self, address: &str) -> impl Future<Output = io::Result<Self::Stream>>;

    /// How each connection logs in, if it does.
    fn login(&self) -> Option<&Login> {
        None
    }
}

/// The default dials plain TCP, and does not log in.
#[derive(Clone, Default)]
pub struct Dialer {
    tls: Option<Arc<ClientConfig>>,
    login: Option<Arc<Login>>,
}

impl Dialer {
    pub fn new(tls: Option<Arc<ClientConfig>>, login: Option<Login>) -> Self {
        Self { tls, login: login.map(Arc::new) }
    }

    /// From the file of a `--command-config` option, or the default without one.
    ///
    /// # Errors
    /// Those of [`Self::from_file`], with the file's path.
    pub fn from_command_config(path: Option<&Path>) -> Result<Self, String> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::from_file(path).map_err(|why| format!("cannot use {}: {why}", path.display()))
    }

    /// From a file of client properties, under the names of Kafka's Java client or librdkafka.
    /// Those that are not about security are ignored.
    ///
    /// # Errors
    /// What is wrong in the file. It never quotes a password.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, String> {
        let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
        let pairs = flushline_wire::properties::read(file)?.into_iter();
        let pairs = pairs.map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        let mut given = Properties(BTreeMap::new());
        given.0.extend(pairs);
        let protocol = given.get(&["security.protocol"]).unwrap_or("PLAINTEXT").to_uppercase();
        let (has_tls, has_sasl) = match &*protocol {
            "PLAINTEXT" => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            _ => {
                return Err(
                    "security.protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into()
                );
            }
        };
        let tls = has_tls.then(|| given.tls()).transpose()?;
        Ok(Self::new(tls, has_sasl.then(|| given.login()).transpose()?))
    }
}

impl Dial for Dialer {
    type Stream = Box<dyn Stream>;

    fn dial(&self, address: &str) -> impl Future<Output = io::Result<Self::Stream>> {
        connect(self.tls.clone(), address)
    }

    fn login(&self) -> Option<&Login> {
        self.login.as_deref()
    }
}

fn connect(
    tls: Option<Arc<ClientConfig>>,
    address: &str,
) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
    Box::pin(async move {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(config) = tls else { return Ok(Box::new(socket) as Box<dyn Stream>) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(io::Error::other)?;
        match TlsConnector::from(config).connect(name, ReadAhead::new(socket)).await {
            Ok(stream) => Ok(Box::new(stream)),
            // `Connection::open` tells a failed handshake from a failed connect by this kind.
            Err(error) => Err(io::Error::new(io::ErrorKind::InvalidData, error)),
        }
    })
}

struct Properties(BTreeMap<String, String>);

impl Properties {
    /// The first of `names` that has a value.
    fn get(&self, names: &[&str]) -> Option<&str> {
        names.iter().filter_map(|name| self.0.get(*name)).map(|it| &**it).find(|it| !it.is_empty())
    }

    fn tls(&self) -> Result<Arc<ClientConfig>, String> {
        if let Some(name) = UNSUPPORTED.into_iter().find(|name| self.get(&[name]).is_some()) {
            return Err(format!("{name} is not supported; remove it, and name PEM files"));
        }
        let store = |names: &[&str]| {
            let path = self.get(names);
            let read =
                |path| tls::read_store(Path::new(path)).map_err(|why| format!("{path}: {why}"));
            path.map(read).transpose()
        };
        let trusted = store(&["ssl.truststore.location", "ssl.ca.location"])?;
        let authorities = tls::authorities(trusted.as_deref());
        let authorities = authorities.map_err(|why| format!("ssl.truststore.location: {why}"))?;
        let chain = store(&["ssl.keystore.location", "ssl.certificate.location"])?;
        let key = store(&["ssl.key.location"])?.unwrap_or_default();
        let identity = chain.map(|chain| tls::identity(&[chain, key].join(&b'\n'))).transpose();
        let identity = identity.map_err(|why| format!("ssl.keystore.location: {why}"))?;
        let check = self.0.get("ssl.endpoint.identification.algorithm");
        let skips_name = check.is_some_and(|it| it.is_empty() || it.eq_ignore_ascii_case("none"));
        Ok(tls::client_config(authorities, identity, !skips_name))
    }

    fn login(&self) -> Result<Login, String> {
        let mechanism = self.get(&["sasl.mechanism", "sasl.mechanisms"]).unwrap_or_default();
        let mechanism = mechanism.parse().map_err(|why| format!("set sasl.mechanism: {why}"))?;
        let jaas = self.get(&["sasl.jaas.config"]).unwrap_or_default().parse();
        let Jaas { own, .. } = jaas.map_err(|why| format!("sasl.jaas.config: {why}"))?;
        let pair = self.get(&["sasl.username"]).zip(self.get(&["sasl.password"]));
        let pair = pair.map(|(user, word)| Account { user: user.into(), password: word.into() });
        let account =
            own.or(pair).ok_or("set sasl.jaas.config, or sasl.username and sasl.password");
        Ok(Login::new(mechanism, account?))
    }
}
