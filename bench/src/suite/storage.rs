//! The trials of what the shared journal costs later: moving its records, reading them back, and
//! giving back the space of those that expire.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::backlog;
use super::figures::{Figures, Missing, Quantity, figures};
use super::flushline_only::Flushline;
use super::workloads::{KIB, spread, workload};
use crate::broker::Launch;
use crate::summary::MIB;
use crate::{Broker, Plan, Target, Workload};

const PARTITIONS: u32 = 1000;
/// Each partition keeps two to three MiB.
const EXPIRING: [&str; 3] = [
    "log.segment.bytes=1048576",
    "log.retention.bytes=2097152",
    "log.retention.check.interval.ms=250",
];
const STORED_MIB: u32 = 4096;
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// The mover is done once it has moved nothing for this long.
const STILL_FOR: Duration = Duration::from_secs(1);
const MOVE_TIME_MAX: Duration = Duration::from_secs(120);
/// How many partitions are read one at a time.
const SINGLES: usize = 20;

/// Where the records are when a consumer catches up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Whereabouts {
    Journal,
    Moved,
}

impl Flushline<'_> {
    /// Full speed, once retention deletes as much as is written.
    pub(super) async fn expiring(&self) -> anyhow::Result<Figures> {
        ensure!(STORED_MIB <= self.timing.max_mib, Missing::Room(STORED_MIB));
        let (broker, load) =
            (Broker::start(&self.options.with(EXPIRING), 1).await?, spread(PARTITIONS, 16 * KIB));
        let mut target = Target::on(&broker, &load).await?;
        target.produce(self.filling(&load, STORED_MIB)).await?;

        let (ratio_max, node) = (Cell::new(0.0_f64), &broker.nodes[0]);
        let watch = async {
            loop {
                tokio::time::sleep(5 * POLL_PERIOD).await;
                // On another thread, or the load would stop meanwhile.
                let directory = node.scratch.path().to_owned();
                let used = tokio::task::spawn_blocking(move || disk_use(&directory)).await?;
                let live = node.metrics().await?.sum("flushline_topic_size_bytes")?;
                ratio_max.update(|ratio| ratio.max(used as f64 / live));
            }
        };
        let mut run = tokio::select! {
            run = target.produce(Plan { broker: Some(&broker), ..self.plan(&load) }) => figures(run?),
            failed = watch => return failed,
        };
        run.insert(Quantity::DiskPerLiveByte, ratio_max.get());
        Ok(run)
    }

    /// The rate over the time of writing, and of moving all that was written.
    pub(super) async fn written_and_moved(&self) -> anyhow::Result<Figures> {
        ensure!(STORED_MIB <= self.timing.max_mib, Missing::Room(STORED_MIB));
        let (broker, load) = (Broker::start(self.options, 1).await?, spread(PARTITIONS, 16 * KIB));
        let run =
            Target::on(&broker, &load).await?.produce(self.filling(&load, STORED_MIB)).await?;
        let seconds = run.seconds + await_moves(&broker).await?.as_secs_f64();
        let written = broker.nodes[0].metrics().await?.sum("flushline_disk_written_bytes_total")?;
        Ok(Figures::from([
            (Quantity::MibPerSecond, run.bytes as f64 / MIB / seconds),
            (Quantity::WrittenPerByte, written / run.bytes as f64),
        ]))
    }

    /// Reads `mib` in batches of `kib` from the disk: a few partitions alone, and then all.
    pub(super) async fn catch_up(
        &self,
        launch: Launch<'_>,
        (kib, whereabouts): (u32, Whereabouts),
        mib: u32,
    ) -> anyhow::Result<Figures> {
        // With less in flight than a batch for each partition, no two of a partition are adjacent.
        let load = Workload { connections: 1, in_flight: 3, ..spread(PARTITIONS, kib * KIB) };
        let mut broker = Broker::launch(launch, self.options, 1).await?;
        let mut target = Target::on(&broker, &load).await?;
        target.produce(self.filling(&load, mib)).await?;
        if whereabouts == Whereabouts::Moved {
            await_moves(&broker).await?;
        }
        broker.restart().await?;
        target.reconnect().await?;

        let (started, mut bytes) = (Instant::now(), 0);
        for partition in (0..PARTITIONS as usize).step_by(PARTITIONS as usize / SINGLES) {
            let count = |_, _: flushline_records::batch::Header<'_>, batch: &[u8]| {
                bytes += batch.len();
                Ok(())
            };
            target.read(partition..partition + 1, count).await?;
        }
        let single = bytes as f64 / MIB / started.elapsed().as_secs_f64();
        let whole = backlog::drain(&target, target.acknowledged_ends()).await?;
        Ok([(Quantity::MibPerSecond, whole), (Quantity::ReadMibPerSecond, single)].into())
    }

    /// From a SIGKILL, with a record in each of `partitions`, to the next acknowledgement.
    pub(super) async fn restart_wide(&self, partitions: u32) -> anyhow::Result<Figures> {
        let one = Workload {
            record_size: 100,
            batches_per_request: Some(1),
            ..workload(partitions, 0, 1, 1)
        };
        let mut broker = Broker::start(self.options, 1).await?;
        let mut target = Target::on(&broker, &one).await?;
        let all = Workload { batches_per_request: Some(1000), ..one };
        while !target.is_all_written() {
            target.produce(self.filling(&all, 1 + partitions / 5000)).await?;
        }
        let killed = Instant::now();
        broker.restart().await?;
        target.reconnect().await?;
        target.produce_once(&one).await?;
        let seconds = killed.elapsed().as_secs_f64();
        let lost = target.loss().await?.records;
        ensure!(lost == 0, "{lost} acknowledged records were lost");
        Ok([(Quantity::Seconds, seconds)].into())
    }
}

/// Waits until a quiet broker has moved its records, and returns for how long it was moving.
async fn await_moves(broker: &Broker) -> anyhow::Result<Duration> {
    let moved = async || broker.nodes[0].metrics().await?.sum("flushline_moved_bytes_total");
    let (began, mut before) = (Instant::now(), moved().await?);
    let (mut polled, mut moving, mut moved_at) = (began, Duration::ZERO, None::<Instant>);
    // A pass that was running may end before the broker counts as quiet, and begins the next.
    let is_quiet = || began.elapsed() > 7 * STILL_FOR;
    while !(is_quiet() && moved_at.is_none_or(|at| at.elapsed() > STILL_FOR)) {
        ensure!(began.elapsed() < MOVE_TIME_MAX, "moving takes over {MOVE_TIME_MAX:?}");
        tokio::time::sleep(POLL_PERIOD).await;
        let (now, bytes) = (Instant::now(), moved().await?);
        if bytes > before {
            moving += now - moved_at.filter(|&at| now < at + STILL_FOR).unwrap_or(polled);
            moved_at = Some(now);
        }
        (polled, before) = (now, bytes);
    }
    Ok(moving)
}

/// Files may go while it looks.
fn disk_use(path: &Path) -> u64 {
    let inner = path.read_dir().into_iter().flatten().flatten().map(|it| disk_use(&it.path()));
    path.metadata().map_or(0, |it| it.blocks() * 512) + inner.sum::<u64>()
}
