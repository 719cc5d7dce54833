//! Authenticates the clients of one listener: its TLS handshake, and the credentials for its
//! logins.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use flushline_wire::sasl::scram::{self, Credential, Hash, ITERATIONS};
use flushline_wire::sasl::{Account, Mechanism};
use flushline_wire::tls::{self, ReadAhead};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{OriginCheck, PasswordCheck, Passwords, StoreError, Stores};
use crate::cluster::metadata::{Credentials, Users};
use crate::config::ListenerSecurity;

pub(crate) type TlsStream = tokio_rustls::server::TlsStream<ReadAhead>;

pub(crate) struct Authenticator {
    protection: ListenerSecurity,
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
    /// The accounts in `sasl.jaas.config`. They take precedence over users of the same name in the
    /// metadata.
    accounts: BTreeMap<String, Credentials>,
    passwords: Arc<Passwords>,
    /// For requests over HTTP.
    pub(crate) origins: OriginCheck,
    is_stale: watch::Receiver<bool>,
}

impl Authenticator {
    pub(super) fn new(
        protection: &ListenerSecurity,
        passwords: Arc<Passwords>,
        origins: OriginCheck,
        is_stale: watch::Receiver<bool>,
    ) -> Self {
        let salted = |Account { user, password }: &Account| {
            let (salt, iterations) = (scram::nonce().into_bytes(), *ITERATIONS.start());
            let credentials = Hash::ALL.map(|hash| {
                let salted = hash.salt_password(password.as_bytes(), &salt, iterations);
                (hash, Credential::new(hash, &salted, salt.clone(), iterations))
            });
            (user.clone(), credentials.into())
        };
        let given = protection.sasl.iter().map(|sasl| &sasl.accounts);
        let accounts = given.flat_map(|it| it.others.iter().chain(&it.own)).map(salted).collect();
        Self {
            protection: protection.clone(),
            tls: watch::Sender::default(),
            accounts,
            passwords,
            origins,
            is_stale,
        }
    }

    pub(super) fn load(&self, stores: &Stores) -> Result<(), StoreError> {
        let config = self.protection.tls.as_ref().map(|tls| stores.server_config(tls));
        self.tls.send_replace(config.transpose()?);
        Ok(())
    }

    pub(crate) fn protection(&self) -> &ListenerSecurity {
        &self.protection
    }

    /// Empty if the listener does not use SASL.
    pub(crate) fn mechanisms(&self) -> &[Mechanism] {
        self.protection.sasl.as_ref().map_or(&[], |sasl| &sasl.mechanisms)
    }

    /// Runs the TLS handshake. Also returns the user to which the client's certificate maps, if the
    /// client sent one.
    pub(crate) async fn start_tls(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream, Option<String>)> {
        let config = self.tls.borrow().clone();
        let (config, tls) =
            config.zip(self.protection.tls.as_ref()).ok_or(io::ErrorKind::Unsupported)?;
        let stream = TlsAcceptor::from(config).accept(ReadAhead::new(socket)).await?;
        let Some([leaf, ..]) = stream.get_ref().1.peer_certificates() else {
            return Ok((stream, None));
        };
        let subject = tls::subject(leaf).map_err(io::Error::other)?;
        let user = tls.principal_mapping.apply(&subject).ok_or_else(|| {
            io::Error::other(format!("none of ssl.principal.mapping.rules matches {subject:?}"))
        })?;
        Ok((stream, Some(user)))
    }

    /// Whether this node's copy of the users and ACLs is older than `security.metadata.max.age.ms`.
    pub(crate) fn is_stale(&self) -> bool {
        *self.is_stale.borrow()
    }

    /// Waits until [`Self::is_stale`] next becomes true.
    pub(crate) async fn becomes_stale(&self) {
        let mut is_stale = self.is_stale.clone();
        is_stale.mark_unchanged();
        while is_stale.changed().await.is_ok() {
            if *is_stale.borrow() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Whether the user can log in before this node knows the cluster's metadata.
    pub(crate) fn has_account(&self, user: &str) -> bool {
        self.accounts.contains_key(user)
    }

    /// The user's SCRAM credential. An unknown user gets a decoy that matches no password, so a
    /// login does not reveal which users exist.
    pub(crate) fn credential(&self, users: &Users, user: &str, hash: Hash) -> Credential {
        let found = self.credentials(users, user).and_then(|all| all.get(&hash));
        found.cloned().unwrap_or_else(|| self.passwords.decoy(user, hash))
    }

    /// Checks a password against the user's strongest credential.
    pub(crate) async fn check(&self, users: &Users, user: &str, password: &[u8]) -> PasswordCheck {
        let strongest = self.credentials(users, user).and_then(Credentials::last_key_value);
        let hash = strongest.map_or(Hash::Sha512, |(hash, _)| *hash);
        self.passwords.check(hash, self.credential(users, user, hash), password).await
    }

    fn credentials<'a>(&'a self, users: &'a Users, user: &str) -> Option<&'a Credentials> {
        self.accounts.get(user).or_else(|| users.get(user).map(AsRef::as_ref))
    }
}
