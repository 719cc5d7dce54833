//! The interface to this node's controller, from any thread.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;

use super::isolation::Isolation;
use super::state::{Controller, Outcome, Proposal, Queues, Task};
use super::unclean_recovery::RecoveryRequest;
use crate::api_error::ApiError;
use crate::cluster::metadata::{Command, Metadata, NodeId};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::cluster::quorum::Status;

/// The length of the queue of proposals. Further proposers wait.
const PROPOSALS_MAX: usize = 1024;
/// Commands are batched into one entry of the quorum's log up to this size, in postcard.
const ENTRY_BYTES: usize = 128 << 10;
/// A larger command is refused. A command that names every partition of the largest cluster is
/// smaller.
const COMMAND_BYTES_MAX: usize = 8 << 20;

#[derive(Clone)]
pub(crate) struct Proposer {
    proposals: mpsc::Sender<Proposal>,
    /// Unbounded, because each connection already limits its requests in flight.
    tasks: mpsc::UnboundedSender<Task>,
    snapshots: watch::Receiver<Arc<Metadata>>,
    isolation: Isolation,
}

impl Proposer {
    pub(super) fn new(
        snapshots: watch::Receiver<Arc<Metadata>>,
        isolation: Isolation,
    ) -> (Self, Queues) {
        let (proposer, proposals) = mpsc::channel(PROPOSALS_MAX);
        let (sender, tasks) = mpsc::unbounded_channel();
        (
            Self { proposals: proposer, tasks: sender, snapshots, isolation },
            Queues { proposals, tasks },
        )
    }

    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<Metadata>> {
        self.snapshots.clone()
    }

    pub(crate) fn isolation(&self) -> Isolation {
        self.isolation.clone()
    }

    pub(crate) fn is_isolated(&self) -> bool {
        self.isolation.is_isolated()
    }

    /// Returns each command's outcome. By then, the next snapshot that any core of this node takes
    /// shows the effect.
    pub(crate) async fn propose(&self, commands: Vec<Command>) -> Vec<Outcome> {
        let count = commands.len();
        if count == 0 {
            return Vec::new();
        }
        let (reply, outcomes) = oneshot::channel();
        // A failed send drops `reply`, which makes the next line fail.
        let _ = self.proposals.send(Proposal { commands, reply }).await;
        outcomes.await.unwrap_or_else(|_| vec![Err(ApiError::Stopping); count])
    }

    pub(crate) async fn propose_one(&self, command: Command) -> Outcome {
        self.propose(vec![command]).await.pop().unwrap_or(Err(ApiError::Stopping))
    }

    /// The quorum's status, as its leader sees it.
    pub(crate) async fn quorum_status(&self) -> Result<Status, ApiError> {
        let status =
            self.run_on_controller(|controller| async move { controller.quorum_status().await });
        self.isolation().unless_disconnected(async { status.await? }, ApiError::NoQuorum).await
    }

    /// Waits until this node's metadata shows all that was committed when the wait began.
    pub(crate) async fn catch_up(&self, time_max: Duration) -> Result<(), ApiError> {
        let done =
            self.run_on_controller(
                move |controller| async move { controller.catch_up(time_max).await },
            );
        self.isolation().unless_disconnected(async { done.await? }, ApiError::NoController).await
    }

    /// Removes a stopped node, as a broker and as a member of the quorum.
    pub(crate) async fn unregister(&self, node: NodeId) -> Result<(), ApiError> {
        let done = self
            .run_on_controller(move |controller| async move { controller.unregister(node).await });
        self.isolation().unless_disconnected(async { done.await? }, ApiError::NoQuorum).await
    }

    /// For each of these partitions that has no leader, elects the running replica with the fullest
    /// log.
    pub(crate) async fn elect_unclean(&self, partitions: Vec<PartitionId>) -> Result<(), ApiError> {
        let wanted =
            partitions.into_iter().map(|id| RecoveryRequest { id, may_be_unclean: true }).collect();
        self.run_on_controller(
            |controller| async move { controller.elect_by_comparison(wanted).await },
        )
        .await?
    }

    /// Controlled shutdown: hands over all that this node leads, as far as others take it within a
    /// few seconds.
    pub(crate) async fn leave(&self) {
        let _ = self.run_on_controller(|controller| async move { controller.leave().await }).await;
    }

    /// An active controller whose disk is failing transfers its role to another voter.
    pub(crate) async fn set_failing_disk(&self, is_failing: bool) {
        let done = self.run_on_controller(move |controller| async move {
            controller.has_failing_disk.set(is_failing);
            if is_failing {
                controller.quorum.transfer_leadership().await;
            }
        });
        let _ = done.await;
    }

    /// Answers another node's call on the quorum or the controller.
    pub(crate) async fn answer(
        &self,
        service: Service,
        request: Message,
    ) -> Result<Message, Unreachable> {
        let answer = self.run_on_controller(move |controller| async move {
            match service {
                Service::Quorum => Ok(controller.quorum.handle(request).await),
                _ => controller.answer(&request).await,
            }
        });
        answer.await.map_err(|stopping| Unreachable::Lost(stopping.to_string()))?
    }

    async fn run_on_controller<T: Send + 'static, W: Future<Output = T> + 'static>(
        &self,
        work: impl FnOnce(Rc<Controller>) -> W + Send + 'static,
    ) -> Result<T, ApiError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.tasks.send(Box::new(|controller| {
            let result = work(controller);
            spawn_local(async { drop(reply.send(result.await)) });
        }));
        answer.await.or(Err(ApiError::Stopping))
    }
}

impl Controller {
    pub(super) async fn serve_queues(self: &Rc<Self>) {
        let Some(Queues { mut proposals, mut tasks }) = self.queues.take() else { return };
        let tasks = async {
            while let Some(task) = tasks.recv().await {
                task(self.clone());
            }
        };
        // Group commit: the proposals that arrive during one commit share the next.
        let proposals = async {
            let mut batch = Vec::new();
            while proposals.recv_many(&mut batch, PROPOSALS_MAX).await > 0 {
                let counts: Vec<_> = batch.iter().map(|it| it.commands.len()).collect();
                let commands = batch.iter_mut().flat_map(|it| it.commands.drain(..)).collect();
                let mut outcomes = self.propose_in_entries(commands).await.into_iter();
                for (Proposal { reply, .. }, count) in batch.drain(..).zip(counts) {
                    let _ = reply.send(outcomes.by_ref().take(count).collect());
                }
            }
        };
        futures::join!(tasks, proposals);
    }

    /// Proposes the commands in order, in entries that are small enough to commit in time.
    async fn propose_in_entries(&self, commands: Vec<Command>) -> Vec<Outcome> {
        let (count, mut outcomes) = (commands.len(), Vec::new());
        let sized = commands.into_iter().map(|it| (Message::encode(&it).head.len(), it));
        let mut sized = sized.peekable();
        while let Some((mut bytes, first)) = sized.next() {
            if bytes > COMMAND_BYTES_MAX {
                outcomes.push(Err(ApiError::Limit(format!(
                    "the change takes {bytes} bytes, and the limit is {COMMAND_BYTES_MAX}; make \
                     it in several requests"
                ))));
                continue;
            }
            let mut entry = vec![first];
            while let Some((more, next)) = sized.next_if(|(more, _)| bytes + more <= ENTRY_BYTES) {
                bytes += more;
                entry.push(next);
            }
            outcomes.extend(self.propose(entry).await);
            if matches!(outcomes.last(), Some(Err(ApiError::NoQuorum))) {
                // Each further entry would time out as well.
                break;
            }
        }
        outcomes.resize(count, Err(ApiError::NoQuorum));
        outcomes
    }
}
