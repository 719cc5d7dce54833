//! A log that takes no writes is cleaned again and again. Whenever that changes it, the time that
//! the store named after the previous cleaning must have come.

use std::time::Duration;

use flushline_records::Offset;
use flushline_records::batch::{BatchBuilder, Codec};

use super::world::{World, partition};
use crate::{Clock, Compaction, LogConfig, Retention, Store};

const RECORDS: i64 = 12;
const CLEANINGS: usize = 100;
const INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn run(seed: u64) {
    let (mut world, log, end) = (World::new(seed), partition(0), Offset::new(RECORDS));
    world.start(None).unwrap().unwrap();
    let store = world.store(0);
    store.create(log, "t", LogConfig::default().segment_ms(world.pick(20..400))).unwrap();
    for number in 1..=RECORDS {
        let mut builder = BatchBuilder::new(Codec::None);
        let value = (!world.one_in(3)).then_some(&b"value"[..]);
        builder.push(world.machine.wall_ms(), Some(&[world.pick(0..3u8)]), value, &[]);
        store.append(log, builder.finish()).unwrap();
        let store = store.clone();
        world.finish(async move { store.sync(log, Offset::new(number)).await.unwrap() });
        pass(&mut world, INTERVAL);
    }

    let lag_ms_min = world.pick(0..900);
    let compaction = Compaction::default()
        .lag_ms(lag_ms_min, lag_ms_min + world.pick(0..900))
        .dirty_ratio_min(world.pick(0.0..1.0))
        .tombstone_ms(world.pick(0..900));
    let retention = Retention::default().ms(world.pick(100..2000));
    let is_compacted = world.one_in(2);
    let shape = move |store: &Store| {
        let state = &store.logs().of(log).unwrap().state;
        (state.start, state.size(), state.open_segment().is_some(), state.compacted.clean_end)
    };
    let (mut due_ms, mut changes) = (Some(i64::MIN), 0);
    for _ in 0..CLEANINGS {
        let (before, cleaned) = (shape(&store), store.clone());
        world.finish(async move {
            if is_compacted {
                cleaned.roll_segments(&[(log, compaction)]).await;
                cleaned.compact(log, compaction, end).await.unwrap();
            } else {
                cleaned.enforce_retention(log, retention, end).unwrap();
            }
        });
        let (named_ms, cleaned_ms) = (due_ms, world.machine.wall_ms());
        due_ms = match is_compacted {
            true => store.compaction_due_ms(log, compaction, end),
            false => store.retention_due_ms(log, retention),
        };
        pass(&mut world, INTERVAL);
        if shape(&store) != before {
            assert!(named_ms.is_some_and(|it| it <= cleaned_ms), "{named_ms:?} at {cleaned_ms}");
            changes += 1;
        }
    }
    assert!(changes > 0, "the log was never cleaned");
    assert!(due_ms.is_none_or(|it| it > world.machine.wall_ms()), "the log stays due");
}

fn pass(world: &mut World, time: Duration) {
    let until = world.machine.now() + time;
    world.step_until("the time has passed", |world| world.machine.now() >= until);
}
