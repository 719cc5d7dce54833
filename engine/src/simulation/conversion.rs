//! The released directory of format 1 meets crashes, power cuts and disk faults while it is
//! converted. It must end with the batches that the offline tools read from it untouched.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use bytes::Bytes;
use flushline_records::PartitionId;
use flushline_records::batch::{self, BatchBuilder, Codec, Header};

use super::world::World;
use crate::checkpoint::Ending;
use crate::disk::simulated::Filesystem;
use crate::disk::{Io, align_down};
use crate::format::{self, ENVELOPE_LEN};
use crate::layout::Layout;
use crate::log::{LogId, LogState, SegmentId};
use crate::parts::Parts;
use crate::recovery::Rounds;
use crate::{Config, ReadLimit};

type Batches = BTreeMap<PartitionId, Vec<u8>>;
type SetAside = (LogId, SegmentId, u64, Bytes);

pub(super) fn run(seed: u64) {
    let mut world = World::new(seed);
    thread_local!(static RELEASED: Filesystem = released());
    world.machine.filesystem.replace(RELEASED.with(Filesystem::clone));
    let expected = read_offline(&mut world);
    assert!(expected.values().map(Vec::len).sum::<usize>() > 2 << 20);
    if world.one_in(2) {
        set_a_block_aside(&mut world.machine.filesystem.borrow_mut());
    }

    world.config = Config::new(world.pick(1..=3)).journal_bytes(1 << 20);
    world.config.move_after = std::time::Duration::ZERO;
    for _ in 0..world.pick(1..6) {
        let (fault_rate, steps) = (if world.one_in(3) { 0.01 } else { 0.0 }, world.pick(1..400));
        world.machine.fault_rate.set(fault_rate);
        if let Some(Ok(())) = world.start(Some(steps)) {
            (0..steps).for_each(|_| world.step());
        }
        let cut_power = !world.one_in(3);
        world.kill(cut_power);
    }
    world.machine.fault_rate.set(0.0);
    world.start(None).unwrap().unwrap();
    world.step_until("the old journals are gone", |world| {
        let is_ring = |path: &str| path.ends_with(".journal") && path.matches('-').count() == 1;
        !world.machine.filesystem.borrow().files().any(|(path, _)| is_ring(path))
    });
    for store in world.stores.clone() {
        for partition in store.partitions() {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(0, None, Some(b"after the conversion"), &[]);
            let (store, end) = (store.clone(), store.append(partition, builder.finish()).unwrap());
            world.finish(async move { store.sync(partition, end.next_offset()).await.unwrap() });
        }
    }
    world.kill(true);

    let found = read_offline(&mut world);
    assert!(found.keys().eq(expected.keys()), "the partitions have changed");
    for (partition, before) in &expected {
        let added = found[partition].strip_prefix(&before[..]).map(|it| batch::split(it).count());
        assert_eq!(added, Some(1), "{partition:?}");
    }
}

fn released() -> Filesystem {
    let (unpacked, mut filesystem) = (tempfile::tempdir().unwrap(), Filesystem::default());
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1.tar.gz");
    let mut tar = Command::new("tar");
    assert!(
        tar.arg("-xzf").arg(archive).arg("-C").arg(unpacked.path()).status().unwrap().success()
    );
    let root = unpacked.path().join("data");
    let mut directories = vec![root.clone()];
    while let Some(directory) = directories.pop() {
        let mut paths = Vec::from_iter(directory.read_dir().unwrap().map(|it| it.unwrap().path()));
        paths.sort();
        for path in paths {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            let bytes = path.is_file().then(|| std::fs::read(&path).unwrap());
            directories.extend(bytes.is_none().then(|| path.clone()));
            if !name.ends_with(".reserve") {
                filesystem.restore(name, bytes);
            }
        }
    }
    filesystem
}

/// Makes it look as if the write of a closed segment's last block had failed.
fn set_a_block_aside(filesystem: &mut Filesystem) {
    let find = |filesystem: &Filesystem, wanted: &str| {
        let (_, inode) = filesystem.files().find(|(path, _)| *path == wanted).unwrap();
        filesystem.contents(inode).to_vec()
    };
    let paths = filesystem.files().map(|(path, _)| path.to_owned());
    let mut count = 0;
    for path in Vec::from_iter(paths.filter(|path| path.ends_with(".checkpoint"))) {
        let file = find(filesystem, &path);
        let (ending, logs, mut set_aside, deleted): (
            Ending,
            Vec<LogState>,
            Vec<SetAside>,
            Vec<String>,
        ) = postcard::from_bytes(&file[ENVELOPE_LEN..]).unwrap();
        for log in &logs {
            for segment in log.segments.iter().filter(|segment| !segment.open) {
                let (path, start) = (segment.id.path(&log.directory()), align_down(segment.size));
                let mut file = find(filesystem, &path);
                let block = &mut file[start as usize..segment.size as usize];
                set_aside.push((log.id, segment.id, start, Bytes::copy_from_slice(block)));
                block.fill(0xa5);
                filesystem.restore(&path, Some(file));
                count += 1;
            }
        }
        let body = format::encode(&(ending, logs, set_aside, deleted));
        filesystem.restore(&path, Some(format::CHECKPOINT.of_version(1).two_copies(&body).into()));
    }
    assert!(count > 0);
}

fn read_offline(world: &mut World) -> Batches {
    let machine = Rc::clone(&world.machine);
    world.finish(async move {
        let loaded = Layout::load(&Io::new(machine.clone()), Config::new(1)).await;
        let (layout, mut all) = (loaded.unwrap().unwrap().0, Batches::new());
        for core in 0..layout.config.cores {
            let Parts { logs, recovery, reader, .. } =
                layout.parts(machine.clone(), machine.clone(), core, 0);
            recovery.read(Rounds::Dropped).await.unwrap().report().unwrap();
            logs.update_all(|log| log.forget_staged());
            let states = Vec::from_iter(logs.all().values().map(|log| log.state.clone()));
            for LogState { id, partition, mut start, end, .. } in states {
                let batches = all.entry(partition).or_default();
                while start < end {
                    let limit = ReadLimit::at_least_one_batch(1 << 20);
                    let read = reader.batches(id, start..end, limit).await.unwrap();
                    start = Header::new(batch::split(&read).last().unwrap()).unwrap().next_offset();
                    batches.extend_from_slice(&read);
                }
            }
        }
        all
    })
}
