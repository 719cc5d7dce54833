//! Notices that this node is cut off from the quorum, and has its clients sent away.
//!
//! Such a node goes on naming itself as leader and coordinator, and stock clients put every
//! question to a node that they are connected to. Only a closed connection makes them try another.
//! The node cannot tell being cut off from the others being down, so it still serves the clients
//! that come back.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Controller;
use crate::api_error::ApiError;

/// Outlasts an election of the quorum's leader, however short the sessions are.
const TRY_TIME_MIN: Duration = Duration::from_secs(2);
/// How long the clients that come back are served, before they are sent away again.
const STAY: Duration = Duration::from_secs(10);
/// The same if this node's own disk is failing, so that it could take no write.
const STAY_WITH_FAILING_DISK: Duration = Duration::from_secs(1);

/// This node's contact with the quorum, from any thread.
#[derive(Clone)]
pub(crate) struct Contact(pub(super) watch::Receiver<bool>);

impl Contact {
    pub(crate) fn is_lost(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits for the next time that clients are to be sent away.
    pub(crate) async fn dismissal(mut self) {
        self.0.mark_unchanged();
        while self.0.changed().await.is_ok() {
            if self.is_lost() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Waits for `work`, which needs the quorum. A client that is sent away meanwhile gets `refusal`
    /// first, or it would learn only that its connection has closed.
    pub(crate) async fn unless_dismissed<T>(
        self,
        work: impl Future<Output = Result<T, ApiError>>,
        refusal: ApiError,
    ) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.dismissal() => Err(refusal),
        }
    }
}

impl Controller {
    pub(super) async fn keep_contact(&self) {
        if self.settings.cluster.voters.is_empty() {
            return;
        }
        let time_max = self.settings.cluster.session_timeout.max(TRY_TIME_MIN);
        loop {
            // After two sessions the others have replaced this node, if they can. As two tries,
            // they are not used up by one pause of its own.
            if self.catch_up(time_max).await.is_err()
                && self.catch_up(time_max).await.is_err()
                && !self.is_leaving.get()
            {
                self.dismiss_until_in_contact().await;
            }
            sleep(time_max / 4).await;
        }
    }

    async fn dismiss_until_in_contact(&self) {
        tracing::warn!(
            "no majority of the voters answers this node, so it closes its clients' connections \
             every {STAY:?}, for them to try other nodes; see that the voters run, can be \
             reached and have free disk space"
        );
        self.is_cut_off.send_replace(true);
        let dismiss = async {
            let mut served = Duration::ZERO;
            loop {
                sleep(STAY_WITH_FAILING_DISK).await;
                served += STAY_WITH_FAILING_DISK;
                if served >= STAY || self.has_failing_disk.get() {
                    served = Duration::ZERO;
                    self.is_cut_off.send_replace(true);
                }
            }
        };
        tokio::select! {
            biased;
            () = async { while self.catch_up(STAY).await.is_err() {} } => {}
            never = dismiss => never,
        }
        // If the disk still fails, this node now hears of its successors.
        self.has_failing_disk.set(false);
        self.is_cut_off.send_replace(false);
        tracing::info!("this node reaches the quorum again");
    }
}
