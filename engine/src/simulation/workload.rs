//! The things that clients ask of a running broker, drawn at random and judged as they end.

use std::rc::Rc;
use std::time::Duration;

use flushline_records::batch::{BatchBuilder, Codec};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::model::{Lifecycle, LogModel, Sent, index, offset};
use super::world::{Models, World, partition, topic_of};
use crate::{Clock, Compaction, Error, ReadLimit, Retention, Store};

/// One log, and the way to its model.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) store: Store,
    pub(super) id: PartitionId,
    pub(super) topic: String,
    models: Models,
}

impl Client {
    pub(super) fn model<T>(&self, with: impl FnOnce(&mut LogModel) -> T) -> T {
        with(self.models.borrow_mut().get_mut(&self.topic).unwrap())
    }

    /// Changes whenever the log loses records that a read under way may have seen.
    fn history(&self) -> Option<u32> {
        self.model(|model| {
            (model.truncation.is_none()
                && matches!(model.lifecycle, Lifecycle::New | Lifecycle::Established))
            .then_some(model.truncations)
        })
    }

    /// Reads once, and returns where to go on; `None` if the log changed under the read.
    pub(super) async fn read(
        &self,
        from: usize,
        budget: usize,
        present: &mut Vec<usize>,
    ) -> Option<Result<usize, Error>> {
        let (history, end) = (self.history()?, self.model(|model| model.records.len()));
        let read = self
            .store
            .read(self.id, offset(from), offset(end), ReadLimit::at_least_one_batch(budget))
            .await;
        (self.history() == Some(history)).then(|| {
            let bytes = read?;
            assert!(
                bytes.len() <= budget || flushline_records::batch::split(&bytes).count() == 1,
                "a read overran its budget"
            );
            Ok(self.model(|model| {
                if bytes.is_empty() {
                    model.check_gap(from..end);
                    return end;
                }
                model.check_read(from, &bytes, present)
            }))
        })
    }

    pub(super) async fn consume(self, mut from: usize, budget: usize, reads: usize) {
        for _ in 0..reads {
            match self.read(from, budget, &mut Vec::new()).await {
                Some(Ok(next)) => from = next,
                Some(Err(Error::Damaged(damage))) => {
                    panic!("a disk that keeps its promises shows damage: {damage}")
                }
                Some(Err(Error::OffsetOutOfRange)) => {
                    return assert!(from < self.model(|model| model.start.end));
                }
                _ => return,
            }
        }
    }

    async fn look_up(self, timestamp: i64) {
        let (history, below) = (self.history(), self.model(|model| model.records.len()));
        let found = self.store.offset_for_time(self.id, timestamp, offset(below)).await;
        if let (Ok(found), true) = (found, history.is_some() && self.history() == history) {
            self.model(|model| {
                let at = found.map_or(below, |found| index(found.offset()));
                assert!(found.is_none_or(|found| found.timestamp() >= timestamp
                    && model.records[at].timestamp == found.timestamp()));
                let earlier = model.records[..at].iter().skip(model.start.end);
                assert!(
                    earlier.into_iter().all(|sent| sent.timestamp < timestamp || sent.expendable),
                    "an earlier record fits"
                );
            });
        }
    }

    async fn truncate(self, truncation: usize) {
        let outcome = self.store.truncate(self.id, offset(truncation)).await;
        let online = self.store.offsets(self.id).is_ok()
            && topic_of(&self.store, self.id).as_ref() == Some(&self.topic);
        self.model(|model| match outcome {
            Ok(end) if online => {
                assert!(
                    model.fits_truncation(index(end), truncation),
                    "a truncation at {truncation} landed at {end}"
                );
                model.shorten(index(end));
                (model.truncation, model.remembers_from) = (None, index(end));
            }
            Err(Error::Io(_) | Error::OffsetOutOfRange) if online => model.truncation = None,
            _ => {}
        });
    }
}

impl World {
    /// The partition's log, if it is there and online.
    pub(super) fn client(&self, number: usize) -> Option<Client> {
        let (store, id) = (self.store(number), partition(number));
        store.offsets(id).ok()?;
        Some(Client { topic: topic_of(&store, id)?, store, id, models: Rc::clone(&self.models) })
    }

    pub(super) fn act(&mut self) {
        let number = self.pick(0..self.partitions);
        if self.one_in(150) {
            return self.delete(number);
        }
        let Some(client) = self.client(number) else { return self.create(number) };
        let (start, end, acknowledged) =
            client.model(|model| (model.start.end, model.records.len(), model.acknowledged));
        if client.model(|model| model.truncation.is_some()) {
            return;
        }
        let somewhere = self.pick(start.min(end)..=end);
        let roll = self.pick(0..100);
        match roll {
            0..62 => drop(self.append(&client, roll < 14)),
            62..66 => retry_last_batch(&client),
            66..80 => {
                let (budget, reads) = (1 << self.pick(0..17), self.pick(1..6));
                self.spawn(client.consume(somewhere, budget, reads));
            }
            80..83 => {
                let timestamp = self.machine.wall_ms() - self.pick(0..400);
                self.spawn(client.look_up(timestamp));
            }
            83..85 => {
                let epoch = client.model(|model| LeaderEpoch::new(model.epoch.get() + 1));
                client.store.begin_epoch(client.id, epoch, None).unwrap();
                client.model(|model| model.epoch = epoch);
            }
            85 => {
                client.model(|model| model.start.end = model.start.end.max(somewhere));
                self.spawn(async move {
                    drop(client.store.advance_start(client.id, offset(somewhere)).await)
                });
            }
            86 => {
                let retention = if self.one_in(2) {
                    Retention::default().ms(self.pick(0..300))
                } else {
                    Retention::default().bytes(self.pick(0..60_000))
                };
                let below = somewhere.min(acknowledged);
                client.model(|model| model.start.end = model.start.end.max(below));
                client.store.enforce_retention(client.id, retention, offset(below)).unwrap();
            }
            87..89 if start < end && somewhere < end => {
                let truncation = client.model(|model| model.boundary(somewhere).max(start));
                if client.model(|model| {
                    model.start.start == start && model.boundary(truncation) == truncation
                }) {
                    client.model(|model| model.truncation = Some(truncation));
                    self.spawn(client.truncate(truncation));
                }
            }
            89..95 if number % 2 == 1 => {
                let task = self.compaction(&client);
                self.spawn(async move { drop(task.await) });
            }
            95..97 => client.store.parts().schedule.request(),
            97 => self.machine.pass(Duration::from_millis(1 << self.random.random_range(0..13))),
            _ => client.store.request_sync(),
        }
    }

    pub(super) fn compaction(
        &mut self,
        client: &Client,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let below = client.model(|model| {
            model.allow_compaction(model.acknowledged);
            model.acknowledged
        });
        let policy = Compaction::default()
            .dirty_ratio_min(0.0)
            .tombstone_ms(self.pick(0..200))
            .memory_bytes(self.pick(100..2000));
        let client = client.clone();
        async move {
            client.store.roll_segments(&[(client.id, policy)]).await;
            client.store.compact(client.id, policy, offset(below)).await
        }
    }

    pub(super) fn create(&mut self, number: usize) {
        let (store, id) = (self.store(number), partition(number));
        let topic = format!("t{}", self.models.borrow().len());
        if topic_of(&store, id).is_none() && store.create(id, &topic, self.log_config()).is_ok() {
            self.models.borrow_mut().insert(topic, LogModel::new(number));
        }
    }

    fn delete(&mut self, number: usize) {
        let (store, id) = (self.store(number), partition(number));
        if let Some(topic) = topic_of(&store, id).filter(|_| !store.stats().is_offline()) {
            self.models.borrow_mut().get_mut(&topic).unwrap().lifecycle = Lifecycle::Deleting;
            store.delete(id);
            if self.one_in(2) {
                self.create(number);
            }
        }
    }

    pub(super) fn append(&mut self, client: &Client, large: bool) -> Result<Offset, Error> {
        let codec = if !large && self.one_in(40) {
            *[Codec::Snappy, Codec::Lz4].choose(&mut self.random).unwrap()
        } else {
            Codec::None
        };
        let mut builder = BatchBuilder::new(codec);
        let idempotent = self.one_in(2);
        if idempotent {
            let last = client.model(|model| model.last_idempotent().map(|(_, last)| last.clone()));
            builder = builder.producer(
                7,
                0,
                last.map_or(0, |last| last.header().base_sequence() + last.header().record_count()),
            );
        }
        let (mut records, epoch) = (Vec::new(), client.model(|model| model.epoch));
        let count = self.pick(1..=4);
        for _ in 0..count {
            let len = if large { self.pick(2_000..30_000) / count } else { self.pick(0..400) };
            let from = self.pick(0..self.noise.len() - len);
            let value = (!self.one_in(10)).then(|| self.noise.slice(from..from + len));
            let (key, timestamp) = (self.pick(0..24), self.machine.wall_ms() - self.pick(0..100));
            builder.push(timestamp, Some(&[key]), value.as_deref(), &[]);
            records.push(Sent { key, value, timestamp, epoch, expendable: false });
        }
        let batch = builder.finish();
        let appended = match client.store.append(client.id, batch.clone()) {
            Err(Error::DiskFull) => return Err(Error::DiskFull),
            appended => appended.expect("a healthy log takes its producer's next batch"),
        };
        client.model(|model| {
            assert_eq!(
                (index(appended.base_offset()), appended.is_duplicate()),
                (model.records.len(), false)
            );
            model.batches.push((model.records.len(), batch));
            model.records.append(&mut records);
        });
        let has_window = self.has_windows && !self.one_in(4);
        if has_window {
            client.store.copy_to_tail([client.id].into_iter());
            let kept = index(client.store.kept_offset(client.id).unwrap());
            client.model(|model| model.kept = model.kept.max(kept));
        }
        if self.one_in(4) == has_window {
            client.store.request_sync();
        }
        Ok(appended.next_offset())
    }
}

fn retry_last_batch(client: &Client) {
    let Some((base, batch)) = client.model(|model| {
        model.last_idempotent().filter(|(base, _)| *base >= model.remembers_from).cloned()
    }) else {
        return;
    };
    match client.store.append(client.id, batch) {
        Ok(appended) => assert!(
            appended.is_duplicate() && index(appended.base_offset()) == base,
            "a retry was stored again"
        ),
        Err(error) => assert!(matches!(error, Error::DiskFull), "a retry was refused: {error}"),
    }
}
