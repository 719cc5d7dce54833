//! Catches every signal that would end the process by default and does not report a crash.
//!
//! A broker that died of one would fail its requests in flight, and have to recover.

use std::io;
use std::rc::Rc;

use futures::future::select_all;
use rustix::process::Signal as Number;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_local;

use crate::security::NodeSecurity;

const STOPPING: [Number; 5] =
    [Number::TERM, Number::INT, Number::QUIT, Number::XCPU, Number::POWER];

/// Without SIGXFSZ, a write past the limit on a file's size fails like any other.
const IGNORED: [Number; 7] = [
    Number::USR1,
    Number::USR2,
    Number::ALARM,
    Number::VTALARM,
    Number::PROF,
    Number::IO,
    Number::XFSZ,
];

/// glibc and musl keep up to three lower ones for themselves.
const REAL_TIME: std::ops::RangeInclusive<i32> = 34..=64;

/// The signals that ask for a clean stop.
pub(super) struct Signals(Vec<Signal>);

impl Signals {
    /// From now on, SIGHUP reloads the certificates of `guards`.
    pub(super) fn listen(guards: Rc<NodeSecurity>) -> io::Result<Self> {
        let listen = |number: Number| signal(SignalKind::from_raw(number.as_raw()));
        let mut hangups = listen(Number::HUP)?;
        spawn_local(async move {
            while hangups.recv().await.is_some() {
                tracing::info!("got SIGHUP; the broker goes on, and SIGTERM stops it");
                guards.reload_now();
            }
        });
        // A handler stays in place after its stream is dropped.
        for number in IGNORED {
            drop(listen(number)?);
        }
        for number in REAL_TIME {
            let _ = signal(SignalKind::from_raw(number));
        }
        STOPPING.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub(super) async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
