//! The way to this node's controller, from any thread.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;

use super::{Contact, Controller};
use crate::api_error::ApiError;
use crate::cluster::metadata::{Applied, Command, Metadata, NodeId};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::cluster::quorum::Status;

/// Proposals that may queue; further proposers wait.
const PROPOSALS_MAX: usize = 1024;
/// Commands share an entry of the quorum's log up to this size, as they travel between nodes.
const ENTRY_BYTES: usize = 128 << 10;
/// A larger command is refused. One that names every partition of the largest cluster is smaller.
const COMMAND_BYTES_MAX: usize = 8 << 20;

type Outcome = Result<Applied, ApiError>;
type Errand = Box<dyn FnOnce(Rc<Controller>) + Send>;

struct Proposal {
    commands: Vec<Command>,
    reply: oneshot::Sender<Vec<Outcome>>,
}

pub(super) struct Intake {
    proposals: mpsc::Receiver<Proposal>,
    errands: mpsc::UnboundedReceiver<Errand>,
}

#[derive(Clone)]
pub(crate) struct Proposer {
    proposals: mpsc::Sender<Proposal>,
    /// It needs no limit of its own: each connection's requests in flight are bounded.
    errands: mpsc::UnboundedSender<Errand>,
    snapshots: watch::Receiver<Arc<Metadata>>,
    contact: Contact,
}

impl Proposer {
    pub(super) fn new(
        snapshots: watch::Receiver<Arc<Metadata>>,
        contact: Contact,
    ) -> (Self, Intake) {
        let (proposer, proposals) = mpsc::channel(PROPOSALS_MAX);
        let (sender, errands) = mpsc::unbounded_channel();
        (
            Self { proposals: proposer, errands: sender, snapshots, contact },
            Intake { proposals, errands },
        )
    }

    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<Metadata>> {
        self.snapshots.clone()
    }

    pub(crate) fn contact(&self) -> Contact {
        self.contact.clone()
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.contact.is_lost()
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
        outcomes.await.unwrap_or_else(|_| vec![Err(ApiError::Stopping); count])
    }

    pub(crate) async fn propose_one(&self, command: Command) -> Outcome {
        self.propose(vec![command]).await.pop().unwrap_or(Err(ApiError::Stopping))
    }

    /// As the quorum's leader sees it.
    pub(crate) async fn quorum_status(&self) -> Result<Status, ApiError> {
        let status = self.visit(|controller| async move { controller.quorum_status().await });
        self.contact().unless_dismissed(async { status.await? }, ApiError::NoQuorum).await
    }

    /// Waits until this node's metadata shows all that had been agreed when the wait began.
    pub(crate) async fn catch_up(&self, time_max: Duration) -> Result<(), ApiError> {
        let done = self.visit(move |controller| async move { controller.catch_up(time_max).await });
        self.contact().unless_dismissed(async { done.await? }, ApiError::NoController).await
    }

    /// Forgets a stopped node, as a broker and as a member of the quorum.
    pub(crate) async fn unregister(&self, node: NodeId) -> Result<(), ApiError> {
        let done = self.visit(move |controller| async move { controller.unregister(node).await });
        self.contact().unless_dismissed(async { done.await? }, ApiError::NoQuorum).await
    }

    /// Gives each of these partitions that has no leader the running replica with the most records.
    pub(crate) async fn elect_unclean(&self, partitions: Vec<PartitionId>) -> Result<(), ApiError> {
        let wanted = partitions.into_iter().map(|id| (id, true)).collect();
        self.visit(|controller| async move { controller.elect_by_logs(wanted).await }).await?
    }

    /// Hands over all that this node leads, as far as others take it within a few seconds.
    pub(crate) async fn leave(&self) {
        let _ = self.visit(|controller| async move { controller.leave().await }).await;
    }

    /// With a failing disk, an active controller has another voter take over.
    pub(crate) async fn set_failing_disk(&self, is_failing: bool) {
        let done = self.visit(move |controller| async move {
            controller.has_failing_disk.set(is_failing);
            if is_failing {
                controller.quorum.pass_on().await;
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
        let answer = self.visit(move |controller| async move {
            match service {
                Service::Quorum => Ok(controller.quorum.handle(request).await),
                _ => controller.answer(&request).await,
            }
        });
        answer.await.map_err(|stopping| Unreachable::Lost(stopping.to_string()))?
    }

    async fn visit<T: Send + 'static, W: Future<Output = T> + 'static>(
        &self,
        work: impl FnOnce(Rc<Controller>) -> W + Send + 'static,
    ) -> Result<T, ApiError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.errands.send(Box::new(|controller| {
            let result = work(controller);
            spawn_local(async { drop(reply.send(result.await)) });
        }));
        answer.await.or(Err(ApiError::Stopping))
    }
}

impl Controller {
    pub(super) async fn take_work(self: &Rc<Self>) {
        let Some(Intake { mut proposals, mut errands }) = self.intake.take() else { return };
        let errands = async {
            while let Some(errand) = errands.recv().await {
                errand(self.clone());
            }
        };
        // What arrives during one round of the quorum forms the next.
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
        futures::join!(errands, proposals);
    }

    /// Proposes the commands in order, in entries that are small enough to be agreed in time.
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
                // Each further entry would wait as long.
                break;
            }
        }
        outcomes.resize(count, Err(ApiError::NoQuorum));
        outcomes
    }
}
