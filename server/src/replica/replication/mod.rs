//! Copies records from leaders to followers.
//!
//! A follower's core fetches from each core of each leader, for all their common partitions at
//! once. It appends the records, waits until it holds them under the flush rule, and reports its
//! new log end offsets in its next fetch. So one sync on the follower covers any number of
//! partitions, and what the leader appends during one round trip makes up the next response.

mod disk_health;
mod fetch_handler;
mod fetcher;
mod follower_log;
mod isr;
mod log_ends;
mod mending;
mod messages;
mod throttle;
mod watermark_checkpoint;

use std::rc::Rc;

use flushline_engine::Excerpt;
pub(crate) use log_ends::{high_watermarks, log_ends};
use messages::{FetchResponse, Request};
pub(crate) use throttle::Throttle;
pub(crate) use watermark_checkpoint::checkpoint_watermarks;

use super::core::Core;
use super::router::Mailboxes;
use crate::cluster::controller::Proposer;
use crate::cluster::peers::{Message, Unreachable};

/// Fetches from one core's leaders, maintains the ISRs of the partitions that the core leads, and
/// finds and mends damage in its logs.
pub(crate) async fn run(core: Rc<Core>, mailboxes: Mailboxes, proposer: Proposer) {
    let for_all_cores = async {
        if core.is_first() {
            disk_health::run(&core, &mailboxes, &proposer).await;
        }
    };
    futures::join!(
        for_all_cores,
        fetcher::run_all(&core),
        isr::check_timeouts(&core),
        isr::verify_before_shrinking(&core, &proposer),
        isr::send_proposals(&core, &proposer),
        isr::withdraw_offline(&core, &proposer),
        mending::run(&core),
        core.store.scrub(core.settings.cleaner.scrub_interval),
    );
}

/// Answers another node, on any thread.
pub(crate) async fn handle_request(
    mailboxes: &Mailboxes,
    throttle: &Throttle,
    request: Message,
) -> Result<Message, Unreachable> {
    Ok(match request.decode()? {
        Request::Fetch(fetch) => {
            let (leader_core, throttle) = (fetch.leader_core, throttle.clone());
            let response =
                mailboxes.spawn(leader_core, |core| fetch_handler::handle(core, throttle, fetch));
            response.await.unwrap_or_else(|_| Message::encode(&FetchResponse::SessionEnded))
        }
        Request::HighWatermarks(wanted) => {
            Message::encode(&log_ends::local_high_watermarks(mailboxes, wanted).await)
        }
        Request::Excerpt { source_core, partition, wanted } => {
            let response =
                mailboxes.spawn(source_core, move |core| mending::serve(core, partition, wanted));
            response.await.unwrap_or_else(|_| Message::encode(&None::<Excerpt>))
        }
    })
}
