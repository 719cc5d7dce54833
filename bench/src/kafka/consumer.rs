//! Consumers that follow the end of a topic during a run, and note when each batch arrives.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flushline_client::GroupMember;
use flushline_records::batch::{self, Header};
use futures::future::{LocalBoxFuture, pending, try_join_all};

use super::{Fetcher, Target};
use crate::load::Meter;

const COMMIT_PERIOD: Duration = Duration::from_secs(1);

/// No run shares a group with an earlier one, whose member would have to time out first.
static GROUPS_MADE: AtomicU64 = AtomicU64::new(0);

/// Who reads while a run writes. Records are timed from producer to consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumers {
    None,
    /// One consumer, of the first partition only.
    FirstPartition,
    /// So many consumers share the partitions, without a group.
    Sharing(u32),
    /// So many groups each have one member, which reads every partition and commits its offsets.
    Groups(u32),
}

impl Consumers {
    /// The partitions that each consumer reads, of a topic with `count`.
    pub(super) fn assignments(self, count: usize) -> Vec<Range<usize>> {
        match self {
            Self::None => Vec::new(),
            Self::FirstPartition => std::iter::once(0..1).collect(),
            Self::Sharing(consumers) => {
                let consumers = count.min(consumers as usize);
                let first = |index: usize| index * count / consumers;
                (0..consumers).map(|index| first(index)..first(index + 1)).collect()
            }
            Self::Groups(groups) => vec![0..count; groups as usize],
        }
    }
}

pub(super) struct Consumer<'a> {
    target: &'a Target,
    fetcher: Fetcher,
    member: Option<GroupMember>,
    /// The next offset to read, for every partition of the topic.
    positions: Vec<i64>,
}

impl<'a> Consumer<'a> {
    /// Each consumer has joined its group, if it has one, and will start at the end of what has
    /// been acknowledged.
    pub(super) fn all(
        target: &'a Target,
        kind: Consumers,
    ) -> LocalBoxFuture<'a, anyhow::Result<Vec<Self>>> {
        Box::pin(async move {
            let assignments = kind.assignments(target.topic.leaders.len());
            let start = async |partitions: Range<usize>| {
                let (mut client, mut member) = (target.new_client(), None);
                if let Consumers::Groups(_) = kind {
                    let group = format!("bench-{}", GROUPS_MADE.fetch_add(1, Ordering::Relaxed));
                    member = Some(GroupMember::join(&mut client, &group, &target.topic).await?);
                }
                let positions = target.acknowledged_ends();
                let mut fetcher = Fetcher::connect(&client, target.topic.clone()).await?;
                for index in partitions {
                    fetcher.seek(index as i32, positions[index]);
                }
                Ok(Self { target, fetcher, member, positions })
            };
            try_join_all(assignments.into_iter().map(start)).await
        })
    }

    pub(super) fn follow(self, meter: &'a Meter) -> LocalBoxFuture<'a, anyhow::Result<Infallible>> {
        Box::pin(async move {
            let Self { target, mut fetcher, member, positions } = self;
            let positions = RefCell::new(positions);
            let read = async {
                loop {
                    for (partition, batches) in fetcher.fetch().await? {
                        for bytes in batch::split(&batches) {
                            let header = Header::new(bytes)?;
                            target.acked.borrow_mut().consumed(partition, header, meter);
                            let next = header.next_offset().get();
                            fetcher.seek(partition, next);
                            positions.borrow_mut()[partition as usize] = next;
                        }
                    }
                }
            };
            let commit = async {
                let Some(member) = member else { return pending().await };
                // Real groups do not commit in step.
                tokio::time::sleep(COMMIT_PERIOD.mul_f64(rand::random())).await;
                loop {
                    let offsets = positions.borrow().clone();
                    member.commit(&target.topic, &offsets).await?;
                    tokio::time::sleep(COMMIT_PERIOD).await;
                }
            };
            tokio::select! {
                failed = read => failed,
                failed = commit => failed,
            }
        })
    }
}

#[test]
fn sharing_consumers_cover_each_partition_once() {
    assert_eq!(Consumers::Sharing(3).assignments(10), [0..3, 3..6, 6..10]);
    assert_eq!(Consumers::Sharing(4).assignments(2), [0..1, 1..2]);
    assert_eq!(Consumers::Groups(2).assignments(5), [0..5, 0..5]);
}
