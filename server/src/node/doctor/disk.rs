//! The checks of the data directory's disk: filesystem, space, and the time that a sync takes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use flushline_engine::{DataDir, DiskSpace};

use super::Finding;
use crate::config::Settings;
use crate::node::mount::Mount;

const SYNCS_MAX: usize = 1000;
const SYNCING_TIME: Duration = Duration::from_secs(1);
const SLOW_SYNC: Duration = Duration::from_millis(5);

#[repr(align(4096))]
struct Block([u8; 4096]);

pub(super) fn findings(settings: &Settings) -> Vec<Finding> {
    let path = settings.data_dir.display();
    let probe = match DataDir::try_out(&settings.data_dir) {
        Ok(probe) => probe,
        Err(error) => {
            let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
            let fact = format!("{path} is unusable{}", cause.unwrap_or_default());
            return vec![Finding::new("filesystem", fact).problem(error)];
        }
    };
    let filesystem = match Mount::of(&settings.data_dir) {
        Some(mount) => filesystem(&path.to_string(), &mount),
        None => Finding::new("filesystem", format!("{path} takes O_DIRECT"))
            .advice("/proc does not say how it is mounted; make sure that it is ext4 or xfs"),
    };
    let failed =
        |subject, error| Finding::new(subject, "failed").problem(format!("{path}: {error}"));
    vec![
        filesystem,
        space(&probe, settings).unwrap_or_else(|error| failed("space", error)),
        sync_times(&probe).map_or_else(|error| failed("sync", error), syncs),
    ]
}

fn filesystem(path: &str, mount: &Mount) -> Finding {
    let found = Finding::new("filesystem", format!("{path} is on {}, with O_DIRECT", mount.kind));
    if let Some(cause) = mount.volatility() {
        return found.problem(cause);
    }
    match &*mount.kind {
        "overlay" => found.advice("these files go with the container; put log.dirs on a volume"),
        "ext4" | "xfs" if mount.has("discard") => found.advice(
            "with discard, removing a segment delays commits; mount it without, and run fstrim weekly",
        ),
        "ext4" | "xfs" => found,
        _ => found.advice("only ext4 and xfs are tested under power cuts"),
    }
}

fn space(probe: &File, settings: &Settings) -> io::Result<Finding> {
    let DiskSpace { free_bytes: free, capacity_bytes: capacity, .. } = DiskSpace::under(probe)?;
    let mut budget = settings.budget;
    budget.fit_disk(capacity);
    let found = Finding::new("space", format!("{} of {} MiB free", free >> 20, capacity >> 20));
    let config = budget.engine(1);
    let is_new = !DataDir::exists(&settings.data_dir);
    let needed = config.floor_bytes() + if is_new { config.fixed_bytes() } else { 0 };
    if free >= needed {
        return Ok(found);
    }
    let mib = needed >> 20;
    Ok(found
        .problem(format!("no record is taken below {mib} MiB; free some, or lower journal.bytes")))
}

/// Sorted, and never empty. Like a journal's, these writes go over blocks that are already written.
fn sync_times(probe: &File) -> io::Result<Vec<Duration>> {
    let block = Block([1; _]);
    let write = || probe.write_all_at(&block.0, 0).and_then(|()| probe.sync_data());
    write()?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < SYNCS_MAX && began.elapsed() < SYNCING_TIME) {
        let start = Instant::now();
        write()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times)
}

fn syncs(times: Vec<Duration>) -> Finding {
    let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    let fact = format!("{median:.2?} for 4 KiB; the slowest of {count} took {worst:.2?}");
    let found = Finding::new("sync", fact);
    if median < SLOW_SYNC {
        return found;
    }
    found.advice(
        "each acknowledgement waits for one; use a faster disk, keep more requests in flight, or \
         let `flushline tune` weigh a flush window",
    )
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Advice, Fine, Problem};
    use super::*;

    #[test]
    fn mount_that_can_lose_synced_records_is_a_problem() {
        let verdict = |kind: &str, options: &[&str]| {
            let options = options.iter().map(ToString::to_string).collect();
            filesystem("d", &Mount { kind: kind.into(), options }).verdict
        };
        assert!(matches!(verdict("tmpfs", &[]), Problem(_)));
        assert!(matches!(verdict("ext4", &["discard", "nobarrier"]), Problem(_)));
        assert!(matches!(verdict("overlay", &["fsync", "volatile"]), Problem(_)));
        assert!(matches!(verdict("ext4", &["discard"]), Advice(_)));
        assert!(matches!(verdict("nfs4", &[]), Advice(_)));
        assert!(matches!(verdict("xfs", &["noatime"]), Fine));
    }

    #[test]
    fn syncs_are_judged_by_their_median() {
        let verdict = |ms: [u64; 3]| syncs(ms.map(Duration::from_millis).into()).verdict;
        assert!(matches!(verdict([1, 1, 90]), Fine));
        assert!(matches!(verdict([1, 9, 9]), Advice(_)));
    }
}
