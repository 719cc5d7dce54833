//! Brings work to the core that owns its partition.
//!
//! Work for the caller's own core runs at once, on the caller's stack. Work for another core
//! crosses in one message, and starts there in the order in which it was sent. Mailboxes need no
//! limit of their own: each connection's requests in flight are bounded.

use std::rc::Rc;
use std::sync::Arc;

use flushline_records::PartitionId;
use futures::future::{join_all, try_join_all};
use tokio::sync::{mpsc, oneshot};

use super::core::Core;
use super::placement::Placement;
use crate::api_error::ApiError;

/// How many partitions a core is asked about at once, between its other work.
const SLICE_PARTITIONS: usize = 256;

type Job = Box<dyn FnOnce(&Rc<Core>) + Send>;

/// The receiving end of one core's mailbox.
pub(crate) struct Inbox(mpsc::UnboundedReceiver<Job>);

impl Inbox {
    /// Does the work that other threads send to `core`.
    pub(crate) async fn run(mut self, core: Rc<Core>) {
        while let Some(job) = self.0.recv().await {
            job(&core);
        }
    }
}

/// The sending end of every core's mailbox. Any thread may use it.
#[derive(Clone)]
pub(crate) struct Mailboxes(Arc<[mpsc::UnboundedSender<Job>]>);

impl Mailboxes {
    pub(crate) fn new(cores: usize) -> (Self, Vec<Inbox>) {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..cores).map(|_| mpsc::unbounded_channel()).unzip();
        (Self(senders.into()), receivers.into_iter().map(Inbox).collect())
    }

    /// What `question` returns on each core, or `None` if a core has stopped.
    pub(crate) async fn ask_all<T: Send + 'static>(
        &self,
        question: fn(&Core) -> T,
    ) -> Option<Vec<T>> {
        let answers = (0..self.core_count()).map(|core| {
            let (reply, answer) = oneshot::channel();
            self.send(core, Box::new(move |core| drop(reply.send(question(core)))));
            answer
        });
        try_join_all(answers).await.ok()
    }

    /// What `question` returns for each item, on the core that owns the item's partition, in no
    /// order. Commits go on meanwhile, however many items there are. A stopped core's items are
    /// left out.
    pub(super) async fn ask_owners<I: Copy + Send + 'static, T: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = (PartitionId, I)>,
        question: fn(&Core, PartitionId, I) -> Option<T>,
    ) -> Vec<T> {
        let mut shares = vec![Vec::new(); self.core_count()];
        for (partition, item) in items {
            shares[self.placement().core_of(partition)].push((partition, item));
        }
        let ask = async |(owner, share): (usize, Vec<(PartitionId, I)>)| {
            let mut answers = Vec::with_capacity(share.len());
            for slice in share.chunks(SLICE_PARTITIONS).map(<[_]>::to_vec) {
                let (reply, answer) = oneshot::channel::<Vec<T>>();
                let job = move |core: &Rc<Core>| {
                    core.replicas().reconcile();
                    let found = slice.into_iter().filter_map(|(id, item)| question(core, id, item));
                    drop(reply.send(found.collect()));
                };
                self.send(owner, Box::new(job));
                answers.extend(answer.await.unwrap_or_default());
            }
            answers
        };
        let answers = join_all(shares.into_iter().enumerate().map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    /// Runs `work` as a task on one core. The receiver fails if that core has stopped, or does not
    /// exist.
    pub(crate) fn spawn<R, F, W>(&self, core: usize, work: F) -> oneshot::Receiver<R>
    where
        R: Send + 'static,
        F: FnOnce(Rc<Core>) -> W + Send + 'static,
        W: Future<Output = R> + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let job = move |core: &Rc<Core>| {
            let result = work(core.clone());
            tokio::task::spawn_local(async move { drop(reply.send(result.await)) });
        };
        self.send(core, Box::new(job));
        answer
    }

    /// A job for a core that has stopped is dropped, and with it the sender of its reply.
    fn send(&self, core: usize, job: Job) {
        if let Some(mailbox) = self.0.get(core) {
            let _ = mailbox.send(job);
        }
    }

    fn core_count(&self) -> usize {
        self.0.len()
    }

    fn placement(&self) -> Placement {
        Placement::local(self.core_count())
    }
}

/// The items of a request that belong to one core.
struct Share<T> {
    core: usize,
    /// Each item's index in the request.
    indexes: Vec<usize>,
    items: Vec<T>,
}

/// A request's items, grouped by the core that owns their partition.
pub(crate) struct Shares<T> {
    placement: Placement,
    /// Only the cores that have items, in order.
    shares: Vec<Share<T>>,
}

impl<T> Shares<T> {
    /// Adds the item that has `index` in the request.
    pub(crate) fn push(&mut self, partition: PartitionId, index: usize, item: T) {
        let core = self.placement.core_of(partition);
        let at = match self.shares.binary_search_by_key(&core, |share| share.core) {
            Ok(at) => at,
            Err(at) => {
                self.shares.insert(at, Share { core, indexes: Vec::new(), items: Vec::new() });
                at
            }
        };
        self.shares[at].indexes.push(index);
        self.shares[at].items.push(item);
    }

    /// The core that has all the items, if one has.
    pub(crate) fn only_core(&self) -> Option<usize> {
        if let [only] = &self.shares[..] { Some(only.core) } else { None }
    }

    /// Puts the share of core `local` last, so that the others are on their way while it runs.
    fn local_last(mut self, local: usize) -> Vec<Share<T>> {
        let after = self.shares.partition_point(|share| share.core <= local);
        self.shares.rotate_left(after);
        self.shares
    }
}

/// A share that has been handed to its core.
pub(crate) struct SentShare<R> {
    /// Each item's index in the request.
    pub(crate) indexes: Vec<usize>,
    /// Fails only if the core has stopped.
    pub(crate) answer: oneshot::Receiver<R>,
}

/// Reaches every core from one of them.
pub(crate) struct Router {
    local: Rc<Core>,
    mailboxes: Mailboxes,
}

impl Router {
    pub(crate) fn new(local: Rc<Core>, mailboxes: Mailboxes) -> Self {
        Self { local, mailboxes }
    }

    /// The caller's own core.
    pub(crate) fn local(&self) -> &Rc<Core> {
        &self.local
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.mailboxes
    }

    /// An empty grouping, to fill and pass to [`Self::scatter`] or [`Self::gather`].
    pub(crate) fn shares<T>(&self) -> Shares<T> {
        Shares { placement: self.mailboxes.placement(), shares: Vec::new() }
    }

    /// Runs `work` on one core after another. Returns `None` if a core has stopped.
    pub(crate) async fn visit_each<R, F, W>(&self, work: F) -> Option<Vec<R>>
    where
        R: Send + 'static,
        F: FnOnce(Rc<Core>) -> W + Clone + Send + 'static,
        W: Future<Output = R> + 'static,
    {
        let mut results = Vec::new();
        for core in 0..self.mailboxes.core_count() {
            results.push(self.mailboxes.spawn(core, work.clone()).await.ok()?);
        }
        Some(results)
    }

    /// Runs `work` for each share on its core, ahead of anything that the caller sends later. This
    /// is what keeps a connection's produce requests in order.
    pub(crate) fn scatter<T, R, F>(&self, shares: Shares<T>, work: F) -> Vec<SentShare<R>>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: FnOnce(&Rc<Core>, Vec<T>, oneshot::Sender<R>) + Clone + Send + 'static,
    {
        let send = |Share { core, indexes, items }| {
            let (reply, answer) = oneshot::channel();
            let work = work.clone();
            if core == self.local.index() {
                work(&self.local, items, reply);
            } else {
                self.mailboxes.send(core, Box::new(move |core| work(core, items, reply)));
            }
            SentShare { indexes, answer }
        };
        shares.local_last(self.local.index()).into_iter().map(send).collect()
    }

    /// Runs `work` for each share on its core, all at once, and hands each item's result to
    /// `collect` with the item's index. The work may wait, so later work may overtake it.
    pub(crate) async fn gather<T, R, F, W>(
        &self,
        shares: Shares<T>,
        work: F,
        mut collect: impl FnMut(usize, Result<R, ApiError>),
    ) where
        T: Send + 'static,
        R: Send + 'static,
        F: FnOnce(Rc<Core>, Vec<T>) -> W + Clone + Send + 'static,
        W: Future<Output = Vec<Result<R, ApiError>>> + 'static,
    {
        let mut remote = Vec::new();
        for Share { core, indexes, items } in shares.local_last(self.local.index()) {
            let work = work.clone();
            if core == self.local.index() {
                let results = work(self.local.clone(), items).await;
                for (index, result) in indexes.into_iter().zip(results) {
                    collect(index, result);
                }
            } else {
                remote.push((indexes, self.mailboxes.spawn(core, move |core| work(core, items))));
            }
        }
        for (indexes, answer) in remote {
            let mut results = answer.await.unwrap_or_default().into_iter();
            for index in indexes {
                collect(index, results.next().unwrap_or(Err(ApiError::Stopping)));
            }
        }
    }
}
