//! Hands out producer ids. Each core takes blocks of them from the controller, so no id is given
//! out twice.

use std::ops::Range;

use tokio::sync::Mutex;

use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Applied, Command};
use crate::services::admin::proposal::propose;

pub(super) struct ProducerIds {
    proposer: Proposer,
    /// What is left of this core's block.
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub(super) fn new(proposer: Proposer) -> Self {
        Self { proposer, block: Mutex::new(0..0) }
    }

    pub(super) async fn next(&self) -> Result<i64, ApiError> {
        let mut block = self.block.lock().await;
        if block.is_empty()
            && let Applied::ProducerIds(new) =
                propose(&self.proposer, Command::AllocateProducerIds).await?
        {
            *block = new;
        }
        block.next().ok_or(ApiError::Stopping)
    }
}
