//! Cuts a log's end off, at a batch boundary, or all of it. The log goes on in a new segment.

use flushline_records::Offset;

use crate::log::{Change, LogId, Status};
use crate::store::Core;
use crate::{Error, read};

pub(crate) async fn truncate(core: &Core, id: LogId, end: Offset) -> Result<Offset, Error> {
    let _frozen = Frozen::begin(core, id)?;
    core.wait_for(id, |log| log.staged.is_empty()).await?;
    let (start, log_end) =
        core.state.borrow_mut().live(id).map(|log| (log.state.start, log.state.end))?;
    if end >= log_end {
        return Ok(log_end);
    } else if end < start {
        return Err(Error::OffsetOutOfRange);
    }
    let (end, last) = read::boundary(core, id, end).await?;
    core.change(id, Change::Truncate { end, last }).await?;
    Ok(end)
}

pub(crate) async fn restart(core: &Core, id: LogId, start: Offset) -> Result<(), Error> {
    let _frozen = Frozen::begin(core, id)?;
    core.wait_for(id, |log| log.staged.is_empty()).await?;
    core.change(id, Change::Restart(start)).await
}

/// Refuses appends to a log for as long as it lives.
struct Frozen<'a> {
    core: &'a Core,
    id: LogId,
}

impl<'a> Frozen<'a> {
    fn begin(core: &'a Core, id: LogId) -> Result<Self, Error> {
        let mut state = core.state.borrow_mut();
        let log = state.live(id)?;
        log.check_not_truncating()?;
        log.status = Status::Truncating;
        log.compacting.iter_mut().for_each(|pass| pass.abandoned = true);
        Ok(Self { core, id })
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        if let Ok(log) = self.core.state.borrow_mut().live(self.id)
            && !log.is_cut_staged()
        {
            log.status = Status::Online;
        }
    }
}
