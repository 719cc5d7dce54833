//! Copies records from leaders to followers.
//!
//! A follower's core pulls from each core of each leader, for all their common partitions at once.
//! It appends what comes, waits until it holds that under the flush rule, and says so in its next
//! pull. So one sync on the follower commits any number of partitions, and the round trip clocks
//! the next batch, as the disk does on the leader.

mod disk_health;
mod follower;
mod in_sync;
mod leader;
mod mending;
mod messages;
mod puller;
mod throttle;
mod watermarks;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Excerpt;
use flushline_records::{Offset, PartitionId};
use futures::future::join_all;
use messages::{Pulled, Request};
pub(crate) use throttle::Throttle;
pub(crate) use watermarks::keep_saved;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::replica::manager::{Core, Mailboxes};

const WATERMARKS_WAIT_MAX: Duration = Duration::from_secs(1);

/// Follows one core's leaders, keeps the in-sync sets of the partitions that it leads, and finds and
/// mends damage in its logs.
pub(crate) async fn run(core: Rc<Core>, cores: Mailboxes, proposer: Proposer) {
    let for_all_cores = async {
        if core.is_first() {
            disk_health::report(&core, &cores, &proposer).await;
        }
    };
    futures::join!(
        for_all_cores,
        puller::run_all(&core),
        in_sync::review(&core),
        in_sync::verify_before_shrinking(&core, &proposer),
        in_sync::propose(&core, &proposer),
        in_sync::withdraw_offline(&core, &proposer),
        mending::run(&core),
        core.store.scrub(core.settings.cleaner.scrub_interval),
    );
}

/// Answers another node.
pub(crate) async fn answer(
    cores: &Mailboxes,
    throttle: &Throttle,
    request: Message,
) -> Result<Message, Unreachable> {
    Ok(match request.decode()? {
        Request::Pull(pull) => {
            let throttle = throttle.clone();
            let answer = cores.spawn(pull.leader_core, |core| leader::serve(core, throttle, pull));
            answer.await.unwrap_or_else(|_| Message::encode(&Pulled::SessionOver))
        }
        Request::HighWatermarks(wanted) => Message::encode(&cores.high_watermarks(wanted).await),
        Request::Excerpt { source_core, partition, wanted } => {
            let answer =
                cores.spawn(source_core, move |core| mending::serve(core, partition, wanted));
            answer.await.unwrap_or_else(|_| Message::encode(&None::<Excerpt>))
        }
    })
}

/// Asks each partition's leader. Leaves out those that do not answer soon.
pub(crate) async fn high_watermarks(
    cores: &Mailboxes,
    metadata: &Metadata,
    wanted: impl IntoIterator<Item = PartitionId>,
) -> BTreeMap<PartitionId, Offset> {
    let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
    for id in wanted {
        if let Some(leader) = metadata.partition(id).and_then(|partition| partition.leader) {
            by_leader.entry(leader).or_default().push(id);
        }
    }
    let answers = by_leader.into_iter().map(|(leader, wanted)| {
        let here = cores.clone();
        cores.spawn(0, move |core| async move {
            if leader == core.node {
                return here.high_watermarks(wanted).await;
            }
            let request = Message::encode(&Request::HighWatermarks(wanted));
            let answer =
                core.call(leader, Service::Replication, request, WATERMARKS_WAIT_MAX).await;
            answer.and_then(|answer| answer.decode()).unwrap_or_default()
        })
    });
    join_all(answers).await.into_iter().flatten().flatten().collect()
}
