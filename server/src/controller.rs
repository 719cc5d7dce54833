//! The one writer of metadata. It applies proposals in batches, and publishes a snapshot only
//! once that is on disk.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use flushline_engine::{OpenError, Store};
use tokio::sync::{mpsc, oneshot, watch};

use crate::metadata::{Applied, Command, Metadata};
use crate::refusal::Refusal;
use crate::settings::{FlushRule, TopicSettings};

const FILE: &str = "metadata";
const FORMAT_VERSION: u32 = 1;

/// Proposals that may queue; further proposers wait.
const PROPOSALS_MAX: usize = 1024;

type Outcome = Result<Applied, Refusal>;

struct Proposal {
    commands: Vec<Command>,
    reply: oneshot::Sender<Vec<Outcome>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BootError {
    #[error(
        "the data directory holds partitions but no file `{FILE}`, which names their topics; \
         restore that file, or set log.dirs to another directory"
    )]
    Missing,
    #[error("cannot understand the file `{FILE}` in the data directory: {0}; restore it")]
    Unreadable(serde_json::Error),
    #[error(transparent)]
    Load(#[from] OpenError),
    #[error("cannot record this start in the data directory: {0}")]
    Save(#[from] Refusal),
}

/// What the cores found on disk, taken together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    pub(crate) has_logs: bool,
    pub(crate) crashed: bool,
}

/// The way to the controller, from any core.
#[derive(Clone)]
pub(crate) struct Proposer {
    proposals: mpsc::Sender<Proposal>,
    snapshots: watch::Receiver<Arc<Metadata>>,
}

impl Proposer {
    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<Metadata>> {
        self.snapshots.clone()
    }

    /// Each command's outcome. By then, every core's next look at the metadata shows its effect.
    pub(crate) async fn propose(&self, commands: Vec<Command>) -> Vec<Outcome> {
        let count = commands.len();
        if count == 0 {
            return Vec::new();
        }
        let (reply, outcomes) = oneshot::channel();
        // A send that fails drops `reply`, which shows below.
        let _ = self.proposals.send(Proposal { commands, reply }).await;
        outcomes.await.unwrap_or_else(|_| (0..count).map(|_| Err(Refusal::Stopping)).collect())
    }
}

pub(crate) struct Controller {
    store: Store,
    proposals: mpsc::Receiver<Proposal>,
    snapshots: watch::Sender<Arc<Metadata>>,
}

impl Controller {
    /// Loads the metadata, or founds a cluster with `cluster_id`, and records what this start
    /// changes before any partition takes a write.
    pub(crate) async fn boot(
        store: Store,
        findings: Findings,
        defaults: TopicSettings,
        cluster_id: [u8; 16],
    ) -> Result<(Self, Proposer), BootError> {
        let stored: Option<Metadata> = match store.load(FILE, FORMAT_VERSION).await? {
            Some(bytes) => Some(serde_json::from_slice(&bytes).map_err(BootError::Unreadable)?),
            None if findings.has_logs => return Err(BootError::Missing),
            None => None,
        };
        let mut metadata =
            stored.clone().unwrap_or_else(|| Metadata::new(URL_SAFE_NO_PAD.encode(cluster_id)));

        let mut commands: Vec<_> = metadata
            .topics()
            .filter(|topic| !topic.had_window)
            .filter(|topic| defaults.with(&topic.overrides).flush_rule() != FlushRule::Strict)
            .map(|topic| Command::OpenWindow(topic.id))
            .collect();
        if findings.crashed && stored.is_some() {
            tracing::warn!("the last run did not stop cleanly; starting a new leader epoch");
            commands.push(Command::RestartLeaders);
        }
        for command in commands {
            metadata.apply(command)?;
        }
        if stored.as_ref() != Some(&metadata) {
            save(&store, &metadata).await?;
        }

        let (proposer, proposals) = mpsc::channel(PROPOSALS_MAX);
        let (snapshots, subscriber) = watch::channel(Arc::new(metadata));
        let proposer = Proposer { proposals: proposer, snapshots: subscriber };
        Ok((Self { store, proposals, snapshots }, proposer))
    }

    /// What arrives during one save forms the next.
    pub(crate) async fn run(mut self) {
        let mut batch = Vec::new();
        while self.proposals.recv_many(&mut batch, PROPOSALS_MAX).await > 0 {
            let mut next = Metadata::clone(&self.snapshots.borrow());
            let mut answers = Vec::new();
            for Proposal { commands, reply } in batch.drain(..) {
                let outcomes: Vec<_> = commands.into_iter().map(|one| next.apply(one)).collect();
                answers.push((reply, outcomes));
            }

            if answers.iter().flat_map(|(_, outcomes)| outcomes).any(Result::is_ok) {
                match save(&self.store, &next).await {
                    Ok(()) => drop(self.snapshots.send_replace(Arc::new(next))),
                    // Refusals fail too: "exists already" may rest on a command that is now void.
                    Err(refusal) => {
                        tracing::error!("cannot save the metadata: {refusal}");
                        let outcomes = answers.iter_mut().flat_map(|(_, outcomes)| outcomes);
                        outcomes.for_each(|outcome| *outcome = Err(refusal.clone()));
                    }
                }
            }
            for (reply, outcomes) in answers {
                let _ = reply.send(outcomes);
            }
        }
    }
}

async fn save(store: &Store, metadata: &Metadata) -> Result<(), Refusal> {
    let bytes = serde_json::to_vec(metadata).expect("metadata is strings, numbers and lists");
    Ok(store.save(FILE, FORMAT_VERSION, bytes).await?)
}
