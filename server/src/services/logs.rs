//! Administration of partitions' logs: their sizes, and deleting their oldest records.

use std::rc::Rc;

use flushline_records::{Offset, PartitionId};
use futures::future::join_all;

use super::{Named, Session};
use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::replica::manager::Core;

impl Session {
    /// Deletes each partition's records before an offset, or all of them. Returns where each log
    /// starts, once that is durable.
    pub(crate) async fn delete_records(
        &self,
        cuts: impl Iterator<Item = (Named<'_>, Option<Offset>)>,
    ) -> Vec<Result<Offset, ApiError>> {
        let cores = &self.broker.cores;
        let resolve = |named: Named| {
            let topic = self.topic(Action::Delete, named.topic)?;
            let partition = topic.partition(named.index)?;
            let is_trimmed = self.settings().topic_defaults.with(&topic.overrides).is_trimmed();
            if is_trimmed { Ok(partition) } else { Err(ApiError::KeptByPolicy) }
        };
        // `resolve` checks each topic's permission.
        let ready = self.authorize_change(|| Ok(())).await;
        let mut shares = cores.shares();
        let mut starts = Vec::new();
        for (place, (named, start)) in cuts.enumerate() {
            starts.push(ready.clone().and_then(|()| resolve(named)).map(|partition| {
                shares.push(partition, place, (partition, start));
                Offset::ZERO
            }));
        }
        let delete = |core: Rc<Core>, cuts: Vec<_>| async move {
            join_all(cuts.into_iter().map(|(id, start)| core.delete_records(id, start))).await
        };
        cores.gather(shares, delete, |place, start| starts[place] = start).await;
        starts
    }

    /// The bytes that each log holds on disk. One that is offline has no size.
    pub(crate) async fn log_sizes(
        &self,
        partitions: &[PartitionId],
    ) -> Result<Vec<Option<u64>>, ApiError> {
        self.permit_on_cluster(Action::Describe)?;
        let cores = &self.broker.cores;
        let mut shares = cores.shares();
        partitions.iter().enumerate().for_each(|(place, &id)| shares.push(id, place, id));
        let measure = |core: Rc<Core>, partitions: Vec<_>| async move {
            partitions.into_iter().map(|partition| core.log_size(partition)).collect()
        };
        let mut sizes = vec![None; partitions.len()];
        cores.gather(shares, measure, |place, size| sizes[place] = size.ok()).await;
        Ok(sizes)
    }
}
