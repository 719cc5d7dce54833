//! What a consumer that has fallen behind asks of the disk.

use std::time::Duration;

use flushline_records::Offset;
use flushline_records::batch::{self, BatchBuilder, Codec};
use futures::future::join_all;

use super::world::{World, partition};
use crate::disk::BLOCK;
use crate::{Clock, Config, LogConfig, ReadLimit};

const LOGS: usize = 8;
const ROUNDS: i64 = 6;
const VALUE_BYTES: usize = 12 << 10;
const WRITE_BYTES_MAX: usize = 512 << 10;

/// A store without a cache, whose logs each have a batch in every round.
fn written(seed: u64, direct_write_bytes_min: usize) -> World {
    let mut world = World::new(seed);
    let config = Config::new(1).journal_bytes(4 << 20).cache_bytes(0);
    world.config = Config { direct_write_bytes_min, write_bytes_max: WRITE_BYTES_MAX, ..config };
    world.start(None).unwrap().unwrap();
    for log in 0..LOGS {
        world.store(0).create(partition(log), "t", LogConfig::default()).unwrap();
    }
    (1..=ROUNDS).for_each(|end| commit(&mut world, 0..LOGS, end));
    world
}

fn commit(world: &mut World, logs: std::ops::Range<usize>, end: i64) {
    let store = world.store(0);
    for log in logs.clone() {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(0, None, Some(&[log as u8; VALUE_BYTES]), &[]);
        store.append(partition(log), builder.finish()).unwrap();
    }
    world.finish(async move {
        for log in logs {
            store.sync(partition(log), Offset::new(end)).await.unwrap();
        }
    });
}

/// Reads all logs at once, and returns how many reads and bytes the disk had at most at one time.
fn read_all(world: &mut World) -> (usize, usize) {
    let (store, (sender, mut receiver)) = (world.store(0), futures::channel::oneshot::channel());
    world.spawn(async move {
        let (end, limit) = (Offset::new(ROUNDS), ReadLimit::at_most(1 << 20));
        let read = |log| store.read(partition(log), Offset::new(0), end, limit);
        let _ = sender.send(join_all((0..LOGS).map(read)).await);
    });
    let (mut most, mut answers) = ((0, 0), None);
    let mut look = |world: &World| {
        let reads = world.machine.pending_reads();
        most = (most.0.max(reads.len()), most.1.max(reads.iter().sum()));
    };
    look(world);
    world.step_until("the logs are read", |world| {
        look(world);
        answers = receiver.try_recv().unwrap();
        answers.is_some()
    });
    for (log, answer) in answers.unwrap().into_iter().enumerate() {
        let answer = answer.unwrap();
        assert_eq!(batch::split(&answer).count(), ROUNDS as usize);
        assert!(batch::split(&answer).all(|it| it[it.len() - 2] == log as u8));
    }
    most
}

pub(super) fn neighbours_share_their_reads(seed: u64) {
    let mut world = written(seed, usize::MAX);
    world.machine.pass(Duration::from_millis(200));
    let (reads, _) = read_all(&mut world);
    assert!((1..=ROUNDS as usize).contains(&reads), "{reads} reads");
}

pub(super) fn reads_leave_the_disk_to_small_commits(seed: u64) {
    for direct_write_bytes_min in [usize::MAX, VALUE_BYTES] {
        let mut world = written(seed, direct_write_bytes_min);
        commit(&mut world, 0..1, ROUNDS + 1);
        // A round that has taken no time makes for the smallest steps.
        let (store, now) = (world.store(0), world.machine.now());
        let (pacer, env) = (store.parts().segments.pacer(), &store.parts().env);
        assert!(pacer.step_bytes(env).is_some());
        pacer.note_round(now, Duration::ZERO, 1);
        let step_bytes = WRITE_BYTES_MAX / 16;
        let (_, paced) = read_all(&mut world);
        // A step ends with the read that fills it.
        assert!(paced <= 2 * 2 * (step_bytes + BLOCK as usize), "{paced} bytes at once");

        world.machine.pass(Duration::from_millis(200));
        let (_, unpaced) = read_all(&mut world);
        assert!(
            unpaced > paced,
            "{unpaced} bytes at once on an idle disk, and {paced} on a busy one"
        );
    }
}
