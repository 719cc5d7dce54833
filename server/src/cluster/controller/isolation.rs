//! Notices that this node is cut off from the quorum, and has its clients' connections closed.
//!
//! An isolated node goes on naming itself as leader and coordinator, and stock clients refresh
//! their metadata from a node that they are connected to. Only a closed connection makes them try
//! another. The node cannot tell its own isolation from the other nodes being down, so it still
//! serves the clients that reconnect.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::state::Controller;
use crate::api_error::ApiError;

/// Longer than an election of the quorum's leader, however short the session timeout is.
const CHECK_TIMEOUT_MIN: Duration = Duration::from_secs(2);
/// How long reconnected clients are served before they are disconnected again.
const DISCONNECT_INTERVAL: Duration = Duration::from_secs(10);
/// The same interval while this node's own disk is failing, so that it can take no write.
const DISCONNECT_INTERVAL_FAILING_DISK: Duration = Duration::from_secs(1);

/// Tells any thread whether this node is cut off from the quorum.
#[derive(Clone)]
pub(crate) struct Isolation(pub(super) watch::Receiver<bool>);

impl Isolation {
    pub(crate) fn is_isolated(&self) -> bool {
        *self.0.borrow()
    }

    /// Resolves the next time that clients are to be disconnected.
    pub(crate) async fn disconnect_requested(mut self) {
        self.0.mark_unchanged();
        while self.0.changed().await.is_ok() {
            if self.is_isolated() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Waits for `work`, which needs the quorum. If clients are disconnected meanwhile, returns
    /// `error`, so that the client gets a reason before its connection closes.
    pub(crate) async fn unless_disconnected<T>(
        self,
        work: impl Future<Output = Result<T, ApiError>>,
        error: ApiError,
    ) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.disconnect_requested() => Err(error),
        }
    }
}

impl Controller {
    pub(super) async fn monitor_isolation(&self) {
        if self.settings.cluster.voters.is_empty() {
            return;
        }
        let time_max = self.settings.cluster.session_timeout.max(CHECK_TIMEOUT_MIN);
        loop {
            // After two session timeouts the other nodes have replaced this one, if they can. There
            // are two separate checks, so that one pause of this process cannot fail both.
            if self.catch_up(time_max).await.is_err()
                && self.catch_up(time_max).await.is_err()
                && !self.is_leaving.get()
            {
                self.disconnect_clients_until_reconnected().await;
            }
            sleep(time_max / 4).await;
        }
    }

    async fn disconnect_clients_until_reconnected(&self) {
        tracing::warn!(
            "no majority of the voters answers this node, so it closes its clients' connections \
             every {DISCONNECT_INTERVAL:?}, for them to try other nodes; see that the voters \
             run, can be reached and have free disk space"
        );
        self.is_isolated.send_replace(true);
        let disconnect = async {
            let mut served = Duration::ZERO;
            loop {
                sleep(DISCONNECT_INTERVAL_FAILING_DISK).await;
                served += DISCONNECT_INTERVAL_FAILING_DISK;
                if served >= DISCONNECT_INTERVAL || self.has_failing_disk.get() {
                    served = Duration::ZERO;
                    self.is_isolated.send_replace(true);
                }
            }
        };
        tokio::select! {
            biased;
            () = async { while self.catch_up(DISCONNECT_INTERVAL).await.is_err() {} } => {}
            never = disconnect => never,
        }
        // Cleared even if the disk is still failing: this node now learns the new leaders and can
        // redirect its clients, so it need not disconnect them.
        self.has_failing_disk.set(false);
        self.is_isolated.send_replace(false);
        tracing::info!("this node reaches the quorum again");
    }
}
