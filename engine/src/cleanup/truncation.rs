//! Cuts a log's end off, at a batch boundary. The log goes on in a new segment.

use crate::log::{Change, Status};
use crate::store::Core;
use crate::{Error, Offset, PartitionId, read};

pub(crate) async fn truncate(
    core: &Core,
    partition: PartitionId,
    end: Offset,
) -> Result<Offset, Error> {
    let _frozen = Frozen::begin(core, partition)?;
    core.wait_for(partition, |log| log.staged.is_empty()).await?;
    let (start, log_end) =
        core.state.borrow_mut().log(partition).map(|log| (log.state.start, log.state.end))?;
    if end >= log_end {
        return Ok(log_end);
    } else if end < start {
        return Err(Error::OffsetOutOfRange);
    }
    let (end, position) = read::boundary(core, partition, end).await?;
    core.change(partition, Change::Truncate { end, position }).await?;
    Ok(end)
}

/// Refuses appends to a log for as long as it lives.
struct Frozen<'a> {
    core: &'a Core,
    partition: PartitionId,
}

impl<'a> Frozen<'a> {
    fn begin(core: &'a Core, partition: PartitionId) -> Result<Self, Error> {
        let mut state = core.state.borrow_mut();
        match std::mem::replace(&mut state.log(partition)?.status, Status::Truncating) {
            Status::Truncating => Err(Error::Io("the log is being truncated".into())),
            _ => Ok(Self { core, partition }),
        }
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        if let Ok(log) = self.core.state.borrow_mut().log(self.partition)
            && !log.is_cut_staged()
        {
            log.status = Status::Online;
        }
    }
}
