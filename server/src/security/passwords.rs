//! Verifies cleartext passwords, from SASL PLAIN and HTTP Basic, against SCRAM credentials.
//!
//! One low-priority thread does the hashing. A password that was verified is cached as an HMAC, so
//! a flood of wrong passwords does not delay users who have logged in before.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flushline_wire::sasl::scram::{self, Credential, Hash, ITERATIONS};
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use ring::hmac;
use tokio::sync::oneshot;

const WAITING_MAX: usize = 1024;
const VERIFIED_MAX: usize = 20_000;
const NICENESS: i32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PasswordCheck {
    Right,
    Wrong,
    /// The queue for the hashing thread is full.
    Busy,
}

struct Job {
    hash: Hash,
    credential: Credential,
    password: Vec<u8>,
    reply: oneshot::Sender<bool>,
}

pub(super) struct Passwords {
    jobs: SyncSender<Job>,
    /// Generated at each startup.
    key: hmac::Key,
    verified: Mutex<HashMap<Credential, hmac::Tag>>,
}

impl Passwords {
    /// Call this from a thread that is not pinned, because the hashing thread inherits its
    /// affinity.
    pub(super) fn new() -> Arc<Self> {
        let (jobs, queue) = sync_channel(WAITING_MAX);
        // If the thread cannot be spawned, every check returns `Busy`.
        let _ = std::thread::Builder::new().name("passwords".into()).spawn(|| hash_all(queue));
        let key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Arc::new(Self { jobs, key, verified: Mutex::default() })
    }

    /// A credential for an unknown user. Its salt looks like one from `flushline configs`, and
    /// stays the same for that user until a restart.
    pub(super) fn decoy(&self, user: &str, hash: Hash) -> Credential {
        let seed = hmac::sign(&self.key, format!("{hash:?} {user}").as_bytes());
        let seed = seed.as_ref().try_into().expect("SHA-256 gives 32 bytes");
        let salt = Alphanumeric.sample_string(&mut StdRng::from_seed(seed), 24).into_bytes();
        Credential::new(hash, scram::nonce().as_bytes(), salt, *ITERATIONS.start())
    }

    pub(super) async fn check(
        &self,
        hash: Hash,
        credential: Credential,
        password: &[u8],
    ) -> PasswordCheck {
        let known = self.verified().get(&credential).copied();
        if known.is_some_and(|tag| hmac::verify(&self.key, password, tag.as_ref()).is_ok()) {
            return PasswordCheck::Right;
        }
        let (reply, answer) = oneshot::channel();
        let job = Job { hash, credential: credential.clone(), password: password.into(), reply };
        // If the queue is full, the job is dropped along with its reply channel.
        let _ = self.jobs.try_send(job);
        match answer.await {
            Err(_) => PasswordCheck::Busy,
            Ok(false) => PasswordCheck::Wrong,
            Ok(true) => {
                let mut verified = self.verified();
                if verified.len() >= VERIFIED_MAX {
                    verified.clear();
                }
                verified.insert(credential, hmac::sign(&self.key, password));
                PasswordCheck::Right
            }
        }
    }

    fn verified(&self) -> MutexGuard<'_, HashMap<Credential, hmac::Tag>> {
        self.verified.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash_all(queue: Receiver<Job>) {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    for job in queue.into_iter().filter(|job| !job.reply.is_closed()) {
        let Job { hash, credential, password, reply } = job;
        let salted = hash.salt_password(&password, &credential.salt, credential.iterations);
        let _ = reply.send(credential.admits(hash, &salted));
    }
}
