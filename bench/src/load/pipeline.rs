//! Keeps one connection's pipeline full, or feeds it on a schedule.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Meter;

/// One pipelined connection that sends the same amount in every request.
pub(crate) trait Pipeline {
    /// What each request carries.
    fn per_request(&self) -> Counts;

    /// Queues a request.
    fn send(&mut self);

    /// Waits until the oldest request, which was due at `due`, is acknowledged. Cancel-safe.
    async fn acknowledged(&mut self, due: Instant) -> anyhow::Result<()>;
}

/// A count of records, and of the batches that hold them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) records: u64,
    pub(crate) batches: u64,
}

impl Counts {
    /// About what a log grows by, uncompressed. Framing outweighs small records.
    pub(super) fn stored_bytes(self, record_size: u64) -> u64 {
        self.records * (record_size + 9)
            + self.batches * flushline_records::batch::HEADER_LEN as u64
    }
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { records: self.records + more.records, batches: self.batches + more.batches }
    }
}

/// When a pipeline's requests are due. A late request does not delay the due times after it.
pub(super) struct Schedule {
    pub(super) next: Instant,
    pub(super) period: Duration,
}

pub(super) async fn drive(
    mut pipeline: impl Pipeline,
    in_flight_max: usize,
    mut schedule: Option<Schedule>,
    meter: &Meter,
) -> anyhow::Result<()> {
    let timer = schedule.as_ref().map(|_| Timer::new()).transpose()?;
    let mut in_flight = VecDeque::with_capacity(in_flight_max);
    while meter.is_sending() || !in_flight.is_empty() {
        let mut pause = None;
        while meter.is_sending() && in_flight.len() < in_flight_max {
            let mut due = Instant::now();
            if let Some(Schedule { next, period }) = &mut schedule {
                if *next > due {
                    pause = Some(*next - due);
                    break;
                }
                (due, *next) = (*next, *next + *period);
            }
            pipeline.send();
            in_flight.push_back(due);
        }
        let oldest = in_flight.front().copied();
        tokio::select! {
            biased;
            Some((outcome, due)) = async { Some((pipeline.acknowledged(oldest?).await, oldest?)) } => {
                outcome?;
                in_flight.pop_front();
                meter.acknowledged(pipeline.per_request(), due);
            }
            Some(slept) = async { Some(timer.as_ref()?.sleep(pause?).await) } => slept?,
            () = meter.phase_changed(), if oldest.is_none() => {}
        }
    }
    Ok(())
}

/// A timer finer than tokio's millisecond, which would be counted as the broker's latency.
struct Timer(AsyncFd<OwnedFd>);

impl Timer {
    #[expect(
        deprecated,
        reason = "its successor is unsafe, and an `OwnedFd` stays open as it must"
    )]
    fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        AsyncFd::new(timerfd_create(TimerfdClockId::Monotonic, flags)?).map(Self)
    }

    async fn sleep(&self, pause: Duration) -> io::Result<()> {
        let it_value = pause.try_into().map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Default::default(), it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        let expired = |timer: &OwnedFd| Ok(rustix::io::read(timer, &mut [0; 8])?);
        self.0.async_io(Interest::READABLE, expired).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Phase;

    /// Answers at once, and notes when each request was due.
    struct Recorder<'a>(&'a Meter, &'a mut Vec<Instant>);

    impl Pipeline for Recorder<'_> {
        fn per_request(&self) -> Counts {
            Counts { records: 1, batches: 1 }
        }

        fn send(&mut self) {}

        async fn acknowledged(&mut self, due: Instant) -> anyhow::Result<()> {
            self.1.push(due);
            if self.1.len() == 5 {
                self.0.enter(Phase::Draining);
            }
            Ok(())
        }
    }

    #[tokio::test]
    async fn late_requests_are_timed_from_when_they_were_due() {
        let (meter, mut dues) = (Meter::default(), Vec::new());
        meter.enter(Phase::Measuring);
        let period = Duration::from_millis(20);
        let next = Instant::now() - 2 * period;
        drive(Recorder(&meter, &mut dues), 1, Some(Schedule { next, period }), &meter)
            .await
            .unwrap();

        assert_eq!(dues, [0, 1, 2, 3, 4].map(|turn| next + turn * period));
        assert!(Instant::now() >= dues[4], "a request left before it was due");
        assert!(meter.acknowledgement.summary().unwrap().max_ms >= 40.0);
        assert_eq!((meter.measured().records, meter.total().records), (4, 5));
    }
}
