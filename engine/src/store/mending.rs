//! Finding damage in a log, and mending it from other replicas.

use std::time::Duration;

use flushline_records::PartitionId;

use super::Store;
use crate::error::Error;
use crate::mending::{Excerpt, ExcerptRequest, MendError, Replicas};
use crate::scrub::ScrubStats;

impl Store {
    /// Checks every stored byte at least once in each `interval`, in the background of commits.
    /// Spawn it once; it never returns.
    pub async fn scrub(&self, interval: Duration) {
        self.parts().scrubber.run(interval).await;
    }

    pub fn scrub_stats(&self) -> ScrubStats {
        let mender = &self.parts().mender;
        ScrubStats {
            mended_segments: mender.mended_segments(),
            given_up_offsets: mender.given_up_offsets(),
            ..self.parts().scrubber.stats()
        }
    }

    /// Reads the whole log from the disk now, notes any damage, and returns whether it is whole.
    ///
    /// # Errors
    /// If the log is unknown or offline, or a read fails for another cause than damage.
    pub async fn verify(&self, partition: PartitionId) -> Result<bool, Error> {
        self.parts().scrubber.verify(self.id(partition)?).await
    }

    /// The partitions for which [`Self::mend`] has work, in order.
    pub fn damaged_partitions(&self) -> Vec<PartitionId> {
        let tally = self.logs().tally();
        self.logs().partitions_of(tally.damaged.union(&tally.in_doubt))
    }

    /// Waits until damage has been found since the previous call. A store has one such listener.
    pub async fn damage_found(&self) {
        self.parts().reader.damage_found().await;
    }

    /// Replaces the log's damaged segments, with the help of its other replicas. Reads and appends
    /// go on meanwhile.
    ///
    /// # Errors
    /// If a damaged segment is left. It is then as it was, and a later call may succeed.
    pub async fn mend(
        &self,
        partition: PartitionId,
        replicas: &impl Replicas,
    ) -> Result<(), MendError> {
        self.parts().mender.mend(self.id(partition)?, replicas).await
    }

    /// What this log has of a range that another replica wants for its [`Self::mend`].
    ///
    /// # Errors
    /// If the log is unknown or offline, or cannot say now.
    pub async fn excerpt(
        &self,
        partition: PartitionId,
        wanted: &ExcerptRequest,
    ) -> Result<Excerpt, Error> {
        self.parts().mender.excerpt(self.id(partition)?, wanted).await
    }
}
