//! A node's part in running the cluster. It runs on the first core.
//!
//! Every change of metadata is a command that the quorum has committed. The quorum's leader is also
//! the active controller. It makes the decisions that need a clock or a look at other nodes, and
//! proposes them as commands. `Metadata::apply` decides all the rest, alike on every node.
//!
//! Each module imports only those listed after it:
//!
//! - `lifecycle`: creating the controller, and running its tasks
//! - `proposer`: [`Proposer`], the interface from any thread
//! - `registration`: this broker's registration and controlled shutdown
//! - `vote_guard`: not voting from a data directory that may be an older copy
//! - `heartbeats`: sending them, and fencing the brokers that miss them
//! - `isolation`: noticing that this node is cut off from the quorum
//! - `unclean_recovery`: electing a leader when no running replica is known to be complete
//! - `maintenance`: preferred leaders, and the replicas of internal topics
//! - `clock_check`: comparing clocks with other brokers
//! - `calls`, `handler`: calling the active controller, and answering calls
//! - `state`, `messages`: what those modules share, and what they send
//! - `findings`, `run_record`: which logs a starting broker may be trusted for
//! - `log_comparison`, `sessions`, `wall_clock`: decisions that need no I/O

mod calls;
mod clock_check;
mod findings;
mod handler;
mod heartbeats;
mod isolation;
mod lifecycle;
mod log_comparison;
mod maintenance;
mod messages;
mod proposer;
mod registration;
mod run_record;
mod sessions;
mod state;
#[cfg(test)]
mod tests;
mod unclean_recovery;
mod vote_guard;
mod wall_clock;

pub(crate) use calls::{CALL_TIME_MAX, LEADER_CHECK_TIME_MAX};
pub(crate) use findings::Findings;
pub(crate) use lifecycle::Parts;
pub(crate) use log_comparison::LogEnd;
pub(crate) use proposer::Proposer;
pub(crate) use run_record::{RunRecord, Watermarks};
pub(crate) use state::Controller;
pub(crate) use unclean_recovery::awaits_comparison;
pub(crate) use wall_clock::{ClockBounds, GuardedClock};
