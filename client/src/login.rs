//! The client's side of a SASL login.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use flushline_wire::sasl::scram::{self, Hash};
use flushline_wire::sasl::{Account, Mechanism};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;

use crate::{ClientError, Connection};

const SALTS_MAX: usize = 64;

/// A salt and an iteration count.
type Salting = (Vec<u8>, u32);

/// A SASL mechanism, and the account to log in as.
pub struct Login {
    mechanism: Mechanism,
    account: Account,
    /// Caches the salted password for each salt and iteration count. Salting takes milliseconds,
    /// which a broker's core cannot spare for each connection that it opens.
    salted: Mutex<BTreeMap<Salting, Vec<u8>>>,
}

impl Login {
    pub fn new(mechanism: Mechanism, account: Account) -> Self {
        Self { mechanism, account, salted: Mutex::default() }
    }

    pub(super) async fn perform(&self, connection: &Connection) -> Result<(), ClientError> {
        let Account { user, password } = &self.account;
        let subject = || format!("the login of {user:?} with {}", self.mechanism.name());
        let handshake =
            SaslHandshakeRequest::default().with_mechanism(self.mechanism.name().into());
        let offer = connection.send(&handshake).await?;
        let offered = match offer.mechanisms.iter().map(StrBytes::as_str).collect::<Vec<_>>() {
            none if none.is_empty() => "this listener has no SASL; check security.protocol".into(),
            names => format!("it takes {}", names.join(", ")),
        };
        ClientError::check(offer.error_code, Some(&offered.into()), subject)?;

        let exchange = async |token: String| -> Result<Bytes, ClientError> {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
            let answer = connection.send(&request).await?;
            ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
            Ok(answer.auth_bytes)
        };
        let Mechanism::Scram(hash) = self.mechanism else {
            return exchange(format!("\0{user}\0{password}")).await.map(drop);
        };
        let unproven = || ClientError::Incomplete("its proof that it knows the password");
        let client = scram::Client::new(hash, user, scram::nonce());
        let challenge = exchange(client.first()).await?;
        let proved = client.prove(&challenge, |salt, count| self.salt_password(hash, salt, count));
        let (proof, verifier) = proved.map_err(|_| unproven())?;
        if exchange(proof).await? == verifier { Ok(()) } else { Err(unproven()) }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    fn salt_password(&self, hash: Hash, salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut known = self.salted.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= SALTS_MAX {
            known.clear();
        }
        let salt_it = || hash.salt_password(self.account.password.as_bytes(), salt, iterations);
        known.entry((salt.into(), iterations)).or_insert_with(salt_it).clone()
    }
}
