//! Cuts long work into slices, so that it never holds up a commit on the same core.

/// About 200 µs of parsing.
const SLICE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct TimeSlice {
    bytes: usize,
}

impl TimeSlice {
    /// Notes work worth `bytes` of parsing, and gives the core's other work a turn if one is due.
    pub(super) async fn after(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes >= SLICE_BYTES {
            self.bytes = 0;
            tokio::task::yield_now().await;
        }
    }
}
