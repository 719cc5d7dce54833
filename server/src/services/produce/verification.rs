//! Verifies that a partition belongs to the producer's open transaction before a transactional
//! batch is appended to it (KIP-890). Otherwise a late batch could start a transaction that no
//! coordinator would ever end.

use flushline_engine::Error;
use flushline_records::PartitionId;
use rustc_hash::FxHashMap;

use crate::api_error::ApiError;
use crate::coordinator::transactions::{MarkerChannel, Producer, TransactionError};
use crate::replica::{Core, Router};
use crate::services::partitions::ask_owners;

/// Which partitions take one producer's transactional batches.
pub(super) struct Verification {
    producer: Producer,
    partitions: FxHashMap<PartitionId, Result<(), ApiError>>,
}

impl Verification {
    /// Only a transaction's first batch in each partition costs a call to the coordinator.
    pub(super) async fn run(
        router: &Router,
        marker_channel: &MarkerChannel,
        transactional_id: &str,
        producer: Producer,
        partitions: Vec<PartitionId>,
    ) -> Self {
        let check =
            move |core: &Core, at| core.replicas().check_admitted(at, producer.id, producer.epoch);
        let checked = ask_owners(router, partitions.iter().copied().map(Ok), check).await;
        let is_new = |outcome: &_| matches!(outcome, Err(ApiError::Log(Error::NotInTransaction)));
        let new = partitions.iter().zip(&checked).filter(|(_, outcome)| is_new(outcome));
        let new: Vec<_> = new.map(|(&partition, _)| partition).collect();
        let mut partitions: FxHashMap<_, _> = partitions.into_iter().zip(checked).collect();
        if !new.is_empty() {
            match marker_channel.verify_partitions(transactional_id, producer, new.clone()).await {
                Ok((transaction, included)) => {
                    let admit = move |core: &Core, at| core.replicas().admit(at, transaction);
                    let admitted =
                        ask_owners(router, included.iter().copied().map(Ok), admit).await;
                    partitions.extend(included.into_iter().zip(admitted));
                }
                Err(error) => {
                    partitions.extend(new.into_iter().map(|at| (at, Err(produce_error(error)))));
                }
            }
        }
        Self { producer, partitions }
    }

    pub(super) fn check(&self, producer: Producer, partition: PartitionId) -> Result<(), ApiError> {
        if producer != self.producer {
            return Err(Error::NotInTransaction.into());
        }
        // A partition that is missing here was still unknown when the verification ran.
        self.partitions.get(&partition).cloned().unwrap_or(Err(ApiError::NotLeader))
    }
}

fn produce_error(error: TransactionError) -> ApiError {
    match error {
        TransactionError::Fenced => Error::StaleProducerEpoch.into(),
        _ if error.is_retriable() => ApiError::TransactionUnverified,
        _ => Error::NotInTransaction.into(),
    }
}
