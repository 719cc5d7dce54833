//! Finds offsets by position, timestamp or leader epoch.

use std::rc::Rc;

use super::authorizer::Authorizer;
use super::common::Common;
use super::leader_check::LeaderCheck;
use super::metadata_cache::MetadataCache;
use super::partitions::TopicPartition;
use super::request::Request;
use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::replica::{Core, FoundOffset, IsolationLevel, OffsetSpec, Router};

pub(crate) struct OffsetService {
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    leader_check: Rc<LeaderCheck>,
}

impl OffsetService {
    pub(super) fn new(common: &Common) -> Self {
        Self {
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            leader_check: common.leader_check.clone(),
        }
    }

    /// The answer to each query, in order.
    pub(crate) async fn find(
        &self,
        request: &Request<'_>,
        queries: impl Iterator<Item = (TopicPartition<'_>, OffsetSpec)>,
        isolation: IsolationLevel,
    ) -> Vec<Result<Option<FoundOffset>, ApiError>> {
        let metadata = self.metadata.current();
        let mut shares = self.router.shares();
        let (mut answers, mut epoch_queries) = (Vec::new(), Vec::new());
        for (position, (named, query)) in queries.enumerate() {
            if matches!(query, OffsetSpec::EndOfEpoch(_)) {
                epoch_queries.push(position);
            }
            let partition = self.authorizer.partition(request, Action::Describe, named, &metadata);
            if let Ok(partition) = partition {
                shares.push(partition, position, (partition, named.epoch, query));
            }
            answers.push(partition.and(Ok(None)));
        }
        let find = move |core: Rc<Core>, queries: Vec<_>| async move {
            let mut found = Vec::with_capacity(queries.len());
            for (partition, epoch, query) in queries {
                found.push(core.replicas().find_offset(partition, epoch, query, isolation).await);
                tokio::task::coop::consume_budget().await;
            }
            found
        };
        self.router.gather(shares, find, |position, answer| answers[position] = answer).await;

        // An epoch without an end offset is one that this node has not heard of. It may be that
        // of a newer leader.
        epoch_queries.retain(|&position| matches!(answers[position], Ok(None)));
        if !epoch_queries.is_empty() && self.leader_check.may_be_deposed(metadata.elections()).await
        {
            for position in epoch_queries {
                answers[position] = Err(ApiError::NotLeader);
            }
        }
        answers
    }
}
