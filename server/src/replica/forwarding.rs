//! Lets callers reach a core's parts through `Core` itself, and its types through `manager`.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use flushline_engine::ProducerState;
use flushline_records::batch::{Decision, Transaction};
use flushline_records::{LeaderEpoch, Offset, PartitionId, TopicId};
use tokio::sync::oneshot;

use super::core::Core;
use super::manager::{
    Append, AppendInfo, AppendResult, FetchedBatches, FoundOffset, IsolationLevel, OffsetSnapshot,
    OffsetSpec, PartitionRead,
};
use super::partition::{Acks, DelayedFetch};
use super::report::CoreReport;
use super::router::{Inbox, Mailboxes};
use crate::api_error::ApiError;
use crate::cluster::controller::LogEnd;

pub(super) mod manager_paths {
    pub(crate) use crate::replica::core::{Core, CoreParts as Parts};
    pub(crate) use crate::replica::manager::{
        AppendInfo as Stored, FetchedBatches as Batches, FoundOffset as Found,
        IsolationLevel as Isolation, OffsetSnapshot as Extent, OffsetSpec as Query,
        PartitionRead as Read,
    };
    pub(crate) use crate::replica::report::CoreReport as Report;
    pub(crate) use crate::replica::router::{
        Inbox, Mailboxes, Router as Cores, SentShare as Sent, Shares,
    };
    pub(crate) use crate::replica::topic_metrics::TopicMetrics;
}

impl Mailboxes {
    pub(crate) async fn log_ends(&self, wanted: Vec<(PartitionId, LeaderEpoch)>) -> Vec<LogEnd> {
        super::replication::log_ends(self, wanted).await
    }
}

impl DelayedFetch {
    pub(crate) async fn enough(&self) {
        self.completed().await;
    }
}

impl Core {
    pub(crate) async fn run_jobs(self: Rc<Self>, inbox: Inbox) {
        inbox.run(self).await;
    }

    pub(crate) async fn run_acknowledgements(self: Rc<Self>) {
        Rc::clone(self.replicas()).run_acknowledgements().await;
    }

    pub(crate) async fn run_timers(self: Rc<Self>) {
        Rc::clone(self.replicas()).run_timers().await;
    }

    pub(crate) fn report(&self) -> CoreReport {
        CoreReport::take(self)
    }

    pub(crate) fn fault(&self) -> Option<String> {
        CoreReport::fault(self)
    }

    #[cfg(test)]
    pub(crate) fn with_leader<T>(
        &self,
        id: PartitionId,
        epoch: Option<LeaderEpoch>,
        work: impl FnOnce(&mut super::partition::Replica) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.replicas().with_leader(id, epoch, work)
    }

    pub(crate) fn owns(&self, id: PartitionId) -> bool {
        self.replicas().owns(id)
    }

    pub(crate) fn append(
        &self,
        appends: Vec<Append>,
        acks: Acks,
        reply: oneshot::Sender<AppendResult>,
    ) {
        self.replicas().append(appends, acks, reply);
    }

    pub(crate) fn take_refused_producers(&self) -> u64 {
        self.replicas().take_refused_producers()
    }

    pub(crate) async fn await_durable(
        &self,
        batches: Vec<AppendInfo>,
    ) -> Vec<Result<AppendInfo, ApiError>> {
        self.replicas().await_durable(batches).await
    }

    pub(crate) async fn sync_acknowledged(&self, id: PartitionId) -> Result<(), ApiError> {
        self.replicas().sync_acknowledged(id).await
    }

    pub(crate) fn survey(
        &self,
        id: PartitionId,
        epoch: Option<LeaderEpoch>,
        from: Offset,
        delayed: Option<&Arc<DelayedFetch>>,
    ) -> Result<OffsetSnapshot, ApiError> {
        self.replicas().prepare_fetch(id, epoch, from, delayed)
    }

    pub(crate) async fn read(&self, reads: Vec<PartitionRead>) -> Vec<Result<Bytes, ApiError>> {
        self.replicas().read(reads).await
    }

    pub(crate) async fn read_as(
        &self,
        reads: Vec<PartitionRead>,
        isolation: IsolationLevel,
    ) -> Vec<Result<FetchedBatches, ApiError>> {
        self.replicas().read_for_consumer(reads, isolation).await
    }

    pub(crate) async fn find_offset(
        &self,
        id: PartitionId,
        epoch: Option<LeaderEpoch>,
        spec: OffsetSpec,
        isolation: IsolationLevel,
    ) -> Result<Option<FoundOffset>, ApiError> {
        self.replicas().find_offset(id, epoch, spec, isolation).await
    }

    pub(crate) fn log_size(&self, id: PartitionId) -> Result<u64, ApiError> {
        self.replicas().log_size(id)
    }

    pub(crate) fn leadership(&self, id: PartitionId) -> Result<LeaderEpoch, ApiError> {
        self.replicas().ready_leader_epoch(id)
    }

    pub(crate) fn is_named_leader(&self, id: PartitionId) -> bool {
        self.replicas().is_leader_in_metadata(id)
    }

    pub(crate) async fn next_tenure(&self, id: PartitionId) -> Result<LeaderEpoch, ApiError> {
        self.replicas().wait_for_leadership(id).await
    }

    pub(crate) async fn deposed(&self, id: PartitionId, epoch: LeaderEpoch) {
        self.replicas().wait_for_epoch_change(id, epoch).await;
    }

    pub(crate) fn check_admitted(
        &self,
        id: PartitionId,
        producer: i64,
        epoch: i16,
    ) -> Result<(), ApiError> {
        self.replicas().check_admitted(id, producer, epoch)
    }

    pub(crate) fn admit(&self, id: PartitionId, transaction: Transaction) -> Result<(), ApiError> {
        self.replicas().admit(id, transaction)
    }

    pub(crate) fn producers(&self, id: PartitionId) -> Result<Vec<ProducerState>, ApiError> {
        self.replicas().producers(id)
    }

    pub(crate) fn producer(
        &self,
        id: PartitionId,
        producer: i64,
    ) -> Result<Option<ProducerState>, ApiError> {
        self.replicas().producer(id, producer)
    }

    pub(crate) fn decision(
        &self,
        id: PartitionId,
        producer: i64,
        first: Offset,
    ) -> Result<Option<Decision>, ApiError> {
        self.replicas().decision(id, producer, first)
    }

    pub(crate) async fn enforce_retention(&self) {
        self.cleaner().enforce_retention().await;
    }

    pub(crate) async fn compact(&self, key_bytes_max: usize) -> bool {
        self.cleaner().compact(key_bytes_max).await
    }

    pub(crate) async fn delete_records(
        &self,
        id: PartitionId,
        start: Option<Offset>,
    ) -> Result<Offset, ApiError> {
        self.cleaner().delete_records(id, start).await
    }

    pub(crate) fn request_sync(&self) {
        self.store.request_sync();
    }

    pub(crate) fn expire_producers(&self, idle_ms: i64) {
        self.store.expire_producers(idle_ms);
    }

    pub(crate) async fn purged_topics(&self) -> BTreeSet<TopicId> {
        self.replicas().purged_topics()
    }
}
