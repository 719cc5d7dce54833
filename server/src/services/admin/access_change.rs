//! Proposes a change of ACLs or users.
//!
//! The command carries the version of the ACLs and users by which it was authorized. If the quorum
//! rejects that version as outdated, the client is authorized again before the next attempt.

use std::rc::Rc;

use super::proposal::propose;
use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{AccessChange, Action};
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::request::Request;

const ATTEMPTS_MAX: usize = 32;

pub(super) struct AccessProposer {
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    proposer: Proposer,
}

impl AccessProposer {
    pub(super) fn new(common: &Common) -> Self {
        Self {
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            proposer: common.proposer.clone(),
        }
    }

    pub(super) async fn propose(
        &self,
        request: &Request<'_>,
        change: AccessChange,
    ) -> Result<(), ApiError> {
        for _ in 0..ATTEMPTS_MAX {
            let command = self.metadata.current().in_order(change.clone());
            self.authorizer.authorize_cluster(request, Action::Alter)?;
            match propose(&self.proposer, command).await {
                Err(ApiError::Outdated) => {}
                outcome => return outcome.map(drop),
            }
        }
        Err(ApiError::Conflict(
            "other changes of ACLs or users keep coming first; try again".into(),
        ))
    }
}
