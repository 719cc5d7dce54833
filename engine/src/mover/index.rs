//! Moves full pages of index entries from memory, and so from the checkpoints, to index files.

use futures::future::join_all;

use super::Mover;
use super::write::FILES_MAX;
use crate::disk::Fault;
use crate::log::{Index, Moving, SegmentKey};

impl Mover {
    /// An index is derived, so a failure here only leaves its entries in the checkpoint for longer.
    pub(crate) async fn write_indexes(&self) {
        let mut keys = Vec::new();
        for log in self.logs.all().values().filter(|log| !log.is_offline()) {
            let segments = log.state.segments.iter();
            let due = segments.filter(|it| it.index.due(!it.open) > 0 && it.has_file());
            keys.extend(due.map(|segment| SegmentKey { log: log.state.id, segment: segment.id }));
        }
        for step in keys.chunks(FILES_MAX) {
            self.logs.set_moving(step.to_vec(), Moving::Indexes);
            for outcome in join_all(step.iter().map(|key| self.write_index(*key))).await {
                if let Err(fault) = outcome {
                    tracing::debug!("an index file was not written: {fault}");
                }
            }
            self.logs.end_moving();
        }
    }

    async fn write_index(&self, key: SegmentKey) -> Result<(), Fault> {
        let (directory, first_page, entries) = {
            let Some(log) = self.logs.get(key.log) else { return Ok(()) };
            let Some(segment) = log.state.segment(key.segment) else { return Ok(()) };
            let entries = segment.index.unpaged[..segment.index.due(!segment.open)].to_vec();
            (log.state.directory(), segment.index.pages, entries)
        };
        let pages = Index::write_pages(&self.env.io, key, &directory, first_page, &entries).await?;
        if first_page == 0 {
            self.env.io.sync_directory(&directory).await?;
        }
        // A rebuild or a truncation may have changed the index meanwhile.
        if let Some(mut segment) = self.logs.segment(key)
            && segment.index.pages == first_page
            && segment.index.unpaged.starts_with(&entries)
        {
            segment.index.pages += pages;
            segment.index.unpaged = segment.index.unpaged.split_off(entries.len());
        }
        Ok(())
    }
}
