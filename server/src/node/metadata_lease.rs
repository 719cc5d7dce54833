//! Bounds how long a node trusts users and ACLs that the quorum may have changed.
//!
//! A node that is cut off hears of no revocation. So it holds a lease of
//! `security.metadata.max.age.ms` on its copy of the metadata, and renews the lease by catching up
//! with the quorum.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::node::lifecycle::NodeState;
use crate::security::NodeSecurity;

const RENEWAL_INTERVAL_MAX: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// To be started once the node has joined its cluster.
pub(super) async fn watch(shared: Arc<NodeState>, guards: Rc<NodeSecurity>) {
    let (settings, security) = (&shared.settings, &shared.settings.security);
    let mut protections =
        settings.listeners.iter().map(|it| &it.protection).chain([&security.http]);
    let has_logins = protections.any(|it| it.sasl.is_some());
    if settings.cluster.voters.is_empty() || !has_logins && security.authorizer.is_none() {
        return;
    }
    let (proposer, age_max) = (shared.proposer().await, security.metadata_age_max);
    let mut expiry = Instant::now() + age_max;
    loop {
        let mut renewal = std::pin::pin!(async {
            sleep(RENEWAL_INTERVAL_MAX.min(age_max / 8)).await;
            loop {
                let began = Instant::now();
                if proposer.catch_up(age_max).await.is_ok() && began.elapsed() < age_max {
                    return began + age_max;
                }
                sleep(RETRY_PAUSE).await;
            }
        });
        expiry = tokio::select! {
            biased;
            () = sleep_until(expiry) => {
                tracing::warn!(
                    "this node has not reached the quorum for {age_max:?}, so it no longer serves \
                     anyone by its copy of the users and ACLs; see that the voters run and can be \
                     reached"
                );
                guards.is_stale.send_replace(true);
                let renewed = renewal.await;
                guards.is_stale.send_replace(false);
                tracing::info!("this node's users and ACLs are up to date again");
                renewed
            }
            renewed = &mut renewal => renewed,
        };
    }
}
