//! Two logs share files, and one is deleted. Soon no file has its records, and the other is whole.

use std::time::Duration;

use flushline_records::Offset;
use flushline_records::batch::{BatchBuilder, Codec};

use super::world::{World, partition};
use crate::{Clock, LogConfig};

const ERASE_WITHIN: Duration = Duration::from_secs(4);
const SECRET: &[u8] = b"must not outlive its log";

pub(super) fn run(seed: u64) {
    let mut world = World::new(seed);
    (world.config.cores, world.config.erase_within, world.partitions) = (1, ERASE_WITHIN, 1);
    world.start(None).unwrap().unwrap();
    world.create(0);
    let (store, secret) = (world.store(0), partition(1));
    store.create(secret, "secret", LogConfig::default()).unwrap();
    for number in 1..=world.pick(1..40) {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(0, None, Some(SECRET), &[]);
        store.append(secret, builder.finish()).unwrap();
        let (kept, is_large) = (world.client(0).unwrap(), world.one_in(3));
        world.append(&kept, is_large).unwrap();
        let store = store.clone();
        world.finish(async move { store.sync(secret, Offset::new(number)).await.unwrap() });
    }
    let is_on_disk = |world: &World| {
        let filesystem = world.machine.filesystem.borrow();
        let holds = |inode| filesystem.contents(inode).windows(SECRET.len()).any(|it| it == SECRET);
        filesystem.files().any(|(_, inode)| holds(inode))
    };
    assert!(is_on_disk(&world));

    store.delete(secret);
    let deadline = world.machine.now() + ERASE_WITHIN;
    world.step_until("the time is up", |world| world.machine.now() >= deadline);
    assert!(!is_on_disk(&world), "a file still has the deleted records");
    world.check_all();
}
