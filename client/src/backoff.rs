//! Retries at a fixed interval, up to a deadline.

use std::time::Duration;

use crate::ClientError;

/// Paces the retries of one piece of work, and gives up after a time without success.
#[derive(Debug)]
pub struct Backoff {
    timeout: Duration,
    /// Set at the first failure.
    deadline: Option<tokio::time::Instant>,
}

impl Backoff {
    const PAUSE: Duration = Duration::from_millis(50);

    pub fn new(timeout: Duration) -> Self {
        Self { timeout, deadline: None }
    }

    /// Pauses before another try.
    ///
    /// # Errors
    /// `error`, if it is not retriable or the time is up.
    pub async fn wait(&mut self, error: ClientError) -> Result<(), ClientError> {
        let now = tokio::time::Instant::now();
        if !error.is_retriable() || now >= *self.deadline.get_or_insert(now + self.timeout) {
            return Err(error);
        }
        tokio::time::sleep(Self::PAUSE).await;
        Ok(())
    }

    /// Notes a success, so that the next failure starts a new deadline.
    pub fn reset(&mut self) {
        self.deadline = None;
    }
}
