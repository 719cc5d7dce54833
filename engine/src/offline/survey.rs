//! Checks one segment with its header and its index.

use flushline_records::batch;

use super::{ToolError, head};
use crate::Damage;
use crate::disk::BLOCK;
use crate::format::{self, Unreadable};
use crate::log::{Index, LogState, Place, SEGMENT_HEADER_LEN, Segment};
use crate::read::{Stretch, Stretches};
use crate::store::Core;

/// A core's logs, by name. Copies, so that the core is free while they are looked at.
pub(super) fn logs(core: &Core) -> impl Iterator<Item = LogState> {
    let state = core.state.borrow();
    let mut names: Vec<_> = state
        .logs
        .values()
        .map(|log| (log.state.topic.clone(), log.state.partition.index(), log.state.id))
        .collect();
    names.sort();
    names
        .into_iter()
        .filter_map(|(_, _, id)| Some(core.state.borrow().logs.get(&id)?.state.clone()))
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) batches: u64,
    pub(super) holes: Vec<Damage>,
    /// Damage to the header or the index, which costs no record.
    pub(super) harmless: Vec<Damage>,
}

/// Shows `look` each stretch, and with a hole its damaged bytes.
pub(super) async fn check(
    core: &Core,
    log: &LogState,
    segment: &Segment,
    mut look: impl FnMut(&Stretch, &[u8]),
) -> Result<Survey, ToolError> {
    let (io, directory, place) =
        (&core.io, log.directory(), Place { log: log.id, segment: segment.id });
    let mut survey = Survey::default();
    let path = segment.id.path(&directory);
    let header = match segment.tail_start() {
        0 => segment.tail.copy(0..SEGMENT_HEADER_LEN).into(),
        _ => head(io, &path, SEGMENT_HEADER_LEN).await?,
    };
    if let Err(Unreadable::Newer(version)) = format::SEGMENT.unwrap(&header) {
        return Err(format::SEGMENT.newer(io.disk.locate(&path), version).into());
    } else if !header.is_empty() && header != place.header() {
        let cause = "its header is wrong, which costs no record";
        survey.harmless.push(Damage::new(io.disk.locate(&path), 0, cause));
    }
    if segment.index.pages > 0 {
        let path = segment.id.index_path(&directory);
        let file = head(io, &path, u64::from(segment.index.pages) * BLOCK).await?;
        if let Err(position) = Index::decode_pages(place, &file, segment.index.pages) {
            survey.harmless.push(Damage::new(
                io.disk.locate(&path),
                position,
                "a page is missing or wrong; the broker rebuilds it",
            ));
        }
    }
    let mut stretches = Stretches::of(core, log.id, segment);
    while let Some(stretch) = stretches.next().await? {
        match &stretch {
            Stretch::Good(_, bytes) => {
                survey.batches += batch::split(bytes).count() as u64;
                look(&stretch, &[]);
            }
            Stretch::Hole(damage) => {
                survey.holes.push(damage.clone());
                look(&stretch, &stretches.damaged_bytes(damage).await?);
            }
        }
    }
    Ok(survey)
}
