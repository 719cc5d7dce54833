//! Checks the passwords that arrive as they are: those of SASL PLAIN and of HTTP.
//!
//! One thread hashes them, and yields its CPU to the cores. A password that was right is known
//! again by a keyed digest, so a flood of wrong ones does not hold up the users who were there.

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
const REMEMBERED_MAX: usize = 20_000;
const NICENESS: i32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Right,
    Wrong,
    /// Too many others wait.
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
    /// Random for each start.
    key: hmac::Key,
    remembered: Mutex<HashMap<Credential, hmac::Tag>>,
}

impl Passwords {
    /// Call it from a thread that is not pinned.
    pub(super) fn new() -> Arc<Self> {
        let (jobs, queue) = sync_channel(WAITING_MAX);
        // Without the thread, every check finds it busy.
        let _ = std::thread::Builder::new().name("passwords".into()).spawn(|| hash_all(queue));
        let key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Arc::new(Self { jobs, key, remembered: Mutex::default() })
    }

    /// Its salt looks like one that `flushline configs` makes, and is the same until a restart.
    pub(super) fn decoy(&self, user: &str, hash: Hash) -> Credential {
        let seed = hmac::sign(&self.key, format!("{hash:?} {user}").as_bytes());
        let seed = seed.as_ref().try_into().expect("SHA-256 gives 32 bytes");
        let salt = Alphanumeric.sample_string(&mut StdRng::from_seed(seed), 24).into_bytes();
        Credential::new(hash, scram::nonce().as_bytes(), salt, *ITERATIONS.start())
    }

    pub(super) async fn check(&self, hash: Hash, credential: Credential, word: &[u8]) -> Verdict {
        let known = self.remembered().get(&credential).copied();
        if known.is_some_and(|tag| hmac::verify(&self.key, word, tag.as_ref()).is_ok()) {
            return Verdict::Right;
        }
        let (reply, answer) = oneshot::channel();
        let job = Job { hash, credential: credential.clone(), password: word.into(), reply };
        // A job that is not taken drops its reply.
        let _ = self.jobs.try_send(job);
        match answer.await {
            Err(_) => Verdict::Busy,
            Ok(false) => Verdict::Wrong,
            Ok(true) => {
                let mut remembered = self.remembered();
                if remembered.len() >= REMEMBERED_MAX {
                    remembered.clear();
                }
                remembered.insert(credential, hmac::sign(&self.key, word));
                Verdict::Right
            }
        }
    }

    fn remembered(&self) -> MutexGuard<'_, HashMap<Credential, hmac::Tag>> {
        self.remembered.lock().unwrap_or_else(PoisonError::into_inner)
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
