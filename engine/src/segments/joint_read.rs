//! Reads ranges of shared files for all readers that ask at the same moment, with one read for
//! ranges that are close.
//!
//! A round keeps neighbouring partitions side by side, and a fetch reads many partitions at once.
//! So ranges that are far apart for each reader alone are often adjacent for all of them together.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use futures::future::join_all;
use tokio::sync::OnceCell;

use super::Segments;
use crate::disk::{Fault, PartialRead, align_down, align_up};
use crate::paths::FileId;

/// Reading across a gap of this size takes about as long as one more read.
const GAP_BYTES_MAX: u64 = 16 << 10;
const READ_BYTES_MAX: u64 = 1 << 20;

/// Adjacent bytes of a shared file.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) file: FileId,
    pub(super) range: Range<u64>,
}

impl Span {
    /// Grows over `next`, which begins no earlier, if one read of at most `bytes_max` is better than
    /// two. Returns whether it did.
    pub(super) fn absorb(&mut self, next: &Self, bytes_max: u64) -> bool {
        let is_close = next.file == self.file
            && next.range.start <= self.range.end + GAP_BYTES_MAX
            && next.range.end <= self.range.start + bytes_max.min(READ_BYTES_MAX);
        if is_close {
            self.range.end = self.range.end.max(next.range.end);
        }
        is_close
    }

    /// What the disk reads for it.
    pub(super) fn block_bytes(&self) -> u64 {
        align_up(self.range.end) - align_down(self.range.start)
    }
}

/// Takes spans until one of its readers starts it. If that reader is dropped, another takes over.
#[derive(Default)]
pub(super) struct JointRead {
    wanted: RefCell<Vec<Span>>,
    done: OnceCell<Reads>,
}

struct Reads {
    /// For each wanted span, the index of the read that covers it.
    indexes: Vec<usize>,
    /// Each read's start, and its bytes. A file that is missing or cannot be opened gives none.
    outcomes: Vec<(u64, Result<PartialRead, Fault>)>,
}

/// One reader's part of a joint read that has ended.
pub(super) struct Share {
    joint: Rc<JointRead>,
    first: usize,
}

impl Share {
    /// The read that covers the reader's span `number`, and the position at which it starts.
    pub(super) fn get(&self, number: usize) -> Result<(u64, &PartialRead), Fault> {
        let reads = self.joint.done.get().expect("a share is made after its read");
        let (start, outcome) = &reads.outcomes[reads.indexes[self.first + number]];
        Ok((*start, outcome.as_ref().map_err(Fault::duplicate)?))
    }
}

impl Segments {
    pub(super) async fn read_jointly(&self, spans: Vec<Span>) -> Share {
        let joint = self.forming.borrow().upgrade().unwrap_or_default();
        self.forming.replace(Rc::downgrade(&joint));
        let first = joint.wanted.borrow().len();
        joint.wanted.borrow_mut().extend(spans);
        tokio::task::yield_now().await;
        if std::ptr::eq(self.forming.borrow().as_ptr(), Rc::as_ptr(&joint)) {
            self.forming.take();
        }
        joint.done.get_or_init(|| self.read_merged(&joint, self.pacer.step_bytes(&self.env))).await;
        Share { joint, first }
    }

    /// For a reader that keeps its own pace.
    pub(super) async fn read_alone(&self, spans: Vec<Span>) -> Share {
        let joint = Rc::new(JointRead { wanted: RefCell::new(spans), done: OnceCell::new() });
        joint.done.get_or_init(|| self.read_merged(&joint, None)).await;
        Share { joint, first: 0 }
    }

    async fn read_merged(&self, joint: &JointRead, step_bytes: Option<u64>) -> Reads {
        let (spans, indexes) = merge(&joint.wanted.borrow(), step_bytes.unwrap_or(u64::MAX));
        let by_file = Vec::from_iter(spans.chunk_by(|a, b| a.file == b.file));
        let files = join_all(by_file.iter().map(|spans| self.open_shared(spans[0].file))).await;
        let with_files = by_file
            .iter()
            .zip(&files)
            .flat_map(|(spans, file)| spans.iter().map(move |span| (span, file)));

        let (mut steps, mut bytes) = (vec![Vec::new()], 0);
        for (span, file) in with_files.clone() {
            let Ok(file) = file else { continue };
            if step_bytes.is_some_and(|step_bytes| bytes >= step_bytes) {
                steps.push(Vec::new());
                bytes = 0;
            }
            bytes += span.block_bytes();
            steps.last_mut().expect("there is a first step").push((file, span.range.clone()));
        }
        let read = join_all(steps.iter().map(async |step| {
            let _turn = self.pacer.turn(&self.env, step_bytes).await;
            self.env.io.read_all_around(step.iter().cloned()).await
        }));
        let mut read = read.await.into_iter().flatten();

        let outcomes = with_files.map(|(span, file)| {
            let outcome = match file {
                Ok(_) => read.next().expect("each read has an outcome"),
                Err(fault) if fault.is_missing() || fault.is_unreadable() => Ok(Default::default()),
                Err(fault) => Err(fault.duplicate()),
            };
            (span.range.start, outcome)
        });
        Reads { indexes, outcomes: outcomes.collect() }
    }
}

/// The reads that cover `wanted`, in order, and for each wanted span the index of its read.
fn merge(wanted: &[Span], bytes_max: u64) -> (Vec<Span>, Vec<usize>) {
    let mut order = Vec::from_iter(0..wanted.len());
    order.sort_by_key(|&number| (wanted[number].file, wanted[number].range.start));
    let (mut reads, mut indexes) = (Vec::<Span>::new(), vec![0; wanted.len()]);
    for number in order {
        if !reads.last_mut().is_some_and(|last| last.absorb(&wanted[number], bytes_max)) {
            reads.push(wanted[number].clone());
        }
        indexes[number] = reads.len() - 1;
    }
    (reads, indexes)
}
