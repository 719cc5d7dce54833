//! Bounds the work that one administrative request can ask for.

use std::collections::BTreeSet;

use crate::api_error::ApiError;
use crate::config::PARTITIONS_MAX;

/// Rejects a request that names too many topics, or other resources.
pub(crate) fn check_count(topics: usize) -> Result<(), ApiError> {
    match topics {
        ..=10_000 => Ok(()),
        _ => Err(ApiError::InvalidRequest("name at most 10000 topics in one request")),
    }
}

/// The topic names of one request.
pub(super) struct TopicNames<'a> {
    repeated: BTreeSet<&'a str>,
    count: usize,
}

impl<'a> TopicNames<'a> {
    pub(super) fn new(names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let (count, mut seen) = (names.len(), BTreeSet::new());
        Self { repeated: names.filter(|&name| !seen.insert(name)).collect(), count }
    }

    /// Rejects a name that the request repeats, since its entries may conflict. Rejects every name
    /// if the request has too many.
    pub(super) fn check(&self, name: &str) -> Result<(), ApiError> {
        check_count(self.count)?;
        if self.repeated.contains(name) {
            return Err(ApiError::Repeated("this topic".into()));
        }
        Ok(())
    }
}

/// How many new partitions have been placed for one request. It bounds the work of placing, so it
/// includes the partitions of topics that are rejected afterwards.
#[derive(Default)]
pub(super) struct PlacedPartitions(usize);

impl PlacedPartitions {
    pub(super) fn add(&mut self, partitions: usize) -> Result<(), ApiError> {
        if self.0 + partitions > PARTITIONS_MAX {
            let remedy = format!("ask for at most {PARTITIONS_MAX} partitions in one request");
            return Err(ApiError::InvalidPartitions(remedy));
        }
        self.0 += partitions;
        Ok(())
    }
}
