//! The last step of a recovery: writes the replayed bytes to their segments, and takes the
//! checkpoint that empties the journal.

use futures::future::join_all;

use super::Recovery;
use crate::checkpoint::Ending;
use crate::disk::{Access, BLOCK, Fault, align_down};
use crate::error::OpenError;
use crate::log::SegmentKey;
use crate::rules::without_rule;

/// How many segment files are read at a time.
const READS_AT_ONCE: usize = 32;

impl Recovery {
    /// Call it after [`Self::read`]. The checkpoint says `ending`, or with `None` that the broker
    /// is running.
    pub(crate) async fn write_back(&self, ending: Option<Ending>) -> Result<(), OpenError> {
        self.load_partial_blocks().await?;
        self.journal.begin(self.new_salt());
        self.logs.update_all(|log| {
            log.forget_staged();
            self.logs.garbage().sweep(log.state.id);
        });
        let ending = ending.unwrap_or(Ending::Running(self.journal.next_round()));
        self.checkpointer.take_now(|| ending).await
    }

    fn new_salt(&self) -> u64 {
        without_rule!(Salt => return 0);
        self.env.random()
    }

    /// Completes each tail back to a block boundary, as the next write to its segment needs.
    async fn load_partial_blocks(&self) -> Result<(), OpenError> {
        let mut wanted = Vec::new();
        for log in self.logs.all().values().map(|log| &log.state) {
            let writable = log.segments.iter().filter(|segment| segment.open || segment.is_dirty());
            for segment in writable.filter(|segment| segment.tail_start() % BLOCK != 0) {
                wanted.push((
                    SegmentKey { log: log.id, segment: segment.id },
                    log.directory(),
                    segment.tail_start(),
                ));
            }
        }
        for step in wanted.chunks(READS_AT_ONCE) {
            let reads = step.iter().map(async |(key, directory, end)| {
                let file = self.segments.open(*key, directory, Access::Existing).await?;
                Ok::<_, Fault>((
                    self.env.io.read_around(&file, align_down(*end)..*end).await?,
                    self.env.io.disk.len(&file)?,
                ))
            });
            for ((key, directory, end), outcome) in step.iter().zip(join_all(reads).await) {
                let Some(mut segment) = self.logs.segment(*key) else { continue };
                match outcome {
                    Ok((block, file_len))
                        if block.bytes.len() as u64 == end - align_down(*end)
                            && (block.unreadable.is_empty() || segment.is_dirty()) =>
                    {
                        segment.tail.prepend(align_down(*end), &block.bytes);
                        segment.allocated = file_len;
                        without_rule!(RecordedEnd => if !segment.is_dirty() {
                            segment.tail.extend(*end, vec![0; (file_len - end) as usize].into());
                            segment.size = file_len;
                        });
                    }
                    // Readers will report the damage; writers go on in a new segment.
                    _ if !segment.is_dirty() => segment.close(),
                    outcome => {
                        let fault = outcome
                            .err()
                            .unwrap_or_else(|| std::io::Error::other("the file ends early").into());
                        return Err(self.env.io.open_error(&key.segment.path(directory), fault));
                    }
                }
            }
        }
        Ok(())
    }
}
