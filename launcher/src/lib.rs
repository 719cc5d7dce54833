//! Starts `flushline serve` processes on this machine, alone or as a cluster.
//!
//! A caller takes these steps:
//! 1. Choose addresses, fixed ones or [`ReservedPort`]s, and build the [`NodeSettings`].
//! 2. Make a `Command` for the binary, pass it to [`serve`], and adjust it as needed.
//! 3. [`LoggedProcess::spawn`] every node before waiting for any: a voter needs a quorum to start.
//! 4. Call [`LoggedProcess::poll_start`] until the node is ready or has exited.
//!
//! The caller polls with its own timer, so the crate suits both synchronous and asynchronous code.
//! No child outlives its handle: dropping a [`Process`] kills and reaps it.

pub mod cpus;
mod port;
mod process;
mod settings;
mod start_message;

pub use port::ReservedPort;
pub use process::{LoggedProcess, Process, StartState, Stdout};
pub use rustix::process::Signal;
pub use settings::{NodeSettings, Voter, remove_kafka_environment, serve, voter_list};
pub use start_message::StartMessage;
