//! Brings work to the core that owns its partition.
//!
//! Work for the caller's own core runs at once, on its stack. Work for another core crosses in
//! one message, and runs there in the order in which it was sent. Mailboxes need no limit of their
//! own: each connection's requests in flight are bounded.

mod admission;
mod append;
mod census;
mod cleanup;
mod core;
mod ends;
mod read;
mod report;
mod roles;
mod tenure;
mod transactions;
mod waves;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use append::{Append, AppendResult, Stored};
pub(crate) use census::TopicMetrics;
use flushline_records::PartitionId;
pub(crate) use read::{Batches, Extent, Found, Isolation, Query};
pub(crate) use report::{CoreCounters, Report};
pub(crate) use roles::Followed;
use tokio::sync::{mpsc, oneshot};
pub(crate) use waves::Read;

pub(crate) use self::core::{Core, Parts};
use crate::api_error::ApiError;

/// How many partitions a core is asked about at once, between its other work.
const SLICE_PARTITIONS: usize = 256;

type Job = Box<dyn FnOnce(&Rc<Core>) + Send>;

/// The receiving end of one core's mailbox.
pub(crate) struct Inbox(mpsc::UnboundedReceiver<Job>);

/// The way to every core, from any thread.
#[derive(Clone)]
pub(crate) struct Mailboxes(Arc<[mpsc::UnboundedSender<Job>]>);

impl Mailboxes {
    pub(crate) fn new(cores: usize) -> (Self, Vec<Inbox>) {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..cores).map(|_| mpsc::unbounded_channel()).unzip();
        (Self(senders.into()), receivers.into_iter().map(Inbox).collect())
    }

    /// What `question` gives on each core, or nothing if a core has stopped.
    pub(crate) async fn ask_all<T: Send + 'static>(
        &self,
        question: fn(&Core) -> T,
    ) -> Option<Vec<T>> {
        let answers = (0..self.0.len()).map(|core| {
            let (reply, answer) = oneshot::channel();
            self.send(core, Box::new(move |core| drop(reply.send(question(core)))));
            answer
        });
        futures::future::try_join_all(answers).await.ok()
    }

    /// What `question` gives for each item, on the core that owns its partition, in no order.
    /// Commits go on meanwhile, however many items there are. A core that has stopped gives nothing.
    async fn ask_owners<I: Copy + Send + 'static, T: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = (PartitionId, I)>,
        question: fn(&Core, PartitionId, I) -> Option<T>,
    ) -> Vec<T> {
        let mut shares = vec![Vec::new(); self.0.len()];
        items.into_iter().for_each(|item| shares[item.0.owner(self.0.len())].push(item));
        let ask = async |(owner, share): (usize, Vec<(PartitionId, I)>)| {
            let mut answers = Vec::with_capacity(share.len());
            for slice in share.chunks(SLICE_PARTITIONS).map(<[_]>::to_vec) {
                let (reply, answer) = oneshot::channel::<Vec<T>>();
                let job = move |core: &Rc<Core>| {
                    core.reconcile();
                    let found = slice.into_iter().filter_map(|(id, item)| question(core, id, item));
                    drop(reply.send(found.collect()));
                };
                self.send(owner, Box::new(job));
                answers.extend(answer.await.unwrap_or_default());
            }
            answers
        };
        let answers = futures::future::join_all(shares.into_iter().enumerate().map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    /// Runs `work` as a task on one core. The answer fails if that has stopped, or does not exist.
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

    /// A core that has stopped drops the job, and with it the job's reply.
    fn send(&self, core: usize, job: Job) {
        let _ = self.0.get(core).map(|mailbox| mailbox.send(job));
    }
}

/// All cores, as seen from one of them.
pub(crate) struct Cores {
    local: Rc<Core>,
    mailboxes: Mailboxes,
}

/// A core's share of a request's items, and the place that each has in the request.
struct Share<T> {
    core: usize,
    places: Vec<usize>,
    items: Vec<T>,
}

/// A request's items, sorted by the core that owns their partition.
pub(crate) struct Shares<T> {
    cores: usize,
    /// Only the cores that have items, in order.
    shares: Vec<Share<T>>,
}

impl<T> Shares<T> {
    pub(crate) fn push(&mut self, partition: PartitionId, place: usize, item: T) {
        let core = partition.owner(self.cores);
        let at = self.shares.binary_search_by_key(&core, |share| share.core).unwrap_or_else(|at| {
            self.shares.insert(at, Share { core, places: Vec::new(), items: Vec::new() });
            at
        });
        self.shares[at].places.push(place);
        self.shares[at].items.push(item);
    }

    /// The shares, that of core `local` last, so that the others are on their way while it runs.
    fn local_last(mut self, local: usize) -> Vec<Share<T>> {
        let after = self.shares.partition_point(|share| share.core <= local);
        self.shares.rotate_left(after);
        self.shares
    }
}

/// A share that has been handed to its core.
pub(crate) struct Sent<R> {
    pub(crate) places: Vec<usize>,
    /// Fails only if the core has stopped.
    pub(crate) answer: oneshot::Receiver<R>,
}

impl Cores {
    pub(crate) fn new(local: Rc<Core>, mailboxes: Mailboxes) -> Self {
        Self { local, mailboxes }
    }

    pub(crate) fn local(&self) -> &Rc<Core> {
        &self.local
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.mailboxes
    }

    pub(crate) fn shares<T>(&self) -> Shares<T> {
        Shares { cores: self.mailboxes.0.len(), shares: Vec::new() }
    }

    /// Runs `work` on one core after another. Gives nothing if a core has stopped.
    pub(crate) async fn visit_each<R, F, W>(&self, work: F) -> Option<Vec<R>>
    where
        R: Send + 'static,
        F: FnOnce(Rc<Core>) -> W + Clone + Send + 'static,
        W: Future<Output = R> + 'static,
    {
        let mut results = Vec::new();
        for core in 0..self.mailboxes.0.len() {
            results.push(self.mailboxes.spawn(core, work.clone()).await.ok()?);
        }
        Some(results)
    }

    /// Has `work` started on each share's core before anything that is sent later.
    pub(crate) fn scatter<T, R, F>(&self, shares: Shares<T>, work: F) -> Vec<Sent<R>>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: FnOnce(&Rc<Core>, Vec<T>, oneshot::Sender<R>) + Clone + Send + 'static,
    {
        let send = |Share { core, places, items }| {
            let (reply, answer) = oneshot::channel();
            let work = work.clone();
            if core == self.local.index() {
                work(&self.local, items, reply);
            } else {
                self.mailboxes.send(core, Box::new(move |core| work(core, items, reply)));
            }
            Sent { places, answer }
        };
        shares.local_last(self.local.index()).into_iter().map(send).collect()
    }

    /// Runs `work` for each share on its core, all at once, and hands each item's result to
    /// `collect` with the item's place. The work may wait; its order among others is not kept.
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
        for Share { core, places, items } in shares.local_last(self.local.index()) {
            let work = work.clone();
            if core == self.local.index() {
                let results = work(self.local.clone(), items).await;
                places.into_iter().zip(results).for_each(|(place, result)| collect(place, result));
                continue;
            }
            remote.push((places, self.mailboxes.spawn(core, move |core| work(core, items))));
        }
        for (places, answer) in remote {
            let mut results = answer.await.unwrap_or_default().into_iter();
            for place in places {
                collect(place, results.next().unwrap_or(Err(ApiError::Stopping)));
            }
        }
    }
}
