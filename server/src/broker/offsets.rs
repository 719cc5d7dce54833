//! Finds offsets by position, time or leader epoch.

use std::rc::Rc;

use super::{Named, Session};
use crate::cores::{Core, Found, Isolation, Query};
use crate::refusal::Refusal;

impl Session {
    /// The answer to each query, in order.
    pub(crate) async fn find_offsets(
        &self,
        queries: impl Iterator<Item = (Named<'_>, Query)>,
        isolation: Isolation,
    ) -> Vec<Result<Option<Found>, Refusal>> {
        let (metadata, cores) = (self.metadata(), &self.broker.cores);
        let mut shares = cores.shares();
        let mut answers = Vec::new();
        for (place, (named, query)) in queries.enumerate() {
            answers.push(named.resolve(&metadata).map(|partition| {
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
        answers
    }
}
