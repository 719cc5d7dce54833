//! The usual way to commit many partitions: a write and a sync for each one's file, all submitted
//! to a ring together. It does no other work, so a broker built this way can only be slower.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Instant;

use aligned_vec::{AVec, ConstAlign};
use anyhow::{Context, ensure};
use io_uring::{IoUring, opcode, squeue, types};
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::trials::{Figures, Quantity};
use crate::Timing;
use crate::process::Scratch;
use crate::summary::MIB;

const BLOCK_BYTES: usize = 4096;
/// What each round adds to each file.
const APPEND_BYTES: u64 = 1024;
const FILE_BYTES: u64 = 1 << 20;
/// The kernel's default is four for each CPU, which would leave most syncs waiting for a thread.
const SYNC_THREADS_MAX: u32 = 256;

pub(super) async fn run(
    scratch: &Scratch,
    partitions: u32,
    timing: Timing,
) -> anyhow::Result<Figures> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit })?;
    let file_bytes = FILE_BYTES.min((u64::from(timing.max_mib) << 20) / u64::from(partitions));
    let create = |partition: u32| {
        let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC;
        let file = rustix::fs::open(scratch.path().join(partition.to_string()), flags, Mode::RWXU)?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, file_bytes)?;
        io::Result::Ok(File::from(file))
    };
    let files: Vec<_> =
        (0..partitions).map(create).collect::<Result<_, _>>().context("creating files")?;
    let mut ring = IoUring::new(2 * partitions)?;
    ring.submitter().register_iowq_max_workers(&mut [SYNC_THREADS_MAX, 0])?;
    let block = AVec::<u8, ConstAlign<BLOCK_BYTES>>::from_slice(BLOCK_BYTES, &[1; BLOCK_BYTES]);
    let block: &'static [u8] = Box::leak(Box::new(block));

    // The first round also commits the files' creation, so it is not timed.
    commit(&mut ring, &files, block, 0)?;
    let (start, mut appended) = (Instant::now(), 0);
    while start.elapsed() < timing.duration && appended + APPEND_BYTES < file_bytes {
        appended += APPEND_BYTES;
        commit(&mut ring, &files, block, appended - appended % BLOCK_BYTES as u64)?;
        tokio::task::yield_now().await;
    }
    ensure!(appended > 0, "no round fitted in --duration and --max-mib");
    let mib = (appended * u64::from(partitions)) as f64 / MIB;
    Ok([(Quantity::MibPerSecond, mib / start.elapsed().as_secs_f64())].into())
}

/// Writes the block that holds each file's end, with a linked fdatasync, and waits for them all.
#[expect(unsafe_code, reason = "submitting to a ring")]
fn commit(
    ring: &mut IoUring,
    files: &[File],
    block: &'static [u8],
    position: u64,
) -> anyhow::Result<()> {
    for file in files {
        let file = types::Fd(file.as_raw_fd());
        let write = opcode::Write::new(file, block.as_ptr(), block.len() as u32).offset(position);
        let sync = opcode::Fsync::new(file).flags(types::FsyncFlags::DATASYNC);
        // SAFETY: the only memory that these refer to is `block`, which is never freed or changed.
        unsafe {
            ring.submission()
                .push_multiple(&[write.build().flags(squeue::Flags::IO_LINK), sync.build()])
        }?;
    }
    let mut left = 2 * files.len();
    while left > 0 {
        match ring.submit_and_wait(left) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            submitted => drop(submitted?),
        }
        for completion in ring.completion() {
            // A short write cancels its sync, so it shows here too.
            ensure!(completion.result() >= 0, io::Error::from_raw_os_error(-completion.result()));
            left -= 1;
        }
    }
    Ok(())
}
