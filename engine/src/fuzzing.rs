//! Entry points for the fuzzers in `fuzz/`.
//!
//! A fuzzer cannot guess a checksum, so each entry point computes them around its input. The input
//! then reaches the code behind the checks, which must neither panic nor hang.

use std::cell::OnceCell;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use flushline_records::batch::{self, Batch, BatchBuilder, Codec, HEADER_LEN, Header, Records};
use flushline_records::{Offset, PartitionId, TopicId, crc};
use uuid::Uuid;

use crate::config::{Config, LogConfig};
use crate::disk::simulated::{Filesystem, Machine};
use crate::disk::{Aligned, BLOCK};
use crate::format;
use crate::journal::{AdmittedRound, EntryTable};
use crate::layout::Layout;
use crate::log::{Change, Entry, LogId, SegmentKey, stored};
use crate::offline::{Offline, View};
use crate::parts::Parts;
use crate::read::ReadLimit;
use crate::store::Store;

const PARTITION: PartitionId = PartitionId::new(TopicId::new(Uuid::nil()), 0);
const DECOMPRESSED_BYTES_MAX: usize = 1 << 20;
const STEPS_MAX: usize = 1_000_000;

fn config() -> Config {
    Config {
        index_interval_bytes: 64,
        direct_write_bytes_min: 8 << 10,
        ..Config::new(1).journal_bytes(256 << 10)
    }
}

/// A batch that is valid has readable records, under every codec.
pub fn batch(input: &[u8]) {
    let _ = Batch::validate(Bytes::copy_from_slice(input), DECOMPRESSED_BYTES_MAX);
    let Some(bytes) = with_valid_envelope(input) else { return };
    let Ok(valid) = Batch::validate(bytes.into(), DECOMPRESSED_BYTES_MAX) else { return };
    let plain =
        valid.with_codec(Codec::None, DECOMPRESSED_BYTES_MAX).expect("it decompressed once");
    let records =
        Records::new(plain.bytes(), DECOMPRESSED_BYTES_MAX).expect("it is not compressed");
    let headers = records.iter().map(|record| record.expect("it was validated").headers().count());
    assert_eq!(headers.count(), plain.header().record_count() as usize);
}

/// The input is the table of a round that follows the checkpoint.
pub fn journal(input: &[u8]) {
    let [flags, table @ ..] = input else { return };
    let (machine, key) = stored_log();
    let store = run(&machine, open(&machine)).expect("it opens again");
    let Parts { env, journal, .. } = store.parts();
    let mut table = table.to_vec();
    let mut payload_len = 0;
    if let Ok(mut decoded) = postcard::from_bytes::<EntryTable>(&table) {
        // A fuzzer cannot guess ids either, so about half of them are replaced by real ones.
        for Entry { log, change } in &mut decoded.entries {
            *log = if log.0 % 2 == 0 { key.log } else { LogId(log.0 % 4) };
            if let Change::Append(append) | Change::DirectWrite(append, _) = change
                && append.segment.nonce % 2 == 0
            {
                append.segment = key.segment;
            }
            payload_len = change.payload_len().saturating_add(payload_len);
        }
        table = format::encode(&decoded);
    }
    let payloads = vec![*flags; payload_len.min(2 * BLOCK) as usize];
    let seal = format::encode(&EntryTable::default());
    // The flags leave out the empty round before the input, or the one after it that proves it
    // durable.
    let rounds =
        [(&seal, &[][..], flags & 1 == 0), (&table, &payloads, true), (&seal, &[], flags & 2 == 0)];
    for (table, payloads, written) in
        rounds.into_iter().filter(|(table, ..)| table.len() < BLOCK as usize)
    {
        let mut round = Aligned::with_capacity(0);
        for part in [&[0; crate::journal::HEADER_LEN][..], table, payloads] {
            round.extend(part);
        }
        let AdmittedRound { address, bytes, .. } = journal.admit(round, table.len(), false);
        if written {
            let path = env.files.shared(address.file);
            overwrite(&machine, &path, address.position() as usize, &bytes);
        }
    }
    exercise(&machine);
}

/// The input is a position in a segment, and the bytes that are there instead.
pub fn segment(mut input: &[u8]) {
    let (Ok(position), Ok(flags)) = (input.try_get_u16_le(), input.try_get_u8()) else { return };
    let (machine, key) = stored_log();
    let mut bytes = input.to_vec();
    if let Some(mut valid) = with_valid_envelope(input).filter(|_| flags & 1 == 0) {
        stored::toggle_checksum(key.seed(), position.into(), &mut valid);
        bytes = valid;
    }
    overwrite(&machine, ".segment", position.into(), &bytes);
    exercise(&machine);
}

/// The input is the entries of an index's first page, or the raw start of its file.
pub fn index(input: &[u8]) {
    let [flags, entries @ ..] = input else { return };
    let (machine, key) = stored_log();
    let body = [&key.seed().to_le_bytes(), entries].concat();
    let page = [&format::INDEX.envelope(&body)[..], &body].concat();
    overwrite(&machine, ".index", 0, if flags & 1 == 0 { &page } else { entries });
    exercise(&machine);
}

/// The input as a batch with the right length, format and CRC.
fn with_valid_envelope(input: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = input.get(..).filter(|input| input.len() >= HEADER_LEN)?.to_vec();
    bytes[8..12].copy_from_slice(&(input.len() as u32 - 12).to_be_bytes());
    bytes[16] = 2;
    let checksum = crc::of(&bytes[21..]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    Some(bytes)
}

fn run<T>(machine: &Machine, task: impl Future<Output = T>) -> T {
    let (mut task, mut context) = (pin!(task), Context::from_waker(Waker::noop()));
    for _ in 0..STEPS_MAX {
        match task.as_mut().poll(&mut context) {
            Poll::Ready(output) => return output,
            Poll::Pending => machine.step(),
        }
    }
    panic!("the engine is stuck")
}

async fn open(machine: &Rc<Machine>) -> Option<Store> {
    let layout = Layout::prepare(machine.clone(), machine.clone(), config(), 0).await.ok()?;
    Store::open(machine.clone(), machine.clone(), &layout, 0, 0).await.ok()
}

/// A stopped broker's disk: one open segment, with an index file and a last block in the journal.
fn stored_log() -> (Rc<Machine>, SegmentKey) {
    thread_local!(static STORED: OnceCell<(Filesystem, SegmentKey)> = const { OnceCell::new() });
    let (filesystem, key) = STORED.with(|stored| stored.get_or_init(store_log).clone());
    let machine = Machine::new(0);
    machine.filesystem.replace(filesystem);
    (machine, key)
}

fn store_log() -> (Filesystem, SegmentKey) {
    let machine = Machine::new(0);
    let key = run(&machine, async {
        let store = open(&machine).await.expect("an empty disk opens");
        store.create(PARTITION, "t", LogConfig::default()).expect("it is online");
        for timestamp in 0..200 {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(timestamp, None, Some(b"value"), &[]);
            store.append(PARTITION, builder.finish()).expect("it is online");
        }
        store.request_sync();
        let filled = async {
            store.sync(PARTITION, Offset::new(200)).await.expect("it is online");
            store.parts().mover.write_indexes().await;
            store.close().await.expect("it is online");
        };
        futures::join!(store.clone().run(), filled);
        let log = store.logs().of(PARTITION).expect("it was created");
        SegmentKey { log: log.state.id, segment: log.state.segments[0].id }
    });
    (machine.filesystem.take(), key)
}

fn overwrite(machine: &Machine, suffix: &str, position: usize, bytes: &[u8]) {
    let filesystem = &mut *machine.filesystem.borrow_mut();
    let (_, inode) =
        filesystem.files().find(|(path, _)| path.ends_with(suffix)).expect("the log has that file");
    filesystem.write(inode, position, Bytes::copy_from_slice(bytes));
}

/// Everything that reads these files: the tools, recovery, and consumers.
fn exercise(machine: &Rc<Machine>) {
    run(machine, async {
        if let Ok(offline) = Offline::open_with(machine.clone(), machine.clone(), config(), 0).await
        {
            let _ = offline.inspect(View::Journal, None, &mut std::io::sink()).await;
            let _ = offline.repair(false, &mut std::io::sink()).await;
        }
        let Some(store) = open(machine).await else { return };
        for from in [0, 1, 100, 199, 200].map(Offset::new) {
            let bytes =
                store.read(PARTITION, from, Offset::MAX, ReadLimit::at_least_one_batch(1000)).await;
            for served in batch::split(&bytes.unwrap_or_default()) {
                batch::verify_crc(served).expect("only whole batches are served");
                assert!(Header::new(served).is_ok_and(|header| header.next_offset() > from));
            }
        }
        let _ = store.offset_for_time(PARTITION, 100, Offset::MAX).await;
    });
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn entry_points_survive_noise() {
        for seed in 0..50 {
            println!("seed {seed}");
            let mut random = SmallRng::seed_from_u64(seed);
            let input: Vec<u8> =
                (0..random.random_range(0..200)).map(|_| random.random_range(0..4)).collect();
            [super::batch, super::journal, super::segment, super::index]
                .iter()
                .for_each(|entry| entry(&input));
        }
    }
}
