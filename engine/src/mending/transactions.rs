//! Works out a log's transactions and producers again from its batches, after a repair of a lost
//! journal round.
//!
//! That round's batches and markers never reached the log's state. Until the log is whole again and
//! has been read through, its last stable offset stays at its start.

use flushline_records::Offset;
use flushline_records::batch::Batch;

use super::sources::Replicas;
use super::{Mend, MendError};
use crate::error::Error;
use crate::log::{Producers, Sequence, Transactions};
use crate::read::ReadLimit;

const READ_BYTES: usize = 256 << 10;
/// The scan remembers at least this many of the latest producers, and at most twice as many.
const PRODUCERS_KEPT: usize = 1 << 16;

impl<R: Replicas> Mend<'_, R> {
    pub(super) async fn rebuild_transactions(&self) -> Result<(), MendError> {
        let (mender, mut rebuilt, mut from) = (self.mender, Transactions::default(), Offset::ZERO);
        let (mut producers, now_ms) = (Producers::default(), mender.env.clock.wall_ms());
        let (mut thinned_at, mut producers_max) = (Offset::ZERO, PRODUCERS_KEPT);
        loop {
            if producers.len() >= producers_max {
                producers.keep_beyond(std::mem::replace(&mut thinned_at, from));
                producers_max = producers.len() + PRODUCERS_KEPT;
            }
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
                if let Some(sequence) = Sequence::of(&batch) {
                    producers.record_stored(sequence, header, now_ms);
                    if header.is_transactional() {
                        rebuilt.record(sequence, header.base_offset(), now_ms);
                    }
                }
                from = header.next_offset();
            }
        }
        let partition = self.log(|log| {
            log.state.transactions.replace_with(rebuilt);
            log.state.producers.merge_scanned(producers);
            log.state.partition
        })?;
        // Until this checkpoint, a crash only has it done again.
        mender.logs.note_changed(partition);
        mender.logs.announce();
        mender.schedule.request();
        Ok(())
    }
}
