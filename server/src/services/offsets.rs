//! Finds offsets by position, time or leader epoch.

use std::rc::Rc;

use super::{Named, Session};
use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::replica::manager::{Core, Found, Isolation, Query};

impl Session {
    /// The answer to each query, in order.
    pub(crate) async fn find_offsets(
        &self,
        queries: impl Iterator<Item = (Named<'_>, Query)>,
        isolation: Isolation,
    ) -> Vec<Result<Option<Found>, ApiError>> {
        let (metadata, cores) = (self.metadata(), &self.broker.cores);
        let mut shares = cores.shares();
        let (mut answers, mut epochs) = (Vec::new(), Vec::new());
        for (place, (named, query)) in queries.enumerate() {
            epochs.extend(matches!(query, Query::EndOfEpoch(_)).then_some(place));
            answers.push(self.resolve(Action::Describe, named, &metadata).map(|partition| {
                shares.push(partition, place, (partition, named.epoch, query));
                None
            }));
        }
        let find = move |core: Rc<Core>, queries: Vec<_>| async move {
            let mut found = Vec::with_capacity(queries.len());
            for (partition, epoch, query) in queries {
                found.push(core.find_offset(partition, epoch, query, isolation).await);
                tokio::task::coop::consume_budget().await;
            }
            found
        };
        cores.gather(shares, find, |place, answer| answers[place] = answer).await;

        // An epoch that has no end here is one that this node has not heard of.
        epochs.retain(|&place| matches!(answers[place], Ok(None)));
        if !epochs.is_empty() && self.may_be_deposed(metadata.elections()).await {
            epochs.into_iter().for_each(|place| answers[place] = Err(ApiError::NotLeader));
        }
        answers
    }
}
