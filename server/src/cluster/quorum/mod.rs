//! The metadata quorum (KIP-595): a state machine that the nodes replicate with Raft, by openraft.
//!
//! A command's outcome is returned only once a majority of the voters have it on disk. The quorum
//! runs on one core, and is handed its clock, random seed, disk and network.
//!
//! Each module imports only those listed after it:
//!
//! - `handle`: [`Quorum`], which is all that the controller uses
//! - `startup`, `forced_recovery`: loading the files, and going on alone after most voters are lost
//! - `handler`: answering other nodes
//! - `discovery`: founding or joining a cluster
//! - `membership`: the leader's changes to the voters and observers
//! - `timers`: heartbeats, elections and snapshots
//! - `node`, `role_watch`, `status`: the state that those modules share, and what it reports
//! - `network`, `uploads`: calling other nodes
//! - `state_machine`, `log`, `files`, `error`: the storage under openraft
//! - `raft`: conversions between openraft's types and ours
//! - `messages`, `stored`, `json`, `identity`: the formats on the network and on disk

mod discovery;
mod error;
mod files;
mod forced_recovery;
mod handle;
mod handler;
mod identity;
mod json;
mod log;
mod membership;
mod messages;
mod network;
mod node;
mod raft;
mod role_watch;
mod startup;
mod state_machine;
mod status;
mod stored;
#[cfg(test)]
mod tests;
mod timers;
mod uploads;

pub(crate) use error::{BootError, Halt, NotLeader, RemoveNodeError};
pub(crate) use handle::Quorum;
pub(crate) use messages::UploadId;
pub(crate) use node::{Parts, VotePolicy};
pub(crate) use state_machine::StateMachine;
pub(crate) use status::{Leader, Member, Status};
pub(crate) use stored::LogId;
pub(crate) use uploads::upload;
