//! What the broker has acknowledged, in constant memory for each partition.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use flushline_engine::batch::Header;

use crate::load::Meter;

/// The most batches timed at once. Past it the consumer is hopelessly behind, and newer ones are
/// not timed until it has caught up a little.
const DELIVERIES_MAX: usize = 1 << 20;

pub(super) struct Ledger {
    pub(super) accounts: Vec<Account>,
    pub(super) stamps_batches: bool,
    /// Batches of the first partition, by offset, that only one of producer and consumer has seen:
    /// when they were due, or when they were consumed. Either may hear of a batch first.
    deliveries: Option<HashMap<i64, Instant>>,
}

/// The batches of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Account {
    pub(super) start: i64,
    pub(super) end: i64,
    /// Covers each batch's offset and CRC, in whatever order they were entered.
    digest: u64,
}

impl Account {
    pub(super) fn at(offset: i64) -> Self {
        Self { start: offset, end: offset, digest: 0 }
    }

    pub(super) fn enter(&mut self, offset: i64, batch: Header<'_>) {
        self.end = self.end.max(offset.saturating_add(batch.record_count().into()));
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((offset, batch.crc()));
        self.digest = self.digest.wrapping_add(hash);
    }
}

impl Ledger {
    pub(super) fn new(ends: &[i64]) -> Self {
        let accounts = ends.iter().copied().map(Account::at).collect();
        Self { accounts, stamps_batches: false, deliveries: None }
    }

    pub(super) fn time_deliveries(&mut self, is_on: bool) {
        self.deliveries = is_on.then(HashMap::new);
    }

    /// Notes that the batch at `offset` of the first partition was due at `due`.
    pub(super) fn produced(&mut self, offset: i64, due: Instant, meter: &Meter) {
        if let Some(consumed) = self.meet(offset, due) {
            meter.consumed(consumed - due);
        }
    }

    pub(super) fn consumed(&mut self, offset: i64, meter: &Meter) {
        let now = Instant::now();
        if let Some(due) = self.meet(offset, now) {
            meter.consumed(now - due);
        }
    }

    /// The other side's time for `offset`, if it came first. Otherwise leaves `time` for it.
    fn meet(&mut self, offset: i64, time: Instant) -> Option<Instant> {
        let deliveries = self.deliveries.as_mut()?;
        let other = deliveries.remove(&offset);
        if other.is_none() && deliveries.len() < DELIVERIES_MAX {
            deliveries.insert(offset, time);
        }
        other
    }
}

#[test]
fn accounts_agree_on_the_same_batches_at_the_same_offsets_only() {
    use flushline_engine::batch::{BatchBuilder, Codec};

    let account = |entries: &[(i64, &[u8])]| {
        let mut account = Account::at(0);
        for &(offset, value) in entries {
            let mut batch = BatchBuilder::new(Codec::None);
            batch.push(0, None, Some(value), &[]);
            account.enter(offset, batch.finish().header());
        }
        account
    };
    let sent = account(&[(0, b"a"), (1, b"b")]);
    assert_eq!(sent, account(&[(1, b"b"), (0, b"a")]));
    assert_ne!(sent, account(&[(0, b"b"), (1, b"a")]));
    assert_ne!(sent, account(&[(1, b"b")]));
}
