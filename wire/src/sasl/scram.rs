//! Both sides of SCRAM (RFC 5802, KIP-84), without channel binding. As in Kafka, names and
//! passwords are taken as their UTF-8 bytes, with no normalisation.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rand::distr::{Alphanumeric, SampleString};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

/// The iteration counts that Kafka accepts.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

/// The other side sent something that is not SCRAM, or does not know the password.
#[derive(Debug, PartialEq, Eq)]
pub struct Failed;

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// From the number that Kafka's credential APIs give it.
    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == code)
    }

    pub fn output_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    /// PBKDF2, which takes milliseconds.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.output_bytes()];
        pbkdf2::derive(algorithm, iterations, salt, password, &mut salted);
        salted
    }

    pub(crate) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), message).as_ref().into()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().into()
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

/// What a server keeps of a password. It cannot be used to log in, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq, std::hash::Hash, serde::Serialize, serde::Deserialize)]
pub struct Credential {
    pub iterations: u32,
    pub salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("credential")
    }
}

impl Credential {
    /// From the result of [`Hash::salt_password`].
    pub fn new(hash: Hash, salted: &[u8], salt: Vec<u8>, iterations: u32) -> Self {
        let stored_key = hash.digest(&hash.sign(salted, b"Client Key"));
        Self { iterations, salt, stored_key, server_key: hash.sign(salted, b"Server Key") }
    }

    /// Whether the credential was made from this salted password. Compares in constant time.
    pub fn admits(&self, hash: Hash, salted: &[u8]) -> bool {
        hash.digest(&hash.sign(salted, b"Client Key")).ct_eq(&self.stored_key).into()
    }
}

/// Random text, for a nonce or a salt.
pub fn nonce() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 24)
}

/// The client's side.
pub struct Client {
    hash: Hash,
    nonce: String,
    first: String,
}

impl Client {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        let first = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        Self { hash, nonce, first }
    }

    pub fn first(&self) -> String {
        format!("n,,{}", self.first)
    }

    /// The client-final message, and the server-final message that must come in reply.
    /// `salt_password` is given the salt and the iterations.
    ///
    /// # Errors
    /// The challenge is malformed, or its iteration count is outside [`ITERATIONS`].
    pub fn prove(
        self,
        challenge: &[u8],
        salt_password: impl FnOnce(&[u8], u32) -> Vec<u8>,
    ) -> Result<(String, String), Failed> {
        let (hash, challenge) = (self.hash, text(challenge)?);
        let (nonce, salt) = (field(challenge, "r=")?, decode(field(challenge, "s=")?)?);
        let iterations = field(challenge, "i=")?.parse().or(Err(Failed))?;
        if !nonce.starts_with(&self.nonce) || !ITERATIONS.contains(&iterations) {
            return Err(Failed);
        }
        let (salted, last) = (salt_password(&salt, iterations), format!("c=biws,r={nonce}"));
        let transcript = format!("{},{challenge},{last}", self.first).into_bytes();
        let keys = Credential::new(hash, &salted, salt, iterations);
        let proof =
            xor(&hash.sign(&salted, b"Client Key"), &hash.sign(&keys.stored_key, &transcript));
        let verifier = BASE64.encode(hash.sign(&keys.server_key, &transcript));
        Ok((format!("{last},p={}", BASE64.encode(proof)), format!("v={verifier}")))
    }
}

/// The server's side, once it has the client's first message.
pub struct Server {
    user: String,
    header: String,
    nonce: String,
    transcript: String,
}

impl Server {
    /// # Errors
    /// The message is malformed, needs channel binding, or asks to act as another user.
    pub fn new(first: &[u8]) -> Result<Self, Failed> {
        let first = text(first)?;
        let [binding, acting_as, bare] = first.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(Failed);
        };
        let user = field(bare, "n=")?;
        let is_self = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(user);
        if !["n", "y"].contains(&binding) || !is_self {
            return Err(Failed);
        }
        Ok(Self {
            user: user.replace("=2C", ",").replace("=3D", "="),
            header: format!("{binding},{acting_as},"),
            nonce: field(bare, "r=")?.into(),
            transcript: bare.into(),
        })
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn challenge(&mut self, credential: &Credential, nonce: &str) -> String {
        self.nonce += nonce;
        let (salt, iterations) = (BASE64.encode(&credential.salt), credential.iterations);
        let challenge = format!("r={},s={salt},i={iterations}", self.nonce);
        self.transcript += &format!(",{challenge},");
        challenge
    }

    /// The answer to the client's last message, which proves that the server knows the password.
    ///
    /// # Errors
    /// The client does not know the password.
    pub fn verify(&self, hash: Hash, keys: &Credential, last: &[u8]) -> Result<String, Failed> {
        let (last, proof) = text(last)?.rsplit_once(",p=").ok_or(Failed)?;
        let transcript = [&self.transcript, last].concat().into_bytes();
        let client_key = xor(&decode(proof)?, &hash.sign(&keys.stored_key, &transcript));
        let is_proved: bool = hash.digest(&client_key).ct_eq(&keys.stored_key).into();
        // Before 2.6.1, librdkafka puts its own nonce in front a second time.
        let is_fresh = field(last, "r=")?.ends_with(&self.nonce);
        if is_proved && is_fresh && decode(field(last, "c=")?)? == self.header.as_bytes() {
            Ok(format!("v={}", BASE64.encode(hash.sign(&keys.server_key, &transcript))))
        } else {
            Err(Failed)
        }
    }
}

fn text(message: &[u8]) -> Result<&str, Failed> {
    str::from_utf8(message).or(Err(Failed))
}

fn field<'a>(message: &'a str, key: &str) -> Result<&'a str, Failed> {
    message.split(',').find_map(|field| field.strip_prefix(key)).ok_or(Failed)
}

fn decode(base64: &str) -> Result<Vec<u8>, Failed> {
    BASE64.decode(base64).or(Err(Failed))
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

#[test]
fn only_the_right_password_in_the_same_exchange_is_a_proof() {
    for hash in Hash::ALL {
        let salted = hash.salt_password(b"right", b"salt", 4096);
        let stored = Credential::new(hash, &salted, b"salt".into(), 4096);
        let exchange = |password: &[u8]| {
            let client = Client::new(hash, "a,b=2C", "same".into());
            let mut server = Server::new(client.first().as_bytes()).unwrap();
            let challenge = server.challenge(&stored, &nonce());
            let salt = |salt: &[u8], iterations| hash.salt_password(password, salt, iterations);
            (server, client.prove(challenge.as_bytes(), salt).unwrap())
        };
        let (server, (proof, verifier)) = exchange(b"right");
        assert_eq!(server.user(), "a,b=2C");
        assert_eq!(server.verify(hash, &stored, proof.as_bytes()), Ok(verifier));
        for cut in 0..proof.len() {
            assert_eq!(server.verify(hash, &stored, &proof.as_bytes()[..cut]), Err(Failed));
        }

        let (later, (wrong, _)) = exchange(b"wrong");
        assert_eq!(later.verify(hash, &stored, wrong.as_bytes()), Err(Failed));
        assert_eq!(later.verify(hash, &stored, proof.as_bytes()), Err(Failed), "a replay");
    }
    for first in ["", "n,,", "p=tls-unique,,n=a,r=b", "n,a=other,n=a,r=b"] {
        assert!(Server::new(first.as_bytes()).is_err(), "{first}");
    }
}
