//! What every part of one store is given: the disk, the clock, the sizes, the random numbers, and
//! the signals that wake the store's tasks.
//!
//! Time and chance come only from here, so a simulation replays exactly from its seed.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::config::Config;
use crate::disk::{Disk, Io};
use crate::paths::CoreFiles;

pub(crate) struct Env {
    pub(crate) io: Io,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) config: Config,
    pub(crate) files: CoreFiles,
    pub(crate) wake: Wakeups,
    random: RefCell<SmallRng>,
}

/// One signal for each kind of waiter. A signal carries no data: the waiter looks at the state.
#[derive(Default)]
pub(crate) struct Wakeups {
    pub(crate) committer: Notify,
    pub(crate) checkpointer: Notify,
    pub(crate) preparer: Notify,
    pub(crate) mover: Notify,
    pub(crate) garbage_collector: Notify,
    /// The caller of `Store::changes`.
    pub(crate) changes: Notify,
    /// Every task that waits for something to become durable, or to fail.
    pub(crate) progress: Notify,
}

impl Env {
    pub(crate) fn new(
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        config: Config,
        files: CoreFiles,
        seed: u64,
    ) -> Self {
        // Callers may give all cores the same seed, and no two logs may get the same id.
        let seed = seed ^ (files.core as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let random = RefCell::new(SmallRng::seed_from_u64(seed));
        Self { io: Io::new(disk), clock, config, files, wake: Wakeups::default(), random }
    }

    pub(crate) fn random<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.random.borrow_mut().random()
    }

    /// Lets the thread's other work go on. It is a timer and not a yield, so that the runtime polls
    /// its sockets.
    pub(crate) fn pause(&self) -> LocalBoxFuture<'static, ()> {
        self.sleep(Duration::from_micros(10))
    }

    pub(crate) fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        self.clock.sleep_until(self.clock.now() + duration)
    }
}
