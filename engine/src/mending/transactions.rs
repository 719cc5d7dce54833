//! Works out a log's transactions again from its batches, after a repair of a lost journal round.
//!
//! That round's markers never reached the log's state. Until the log is whole again and has been
//! read through, its last stable offset stays at its start.

use flushline_records::Offset;
use flushline_records::batch::Batch;

use super::sources::Replicas;
use super::{Mend, MendError};
use crate::error::Error;
use crate::log::{Sequence, Transactions};
use crate::read::ReadLimit;

const READ_BYTES: usize = 256 << 10;

impl<R: Replicas> Mend<'_, R> {
    pub(super) async fn rebuild_transactions(&self) -> Result<(), MendError> {
        let (mender, mut rebuilt, mut from) = (self.mender, Transactions::default(), Offset::ZERO);
        loop {
            let offsets = self.log(|log| from.max(log.state.start)..log.state.end)?;
            if offsets.is_empty() {
                break;
            }
            let budget = ReadLimit::at_least_one_batch(READ_BYTES);
            let mut bytes = mender.reader.batches(self.log, offsets.clone(), budget).await?;
            from = offsets.end;
            while !bytes.is_empty() {
                let batch = Batch::take_stored(&mut bytes).map_err(Error::from)?;
                let header = batch.header();
                if let Some(sequence) = Sequence::of(&batch).filter(|_| header.is_transactional()) {
                    rebuilt.record(sequence, header.base_offset(), mender.env.clock.wall_ms());
                }
                from = header.next_offset();
            }
        }
        let partition = self.log(|log| {
            log.state.transactions.replace_with(rebuilt);
            log.state.partition
        })?;
        // Until this checkpoint, a crash only has it done again.
        mender.logs.note_changed(partition);
        mender.logs.announce();
        mender.schedule.request();
        Ok(())
    }
}
