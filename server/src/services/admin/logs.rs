//! Administration of partitions' logs: their sizes, and deleting their oldest records.

use std::rc::Rc;
use std::sync::Arc;

use flushline_records::{Offset, PartitionId};
use futures::future::join_all;

use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::config::Settings;
use crate::replica::{Core, Router};
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::partitions::TopicPartition;
use crate::services::request::Request;

pub(crate) struct LogService {
    settings: Arc<Settings>,
    router: Rc<Router>,
    authorizer: Rc<Authorizer>,
}

impl LogService {
    pub(in crate::services) fn new(common: &Common) -> Self {
        Self {
            settings: common.settings.clone(),
            router: common.router.clone(),
            authorizer: common.authorizer.clone(),
        }
    }

    /// Deletes each partition's records before an offset, or with `None` before its high watermark.
    /// Returns each log start offset, once that is durable.
    pub(crate) async fn delete_records(
        &self,
        request: &Request<'_>,
        deletions: impl Iterator<Item = (TopicPartition<'_>, Option<Offset>)>,
    ) -> Vec<Result<Offset, ApiError>> {
        let router = &self.router;
        let resolve = |named: TopicPartition| {
            let topic = self.authorizer.topic(request, Action::Delete, named.topic)?;
            let partition = topic.partition(named.index)?;
            let has_delete_policy =
                self.settings.topic_defaults.with(&topic.overrides).has_delete_policy();
            if has_delete_policy { Ok(partition) } else { Err(ApiError::DeletePolicyMissing) }
        };
        // `resolve` authorizes each topic.
        let caught_up = self.authorizer.catch_up_for_change().await;
        let mut shares = router.shares();
        let mut starts = Vec::new();
        for (position, (named, start)) in deletions.enumerate() {
            let partition = caught_up.clone().and_then(|()| resolve(named));
            if let Ok(partition) = partition {
                shares.push(partition, position, (partition, start));
            }
            starts.push(partition.and(Ok(Offset::ZERO)));
        }
        let delete = |core: Rc<Core>, deletions: Vec<_>| async move {
            join_all(
                deletions.into_iter().map(|(id, start)| core.cleaner().delete_records(id, start)),
            )
            .await
        };
        router.gather(shares, delete, |position, start| starts[position] = start).await;
        starts
    }

    /// The bytes that each log holds on disk. A log that is offline has no size.
    pub(crate) async fn sizes(
        &self,
        request: &Request<'_>,
        partitions: &[PartitionId],
    ) -> Result<Vec<Option<u64>>, ApiError> {
        self.authorizer.authorize_cluster(request, Action::Describe)?;
        let router = &self.router;
        let mut shares = router.shares();
        for (position, &id) in partitions.iter().enumerate() {
            shares.push(id, position, id);
        }
        let measure = |core: Rc<Core>, partitions: Vec<_>| async move {
            partitions.into_iter().map(|partition| core.replicas().log_size(partition)).collect()
        };
        let mut sizes = vec![None; partitions.len()];
        router.gather(shares, measure, |position, size| sizes[position] = size.ok()).await;
        Ok(sizes)
    }
}
